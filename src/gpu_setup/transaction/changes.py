"""Everything that one install does to an environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpu_setup.engines.base import ExactRequirement
from gpu_setup.index.links import Link


@dataclass(frozen=True, kw_only=True)
class Changes:
    wheels: tuple[Link, ...] = ()
    """The files of torch's build, which gpu-setup fetches itself. torch comes first, if it is among them."""
    packages: Mapping[str, ExactRequirement | None] = field(default_factory=dict)
    """Every other package to add or replace, which the engine fetches. None where no version is known."""
    direct: tuple[ExactRequirement, ...] = ()
    """The paths and URLs that some of those come from."""
    fallback_index: str | None = None
    """Where the engine may look for them if the default index is down."""

    remove: frozenset[str] = frozenset()
    obsolete: frozenset[str] = frozenset()
    """The packages of a build that is replaced. Each is removed unless another package needs it."""

    hook: str = ""
    """The source of the start-up hook that the environment is to have; empty for none."""
    hook_differs: bool = False
    files: Mapping[Path, str | None] = field(default_factory=dict)
    """The state and pin files to write, or with None to delete."""

    cache_is_suspect: bool = False
    """Damaged files are hard links to the cache's, and so are damaged there too."""
    precompile: bool = False
    """Whether torch is about to be imported, so that compiling it meanwhile pays."""

    @property
    def replaces_torch(self) -> bool:
        return any(wheel.project == "torch" for wheel in self.wheels)

    @property
    def alters_packages(self) -> bool:
        return bool(self.wheels or self.packages or self.remove or self.hook_differs)

    @property
    def is_empty(self) -> bool:
        return not (self.alters_packages or self.files)
