"""Shares a run's connections among its downloads."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator

from gpu_setup.system.tasks import cores

MOST = 12
_FEWEST = 3
"""Two large wheels, and the lane of the small ones."""
_ENOUGH = 150e6
"""Bytes a second that keep two cores busy unpacking. Past that, more connections only take their time."""
_BUSY = 0.7
"""The share of all cores at which, on a fast link, they are the limit."""
_WINDOW = 0.25
_WINDOWS_TO_LAST = 4
"""After a busy moment of ours, the sockets hand over their backlog at any speed. A link's own rate lasts."""
_WINDOWS_TO_TELL = 8
"""The first go on directories and small files, and make any link look slow."""
_MOST_WHEELS = 6
"""Each on its way takes its own size on disk, and some megabytes of memory."""


class Connections:
    """The lowest rank goes first. On a link that is the limit, wheels then end one by one, not all at the last."""

    def __init__(self) -> None:
        self._allowed, self._open = MOST, 0
        self._waiting: list[int] = []
        self._changed = threading.Condition()
        self._enough = _ENOUGH * max(cores() / 2, 1)
        self._begin_window()
        self._fastest, self._windows = 0.0, 0
        self._recent: collections.deque[tuple[int, float]] = collections.deque(maxlen=_WINDOWS_TO_LAST)
        self._wheels, self._turnstile = 0, threading.Lock()
        self._has_had_slow_stream = False
        self.most_wheels = min(max(cores(), 2), _MOST_WHEELS) + 1

    @property
    def is_link_the_limit(self) -> bool:
        """By the best lasting rate so far, since time in which a slow link stands idle is never made up."""
        return 0 < self._fastest < self._enough

    @property
    def favour_streams(self) -> bool:
        """A stream spares the cores, but has one connection and lets it wait."""
        return self._fastest >= self._enough and not self._has_had_slow_stream

    def note_slow_stream(self) -> None:
        self._has_had_slow_stream = True

    def _has_room_for_a_wheel(self) -> bool:
        is_surely_slow = self.is_link_the_limit and self._windows >= _WINDOWS_TO_TELL
        return self._wheels < self.most_wheels - (0 if is_surely_slow else 1)

    def _begin_window(self) -> None:
        self._bytes, self._since, self._worked = 0, time.monotonic(), time.process_time()

    def count(self, received: int) -> None:
        with self._changed:
            self._bytes += received
            seconds = time.monotonic() - self._since
            if seconds > _WINDOW:
                rate, load = self._bytes / seconds, (time.process_time() - self._worked) / seconds / cores()
                self._recent.append((self._bytes, seconds))
                lasting = sum(size for size, _ in self._recent) / sum(span for _, span in self._recent)
                self._fastest, self._windows = max(self._fastest, lasting), self._windows + 1
                is_enough = rate > self._enough or (load > _BUSY and not self.is_link_the_limit)
                self._allowed = max(self._allowed // 2, _FEWEST) if is_enough else min(self._allowed + 1, MOST)
                self._begin_window()
                self._changed.notify_all()

    @contextlib.contextmanager
    def wheel(self) -> Iterator[None]:
        """A turn to fetch and unpack one. There is one for each core, and one more where the link is the limit."""
        with self._turnstile, self._changed:
            self._changed.wait_for(self._has_room_for_a_wheel)
            self._wheels += 1
        try:
            yield
        finally:
            with self._changed:
                self._wheels -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def one(self, rank: int) -> Iterator[None]:
        with self._changed:
            self._waiting.append(rank)
            self._changed.wait_for(lambda: self._open < self._allowed and rank == min(self._waiting))
            self._waiting.remove(rank)
            if not self._open and time.monotonic() - self._since > 2 * _WINDOW:  # a pause says nothing of the link
                self._begin_window()
            self._open += 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._open -= 1
                self._changed.notify_all()
