"""Sends large libraries to the disk while the rest arrives, so that the check does not find it busy with them.

It can also give up their cached pages for later files to reuse: on a virtual machine, touching fresh memory costs
more than the write itself. Linux only, and a failure here costs only time.
"""

import contextlib
import os
import queue
import sys
import time

from gpu_setup import libc
from gpu_setup.tasks import Task

_LARGE = 32 << 20
_FAST = 250e6
"""Bytes a second. A slower disk would never catch up, and reading back from it would cost more than was saved."""
_GRACE = 1.0
"""Seconds that the disk may fall behind that."""
_READ_BY_EVERY_IMPORT = ("libtorch_cpu", "libtorch_python")
"""The other large libraries are mostly kernels, of which a card needs few."""


class WriteBehind:
    """Works on one file at a time, in the background, until it is stopped or the disk proves slow."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[int, bool] | None] = queue.SimpleQueue()
        self._is_on = sys.platform == "linux"
        self._seconds_left = _GRACE

    def start(self) -> Task[None]:
        """Nobody need wait for it."""
        return Task(self._run)

    def add(self, path: str, size: int, *, may_free: bool) -> None:
        """For a file that is whole. It is opened now, since it may have moved when its turn comes."""
        has_no_gain = may_free and os.path.basename(path).startswith(_READ_BY_EVERY_IMPORT)
        if self._is_on and size > _LARGE and not has_no_gain:
            with contextlib.suppress(OSError):
                self._waiting.put((os.open(path, os.O_RDONLY), may_free))

    def stop(self) -> None:
        """Leaves the files that still wait to the kernel. The one in hand keeps its pages."""
        self._is_on = False
        self._waiting.put(None)

    def _write(self, descriptor: int, *, may_free: bool) -> None:
        if sys.platform == "linux":
            began = time.monotonic()
            libc.write_out(descriptor)
            self._seconds_left += os.fstat(descriptor).st_size / _FAST - (time.monotonic() - began)
            if self._seconds_left < 0:
                self._is_on = False
            if self._is_on and may_free:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def _run(self) -> None:
        for descriptor, may_free in iter(self._waiting.get, None):
            with contextlib.suppress(OSError), open(descriptor, "rb"):
                if self._is_on:
                    self._write(descriptor, may_free=may_free)
