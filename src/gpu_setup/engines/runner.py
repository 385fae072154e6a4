"""Runs an engine's commands, and turns their failures into our errors."""

import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_setup import text
from gpu_setup.engines.base import SourceBuildFailure, UntrustedCertificate
from gpu_setup.environment.interpreter import Environment
from gpu_setup.model import EngineName
from gpu_setup.model.errors import GpuSetupError, InstallError, NetworkError, ResolutionError, long_paths, no_space
from gpu_setup.model.progress import Reporter
from gpu_setup.system import files, process

TIME_LIMIT = 4 * 3600.0  # a requirement may compile CUDA kernels
_PATIENCE = 600.0
_LONGEST_OUTPUT = 200_000

# Neither engine has an exit code for each kind of failure, so the kind is read from its words. If those change, a
# failure becomes a plain engine-failed with the engine's own message; it never becomes a success.
_NO_SPACE = r"(Errno|os error) (28|122|112)\b"
_LONG_PATH = r"(WinError|os error) 206\b|enable-long-paths"
_WRONG_HASH = r"(?i)hash mismatch|do not match the hashes"
_NETWORK = r"Failed to fetch|error sending request|Request failed|Retrying \(Retry|Could not fetch URL|network timeout"
_CERTIFICATE = r"invalid peer certificate|CERTIFICATE_VERIFY_FAILED|No CA certificates were loaded"
_CONFLICT = r"No solution found|ResolutionImpossible|No matching distribution|conflicting dependencies"
_BUILD = (
    r"Failed to (download and )?build|build backend returned an error|subprocess-exited-with-error|BackendUnavailable"
)
_NAMED_BY_UV = r"Failed to (?:download and )?build `([^`]+)`"
_NAMED_BY_PIP = r"(?m)^\s*(?:Collecting|Processing|Obtaining|Using cached|Downloading) (\S+)"
NO_VERSION = "==0.0.0.dev0"
"""Asking for it makes an engine read a package's page, and fetch nothing."""
NO_TORCH = "torch==0"
"""A constraint on build environments that no torch meets."""
_CHATTER = (
    r"(?m)^(DEBUG |Using (C?Python|cached)|Looking in|Processing|Collecting|WARNING: Location|Requirement already).*"
)


@dataclass(frozen=True)
class Runner:
    name: EngineName
    environment: Environment
    work: Path
    reporter: Reporter
    explanation: str
    """Why this engine and not the expected one. It is said only if the engine comes to run."""

    def write(self, lines: Iterable[object]) -> str:
        """A new scratch file that holds these lines."""
        return files.write_private(self.work, ".txt", text.declared_utf8("".join(f"{line}\n" for line in lines)))

    def variables(self) -> dict[str, str]:
        """The engine's temporary files go beside the stage, so that a small /tmp does not matter."""
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.work))
        # Not PYTHONUTF8, under which pip could no longer read a pip.ini in the locale's encoding.
        ours = {"NO_COLOR": "1", "PYTHONIOENCODING": "utf-8", "GPU_SETUP_NO_PIN": "1"}
        return {**self.environment.variables, **temporary, **ours}

    def run(
        self, argv: Sequence[str], variables: Mapping[str, str], doing: str, watch: process.Watcher | None = None
    ) -> process.Completed:
        """`doing` completes "uv failed while"."""
        if self.explanation:
            self.reporter.notice(self.explanation)
        with tempfile.NamedTemporaryFile(dir=self.work, suffix=".log", buffering=0, delete=False) as log:
            done = process.run(argv, TIME_LIMIT, variables, watch, log)
        if done.code != 0:
            raise self._failure(done, doing, Path(log.name))
        return done

    def output_of(self, argv: Sequence[str], variables: Mapping[str, str]) -> str:
        """For a command that is expected to fail."""
        return process.run(argv, _PATIENCE, variables).text

    def failed(self, doing: str, evidence: str, kind: type[InstallError] = InstallError) -> InstallError:
        other = "pip" if self.name == "uv" else "uv"
        fix = f"If its message names no cause, try the other engine: add --installer {other}."
        return kind("engine-failed", f"{self.name} failed while {doing}.", fix, evidence)

    def _failure(self, done: process.Completed, doing: str, log: Path) -> GpuSetupError:
        output = done.text[-_LONGEST_OUTPUT:]
        evidence = text.excerpt(re.sub(_CHATTER, "", output), 14) or done.ending
        if re.search(_NO_SPACE, output):
            return no_space(self.work, evidence)
        if re.search(_LONG_PATH, output):
            return long_paths(evidence)
        if re.search(_WRONG_HASH, output):
            fix = "Check the hashes in the requirements file."
            return InstallError("hash-mismatch", "A package does not match its hash.", fix, evidence)
        if re.search(_CERTIFICATE, output):
            fix = "Point PIP_CERT at your organisation's CA file."
            if self.name == "uv":
                fix += " pip takes some that uv does not: --installer pip"
            message = f"{self.name} does not trust the certificate of a package source."
            return UntrustedCertificate("unreachable", message, fix, evidence)
        if re.search(_NETWORK, output):
            fix = "Check the network, the proxy and pip's index settings."
            return NetworkError("unreachable", f"{self.name} could not reach a package source.", fix, evidence)
        if re.search(_BUILD, output) or doing == "building":
            # pip names each package as it comes to it, and stops at the one that fails.
            subjects = re.findall(_NAMED_BY_UV, output)[:1] or re.findall(_NAMED_BY_PIP, done.out)[-1:] or [""]
            return SourceBuildFailure(self.name, subjects[0], evidence, log)
        if re.search(_CONFLICT, output):
            message, fix = "The requirements cannot all be met.", "Check their names, or loosen their versions."
            return ResolutionError("requirements-conflict", message, fix, evidence)
        return self.failed(doing, evidence)
