"""What is special about a package, by its name. The stages ask here and hold no names of their own.

These are the packages of torch's own build; catalog/stack.py has those around it. A new one is a row of
data/packages.tsv. A new kind of rule is a trait, or a function below.
"""

import re
from functools import cache
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpu_setup.model import Build
from gpu_setup.text import numbers
from gpu_setup.text.tables import table

Trait = Literal[
    # Built for one torch release and flavour, and replaced with torch. It needs a column in releases.tsv.
    "companion",
    # Part of a torch build when torch depends on it: gpu-setup fetches it, and removes it with that build.
    "vendor",
    # Libraries that are no use by themselves, so doctor calls them leftovers when nothing requires them.
    "runtime",
    # NVIDIA's libraries and tools that torch does not require, and that use no other package's GPU code.
    "toolkit",
    # Each build pins its own version, so a pin that `pip freeze` wrote beside torch's is ignored.
    "follows-build",
    # Installs the module `triton`, as every vendor's does, so an environment holds only one of them.
    "triton",
    # Its makers patch and rename its libraries after RECORD is written, so RECORD says nothing of those.
    "stale-record",
    # Kernels for one GPU, which belong to the installed build although no metadata says so.
    "device-kernels",
    # A companion that takes the same device-gfx extras as torch on AMD's index.
    "device-extras",
    # When the build requires it, it is not taken from the user's index, where a placeholder or a stale copy may sit.
    "vendor-index-only",
    # Likewise, whoever requires it: the name is the vendor's, and any other package of that name a stranger's.
    "reserved",
    # The default index has the CUDA build, so other backends take it from their own index alone.
    "cuda-on-default-index",
    # No part of a build even when torch pins it exactly: the engine gets it from the user's index.
    "general",
]

FLAVOUR = re.compile(r"cpu|xpu|cu\d{3,4}|rocm\d+(?:\.\d+)+")
COMPANIONS = tuple(row["pattern"] for row in table("packages") if "companion" in row["traits"].split())
TORCH_AND_COMPANIONS = ("torch", *COMPANIONS)
RESERVED_NAMES = tuple(
    row["pattern"] for row in table("packages") if "reserved" in row["traits"].split() and row["pattern"].isalnum()
)
"""Those that the table spells out."""
IMPORTED_WITH_TORCH = ("numpy", *COMPANIONS)
"""Verification imports those of these that are installed; child/compute.py has the call that proves each."""
HOOK_PROJECT = "gpu-setup-env"
"""The package that gpu-setup generates to set a GPU's variables. No index has it."""
PRELOAD_PROJECT = "gpu-setup-preload"
"""Likewise, to load libraries for packages that would not find them."""
TOOLKIT_PROJECT = "gpu-setup-toolkit"
"""Likewise, to hold the compiler of --toolkit."""
GENERATED_PROJECTS = (HOOK_PROJECT, PRELOAD_PROJECT, TOOLKIT_PROJECT)


@cache
def _traits(name: str) -> frozenset[str]:
    rows = [row for row in table("packages") if re.fullmatch(row["pattern"], name)]
    return frozenset(trait for row in rows for trait in row["traits"].split())


def has_trait(name: str, trait: Trait) -> bool:
    """`name` must be normalised."""
    return trait in _traits(name)


def goes_with_torch(name: str) -> bool:
    """Whether the choice of a build settles its version."""
    return name in TORCH_AND_COMPANIONS or has_trait(name, "follows-build")


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def belongs_to_build(requirement: Requirement) -> bool:
    """Whether a dependency of torch is part of its build. Vendor packages newer than the table show by their pin."""
    name = name_of(requirement)
    if name in TORCH_AND_COMPANIONS or has_trait(name, "vendor"):
        return True
    pinned = any(clause.operator in ("==", "~=", "===") for clause in requirement.specifier)
    return pinned and not has_trait(name, "general")


def is_part_of_torch(name: str) -> bool:
    """Whether it is torch or one of the libraries under it, as opposed to a package that uses them."""
    is_vendors_library = has_trait(name, "vendor") and not name.startswith("nvidia-")  # NVIDIA also makes DALI
    return name == "torch" or is_vendors_library or has_trait(name, "runtime") or has_trait(name, "toolkit")


def is_vendor_index_only(name: str, build: Build) -> bool:
    if has_trait(name, "cuda-on-default-index"):
        return build.backend != "cuda"
    return has_trait(name, "vendor-index-only")


def needs_same_cuda_minor(companion: str, version: str) -> bool:
    """Whether the companion refuses to load beside a torch of another CUDA minor. The rest compare only the major."""
    return companion == "torchaudio" and numbers(version)[:3] <= (2, 11, 0)


def constraints_of(build: Build) -> tuple[str, ...]:
    """What a build needs of other packages although its metadata does not say so."""
    return ("numpy<2",) if build.numpy1 else ()
