"""Whether GPU code, as binaries/fatbin.py names it, runs on a card."""

import re
from collections.abc import Iterable

from gpu_setup.binaries.library import Library
from gpu_setup.hardware import amd
from gpu_setup.model import Backend, Gpu
from gpu_setup.text import numbers


def backend_of(kernel: str) -> Backend:
    return "rocm" if kernel.startswith("gfx") else "cuda"


def _runs_on_nvidia(kernel: str, card: tuple[int, ...]) -> bool:
    found = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", kernel)
    if found is None:
        return False
    code = divmod(int(found[2]), 10)
    if found[3] == "a":  # that chip alone
        return card == code
    is_portable = found[1] == "compute" and not found[3]  # the driver compiles PTX for any later card
    return card >= code and (is_portable or card[0] == code[0])


def serve(kernels: Iterable[str], gpu: Gpu) -> bool:
    """True for a card whose architecture is not known. An AMD card may take a relative's code through an override."""
    if gpu.arch is None:
        return True
    if gpu.vendor == "nvidia":
        return any(_runs_on_nvidia(kernel, numbers(gpu.arch)) for kernel in kernels)
    return any(kernel in (gpu.arch, amd.stand_in(gpu.arch)) for kernel in kernels)


def rely_on_ptx(library: Library, gpus: Iterable[Gpu]) -> bool:
    """Whether PTX is all that the library has for one of these cards."""
    code = library.kernels or ()
    compiled = [kernel for kernel in code if kernel.startswith("sm_")]
    return any(serve(code, gpu) and not serve(compiled, gpu) for gpu in gpus)
