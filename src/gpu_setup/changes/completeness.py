"""Checks that nothing asked for, and nothing that it needs, was lost on the way, whatever the engine said."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpu_setup.binaries.metadata import without_marker
from gpu_setup.catalog.packages import goes_with_torch, has_trait, name_of
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model.errors import InstallError
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.text import series, some


def _allows(requirement: Requirement | None, version: str) -> bool:
    try:
        return requirement is None or requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True


def _is_installed(name: str, requirement: Requirement | None, import_paths: Sequence[Path]) -> bool:
    import importlib.metadata  # it knows every form of install, eggs included, and is slow to import

    found = importlib.metadata.distributions(name=name, path=list(map(str, import_paths)))
    return any(_allows(requirement, package.version or "") for package in found)


def check_complete(resolution: Resolution, requirements: Requirements, import_paths: Sequence[Path] = ()) -> None:
    """Each requirement that names a package must be in the resolution, or be met below `import_paths` already."""
    missing = []
    for line in requirements.others:
        if line.project is None or line.project in resolution.versions or line.project in resolution.left_out:
            continue
        # The build's own triton stands in for any other.
        if not has_trait(line.project, "triton") and not _is_installed(line.project, line.requirement, import_paths):
            missing.append(line.text)
    if missing:
        message = f"The engine's answer leaves out {series(missing)}, so nothing was changed."
        raise InstallError("install-incomplete", message, "Try the other --installer, and please report this.")


def _requirements_in_force(
    after: Inventory, arriving: Collection[str], resolution: Resolution, asked: Requirements
) -> Iterator[tuple[str, Requirement]]:
    """Each with its package: all of one that arrives, and of any package those of the extras that are wanted."""
    queue = [(name, frozenset[str]()) for name in sorted(arriving)]
    queue += [(name, package.extras) for name, package in resolution.build_packages.items()]
    queue += [*asked.extras.items(), *((line.project, line.extras) for line in asked.others if line.project)]
    seen = set()
    for name, extras in queue:
        package = after.by_name.get(name)
        if package is None or (name, extras) in seen or (asked.no_deps and name not in resolution.build_packages):
            continue
        seen.add((name, extras))
        settled = [] if name in arriving else package.metadata.requirements(after.markers)
        declared = set(map(canonicalize_name, package.metadata.extras))  # pip passes over the others, with a warning
        for requirement in package.metadata.requirements(after.markers, declared & set(map(canonicalize_name, extras))):
            if requirement not in settled:
                yield name, requirement
                queue.append((name_of(requirement), frozenset(requirement.extras)))


def _is_excused(name: str, after: Inventory, resolution: Resolution, request: Request) -> bool:
    """Whether we have said that it is left out or overridden, or the user's settings for uv override it."""
    if name in resolution.left_out or name in request.sources.uv_overridden:
        return True
    if any(line.name == name for line, _ in request.requirements.moved):
        return True
    if request.requirements.lifted is not None and goes_with_torch(name):
        return True
    return has_trait(name, "triton") and any(has_trait(other, "triton") for other in after.build_packages)


def _is_met(requirement: Requirement, before: Inventory, after: Inventory) -> bool:
    name = name_of(requirement)
    if name in after.by_name:
        return _allows(requirement, after.by_name[name].version)
    return name not in before.by_name and _is_installed(name, requirement, after.environment.import_paths)


def check_staged(
    before: Inventory, after: Inventory, arriving: Collection[str], resolution: Resolution, request: Request
) -> None:
    """The last word before the swap, from the packages' own metadata. `after` is the environment as it will be."""
    in_force = list(_requirements_in_force(after, arriving, resolution, request.requirements))
    if resolution.keeps_torch:
        of_torch = (found for found in after.build_requirements if before.meets(found))
        in_force += [("torch", requirement) for requirement in of_torch]
    unmet = [
        f"{owner} needs {without_marker(requirement)}"
        for owner, requirement in in_force
        if not _is_met(requirement, before, after)
        and not _is_excused(name_of(requirement), after, resolution, request)
        and owner not in request.sources.uv_overridden
    ]
    if unmet := list(dict.fromkeys(unmet)):
        message = f"This install would leave a requirement unmet, so nothing was changed: {some(unmet)}."
        fix = "Name what is needed on the command line too. If that does not help, please report this."
        raise InstallError("install-incomplete", message, fix, "\n".join(unmet) if len(unmet) > 5 else "")
