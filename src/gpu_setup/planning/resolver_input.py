"""All that bears on the choice of a build, from the request, the target and the environment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from gpu_setup.catalog import known
from gpu_setup.catalog.packages import name_of
from gpu_setup.compat.model import Compromise
from gpu_setup.compat.survey import Survey
from gpu_setup.environment import damage
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirement_line import Origin, RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.inputs.requirements_file import local_source
from gpu_setup.model import Build
from gpu_setup.planning.restore import Restore
from gpu_setup.selection.constraints import BuildConstraints, Pin
from gpu_setup.selection.rank import broken_pin
from gpu_setup.selection.refusal import check_platform
from gpu_setup.selection.target import Target


@dataclass(frozen=True)
class ResolverInput:
    target: Target
    requirements: Requirements
    """The user's, with the pins of installed packages."""
    companions: frozenset[str]
    """Those asked for and those installed."""
    mirror: str | None
    preferred: str | None = None
    """A build to take, if it fits, in place of the newest."""
    release: str | None = None
    """A release to stay at, if one of its builds runs here. The environment's other packages were chosen for it."""
    installed: Build | None = None
    unlisted_builds: tuple[Build, ...] = ()
    """The installed one may serve a card that the catalog cannot: a nightly, or JetPack's."""
    survey: Survey | None = None
    """The environment's packages; None where they play no part."""
    compromises: tuple[Compromise, ...] = ()
    adds_numpy: bool = False
    has_publishers: bool = False
    """Whether --wheels-from allows any."""
    emptied: Mapping[str, Distribution] = field(default_factory=dict)
    """Installed packages that the request needs, and whose files a power cut has left empty."""

    @property
    def whole_packages(self) -> dict[str, str]:
        """The versions of the other installed packages."""
        installed = self.survey.inventory.by_name if self.survey else {}
        return {name: package.version for name, package in installed.items() if name not in self.emptied}

    def making(self, compromises: Sequence[Compromise]) -> "ResolverInput":
        """The same, with the releases that these name held by constraints."""
        pins = [Requirement(f"{made.name}=={made.version}") for made in compromises if made.version]
        lines = [RequirementLine(str(pin), Origin(), pin) for pin in pins]
        requirements = replace(self.requirements, constraints=(*self.requirements.constraints, *lines))
        return replace(self, requirements=requirements, compromises=tuple(compromises))

    def ruled_out_by(self, build: Build) -> str | None:
        """The package for whose sake the build is not to be taken."""
        limiting = (made for made in self.compromises if made.builds is not None and build.name not in made.builds)
        return next((made.name for made in limiting), None)

    @property
    def catalog(self) -> list[Build]:
        return known.builds(self.target.python.platform)

    def constraints(self, listed_builds: Sequence[Build] = ()) -> BuildConstraints:
        """`listed_builds` are those that the sources have, which may serve cards that the catalog's cannot."""
        builds = [*self.catalog, *listed_builds, *self.unlisted_builds]
        constraints = self.target.constraints(builds, self.installed.backend if self.installed else None)
        pins = [pin for pin in self.requirements.pins if pin.project == "torch" or pin.project in self.companions]
        return replace(constraints, pins=tuple(pins))


def _adds_numpy(request: Request) -> bool:
    return request.is_bare and not request.sources.requires_hashes


def for_empty_environment(request: Request, target: Target) -> ResolverInput:
    check_platform(target)
    return ResolverInput(
        target,
        request.requirements,
        request.requirements.companions,
        request.mirror,
        adds_numpy=_adds_numpy(request),
        has_publishers=bool(request.publishers),
    )


def _pins_of_installed_packages(inventory: Inventory, requirements: Requirements) -> list[Pin]:
    """A package that the user names may move, so it pins nothing."""
    if requirements.lifted is not None:
        return []
    folders = {path.resolve() for path in map(local_source, requirements.others) if path}
    pins = [
        Pin(name_of(requirement), requirement.specifier, f"required by the installed {package.name} {package.version}")
        for package, requirement in inventory.requirements_on_torch()
        if requirement.specifier
        and package.name not in requirements.other_names
        and package.source_folder not in folders
    ]
    build, state = inventory.build, inventory.state
    if build and state and state.torch == build.name:  # those that our own torch breaks were overridden on purpose
        return [pin for pin in pins if not broken_pin(build, [pin])]
    return pins


def _roots(request: Request, inventory: Inventory) -> set[str]:
    """The installed packages that the request stands for. A folder does not say which package it holds."""
    lines = request.requirements.others
    roots = {*inventory.build_packages, *filter(None, (line.project for line in lines))}
    if request.is_bare:
        roots.add("numpy")
    if any(line.project is None for line in lines):
        roots.update(name for name, package in inventory.by_name.items() if package.is_direct)
    return roots


def for_environment(request: Request, target: Target, inventory: Inventory, restore: Restore | None) -> ResolverInput:
    check_platform(target)
    asked, build = request.requirements, inventory.build
    may_stay = restore is None and not request.reinstall
    return ResolverInput(
        target=restore.target if restore else target,
        requirements=replace(asked, pins=(*asked.pins, *_pins_of_installed_packages(inventory, asked))),
        companions=asked.companions | {package.name for package in inventory.companions},
        mirror=restore.mirror if restore else request.mirror,
        preferred=restore.build if restore else None,
        installed=build,
        unlisted_builds=(build,) if build and (build.targets or build.proven_on) and may_stay else (),
        survey=Survey(inventory),
        emptied=damage.emptied_packages(inventory, _roots(request, inventory)),
        adds_numpy=_adds_numpy(request) and not (inventory.torch or inventory.torch_folder or restore),
        has_publishers=bool(request.publishers),
    )
