"""Everything that one install does to an environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpu_setup.building.source_builds import SourceBuild
from gpu_setup.building.toolkits.toolkit import ToolkitChoice
from gpu_setup.engines.base import ExactRequirement
from gpu_setup.environment.distributions import Distribution
from gpu_setup.net.links import Link


@dataclass(frozen=True, kw_only=True)
class Changes:
    wheels: tuple[Link, ...] = ()
    """The files that gpu-setup chose and fetches itself. torch comes first, if it is among them."""
    reused: tuple[Distribution, ...] = ()
    """The rest of the new build, which is installed already."""
    packages: Mapping[str, ExactRequirement | None] = field(default_factory=dict)
    """Every other package to add or replace, which the engine fetches. None where no version is known."""
    direct: tuple[ExactRequirement, ...] = ()
    """The paths and URLs that some of those come from."""
    source_builds: tuple[SourceBuild, ...] = ()
    toolkit: ToolkitChoice = ToolkitChoice()
    fallback_index: str | None = None
    """Where the engine may look for packages if the default index is down."""

    remove: frozenset[str] = frozenset()
    obsolete: frozenset[str] = frozenset()
    """The packages of a build that is replaced. Each is removed unless another package needs it."""
    loaded: frozenset[str] = frozenset()
    """Runtime packages that others need although no metadata says so."""

    hooks: Mapping[str, str] = field(default_factory=dict)
    """The source of each generated package that the environment is to have."""
    changed_hooks: frozenset[str] = frozenset()
    """Those that it has in another form or not at all, and those that must go."""

    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Those that the user pins for `wheels`, by project."""
    requested: frozenset[str] = frozenset()
    """Those of `wheels` that torch does not require, and that must not be taken for leftovers later."""
    requires_hashes: bool = False
    """Whether nothing may be staged but the packages above, whose hashes are known."""
    may_link: bool = False
    """Whether the files of `wheels` may be hard links to the cache's."""
    cache_is_suspect: bool = False
    """Damaged files are hard links to the cache's, and so are damaged there too."""
    precompile: bool = False
    """Whether torch is about to be imported, so that compiling it meanwhile pays."""

    @property
    def arriving(self) -> set[str]:
        return {
            *self.packages,
            *(wheel.project for wheel in self.wheels),
            *(build.name for build in self.source_builds),
        }

    @property
    def replaces_torch(self) -> bool:
        return any(wheel.project == "torch" for wheel in self.wheels)

    @property
    def replaces_build(self) -> bool:
        return self.replaces_torch or any(package.name == "torch" for package in self.reused)

    @property
    def alters_packages(self) -> bool:
        return bool(self.arriving or self.remove or self.changed_hooks or self.toolkit.to_keep)
