"""Sends large libraries to the disk while the rest arrives, so that the check does not find it busy with them.

Their pages stay cached, since a check on a GPU reads them. Linux only, and a failure here costs only time.
"""

import contextlib
import os
import queue
import sys
import time

from gpu_setup.system import libc
from gpu_setup.system.tasks import Task

_LARGE = 32 << 20
_FAST = 250e6
"""Bytes a second. A slower disk would never catch up, and the process cannot end while it waits for a write."""
_GRACE = 1.0
"""Seconds that the disk may fall behind that."""


class WriteBehind:
    """Works on one file at a time, in the background, until it is stopped or the disk proves slow."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._is_on = sys.platform == "linux"
        self._seconds_left = _GRACE

    def start(self) -> Task[None]:
        """Nobody need wait for it."""
        return Task(self._run)

    def add(self, path: str, size: int) -> None:
        """For a file that is whole. It is opened now, since it may have moved when its turn comes."""
        if self._is_on and size > _LARGE:
            with contextlib.suppress(OSError):
                self._waiting.put(os.open(path, os.O_RDONLY))

    def stop(self) -> None:
        """Leaves the files that still wait to the kernel."""
        self._is_on = False
        self._waiting.put(None)

    def _write(self, descriptor: int) -> None:
        began = time.monotonic()
        libc.write_out(descriptor)
        self._seconds_left += os.fstat(descriptor).st_size / _FAST - (time.monotonic() - began)
        if self._seconds_left < 0:
            self._is_on = False

    def _run(self) -> None:
        for descriptor in iter(self._waiting.get, None):
            with contextlib.suppress(OSError), open(descriptor, "rb"):
                if self._is_on:
                    self._write(descriptor)
