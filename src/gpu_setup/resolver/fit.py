"""Whether one build runs on given GPUs, driver and Python."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_setup.catalog import known
from gpu_setup.hardware import amd, nvidia
from gpu_setup.model import VENDOR_BACKENDS, Build, Gpu, Machine, Python
from gpu_setup.text import numbers


@dataclass(frozen=True)
class Fit:
    build: Build
    override: str | None = None
    """The HSA_OVERRIDE_GFX_VERSION that it needs."""
    devices: tuple[str, ...] = ()
    """The gfx targets whose device packages it needs."""
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rejection:
    build: Build
    kind: str
    """"gpu", "driver", "os", "python", "request" or "source"."""
    reason: str


def is_newer_than_tables(gpu: Gpu) -> bool:
    if gpu.vendor == "nvidia":
        return not nvidia.generation(gpu.arch)
    return gpu.vendor == "amd" and gpu.arch is not None and not amd.facts(gpu.arch) and gpu.arch[3] in "19"


def _has_code(build: Build, gpu: Gpu, target: str | None) -> tuple[bool, str]:
    """Whether the build can run on the card posing as `target`, and any doubt about that."""
    if build.basis == "unconfirmed" and is_newer_than_tables(gpu):
        return True, ""
    if build.backend == "cuda":
        if target is None:
            # A card that no table knows is newer than the tables: only the widest builds stand a chance.
            return "120" in build.targets, f"{gpu.name} is newer than gpu-setup's tables"
        if any(nvidia.runs_code(target, sm, build.toolkit) for sm in build.targets):
            old = build.toolkit < numbers(nvidia.generation(target).get("first_cuda", "0"))
            return True, f"its CUDA predates {gpu.name}, so kernels compiled at run time may fail" * old
        compiles = build.nightly and any(numbers(target) >= divmod(int(sm), 10) for sm in build.ptx)
        return compiles, f"it must compile its kernels for {gpu.name} on first use"
    if build.backend == "xpu":
        usable = target not in (None, "pre-arc")
        return usable, f"it has no precompiled kernels for {gpu.name}" * (target not in build.targets)
    return build.backend == "mps" or target in build.targets, ""


def _on_gpus(build: Build, gpus: Sequence[Gpu], posing: str | None = None) -> Fit | Rejection:
    doubts = []
    for gpu in gpus:
        target = posing or gpu.arch
        runs, doubt = _has_code(build, gpu, target)
        if VENDOR_BACKENDS.get(gpu.vendor) != build.backend or not runs:
            return Rejection(build, "gpu", f"has no code for {gpu.label}")
        doubts.append(doubt)
        for fault in known.faults(build, target or ""):
            if fault["level"] == "broken":
                return Rejection(build, "gpu", f"fails on {gpu.label}: {fault['reason']}")
            doubts.append(fault["reason"])
    devices = sorted({posing or gpu.arch or "" for gpu in gpus}) if build.per_device else []
    return Fit(build, None, tuple(devices), tuple(dict.fromkeys(filter(None, doubts))))


def on_gpus(build: Build, gpus: Sequence[Gpu], machine: Machine) -> Fit | Rejection:
    if build.backend == "rocm":
        if machine.wsl and build.toolkit < (7, 13):
            return Rejection(build, "os", "bundles a ROCm runtime that cannot reach the GPU through WSL")
        if build.per_device and not gpus:
            return Rejection(build, "gpu", "comes per GPU, and none was named with --gpu")
    if gpus and build.backend == "mps" and numbers(machine.os_version or "999") < numbers(build.mps_os):
        return Rejection(build, "os", f"needs macOS {build.mps_os} to use the GPU")
    native = _on_gpus(build, gpus)
    if isinstance(native, Fit) or build.backend != "rocm" or machine.os != "linux":
        return native
    # An override applies to every GPU at once, so all of them must agree on it.
    posing = {amd.stand_in(gpu.arch) or gpu.arch for gpu in gpus}
    value = next(filter(None, (amd.facts(gpu.arch).get("override") for gpu in gpus)), None)
    if value and len(posing) == 1 and isinstance(posed := _on_gpus(build, gpus, posing.pop()), Fit):
        return Fit(build, value, posed.devices, posed.doubts)
    return native


def on_driver(build: Build, driver: str | None, machine: Machine) -> Rejection | None:
    """`driver` None stands for the newest there is."""
    if build.backend != "cuda" or driver is None:
        return None
    floor = nvidia.driver_floor(build.toolkit, machine.has_windows_drivers)
    names_older_cuda = machine.nvidia.cuda and numbers(machine.nvidia.cuda)[:1] < build.toolkit[:1]
    # A bare branch, as in "--driver 580", stands for its newest release.
    if numbers(driver) < numbers(floor)[: len(numbers(driver))] or names_older_cuda:
        return Rejection(build, "driver", f"needs NVIDIA driver {floor} or later")
    return None


def on_python(build: Build, python: Python) -> Rejection | None:
    if build.pythons and python.abi not in build.pythons:
        return Rejection(build, "python", f"has no wheel for Python {python.abi}")
    if python.os_version and numbers(python.os_version) < numbers(build.min_os)[: len(numbers(python.os_version))]:
        system = "macOS" if build.platform.startswith("macos") else "glibc"
        return Rejection(build, "os", f"needs {system} {build.min_os} or later")
    if build.backend == "rocm" and build.toolkit < (6, 1) and numbers(python.os_version or "") >= (2, 41):
        return Rejection(build, "os", "asks for an executable stack, which glibc 2.41 and later refuse")
    return None


def check(
    build: Build, gpus: Sequence[Gpu], driver: str | None, machine: Machine, python: Python | None = None
) -> Fit | Rejection:
    verdict = on_gpus(build, gpus, machine)
    if isinstance(verdict, Rejection):
        return verdict
    return (python and on_python(build, python)) or on_driver(build, driver, machine) or verdict
