"""Renames and deletes in a way that works on Windows too. Standard library only.

There a virus scanner opens each new file for a moment, which blocks renaming it or a folder above it. A DLL that is
loaded can be renamed but not deleted, and that holds for every hard link to it, in whichever environment.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator

AnyPath = str | os.PathLike[str]
PATIENCE = 10.0
"""Seconds for which another program may stand in the way."""
_IN_USE = (5, 32, 33, 145)  # access denied, sharing violation, lock violation, and a folder that holds such a file
_UNLIMITED = "\\\\?\\"


def unlimited(path: AnyPath) -> str:
    """The same path, in the form that Windows does not limit to 260 characters. It takes no more "/" or ".."."""
    path = os.fspath(path)
    if os.name != "nt" or path.startswith(_UNLIMITED):
        return path
    path = os.path.abspath(path)
    return f"{_UNLIMITED}UNC{path[1:]}" if path.startswith("\\\\") else _UNLIMITED + path


def usual(path: AnyPath) -> str:
    """Undoes `unlimited`."""
    return os.fspath(path).replace(f"{_UNLIMITED}UNC", "\\", 1).removeprefix(_UNLIMITED)


def is_in_use(error: OSError) -> bool:
    """Windows gives the same answer for a lack of rights."""
    return getattr(error, "winerror", None) in _IN_USE


def _pauses() -> Iterator[float]:
    pause, deadline = 0.01, time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        yield pause
        pause = min(2 * pause, 0.5)


def _patiently(action: Callable[[], None]) -> None:
    for pause in _pauses():
        try:
            return action()
        except OSError as error:
            if not is_in_use(error):
                raise
        time.sleep(pause)
    action()


def rename(source: AnyPath, target: AnyPath) -> None:
    _patiently(lambda: os.rename(unlimited(source), unlimited(target)))


def replace(source: AnyPath, target: AnyPath) -> None:
    _patiently(lambda: os.replace(unlimited(source), unlimited(target)))


def is_folder(path: AnyPath) -> bool:
    """As opposed to a link to one, which Windows' junctions are too."""
    try:
        found = os.lstat(unlimited(path))
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and not getattr(found, "st_reparse_tag", 0) & 0x20000000  # a name surrogate


def is_empty_file(path: AnyPath) -> bool:
    """As a power cut leaves a file that was not yet written."""
    try:
        found = os.stat(unlimited(path))
    except OSError:
        return False
    return found.st_size == 0 and stat.S_ISREG(found.st_mode)


def _unlink(path: str) -> None:
    try:
        os.unlink(path)
    except PermissionError:
        if os.name != "nt" or os.lstat(path).st_mode & stat.S_IWRITE:
            raise
        os.chmod(path, stat.S_IWRITE)  # as git leaves its objects, and Windows then refuses to delete them
        os.unlink(path)


def _remove_now(path: str) -> None:
    """Goes on past a file that cannot be deleted, and then raises the first error."""
    if not is_folder(path):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            _unlink(path)
    elif os.name != "nt":
        shutil.rmtree(path, ignore_errors=True)  # it cannot be led astray by a link that is swapped in meanwhile
        if os.path.lexists(path):
            shutil.rmtree(path)
    else:
        errors = []
        for name in os.listdir(path):
            try:
                _remove_now(os.path.join(path, name))
            except OSError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        os.rmdir(path)


def remove(path: AnyPath) -> None:
    """A file or a folder, if it is there."""
    _patiently(lambda: _remove_now(unlimited(path)))


def remove_what_can_be(path: AnyPath) -> None:
    with contextlib.suppress(OSError):
        _remove_now(unlimited(path))


def discard(path: AnyPath, trash: AnyPath) -> None:
    """Like `remove`, for what may be loaded. That goes into the folder `trash`, on the same disk, for a later run."""
    try:
        _remove_now(unlimited(path))
    except OSError as error:
        if not is_in_use(error):
            raise
        os.makedirs(trash, exist_ok=True)
        rename(path, os.path.join(trash, os.urandom(4).hex()))
