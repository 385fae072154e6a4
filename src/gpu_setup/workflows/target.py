"""The machine to choose for: this one as probed, or the one that the options declare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup.catalog import known
from gpu_setup.errors import ResolutionError, UsageError
from gpu_setup.hardware import names
from gpu_setup.host import Host
from gpu_setup.model import VENDOR_BACKENDS, Build, Gpu, Machine, NvidiaDriver, Python
from gpu_setup.model.machine import PLATFORMS
from gpu_setup.probe import machine_file
from gpu_setup.probe.machine import probe
from gpu_setup.resolver import fit
from gpu_setup.resolver.rank import Wish, is_flavour
from gpu_setup.resolver.select import Selection, installed_driver, select
from gpu_setup.text import numbers, series
from gpu_setup.workflows.options import Options


@dataclass(frozen=True)
class Target:
    machine: Machine
    backend: str | None = None
    flavour: str | None = None
    serve_all: bool = False
    """Whether leaving out any of its GPUs is a refusal, because each was named."""

    def wish(self, builds: Sequence[Build], python: Python, prefer: str | None = None) -> Wish:
        machine = self.machine
        if self.backend == "cpu":
            return Wish(machine, Selection("cpu"), python)
        selection = select(machine, builds, python, self.backend, prefer)
        if self.serve_all:
            selection = _serve_all(selection, machine, builds, python)
        if self.flavour and not machine.declared:
            own = [build for build in builds if is_flavour(build, self.flavour)]
            if own and not any(
                isinstance(fit.check(b, selection.gpus, selection.driver, machine), fit.Fit) for b in own
            ):
                selection = Selection(selection.backend)  # then it is meant for another machine
        return Wish(machine, selection, python, flavour=self.flavour)


def _serve_all(selection: Selection, machine: Machine, builds: Sequence[Build], python: Python) -> Selection:
    if len({gpu.vendor for gpu in machine.gpus}) == 1:  # an integrated GPU that was named counts like any other
        level = replace(machine, gpus=tuple(replace(gpu, integrated=False) for gpu in machine.gpus))
        selection = select(level, builds, python, VENDOR_BACKENDS.get(machine.gpus[0].vendor))
    if selection.aside:
        left = selection.aside[0]
        reason = "one torch build serves one vendor" if left.kind == "outranked" else left.reason
        message = f"No one build serves {series(gpu.label for gpu in machine.gpus)}. As for {left.gpu.name}, {reason}."
        fix = "Use an environment for each; `gpu-setup export uv` writes one project for a mixed team."
        raise ResolutionError("targets-conflict", message, fix)
    return selection


def used_gpus(machine: Machine) -> tuple[Gpu, ...]:
    return select(machine, known.builds(machine.platform)).gpus


def _combine(machines: Sequence[Machine], named: Sequence[Gpu]) -> Machine:
    """One machine that has every GPU to serve, and the oldest of everything else."""
    if len({machine.platform for machine in machines}) > 1:
        message = f"No one wheel runs on {series(machine.platform for machine in machines)}."
        raise ResolutionError("targets-conflict", message, "Run the command once for each platform.")
    served = [(machine, used_gpus(machine)) for machine in machines]
    drivers = [installed_driver(machine) for machine, gpus in served if gpus and gpus[0].vendor == "nvidia"]

    def oldest(versions: Sequence[str | None]) -> str | None:
        return min(filter(None, versions), key=numbers, default=None)

    return Machine(
        machines[0].os,
        machines[0].arch,
        tuple(replace(gpu, attached=False) for gpu in (*(gpu for _, gpus in served for gpu in gpus), *named)),
        os_version=oldest([machine.os_version for machine in machines]),
        glibc=oldest([machine.glibc for machine in machines]),
        python_version=machines[0].python_version,
        nvidia=NvidiaDriver(oldest(drivers)),
        wsl=any(machine.wsl for machine in machines),
        declared=True,
    )


def _named_machine(options: Options, gpus: Sequence[Gpu], host: Host) -> Machine:
    platform = options.platform or ("macos_arm64" if any(gpu.vendor == "apple" for gpu in gpus) else None)
    here = probe(host, gpus=False)
    if platform in (None, here.platform):
        return Machine(here.os, here.arch, tuple(gpus), here.os_version, here.distro, wsl=here.wsl, declared=True)
    if platform == "macos_arm64" and not options.declared:
        gpus = [names.parse("mps")]
    return Machine(*PLATFORMS[platform or ""], tuple(gpus), declared=True)


def find(options: Options, host: Host) -> Target:
    named = [names.parse(spec) for spec in options.gpu]
    machines = [machine_file.read(Path(path)) for path in options.machine]
    flavour = options.backend if options.backend and options.backend[-1].isdigit() else None
    backend = "cpu" if options.wants_cpu else Build("", flavour, "").backend if flavour else options.backend
    if machines:
        machine = machines[0] if len(machines) == 1 and not named else _combine(machines, named)
        if options.platform not in (None, machine.platform):
            message = f"The machine file is of {machine.platform}, not {options.platform}."
            raise UsageError("usage", message, "Leave out --platform.")
    elif named or (options.platform and PLATFORMS[options.platform] != (host.os, host.arch)):
        machine = _named_machine(options, named, host)
    else:
        machine = probe(host, gpus=backend != "cpu")
    if options.driver:
        machine = replace(machine, nvidia=replace(machine.nvidia, version=options.driver, library_version=None))
    if backend and (other := next((gpu for gpu in named if VENDOR_BACKENDS.get(gpu.vendor) != backend), None)):
        raise UsageError("usage", f"--backend {options.backend} cannot drive {other.name}.", "Leave out --backend.")
    return Target(machine, backend, flavour, len(named) + len(machines) > 1 and len(machine.gpus) > 1)


def spec_of(gpu: Gpu) -> str:
    """What --gpu would take to name this card again."""
    return "mps" if gpu.vendor == "apple" else (gpu.vendor != "intel" and gpu.arch) or gpu.pci_id or gpu.name
