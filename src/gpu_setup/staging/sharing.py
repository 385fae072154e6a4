"""Keeps one environment's edits and permissions out of the next.

uv hard-links files from a cache, so they are one file in every environment that has them, and in that cache.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from gpu_setup.cache.unpacked import with_execute_bits
from gpu_setup.environment.distributions import Distribution
from gpu_setup.recovery import disk
from gpu_setup.system import files


def _files(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path)
            elif entry.is_file(follow_symlinks=False):
                yield entry


def new_file_mode(folder: Path) -> int:
    """What the umask, or a default ACL, gives a new file there. Asking for the umask would race with other threads."""
    with files.scratch(folder) as scratch:
        probe = scratch / "probe"
        probe.touch()
        return stat.S_IMODE(probe.stat().st_mode)


def _was_edited(package: Distribution) -> bool:
    """For a staged package. Metadata comes last in a wheel, so only files written after it need hashing."""
    wheel_file = package.folder / "WHEEL"
    unpacked = wheel_file.stat().st_mtime_ns if wheel_file.exists() else 0
    for entry in package.record:
        path = disk.unlimited(package.absolute(entry.path))
        with contextlib.suppress(OSError):
            is_later = os.stat(path).st_mtime_ns > unpacked
            if is_later and entry.has_changed(Path(path)):
                return True
    return False


def is_spoiled(package: Distribution) -> bool:
    return bool(package.emptied_file) or _was_edited(package)


def give_own_modes(prefix: Path) -> None:
    """Replaces each file that has another umask's permissions by a copy with today's."""
    wanted = new_file_mode(prefix)
    for entry in _files(disk.unlimited(prefix)):
        mode = entry.stat().st_mode
        if mode & 0o666 != wanted:
            copy = f"{entry.path}.copy"
            shutil.copyfile(entry.path, copy)
            if mode & stat.S_IXUSR:
                os.chmod(copy, with_execute_bits(wanted))
            disk.replace(copy, entry.path)
