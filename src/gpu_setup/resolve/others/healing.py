"""Installs a package again, at the same version, when a power cut has left files of it empty."""

from collections.abc import Collection, Mapping

from packaging.specifiers import SpecifierSet

from gpu_setup.catalog.packages import has_trait
from gpu_setup.engines.base import ResolvedPackage
from gpu_setup.environment.distributions import Distribution
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.resolve.others.source_packages import SourcePackages


def same_versions(emptied: Mapping[str, Distribution], asked: Requirements, provided: Collection[str]) -> list[str]:
    """Constraints for those without metadata, which the engine takes for absent and would get in the newest version."""
    free = {*provided, *(asked.other_names if asked.upgrade else ())}
    unread = (package for package in emptied.values() if package.lacks_metadata and not package.is_direct)
    return [f"{package.name}=={package.version}" for package in unread if package.name not in free]


def again(
    emptied: Mapping[str, Distribution], asked: Requirements, sources: SourcePackages
) -> dict[str, ResolvedPackage]:
    """Those that can be had again. One from a path or URL comes from nowhere else."""
    found = {}
    for name, package in emptied.items():
        if asked.is_direct(name):
            found[name] = ResolvedPackage(None)
        elif package.is_direct or has_trait(name, "reserved"):
            continue
        elif any(
            str(link.version) == package.version for link in sources.listed(name, SpecifierSet(f"==={package.version}"))
        ):
            found[name] = ResolvedPackage(package.version)
    return found
