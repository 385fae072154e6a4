"""What a resolution does to the installed packages that it does not mean to touch."""

from collections.abc import Iterator

from gpu_setup import text
from gpu_setup.catalog.packages import name_of
from gpu_setup.environment.inventory import Inventory
from gpu_setup.model import Finding
from gpu_setup.model.fix import command
from gpu_setup.resolve.installed_packages import broken_requirements
from gpu_setup.resolve.resolution import BrokenRequirement, Resolution


def _warning(broken: BrokenRequirement) -> Finding:
    """No release of the package was found to suit, or the request allows none to be looked for."""
    package, name = broken.package, name_of(broken.requirement)
    wanted = f"{name}{broken.requirement.specifier}"
    message = f"{package.name} {package.version} requires {wanted}, and this install brings {broken.version}."
    fix = f"Keep {package.name} in an environment of its own, or give its needs the last word: "
    fix += command("install", package.name, wanted)
    return Finding("requirement-broken", "warning", message, fix=fix, packages=(package.name,))


def taken_from_conda(resolution: Resolution, inventory: Inventory) -> Iterator[Finding]:
    replaced = [inventory.by_name[name] for name in resolution.versions if name in inventory.by_name]
    if names := [package.name for package in replaced if inventory.is_condas(package)]:
        message = f"conda installed {text.series(names)}, which this replaces. conda may later put the old back."
        fix = (
            f"To keep conda's records true, install the versions that you need with it: conda install {' '.join(names)}"
        )
        yield Finding("conda-replaced", "warning", message, fix=fix)


def findings(resolution: Resolution, inventory: Inventory) -> list[Finding]:
    return [*map(_warning, broken_requirements(resolution, inventory)), *taken_from_conda(resolution, inventory)]
