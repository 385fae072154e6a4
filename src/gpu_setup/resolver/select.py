"""Which of a machine's GPUs to serve, and why not the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_setup.hardware import identify, nvidia
from gpu_setup.model import VENDOR_BACKENDS, Build, Gpu, Machine, Python
from gpu_setup.resolver import fit
from gpu_setup.text import numbers

_PASSED_THROUGH = ("vfio-pci", "pci-stub", "pciback")
_WEIGHT = {"nvidia": 4, "amd": 2}  # of a gigabyte, when cards of two vendors compete


@dataclass(frozen=True)
class Aside:
    gpu: Gpu
    kind: str
    """"display", "passed-through", "unsupported", "tiny", "unseen", "outranked" or "incompatible"."""
    reason: str


@dataclass(frozen=True)
class Selection:
    backend: str
    gpus: tuple[Gpu, ...] = ()
    aside: tuple[Aside, ...] = ()
    driver: str | None = None
    """The NVIDIA driver to choose for; None for the newest there is."""
    driver_too_old: bool = False
    """Whether nothing runs on the installed driver, so that `driver` is the one to get."""


def last_driver(gpus: Sequence[Gpu], machine: Machine) -> str | None:
    """The newest driver branch that still takes all of these cards."""
    if machine.jetson:
        return machine.nvidia.version  # it comes with JetPack
    branches = [nvidia.generation(gpu.arch).get("last_driver") for gpu in gpus if gpu.vendor == "nvidia"]
    return min(filter(None, branches), key=numbers, default=None)


def first_driver(gpus: Sequence[Gpu]) -> str:
    """The oldest driver branch that knows all of these cards."""
    return max((nvidia.generation(gpu.arch).get("first_driver") or "0" for gpu in gpus), key=numbers, default="0")


def _runnable(
    gpus: Sequence[Gpu], driver: str | None, machine: Machine, builds: Sequence[Build], python: Python | None = None
) -> bool:
    return any(isinstance(fit.check(build, gpus, driver, machine, python), fit.Fit) for build in reversed(builds))


def _why_unsupported(gpu: Gpu, machine: Machine, builds: Sequence[Build]) -> str:
    if machine.jetson:
        return f"no official PyTorch build drives it under JetPack {nvidia.jetson(machine.jetson)['jetpack']}"
    if identify.predates_compute(gpu):
        return "it is older than any card that ROCm supports"
    if gpu.arch is None:
        return "its architecture is not known, and no driver reports it"
    if gpu.arch == "pre-arc":
        return "PyTorch supports Intel GPUs from Arc on"
    own = [build for build in builds if build.backend == VENDOR_BACKENDS[gpu.vendor]]
    if not own:
        return f"PyTorch has no build for it on {machine.platform}"
    verdicts = [fit.on_gpus(build, [gpu], machine) for build in own]
    telling = [v for v in verdicts if isinstance(v, fit.Rejection) and not v.reason.startswith("has no code")]
    if telling and gpu.vendor == "apple":
        return f"PyTorch {telling[0].reason}"
    if failing := [verdict for verdict in telling if verdict.kind == "gpu"]:
        return f"every PyTorch build that lists it fails: {failing[-1].reason.rpartition(': ')[2]}"
    return "no PyTorch 2 build has code for it"


def _unusable(gpu: Gpu, machine: Machine, builds: Sequence[Build], backend: str | None) -> Aside | None:
    if gpu.vendor == "other":
        return Aside(gpu, "display", "it is a server or virtual display adapter, or of a make PyTorch does not support")
    if gpu.kernel_driver in _PASSED_THROUGH:
        return Aside(gpu, "passed-through", f"{gpu.kernel_driver} holds it for a virtual machine")
    if backend and VENDOR_BACKENDS[gpu.vendor] != backend:
        return Aside(gpu, "outranked", f"the {backend} backend was asked for")
    if not _runnable([gpu], last_driver([gpu], machine), machine, builds):
        return Aside(gpu, "unsupported", _why_unsupported(gpu, machine, builds))
    if not backend and identify.is_tiny(gpu):
        return Aside(gpu, "tiny", "it is too small to beat the CPU")
    return None


def _best_group(gpus: list[Gpu], machine: Machine, prefer: str | None) -> tuple[list[Gpu], list[Aside]]:
    aside: list[Aside] = []

    def keep(kept: list[Gpu], kind: str, reason: str) -> list[Gpu]:
        aside.extend(Aside(gpu, kind, reason) for gpu in gpus if kept and gpu not in kept)
        return kept or gpus

    if machine.container:
        gpus = keep([gpu for gpu in gpus if gpu.attached], "unseen", "it is not passed into this container")
    gpus = keep([gpu for gpu in gpus if not gpu.integrated], "outranked", "a discrete GPU is faster")
    best = max(
        gpus,
        key=lambda gpu: (VENDOR_BACKENDS[gpu.vendor] == prefer, _WEIGHT.get(gpu.vendor, 1) * (gpu.memory_mib or 8192)),
    )
    same_vendor = [gpu for gpu in gpus if gpu.vendor == best.vendor]
    gpus = keep(same_vendor, "outranked", f"one torch build serves one vendor, and {best.name} was chosen")
    gpus = keep([gpu for gpu in gpus if gpu.attached], "unseen", "the compute driver does not see it")
    return gpus, aside


def _capability(gpu: Gpu) -> tuple[tuple[int, ...], int]:
    """Higher is more capable: NVIDIA cards go by generation first, others by memory."""
    return numbers(gpu.arch or "99") if gpu.vendor == "nvidia" else (), gpu.memory_mib or 0


def installed_driver(machine: Machine) -> str | None:
    """Between an upgrade and the reboot there are two; a build for the older runs on both."""
    driver = machine.nvidia
    pending = driver.library_version if driver.smi == "mismatch" else None
    return min(filter(None, (driver.version, pending)), key=numbers, default=None)


def with_driver(selection: Selection, machine: Machine, builds: Sequence[Build], python: Python | None) -> Selection:
    if selection.backend != "cuda":
        return selection
    gpus, present = selection.gpus, installed_driver(machine)
    newest = last_driver(gpus, machine)
    if present is None or (newest and numbers(present)[:1] > numbers(newest)[:1] and not gpus[0].attached):
        return replace(selection, driver=newest)
    unknown_to_it = numbers(present) < numbers(first_driver([gpu for gpu in gpus if not gpu.attached]))
    cuda = [build for build in builds if build.backend == "cuda"]
    stuck = not _runnable(gpus, present, machine, cuda, python) and _runnable(gpus, newest, machine, cuda, python)
    if unknown_to_it or stuck:
        return replace(selection, driver=newest, driver_too_old=True)
    return replace(selection, driver=present)


def select(
    machine: Machine,
    builds: Sequence[Build],
    python: Python | None = None,
    backend: str | None = None,
    prefer: str | None = None,
) -> Selection:
    """`backend` is the user's order. `prefer` breaks a tie between vendors, for the torch already installed."""
    verdicts = [(gpu, _unusable(gpu, machine, builds, backend)) for gpu in machine.gpus]
    aside = [verdict for _, verdict in verdicts if verdict]
    usable = [gpu for gpu, verdict in verdicts if not verdict]
    if not usable:
        return with_driver(Selection(backend or "cpu", (), tuple(aside)), machine, builds, python)
    group, outranked = _best_group(usable, machine, prefer)
    aside += outranked
    chosen: list[Gpu] = []
    for gpu in sorted(group, key=_capability, reverse=True):
        if chosen and not _runnable([*chosen, gpu], last_driver([*chosen, gpu], machine), machine, builds):
            aside.append(Aside(gpu, "incompatible", f"no build has code for both it and {chosen[0].label}"))
        else:
            chosen.append(gpu)
    gpus = tuple(gpu for gpu in group if gpu in chosen)
    return with_driver(Selection(VENDOR_BACKENDS[gpus[0].vendor], gpus, tuple(aside)), machine, builds, python)
