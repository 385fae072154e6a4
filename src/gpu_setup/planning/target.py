"""The machine and Python to choose for: this one as probed, or the one that the options declare."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpu_setup.environment.interpreter import Environment
from gpu_setup.hardware import names
from gpu_setup.inputs.options import Options
from gpu_setup.machine import machine_file
from gpu_setup.machine.host import Host
from gpu_setup.machine.probe import probe, probe_system
from gpu_setup.model import Backend, Gpu, Machine, Python
from gpu_setup.model.build import backend_for, backend_of
from gpu_setup.model.errors import UsageError
from gpu_setup.model.machine import PLATFORMS
from gpu_setup.selection import declared
from gpu_setup.selection.target import Target
from gpu_setup.text import numbers

_OLDEST_GLIBC = "2.28"
"""The oldest that current torch wheels take."""


def _backend(options: Options) -> Backend | None:
    if options.cpu:
        return "cpu"
    return backend_of(options.backend) if options.backend else None


def _named_gpus(options: Options) -> list[Gpu]:
    gpus, backend = [names.parse(spec) for spec in options.gpu], _backend(options)
    for gpu in gpus:
        if backend and backend not in (backend_for(gpu, platform) for platform in PLATFORMS):
            raise UsageError("usage", f"--backend {options.backend} cannot drive {gpu.name}.", "Leave out --backend.")
    return gpus


def _from_files(options: Options, named: Sequence[Gpu]) -> Machine:
    machines = [machine_file.read(Path(path)) for path in options.machine]
    machine = machines[0] if len(machines) == 1 and not named else declared.combined(machines, named)
    if options.platform and options.platform != machine.platform and not machine.emulates(options.platform):
        message = f"The machine file is of {machine.platform}, not {options.platform}."
        raise UsageError("usage", message, "Leave out --platform.")
    return machine


def _from_flags(options: Options, named: Sequence[Gpu], here: Machine) -> Machine:
    platform = options.platform
    is_intel_macs_mps = platform == "macos_x86_64" and "mps" in map(str.lower, options.gpu)
    if platform in (None, "macos_x86_64") and not is_intel_macs_mps and any(gpu.vendor == "apple" for gpu in named):
        platform = "macos_arm64"  # an x86_64 Python runs under Rosetta there
    if platform is None or platform == here.platform:
        return declared.like(here, named)
    if platform == "macos_arm64" and not options.declared:  # every such Mac has a GPU
        return declared.on_platform(platform, [names.parse("mps")])
    return declared.on_platform(platform, named)


def find_machine(options: Options, host: Host) -> Machine:
    named = _named_gpus(options)
    if options.machine:
        machine = _from_files(options, named)
    elif named or (options.platform and PLATFORMS[options.platform] != (host.os, host.arch)):
        machine = _from_flags(options, named, probe_system(host))
    elif options.wants_cpu:
        machine = probe_system(host)
    else:
        machine = probe(host)
    if options.driver:
        return replace(machine, nvidia=replace(machine.nvidia, version=options.driver, library_version=None))
    return machine


def _python_on(machine: Machine, options: Options, own: Python) -> Python:
    """The environment's Python version, on the target's platform."""
    is_emulated_here = machine.emulates(own.platform) and not options.machine
    platform = options.platform or (machine.platform if machine.declared and not is_emulated_here else own.platform)
    return own if platform == own.platform else Python(own.minor, platform)


def _with_os_version(python: Python, machine: Machine, version: str | None) -> Python:
    return replace(python, os_version=version) if version and python.platform == machine.platform else python


def _os_version(machine: Machine) -> str | None:
    """What a wheel's tag is compared with. On this Linux machine, the environment's Python knows best."""
    if machine.os == "macos":
        return machine.os_version
    return machine.glibc if machine.declared else None


def _target(options: Options, machine: Machine, python: Python, own: Python) -> Target:
    if options.machine and machine.is_alpine:
        python = replace(python, musl=True)
    names_flavour = options.backend is not None and options.backend != _backend(options)
    return Target(
        machine,
        python,
        backend=_backend(options),
        flavour=options.backend if names_flavour else None,
        is_explicit=options.declared,
        is_foreign=(python.platform, python.abi) != (own.platform, own.abi),
        needs_every_gpu=len(options.gpu) + len(options.machine) > 1 and len(machine.gpus) > 1,
    )


def find_target(options: Options, environment: Environment, host: Host) -> Target:
    """For the packages of this environment: its own Python, and wheels that import both here and on the target."""
    machine, own = find_machine(options, host), environment.python
    python = _python_on(machine, options, own)
    oldest_system = min(filter(None, (_os_version(machine), python.os_version)), key=numbers, default=None)
    target = _target(options, machine, _with_os_version(python, machine, oldest_system), own)
    if machine.declared and options.require_gpu:
        return replace(target, local_machine=probe(host))
    return target


def find_described_target(options: Options, environment: Environment, host: Host) -> Target:
    """For packages that will be installed elsewhere. The environment only fills in what the options leave open."""
    machine, own = find_machine(options, host), environment.python
    python = _python_on(machine, options, own)
    version = options.python_version
    if version is None and options.machine and not options.python:
        version = machine.python_version
    if version and version != own.abi:
        python = Python(version.rstrip("t"), python.platform, python.os_version, version.endswith("t"))
    os_version = _os_version(machine)
    if os_version is None and machine.declared and machine.os == "linux":
        os_version = _OLDEST_GLIBC  # the other machine's is not known, and may be older than ours
    return _target(options, machine, _with_os_version(python, machine, os_version), own)
