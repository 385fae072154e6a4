"""Installed packages that cannot work with the installed torch, as far as their files tell."""

import re
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from gpu_setup.catalog.packages import has_trait, name_of, needs_same_cuda_minor
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory
from gpu_setup.model import Build
from gpu_setup.system import files
from gpu_setup.text import numbers


@dataclass(frozen=True)
class MovedRuntime:
    requirement: str
    """torch's."""
    version: str
    movers: tuple[str, ...]
    """The installed packages whose own requirement excludes torch's version."""


def _flavour(companion: Distribution) -> str | None:
    version_py = files.read_or_empty(companion.site / companion.name / "version.py")
    found = re.search(r"\+(cpu|xpu|cu\d+|rocm\d+(\.\d+)*)", f"{companion.version} {version_py}")
    return found[1] if found else None


def _runs_beside(companion: Distribution, flavour: str, build: Build) -> bool:
    made_for = replace(build, flavour=flavour)
    if made_for.backend != build.backend:
        return False
    if build.backend != "cuda":
        return True
    if needs_same_cuda_minor(companion.name, companion.version):
        return made_for.toolkit[:2] == build.toolkit[:2]
    return made_for.toolkit[:1] == build.toolkit[:1]


def companions(inventory: Inventory) -> dict[str, str]:
    """Each companion that cannot work with this torch, and why."""
    torch, build = inventory.torch, inventory.build
    if torch is None or build is None:
        return {}
    found = {}
    for companion in inventory.companions:
        on_torch = [r for r in companion.metadata.requirements(inventory.markers) if name_of(r) == "torch"]
        flavour = _flavour(companion)
        if on_torch and not on_torch[0].specifier.contains(Version(torch.version), prereleases=True):
            found[companion.name] = f"{companion.name} {companion.version} needs torch{on_torch[0].specifier}"
        elif flavour and not _runs_beside(companion, flavour, build):
            found[companion.name] = f"{companion.name} is a {flavour} build and torch a {build.flavour} build"
    return found


def _excludes(package: Distribution, ours: Requirement) -> bool:
    versions = [clause.version.removesuffix(".*") for clause in ours.specifier]
    theirs = [other for other in package.metadata.requires if name_of(other) == name_of(ours)]
    return any(not other.specifier.contains(version, prereleases=True) for other in theirs for version in versions)


def moved_runtimes(inventory: Inventory) -> list[MovedRuntime]:
    """AMD's are left out: no other framework shares them, and the default index cannot put them back."""
    found = {}
    for requirement in inventory.unmet:
        name = name_of(requirement)
        if has_trait(name, "runtime") and not has_trait(name, "vendor-index-only"):
            others = [p for p in inventory.by_name.values() if p.name not in inventory.build_packages]
            movers = tuple(p.name for p in others if p.may_require([name]) and _excludes(p, requirement))
            found[name] = MovedRuntime(f"{name}{requirement.specifier}", inventory.by_name[name].version, movers)
    return list(found.values())


def numpy_too_new(inventory: Inventory) -> Distribution | None:
    """NumPy 2, beside a torch that was built for NumPy 1."""
    build, numpy = inventory.build, inventory.by_name.get("numpy")
    if build and build.numpy1 and numpy and numbers(numpy.version) >= (2,):
        return numpy
    return None
