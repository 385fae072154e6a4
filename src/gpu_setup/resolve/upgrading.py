"""`-U NAME` moves torch only if a newer NAME needs that."""

import contextlib
from collections.abc import Mapping

from packaging.version import InvalidVersion, Version

from gpu_setup.catalog import known
from gpu_setup.inputs.request import Request
from gpu_setup.model.errors import ResolutionError
from gpu_setup.planning.assess import Keep
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build import new_build
from gpu_setup.selection.rank import best_of_each_release, rank


def _is_newer(version: str | None, other: str | None) -> bool:
    """Flavours aside."""
    try:
        return Version(Version(version or "").public) > Version(Version(other or "").public)
    except InvalidVersion:
        return False


def _gains(offered: Mapping[str, str | None], kept: Resolution, current: Keep) -> bool:
    """Whether a package that is named would be newer than it can be beside the installed torch."""
    asked = current.inputs.requirements
    beside = {name: package.version for name, package in current.inventory.by_name.items()} | kept.versions
    return any(_is_newer(offered.get(name), beside.get(name)) for name in asked.other_names | asked.companions)


def _likely_versions(current: Keep, solver: Solver) -> dict[str, str | None]:
    """By the catalog, which spares asking the vendor's index when there is nothing to gain."""
    builds = [fit.build for fit in rank(current.inputs.catalog, current.constraints).fits]
    if not builds:
        return {}
    packages = solver.preresolve(best_of_each_release(builds)).packages
    versions = {name: package.version for name, package in packages.items()}
    for name in current.inputs.requirements.companions:
        versions[name] = max(known.companion_versions(name, builds[0]), key=Version, default=None)
    return versions


def with_torch_if_needed(kept: Resolution, request: Request, current: Keep, solver: Solver) -> Resolution:
    with contextlib.suppress(ResolutionError):
        if _gains(_likely_versions(current, solver), kept, current):
            moved = new_build.from_sources(request, current.inputs, solver)
            if moved.build.version != kept.build.version and _gains(moved.versions, kept, current):
                return moved
    return kept
