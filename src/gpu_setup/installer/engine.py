"""What gpu-setup needs of uv or pip. Neither is ever let loose on the environment: they solve, and fill a stage."""

import abc
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_setup import process, text
from gpu_setup.environment.settings import Settings
from gpu_setup.errors import GpuSetupError, InstallError, NetworkError, ResolutionError
from gpu_setup.model import Python
from gpu_setup.net.links import Link

TIME_LIMIT = 4 * 3600.0  # a requirement may compile CUDA kernels
_NETWORK = r"Failed to fetch|error sending request|Request failed|Retrying \(Retry|Could not fetch URL|network timeout"
_CONFLICT = r"No solution found|ResolutionImpossible|No matching distribution|conflicting dependencies"


@dataclass(frozen=True)
class Pick:
    """A package that a solution adds or changes."""

    version: str | None
    """None when it comes from a path or URL in the request."""
    link: Link | None = None
    """Its file; known only when solving for an empty environment."""


@dataclass(frozen=True)
class Setup:
    executable: Path
    python: Python
    fresh: bool
    """Solve for an empty environment of `python`, which need not be `executable`'s, and not against that one."""
    settings: Settings
    offline: bool
    system_trust: bool
    variables: Mapping[str, str]
    work: Path
    cancel: threading.Event


def no_space(where: object, evidence: str = "") -> InstallError:
    fix = "Free some room there, or set GPU_SETUP_CACHE_DIR to a larger disk, and run the command again."
    return InstallError("no-space", f"The disk filled up at {where}.", fix, evidence)


class Engine(abc.ABC):
    name: str

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abc.abstractmethod
    def solve(self, wanted: Sequence[str], limits: Sequence[str], offered: Path | None = None) -> dict[str, Pick]:
        """What installing would change. `offered` is a folder of extra wheels. Raises ResolutionError on conflict."""

    @abc.abstractmethod
    def stage(self, lines: Sequence[str], prefix: Path) -> None:
        """Installs exactly these requirements below `prefix`, from the user's sources."""

    @abc.abstractmethod
    def unpack(self, wheels: Sequence[Link], prefix: Path, cache: Path) -> None:
        """Installs exactly these local files below `prefix`. `cache` may keep them unpacked for the next time."""

    @abc.abstractmethod
    def build_wheel(self, sdist: Path, into: Path) -> None: ...

    def _file(self, lines: Sequence[str]) -> str:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=self.setup.work, suffix=".txt", delete=False
        ) as file:
            file.write("".join(f"{line}\n" for line in lines))
        return file.name

    def _variables(self, own_settings: bool = True) -> dict[str, str]:
        """The engine's temporary files go beside the stage, so that a small /tmp does not matter."""
        given = self.setup.variables.items()
        kept = {name: value for name, value in given if own_settings or not name.startswith(("PIP_", "UV_"))}
        return (
            kept | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.setup.work)) | {"NO_COLOR": "1", "PYTHONUTF8": "1"}
        )

    def _run(self, argv: Sequence[str], variables: Mapping[str, str], doing: str) -> process.Completed:
        done = process.run(argv, TIME_LIMIT, variables, self.setup.cancel)
        if done.code != 0:
            raise self._failure(done, doing)
        return done

    def _failure(self, done: process.Completed, doing: str) -> GpuSetupError:
        said = done.text
        noise = (
            r"(?m)^(Using (C?Python|cached)|Looking in|Processing|Collecting|WARNING: Location|Requirement already).*"
        )
        evidence = text.excerpt(re.sub(noise, "", said), 14) or done.stopped
        if re.search(r"(Errno|os error) (28|122|112)\b", said):
            return no_space(self.setup.work, evidence)
        if re.search(r"(WinError|os error) 206\b|enable-long-paths", said):
            fix = "Set LongPathsEnabled to 1 in the registry, or make the environment in a shorter folder."
            return InstallError("long-paths", "A path in torch is longer than Windows allows.", fix, evidence)
        if re.search(r"(?i)hash mismatch|do not match the hashes", said):
            fix = "Check the hashes in the requirements file."
            return InstallError("hash-mismatch", "A package does not match its hash.", fix, evidence)
        if re.search(_NETWORK, said):
            fix = "Check the network, the proxy and pip's index settings."
            return NetworkError("unreachable", f"{self.name} could not reach a package source.", fix, evidence)
        if re.search(_CONFLICT, said):
            message, fix = "The requirements cannot all be met.", "Check their names, or loosen their versions."
            return ResolutionError("requirements-conflict", message, fix, evidence)
        fix = f"Act on its message, or try --installer {'pip' if self.name == 'uv' else 'uv'}."
        return InstallError("engine-failed", f"{self.name} failed while {doing}.", fix, evidence)
