"""The outcome of resolving. An install, a dry run, a download and an export are all views of one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.requirements import Requirement

from gpu_setup.binaries.metadata import Metadata
from gpu_setup.building.source_builds import SourcePackage
from gpu_setup.building.toolkits.toolkit import ToolkitChoice
from gpu_setup.catalog import known
from gpu_setup.compat.model import Compromise, Conflict
from gpu_setup.engines.base import ResolvedPackage
from gpu_setup.environment.distributions import Distribution
from gpu_setup.index.sources import Source
from gpu_setup.model import Build
from gpu_setup.model.limit import Limit
from gpu_setup.net.links import Link
from gpu_setup.selection.constraints import BuildConstraints, Pin
from gpu_setup.selection.fit import Fit
from gpu_setup.selection.installed import has_no_gpu_here
from gpu_setup.selection.rank import Ranking
from gpu_setup.selection.target import Target

Reason = Literal["newest", "restored", "same-release", "installed", "installed-and-newest"]


@dataclass(frozen=True)
class BuildPackage:
    """torch, a companion, or a vendor package under them."""

    link: Link
    """A wheel; for an sdist, the one built from it."""
    origin: Link
    """The file as its source lists it."""
    source: Source
    metadata: Metadata
    extras: frozenset[str] = frozenset()
    general_requirements: tuple[Requirement, ...] = ()
    """Those that are no part of the build, and that the engine finds."""

    @property
    def name(self) -> str:
        return self.link.project

    @property
    def version(self) -> str:
        return str(self.link.version)


@dataclass(frozen=True)
class HeldBack:
    name: str
    version: str
    newest: str
    """The version that it would get beside another torch."""


@dataclass(frozen=True)
class BrokenRequirement:
    package: Distribution
    """An installed one that was to stay."""
    requirement: Requirement
    version: str
    """The one that arrives, and that it does not allow."""


@dataclass(frozen=True)
class EngineInput:
    """What the engine is told besides the user's requirements."""

    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    staying: Mapping[str, Metadata] = field(default_factory=dict)
    """The installed packages of the build that stay."""
    as_given: Mapping[str, str] = field(default_factory=dict)
    """The versions of those that the engine must neither look for nor complete."""
    overrides: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Resolution:
    target: Target
    constraints: BuildConstraints
    mirror: str | None

    fit: Fit
    reason: Reason
    ranking: Ranking = Ranking()
    """The builds that it was chosen from."""

    companions: frozenset[str]
    build_packages: Mapping[str, BuildPackage] = field(default_factory=dict)
    """Those to install. Empty, like `other_packages`, in an answer from the catalog alone."""
    reused: frozenset[str] = frozenset()
    """Those of them that are installed and whole, and so stay."""
    other_packages: Mapping[str, ResolvedPackage] = field(default_factory=dict)
    engine_input: EngineInput = EngineInput()
    files: Mapping[str, Link] = field(default_factory=dict)
    """Those of `other_packages`, as far as they are known."""
    overridden: tuple[Pin, ...] = ()
    """The pins that --unpin has set aside."""
    held_back: tuple[HeldBack, ...] = ()

    chosen_wheels: Mapping[str, BuildPackage] = field(default_factory=dict)
    """Packages beside the build whose file gpu-setup has chosen, such as their makers' one for this flavour."""
    source_packages: Mapping[str, SourcePackage] = field(default_factory=dict)
    """Those of `other_packages` that are to be built against this torch."""
    toolkit: ToolkitChoice = ToolkitChoice()
    """Empty unless it is for an environment that is here."""
    additions: tuple[str, ...] = ()
    """Runtime libraries that a package needs and does not ask for."""
    preloads: Mapping[str, list[str]] = field(default_factory=dict)
    """The libraries to load when each of these modules is imported."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Packages that must not be there, each with the one that has the same files."""
    displaced: frozenset[str] = frozenset()
    """Those of them that are installed."""
    compromises: tuple[Compromise, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    """What is known against the packages that nothing makes work."""
    limits: tuple[Limit, ...] = ()
    """Those that it keeps to, for the sake of packages that would not import otherwise."""
    passed_over: tuple[Limit, ...] = ()
    """Those of them that have led to another release of their own holder."""
    spared: tuple[BrokenRequirement, ...] = ()
    """The requirements of installed packages that it would have broken, had they not been given a say."""

    def conflicts_in_play(self, named: Collection[str]) -> list[Conflict]:
        """Those of the packages that were free to move, because they are `named` or are being installed."""
        in_play = {*self.versions, *named}
        return [c for c in self.conflicts if c.package.name in in_play or c.kind == "runtime-clash"]

    def concerns(self, name: str, named: Collection[str]) -> bool:
        """A package that is not `named`, and neither changes nor gets another torch, is left as it is."""
        return not self.keeps_torch or name in self.versions or name in named

    def without(self, left_out: Mapping[str, str], installed: Collection[str]) -> "Resolution":
        left_out = {**self.left_out, **left_out}
        return replace(
            self,
            other_packages={name: package for name, package in self.other_packages.items() if name not in left_out},
            left_out=left_out,
            displaced=frozenset(name for name in left_out if name in installed),
        )

    @property
    def own_packages(self) -> dict[str, BuildPackage]:
        """Those whose files gpu-setup fetches itself, torch first."""
        return {**self.build_packages, **self.chosen_wheels}

    @property
    def to_fetch(self) -> dict[str, BuildPackage]:
        return {name: package for name, package in self.own_packages.items() if name not in self.reused}

    @property
    def build(self) -> Build:
        return self.fit.build

    @property
    def keeps_torch(self) -> bool:
        return self.reason in ("installed", "installed-and-newest")

    @property
    def keeps_torch_untested(self) -> bool:
        """Whether the installed torch stays only because there is no GPU here to judge it by."""
        return self.keeps_torch and has_no_gpu_here(self.build, self.constraints)

    @property
    def local_constraints(self) -> BuildConstraints:
        """The GPUs to check on. For a declared target, those are this machine's only under --require-gpu."""
        if self.target.local_machine is None:
            return self.constraints
        local = Target(self.target.local_machine, self.target.python, self.build.backend)
        return local.constraints(known.builds(self.target.python.platform))

    @property
    def source(self) -> Source | None:
        """Where torch comes from; None when it stays, or the catalog alone has answered."""
        torch = self.build_packages.get("torch")
        return torch.source if torch else None

    @property
    def versions(self) -> dict[str, str | None]:
        """Every package to install."""
        own = {name: package.version for name, package in self.own_packages.items()}
        return own | {name: package.version for name, package in self.other_packages.items()}
