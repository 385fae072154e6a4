"""What gpu-setup needs of uv or pip."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpu_setup.index.links import Link
from gpu_setup.index.sources import SourceSettings
from gpu_setup.model import EngineName


@dataclass(frozen=True)
class ResolvedPackage:
    """A package that a resolution adds or changes."""

    version: str | None
    """May be None when it comes from a path or URL."""
    link: Link | None = None
    """Its file. uv tells it only when resolving for an empty environment."""


@dataclass(frozen=True)
class ExactRequirement:
    """One version, path or URL, to install without its dependencies."""

    text: str
    hashes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([self.text, *(f"--hash={digest}" for digest in self.hashes)])


class Engine(Protocol):
    @property
    def name(self) -> EngineName: ...

    @property
    def work(self) -> Path:
        """A scratch folder that lasts as long as the engine."""

    def resolve(
        self, requirements: Sequence[str], constraints: Sequence[str], sources: SourceSettings
    ) -> dict[str, ResolvedPackage]:
        """What installing would add or change. Raises ResolutionError on a conflict."""

    def install(self, requirements: Sequence[ExactRequirement], prefix: Path, sources: SourceSettings) -> None:
        """Installs exactly these below `prefix`."""

    def unpack(self, wheels: Sequence[Link], prefix: Path, cache: Path) -> None:
        """Installs exactly these local files below `prefix`. `cache` may keep them unpacked for the next time."""

    def build_wheel(self, sdist: Path, into: Path, sources: SourceSettings) -> None: ...
