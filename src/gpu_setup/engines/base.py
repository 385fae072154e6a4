"""What gpu-setup needs of uv or pip."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpu_setup.index.sources import Source, SourceSettings
from gpu_setup.model import EngineName
from gpu_setup.model.errors import GpuSetupError, InstallError, NetworkError
from gpu_setup.net.links import Link


@dataclass(frozen=True)
class Checkout:
    """A folder, or with `commit` a git repository."""

    location: str
    commit: str | None = None
    subfolder: str | None = None
    is_editable: bool = False


@dataclass(frozen=True)
class ResolvedPackage:
    """A package that a resolution adds or changes."""

    version: str | None
    """May be None when it comes from a path or URL."""
    link: Link | None = None
    """Its file. uv tells it only when resolving for an empty environment."""
    checkout: Checkout | None = None
    """Likewise, for one that is no file."""


@dataclass(frozen=True)
class ExactRequirement:
    """One version, path or URL, to install without its dependencies."""

    text: str
    hashes: tuple[str, ...] = ()
    config_settings: tuple[str, ...] = ()
    is_afresh: bool = False
    """Whether it is a folder to build again, although uv sees no change in it."""

    def __str__(self) -> str:
        return " ".join([self.text, *(f"--hash={digest}" for digest in self.hashes)])


def in_batches(requirements: Sequence[ExactRequirement]) -> list[list[ExactRequirement]]:
    """Those that one run can take. Settings are for a whole run, and one hash makes pip demand them of every line."""
    batches: dict[object, list[ExactRequirement]] = {}
    for requirement in requirements:
        batches.setdefault((bool(requirement.hashes), requirement.config_settings), []).append(requirement)
    return list(batches.values())


def build_flags(sources: SourceSettings, config_settings: Sequence[str] = ()) -> list[str]:
    """Both engines spell these alike."""
    flags = [f"--config-settings={setting}" for setting in (*sources.config_settings, *config_settings)]
    return [*flags, "--no-build-isolation"] if sources.no_build_isolation else flags


@dataclass(frozen=True)
class Resolving:
    """Departures from a plain resolution."""

    upgrade: tuple[str, ...] = ()
    """The packages whose installed version is not to be preferred."""
    no_deps: bool = False
    overrides: tuple[str, ...] = ()
    """Requirements that replace every other on their packages. pip cannot follow them."""
    afresh: tuple[str, ...] = ()
    """The requirements that count as changed, although uv sees no change in their folders."""


PLAINLY = Resolving()


@dataclass(frozen=True)
class SourceBuildSetting:
    """For building a package without isolation, among packages of our choosing."""

    variables: Mapping[str, str]
    cache: Path | None
    """Where the result may be kept for the same setting; None for nowhere."""
    on_output: Callable[[str], None]
    """Is told the end of the build's output every few seconds."""


LACKS_PKG_RESOURCES = r"No module named .pkg_resources"
WITH_PKG_RESOURCES = "setuptools<81"
_LONGEST_READ = 16 << 20


class SourceBuildFailure(InstallError):
    """The engine could not build a source package. building/failure.py has the words for the user."""

    def __init__(self, engine: str, subject: str, evidence: str, log: Path) -> None:
        message = f"{engine} could not build {subject or 'a package'} from source."
        super().__init__("build-failed", message, "", evidence)
        self.subject = subject
        """The requirement, path or URL, as the engine names it; empty if it does not."""
        self.log = log
        """All that the engine printed, in its scratch folder."""
        with open(log, encoding="utf-8", errors="replace") as file:
            self.output = file.read(_LONGEST_READ)
        self.lacks_torch = bool(re.search(r"No module named .torch|torch==0\b", self.output))
        self.is_against_torch = False
        self.advice: list[str] = []
        """What those who pass it on know of a way out."""


class UntrustedCertificate(NetworkError):
    """The engine refused a server's certificate."""


class UnreadableEnvironment(InstallError):
    """The engine fails at a damaged file of an installed package."""


class UnreadableReport(InstallError):
    """The engine has resolved, and its answer is in a form that we do not know."""


def is_unexplained(failure: GpuSetupError) -> bool:
    """Whether it is of no kind that we know, as when a file in the engine's cache is damaged."""
    return failure.code == "engine-failed"


class Engine(Protocol):
    @property
    def name(self) -> EngineName: ...

    @property
    def work(self) -> Path:
        """A scratch folder that lasts as long as the engine."""

    def resolve(
        self, requirements: Sequence[str], constraints: Sequence[str], sources: SourceSettings, how: Resolving = PLAINLY
    ) -> dict[str, ResolvedPackage]:
        """What installing would add or change. Raises ResolutionError on a conflict.

        A source package that asks for torch in order to build gets none, and raises SourceBuildFailure: the engine
        would take one of our empty stand-ins, or download the newest torch.
        """

    def locate(self, versions: Mapping[str, str], sources: SourceSettings) -> dict[str, ResolvedPackage]:
        """The same packages with their files."""

    def can_read(self, source: Source, project: str, sources: SourceSettings) -> bool:
        """Whether it gets that page of the source, or a plain answer that there is none."""

    def install(self, requirements: Sequence[ExactRequirement], prefix: Path, sources: SourceSettings) -> None:
        """Installs exactly these below `prefix`."""

    def build(
        self, source: ExactRequirement, prefix: Path, sources: SourceSettings, setting: SourceBuildSetting
    ) -> None:
        """Like `install`, for one source package."""

    def build_wheel(self, sdist: Path, into: Path, sources: SourceSettings) -> None: ...
