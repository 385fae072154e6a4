"""The errors that the library raises. Each has a stable code, a cause and a next step."""

import errno
import os
import shutil

from gpu_setup.model.codes import Code
from gpu_setup.model.fix import Fix
from gpu_setup.recovery import disk
from gpu_setup.text import clean


class GpuSetupError(Exception):
    """Base of every error raised on purpose. The environment is as it was before the call."""

    exit_code = 1

    def __init__(self, code: Code, message: str, fix: str = "", evidence: str = "") -> None:
        self.code: Code = code
        self.message = clean(message)
        self.fix: str = Fix(fix)
        self.evidence = clean(evidence)
        super().__init__(code, self.message, self.fix, self.evidence)

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".strip()


class UsageError(GpuSetupError):
    """An option or argument makes no sense."""

    exit_code = 2


class InputError(GpuSetupError):
    """A requirements file, machine file, bundle or setting cannot be used."""


class TargetError(GpuSetupError):
    """The Python environment cannot be found, or must not be changed."""


class ResolutionError(GpuSetupError):
    """No build satisfies the machine and the request together."""


class NetworkError(GpuSetupError):
    """An index or a file could not be fetched whole."""


class InstallError(GpuSetupError):
    """Fetching worked, but installing or checking the new build did not."""


_PATH_TOO_LONG = 206


def long_paths(evidence: str) -> InstallError:
    fix = "Set LongPathsEnabled to 1 in the registry, or make the environment in a shorter folder."
    return InstallError("long-paths", "A path in a package is longer than Windows allows.", fix, evidence)


def no_space(where: object, evidence: str = "") -> InstallError:
    fix = "Free some space there, or set GPU_SETUP_CACHE_DIR to a larger disk, and run the command again."
    return InstallError("no-space", f"The disk filled up at {where}.", fix, evidence)


def from_os_error(error: OSError) -> InstallError:
    path = disk.usual(error.filename) if isinstance(error.filename, str | os.PathLike) else ""
    # copytree reports its failures as a list of strings, without their numbers.
    copy_filled_disk = isinstance(error, shutil.Error) and f"[Errno {errno.ENOSPC}]" in str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT) or copy_filled_disk:
        return no_space(os.path.dirname(path) or "the cache or the environment")
    if disk.is_in_use(error):
        subject = f"a file in {path}" if os.path.isdir(path) else path
        message = f"Windows will not let {subject} be moved: another program has it open, or it is not yours to change."
        fix = (
            "Close every Python, notebook, editor and terminal that uses it, and run the command again. "
            "If an administrator installed it, use an administrator's prompt."
        )
        return InstallError("files-locked", message, fix)
    if getattr(error, "winerror", None) == _PATH_TOO_LONG:
        return long_paths(path)
    message = f"{error.strerror or error}: {path}." if path else f"{error.strerror or error}."
    return InstallError("os-error", message, "Check that path and its permissions.")
