"""The words for each conflict."""

from gpu_setup.compat.model import Compromise, Conflict, ConflictKind, GpuPackage
from gpu_setup.model import Backend, Build

_GPUS: dict[Backend | str, str] = {"cuda": "NVIDIA", "rocm": "AMD", "xpu": "Intel"}
NEEDS: dict[ConflictKind, str] = {
    "placeholder": "needs the real {detail}, of which the sources have only an empty placeholder",
    "other-backend": "is built for {maker} GPUs",
    "gpu-too-old": "needs a card of compute capability {detail} or higher",
    "torch-release": "needs torch{detail}",
    "cuda-major": "needs CUDA {detail}",
    "rocm-major": "needs ROCm {detail}",
    "driver-too-old": "needs NVIDIA driver {detail} or later",
    "ptx-too-new": "has GPU code for this card that only NVIDIA driver {detail} or later can compile",
    "cuda-minor": "has no library for CUDA {detail}",
    "library-version": "needs {detail}",
    "symbols": "was compiled against another release of torch",
    "no-kernels": "has no code for {detail}",
    "runtime-clash": "needs {detail}",
    "runtime-missing": "needs {detail}, which no installed package has",
    "no-ready-wheel": "has no ready wheel for it",
}


def subject(package: GpuPackage) -> str:
    return f"{package.entry.label or package.name} {package.version}"


def need(conflict: Conflict) -> str:
    """Completes a sentence that begins with the package."""
    return NEEDS[conflict.kind].format(detail=conflict.detail, maker=_GPUS.get(conflict.detail))


def conflict(found: Conflict) -> str:
    return f"{subject(found.package)} {need(found)}"


def compromise(made: Compromise, build: Build) -> str:
    """`build` is the one that was chosen in the end."""
    name = made.conflict.package.entry.label or made.name
    if made.conflict.kind == "no-ready-wheel":
        return f"{name} holds torch back from {made.beside.name}, for which it has no ready wheel."
    if made.version is None:
        return f"{conflict(made.conflict)}, which rules out torch {made.beside.name}."
    line = f"{name} {made.version} is the newest that fits: {made.conflict.package.version} {need(made.conflict)}."
    if made.builds is not None and build.name != made.beside.name:
        line += f" It rules out torch {made.beside.name}."
    return line
