"""Whether one build runs on given GPUs, driver and Python."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_setup.catalog import known
from gpu_setup.hardware import amd, identify, nvidia
from gpu_setup.model import Build, Gpu, Machine, Python
from gpu_setup.model.build import backend_for
from gpu_setup.selection.drivers import LAST_BEFORE_WINDOWS_10, first_driver
from gpu_setup.selection.reasons import Doubt, Rejection
from gpu_setup.text import numbers


@dataclass(frozen=True)
class Fit:
    build: Build
    override: str | None = None
    """The HSA_OVERRIDE_GFX_VERSION that it needs."""
    devices: tuple[str, ...] = ()
    """The gfx targets whose device packages it needs."""
    doubts: tuple[Doubt, ...] = ()

    @property
    def device_extras(self) -> tuple[str, ...]:
        return tuple(f"device-{target}" for target in self.devices)


def is_newer_than_tables(gpu: Gpu) -> bool:
    if gpu.vendor == "nvidia":
        return not nvidia.generation(gpu.arch)
    return gpu.vendor == "amd" and gpu.arch is not None and not amd.facts(gpu.arch) and gpu.arch[3] in "19"


def _has_cuda_machine_code(build: Build, arch: str) -> bool:
    return any(nvidia.runs_code(arch, sm, build.toolkit) for sm in build.targets)


def _has_kernels(build: Build, arch: str | None) -> bool:
    if build.backend == "cuda":
        if arch is None:  # a card that no table knows is newer than the tables: only the widest builds stand a chance
            return "120" in build.targets
        compiles_ptx = build.nightly and any(numbers(arch) >= divmod(int(sm), 10) for sm in build.ptx)
        return compiles_ptx or _has_cuda_machine_code(build, arch)
    if build.backend == "xpu":
        return arch not in (None, "pre-arc")
    return build.backend == "mps" or arch in build.targets


def _doubt_about_kernels(build: Build, gpu: Gpu, arch: str | None) -> Doubt | None:
    if build.backend == "xpu" and arch not in build.targets:
        return Doubt("no-precompiled-kernels", gpu)
    if build.backend != "cuda":
        return None
    if arch is None:
        return Doubt("gpu-unknown", gpu)
    if not _has_cuda_machine_code(build, arch):
        return Doubt("compiles-on-first-use", gpu)
    if build.toolkit < numbers(nvidia.generation(arch).get("first_cuda", "0")):
        return Doubt("toolkit-predates-gpu", gpu)
    return None


def _on_gpu(build: Build, gpu: Gpu, arch: str | None) -> list[Doubt] | Rejection:
    """`arch` is the card's own, or the one that an override makes it pose as."""
    only_a_run_can_tell = build.basis == "unconfirmed" and is_newer_than_tables(gpu)
    if backend_for(gpu, build.platform) != build.backend or not (only_a_run_can_tell or _has_kernels(build, arch)):
        return Rejection(build, "no-kernels", gpus=(gpu,))
    doubts = []
    if not only_a_run_can_tell and (doubt := _doubt_about_kernels(build, gpu, arch)):
        doubts.append(doubt)
    for fault in known.faults(build, arch or ""):
        if fault.level == "broken":
            return Rejection(build, "known-fault", fault.description, (gpu,))
        doubts.append(Doubt("known-fault", gpu, fault.description))
    return doubts


def _on_each_gpu(build: Build, gpus: Sequence[Gpu], posing_as: str | None = None) -> Fit | Rejection:
    doubts: list[Doubt] = []
    for gpu in gpus:
        verdict = _on_gpu(build, gpu, posing_as or gpu.arch)
        if isinstance(verdict, Rejection):
            return verdict
        doubts += verdict
    devices = sorted({posing_as or gpu.arch or "" for gpu in gpus}) if build.per_device else []
    return Fit(build, None, tuple(devices), tuple(doubts))


def _with_override(build: Build, gpus: Sequence[Gpu]) -> Fit | None:
    """An override applies to every GPU at once, so all of them must agree on it."""
    posing_as = {amd.stand_in(gpu.arch) or gpu.arch for gpu in gpus}
    override = next(filter(None, (amd.facts(gpu.arch).get("override") for gpu in gpus)), None)
    if not override or len(posing_as) > 1:
        return None
    verdict = _on_each_gpu(build, gpus, posing_as.pop())
    return replace(verdict, override=override) if isinstance(verdict, Fit) else None


def _rocm_on_gpus(build: Build, gpus: Sequence[Gpu], machine: Machine) -> Fit | Rejection:
    if machine.wsl and build.toolkit < amd.FINDS_WSL_FROM:
        return Rejection(build, "no-wsl-runtime", ".".join(map(str, amd.FINDS_WSL_FROM)))
    if build.per_device and not gpus:
        return Rejection(build, "gpu-not-named")
    native = _on_each_gpu(build, gpus)
    if isinstance(native, Rejection) and machine.os == "linux":
        return _with_override(build, gpus) or native
    return native


def doubts_under_wsl(gpus: Sequence[Gpu], machine: Machine) -> list[Doubt]:
    """These hold for every build alike. In a `Fit` they would keep a sound build from outranking a doubtful one."""
    radeons = [gpu for gpu in gpus if machine.wsl and gpu.vendor == "amd"]
    return [Doubt("not-listed-for-wsl", gpu) for gpu in radeons if not identify.is_listed_for_wsl(gpu)]


def is_proven(build: Build, gpus: Sequence[Gpu]) -> bool:
    """Whether a run has shown it to work on all of these, which outranks every rule here."""
    return bool(gpus) and all(
        backend_for(g, build.platform) == build.backend and g.arch in build.proven_on for g in gpus
    )


def _has_driver_before_windows_10(build: Build, gpus: Sequence[Gpu]) -> bool:
    """ROCm and XPU came to Windows after their makers' drivers had left 7 and 8. Verification tells the rest."""
    return build.backend == "cuda" and numbers(first_driver(gpus)) <= numbers(LAST_BEFORE_WINDOWS_10)


def on_gpus(build: Build, gpus: Sequence[Gpu], machine: Machine) -> Fit | Rejection:
    if gpus and machine.predates_windows_10 and not _has_driver_before_windows_10(build, gpus):
        verdict = _on_each_gpu(build, gpus)
        return verdict if isinstance(verdict, Rejection) else Rejection(build, "windows-too-old", gpus=tuple(gpus))
    # A Radeon that is passed through to a virtual Mac is a real one.
    if build.backend == "mps" and machine.is_virtual_mac and any(gpu.vendor == "apple" for gpu in gpus):
        return Rejection(build, "virtual-mac")
    if build.backend == "rocm":
        return _rocm_on_gpus(build, gpus, machine)
    if gpus and build.backend == "mps" and numbers(machine.os_version or "999") < numbers(build.mps_os):
        return Rejection(build, "macos-too-old-for-gpu", build.mps_os)
    return _on_each_gpu(build, gpus)


def is_older(version: str, floor: str) -> bool:
    """A short version, as in "--driver 580", stands for its newest release."""
    return numbers(version) < numbers(floor)[: len(numbers(version))]


def on_driver(build: Build, driver: str | None, machine: Machine) -> Rejection | None:
    """`driver` None stands for the newest there is."""
    if build.backend != "cuda" or driver is None:
        return None
    floor = nvidia.driver_floor(build.toolkit, machine.driver_system)
    names_older_cuda = machine.nvidia.cuda and numbers(machine.nvidia.cuda)[:1] < build.toolkit[:1]
    if not (is_older(driver, floor) or names_older_cuda):
        return None
    if machine.predates_windows_10 and is_older(LAST_BEFORE_WINDOWS_10, floor):
        return Rejection(build, "driver-needs-windows-10", floor)
    return Rejection(build, "driver-too-old", floor)


def on_python(build: Build, python: Python) -> Rejection | None:
    if build.pythons and python.abi not in build.pythons:
        return Rejection(build, "no-wheel-for-python", python.abi)
    if python.os_version and is_older(python.os_version, build.min_os):
        return Rejection(
            build, "macos-too-old" if build.platform.startswith("macos") else "glibc-too-old", build.min_os
        )
    if build.backend == "rocm" and build.toolkit < (6, 1) and numbers(python.os_version or "") >= (2, 41):
        return Rejection(build, "executable-stack")
    return None


def check(
    build: Build, gpus: Sequence[Gpu], driver: str | None, machine: Machine, python: Python | None = None
) -> Fit | Rejection:
    if is_proven(build, gpus):
        return Fit(build)
    verdict = on_gpus(build, gpus, machine)
    if isinstance(verdict, Rejection):
        return verdict
    if python and (rejection := on_python(build, python)):
        return rejection
    return on_driver(build, driver, machine) or verdict


def any_runs(
    builds: Sequence[Build], gpus: Sequence[Gpu], driver: str | None, machine: Machine, python: Python | None = None
) -> bool:
    return any(isinstance(check(build, gpus, driver, machine, python), Fit) for build in reversed(builds))
