"""What a resolution does to the installed packages that it does not mean to touch."""

from collections.abc import Iterator

from packaging.requirements import Requirement

from gpu_setup import text
from gpu_setup.catalog.packages import name_of
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory
from gpu_setup.model import Finding
from gpu_setup.model.fix import command
from gpu_setup.resolve.resolution import Resolution


def _broken(package: Distribution, requirement: Requirement, version: str) -> Finding:
    wanted = f"{name_of(requirement)}{requirement.specifier}"
    message = f"{package.name} {package.version} requires {wanted}, and this install brings {version}."
    fix = f"A newer {package.name} may accept it: " + command("install", f"{package.name}>{package.version}")
    fix += "\nOr go back: " + command("install", wanted)
    return Finding("requirement-broken", "warning", message, fix=fix, packages=(package.name,))


def broken_requirements(resolution: Resolution, inventory: Inventory) -> Iterator[Finding]:
    """Like pip, the engines look only at what was asked for."""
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
                yield _broken(package, requirement, version)


def taken_from_conda(resolution: Resolution, inventory: Inventory) -> Iterator[Finding]:
    replaced = [inventory.by_name[name] for name in resolution.versions if name in inventory.by_name]
    if names := [package.name for package in replaced if inventory.is_condas(package)]:
        message = f"conda installed {text.series(names)}, which this replaces. conda may later put the old back."
        fix = (
            f"To keep conda's records true, install the versions that you need with it: conda install {' '.join(names)}"
        )
        yield Finding("conda-replaced", "warning", message, fix=fix)


def findings(resolution: Resolution, inventory: Inventory) -> list[Finding]:
    return [*broken_requirements(resolution, inventory), *taken_from_conda(resolution, inventory)]
