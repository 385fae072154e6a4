"""The errors that the library raises. Each has a stable code, a cause and a next step."""

import errno
import os
import shutil

from gpu_setup.codes import Code
from gpu_setup.text import clean


class GpuSetupError(Exception):
    """Base of every error raised on purpose. The environment is as it was before the call."""

    exit_code = 1

    def __init__(self, code: Code, message: str, fix: str = "", evidence: str = "") -> None:
        self.code: Code = code
        self.message = clean(message)
        self.fix = clean(fix)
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


_WINDOWS_IN_USE = (5, 32, 33)  # access denied, sharing violation, lock violation


def no_space(where: object, evidence: str = "") -> InstallError:
    fix = "Free some space there, or set GPU_SETUP_CACHE_DIR to a larger disk, and run the command again."
    return InstallError("no-space", f"The disk filled up at {where}.", fix, evidence)


def from_os_error(error: OSError) -> InstallError:
    # copytree reports its failures as a list of strings, without their numbers.
    copy_filled_disk = isinstance(error, shutil.Error) and f"[Errno {errno.ENOSPC}]" in str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT) or copy_filled_disk:
        return no_space(os.path.dirname(error.filename or "") or "the cache or the environment")
    if getattr(error, "winerror", None) in _WINDOWS_IN_USE:
        fix = "Close every Python, notebook and editor that uses this environment, and run the command again."
        return InstallError("files-locked", f"Another program has {error.filename} open.", fix)
    message = f"{error.strerror or error}: {error.filename}." if error.filename else f"{error.strerror or error}."
    return InstallError("os-error", message, "Check that path and its permissions.")
