"""The one door through which probes see files, commands and variables, so that any machine can be replayed."""

import os
import platform
import sys
from collections.abc import Sequence

from gpu_setup.model.machine import system_names
from gpu_setup.system import process

TOOL_TIMEOUT = 15.0
MAX_FILE = 1 << 20
DEFAULTED = "GPU_SETUP_DEFAULTED"
"""Names the variables that our start-up hook set in this process, as opposed to the user."""


def user_variables() -> dict[str, str]:
    """The process environment as the user gave it."""
    ours = {DEFAULTED, *os.environ.get(DEFAULTED, "").split(",")}
    return {name: value for name, value in os.environ.items() if name not in ours}


class Host:
    """This machine. No method raises for a file or tool that is missing."""

    def __init__(self) -> None:
        self.os, self.arch = system_names(sys.platform, platform.machine())
        self.variables = user_variables()

    def read(self, path: str) -> str | None:
        try:
            with open(path, "rb") as file:
                return file.read(MAX_FILE).decode("utf-8", "replace")
        except OSError:
            return None

    def children(self, path: str) -> list[str]:
        try:
            return sorted(os.listdir(path))
        except OSError:
            return []

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def capacity_mib(self, path: str) -> int | None:
        """That of the file system at this path. None also for one without a limit."""
        if sys.platform == "win32":
            return None
        try:
            found = os.statvfs(path)
        except OSError:
            return None
        return found.f_blocks * found.f_frsize >> 20 if found.f_blocks else None

    def link_name(self, path: str) -> str | None:
        """The last component of where a symbolic link points."""
        try:
            return os.path.basename(os.readlink(path))
        except OSError:
            return None

    def can_use(self, path: str) -> bool:
        """Whether a device node opens for reading and writing, which also asks a container's device cgroup."""
        if path.startswith("/dev/nvidia"):  # opening one wakes the driver, which may hang
            return os.access(path, os.R_OK | os.W_OK)
        try:
            os.close(os.open(path, os.O_RDWR))
        except OSError as error:
            return not isinstance(error, PermissionError | FileNotFoundError)
        return True

    def ownership(self, path: str) -> tuple[int, int, int] | None:
        """User id, group id and mode."""
        try:
            found = os.stat(path)
        except OSError:
            return None
        return found.st_uid, found.st_gid, found.st_mode

    def identity(self) -> tuple[int, frozenset[int]]:
        """This process's user id and group ids."""
        if sys.platform == "win32":
            return -1, frozenset()
        return os.geteuid(), frozenset({os.getegid(), *os.getgroups()})

    def group(self, gid: int) -> tuple[str | None, bool]:
        """A group's name, and whether the user's account belongs to it (this login may not yet)."""
        if sys.platform == "win32":
            return None, False
        import grp
        import pwd

        try:
            entry = grp.getgrgid(gid)
        except KeyError:
            return None, False
        try:
            return entry.gr_name, pwd.getpwuid(os.geteuid()).pw_name in entry.gr_mem
        except KeyError:
            return entry.gr_name, False

    def glibc(self) -> str | None:
        if sys.platform != "linux":
            return None
        try:
            return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ") or None
        except (OSError, ValueError):
            return None

    def registry(self, key: str, name: str) -> object:
        """A value under HKEY_LOCAL_MACHINE, or None."""
        if sys.platform != "win32":
            return None
        import winreg

        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as handle:
                return winreg.QueryValueEx(handle, name)[0]
        except OSError:
            return None

    def present_pci_devices(self) -> dict[str, int] | None:
        """On Windows, the instance id of each that is plugged in, with its problem code or 0. None if not known."""
        if sys.platform != "win32":
            return None
        try:
            from gpu_setup.machine import setupapi

            return setupapi.present_pci_devices()
        except (OSError, AttributeError, ImportError):
            return None

    def which(self, name: str) -> str | None:
        return process.which(name)

    def tool(self, name: str, *elsewhere: str) -> str | None:
        """A program on PATH, or at one of the places where its vendor puts it."""
        return self.which(name) or next((path for path in elsewhere if self.exists(path)), None)

    def run(self, argv: Sequence[str], unset: Sequence[str] = ()) -> process.Completed:
        """Runs a tool in the C locale, without the variables whose names start with one of `unset`."""
        env = {name: value for name, value in self.variables.items() if not name.startswith(tuple(unset))}
        return process.run(argv, TOOL_TIMEOUT, env | {"LC_ALL": "C"})
