"""An exclusive lock that the operating system drops when its holder dies. Standard library only."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterator

_BUSY = (errno.EAGAIN, errno.EACCES, errno.EDEADLK)


def _set(fd: int, held: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(fd, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)


def _acquire(fd: int, waiting: Callable[[], None]) -> bool:
    """False where the file system cannot lock this kind of file."""
    told = False
    while True:
        try:
            _set(fd, True)
            return True
        except OSError as error:
            if error.errno not in _BUSY:
                return False
        if not told:
            waiting()
            told = True
        time.sleep(0.05)


@contextlib.contextmanager
def held(folder: str, waiting: Callable[[], None] = lambda: None, inherited: bool = False) -> Iterator[None]:
    """Locks a folder. `waiting` is called once if another process has it; `inherited` lets children share it."""
    # Locking the folder itself leaves no file behind, but Windows and NFS need a file.
    places = [(folder, os.O_RDONLY), (os.path.join(folder, ".gpu-setup.lock"), os.O_RDWR | os.O_CREAT)]
    with contextlib.ExitStack() as stack:
        for path, flags in places[sys.platform == "win32" :]:
            fd = os.open(path, flags, 0o666)
            stack.callback(os.close, fd)
            if _acquire(fd, waiting):
                os.set_inheritable(fd, inherited)
                stack.callback(_set, fd, False)
                break
        yield
