"""Gives the installed packages a say. Like pip, the engines look only at what was asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_setup.binaries.metadata import without_marker
from gpu_setup.catalog.packages import is_part_of_torch, name_of
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.model.errors import InstallError, ResolutionError
from gpu_setup.planning.assess import Assessment
from gpu_setup.resolve.limits import Resolver
from gpu_setup.resolve.resolution import BrokenRequirement, Resolution

_MOST_ATTEMPTS = 8


def broken_requirements(resolution: Resolution, inventory: Inventory) -> Iterator[BrokenRequirement]:
    arriving = {name: version for name, version in resolution.versions.items() if version}
    leaving = {*resolution.versions, *resolution.displaced}
    if not resolution.keeps_torch:
        leaving.update(inventory.build_packages)
    for name, package in sorted(inventory.by_name.items()):
        if name in leaving or not package.may_require(arriving):
            continue
        for requirement in package.metadata.requirements(inventory.markers):
            version = arriving.get(name_of(requirement))
            if version and not requirement.specifier.contains(version, prereleases=True):
                yield BrokenRequirement(package, requirement, version)


def _with_say(
    current: Assessment, spared: Sequence[BrokenRequirement], first: Resolution, inventory: Inventory
) -> Assessment:
    """Each package joins the requirements, so that the engine moves it or keeps what it needs.

    One that no index could give back can only have the second. A package that -U names stays as new as it was to be.
    """
    asked, implied, movable = current.inputs.requirements, [], []
    for broken in spared:
        package = broken.package
        if package.is_direct or not inventory.is_own(package) or inventory.is_condas(package):
            implied.append(without_marker(broken.requirement))
        else:
            movable.append(package.name)
    if asked.upgrade:
        implied += [
            f"{name}=={version}" for name, version in first.versions.items() if name in asked.other_names and version
        ]
    asked = replace(asked, implied=(*asked.implied, *dict.fromkeys((*implied, *movable))), wheels_only=tuple(movable))
    return replace(current, inputs=replace(current.inputs, requirements=asked))


def sparing(request: Request, current: Assessment, resolve: Resolver) -> Resolution:
    """What cannot be spared is broken, and changes/broken_requirements.py warns of it."""
    first = best = resolve(current)
    survey = current.inputs.survey
    if survey is None or request.requirements.no_deps or request.hash_mode != "listed":
        return first
    inventory, tried = survey.inventory, set[str]()
    for _ in range(_MOST_ATTEMPTS):
        broken = [
            found
            for found in broken_requirements(best, inventory)
            if found.package.name not in tried
            and inventory.meets(found.requirement)
            and not is_part_of_torch(name_of(found.requirement))  # the choice of a build has settled those
        ]
        if not broken:
            break
        name = broken[0].package.name
        tried.add(name)
        spared = (*best.spared, *(found for found in broken if found.package.name == name))
        try:
            other = resolve(_with_say(current, spared, first, inventory))
        except (ResolutionError, InstallError):
            continue
        if other.build.name == first.build.name:
            best = replace(other, spared=spared)
    return best
