"""What doctor would know of a replayed machine."""

import re
from dataclasses import replace

from packaging.requirements import Requirement

from gpu_setup.catalog import known
from gpu_setup.doctor import running
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.machine.probe import probe
from gpu_setup.model import DeviceCheck, Python, Verification
from gpu_setup.selection.constraints import Pin
from gpu_setup.selection.target import Target
from support import replay

CPU_OK = DeviceCheck("cpu", "ok")
AMD = "2.15.0+rocm10.2.0"


def constraints_for(spec):
    machine, abi = probe(replay.ReplayHost(spec)), spec.get("python", "3.12")
    platform = spec.get("python_platform", machine.platform)
    system = machine.os_version if machine.os == "macos" else machine.glibc
    python = Python(abi.rstrip("t"), platform, system, abi.endswith("t"))
    pins = (Pin("torch", Requirement(spec["ask"]).specifier, "the test"),) if "ask" in spec else ()
    return replace(Target(machine, python).constraints(known.builds(platform)), pins=pins)


def facts(machine, torch=None, spec=None, verification=None, toolchain=None, libraries=None, **installed):
    constraints = constraints_for(replay.MACHINES[machine] | (spec or {}))
    build = torch and known.find(*torch.split("+"), constraints.python.platform)
    found = Installed(build=build or None, present=bool(torch), **installed) if torch is not None else None
    return replace(
        Facts(constraints), installed=found, verification=verification, toolchain=toolchain, libraries=libraries or {}
    )


def failing(detail, device="cuda:0", status="error", step="matmul"):
    check = DeviceCheck(device, status, step=step, detail=detail)
    return Verification("2", (check,) if device == "cpu" else (CPU_OK, check))


def cause(text, machine="rtx-4080", torch="2.16.0+cu132", spec=None, device="cuda:0"):
    found = facts(machine, torch, spec, failing(text, device))
    return running.cause(found.verification.failure, found)


def env(**variables):
    return {"env": variables}


def compat(version):
    """A forward-compatibility library that ld.so.conf puts first."""
    files = {"/etc/ld.so.conf.d/00-compat.conf": "/cuda/compat\n", "/cuda/compat/libcuda.so.1": ""}
    return {"files": files, "links": {"/cuda/compat/libcuda.so.1": f"libcuda.so.{version}"}}


STUB = env(LD_LIBRARY_PATH="/cuda/stubs/:/my lib") | {"files": {"/cuda/stubs/libcuda.so.1": ""}}


def unix_commands(advice):
    return [text for text in advice if re.search(r"python3|sudo|&&|\bexport [A-Z]|\bgrep\b|ulimit", text)]


def commands_without_flags(fix):
    """Those of ours that would mean another environment when pasted, as one in an f-string would."""
    return re.findall(r"gpu-setup (?:install|verify|doctor)\b(?! --python| --venv).*", fix)
