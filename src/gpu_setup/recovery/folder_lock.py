"""An exclusive lock that the operating system drops when its holder dies. Standard library only."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterator

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

FILE = ".gpu-setup.lock"
_BUSY = (errno.EAGAIN, errno.EACCES, errno.EDEADLK)
_SHARERS = 1 << 30
"""Windows has no shared locks here. So each sharer takes a byte of its own, and an exclusive holder takes them all."""


def _lock(fd: int, *, shared: bool) -> Callable[[], None]:
    """Returns what unlocks it."""
    if sys.platform == "win32":
        os.lseek(fd, int.from_bytes(os.urandom(4), "big") % _SHARERS if shared else 0, os.SEEK_SET)
        count = 1 if shared else _SHARERS
        msvcrt.locking(fd, msvcrt.LK_NBLCK, count)
        return lambda: msvcrt.locking(fd, msvcrt.LK_UNLCK, count)
    fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    return lambda: fcntl.flock(fd, fcntl.LOCK_UN)


def _acquire(fd: int, waiting: Callable[[], None], *, shared: bool) -> Callable[[], None] | None:
    """None where the file system cannot lock this kind of file."""
    while True:
        try:
            return _lock(fd, shared=shared)
        except OSError as error:
            if error.errno not in _BUSY:
                return None
        waiting()
        time.sleep(0.05)


def _open(path: str, flags: int) -> int:
    """Windows refuses for a moment while the last holder deletes the file."""
    for _ in range(40 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return os.open(path, flags, 0o666)
        time.sleep(0.05)
    return os.open(path, flags, 0o666)


def _remove_unless_awaited(path: str) -> None:
    """For Windows alone, where this fails if another run has the file open."""
    with contextlib.suppress(OSError):
        os.unlink(path)


@contextlib.contextmanager
def held(
    folder: str, waiting: Callable[[], None] = lambda: None, *, inherited: bool = False, shared: bool = False
) -> Iterator[None]:
    """Locks a folder. `waiting` is called again and again while another has it; `inherited` lets children share it.

    A `shared` lock keeps out only those that are not.
    """
    # Locking the folder itself leaves no file behind, but Windows and NFS need a file.
    places = [(os.path.join(folder, FILE), os.O_RDWR | os.O_CREAT)]
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":
            stack.callback(_remove_unless_awaited, os.path.join(folder, FILE))
        else:
            places.insert(0, (folder, os.O_RDONLY))
        for path, flags in places:
            fd = _open(path, flags)
            stack.callback(os.close, fd)
            if unlock := _acquire(fd, waiting, shared=shared):
                os.set_inheritable(fd, inherited and sys.platform != "win32")
                stack.callback(unlock)
                break
        yield
