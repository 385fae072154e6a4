"""What a ready wheel's version says that it was compiled for, as in 2.8.3+cu128torch2.9 or +cu.12.8.torch.2.11."""

import re

from gpu_setup.model import Build
from gpu_setup.text import numbers

_TORCH = re.compile(r"torch\.?(\d)\.?(\d+)(?:\.\d+)?(andhigher)?")
_CUDA = re.compile(r"(?<![a-z])cu(?:da)?\.?(1\d)\.?(\d)?")


def has_new_abi(build: Build) -> bool:
    """Whether it was compiled with C++11's strings."""
    release = numbers(build.version)[:2]
    return release >= (2, 7) or (release == (2, 6) and build.flavour == "cu126")


def names_this_torch(version: str, build: Build) -> bool:
    found = _TORCH.search(version.partition("+")[2])
    if found is None:
        return False
    named, release = (int(found[1]), int(found[2])), numbers(build.version)[:2]
    return named <= release if found[3] else named == release


def cuda_of(version: str) -> tuple[int, ...]:
    """Empty if it names none."""
    found = _CUDA.search(version.partition("+")[2])
    return tuple(int(number) for number in found.groups() if number) if found else ()


def allow(version: str, build: Build) -> bool:
    """False if it names another torch, GPU or C++ library."""
    label = version.partition("+")[2]
    if _TORCH.search(label) and not names_this_torch(version, build):
        return False
    if cuda_of(version) and (build.backend != "cuda" or cuda_of(version)[0] != build.toolkit[0]):
        return False
    if ("rocm" in label and build.backend != "rocm") or ("cpu" in label and build.backend not in ("cpu", "mps")):
        return False
    other_abi = "cxx11abifalse" if has_new_abi(build) else "cxx11abitrue"
    return other_abi not in label or not build.platform.startswith("linux")
