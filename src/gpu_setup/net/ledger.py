"""Which bytes of a file have yet to arrive. Those who fetch take spans from it, and those who read wait on it."""

import contextlib
import json
import threading
from collections.abc import Sequence
from pathlib import Path

from gpu_setup.net.failures import cancelled
from gpu_setup.system import win32

Span = list[int]
"""The next byte to fetch and the end, as a list because it advances."""
_SAVES = 100
"""For each file. Every connection and reader waits while one is made."""


def path_of(part: Path) -> Path:
    return part.with_suffix(".spans")


def _saved(part: Path, size: int) -> list[Span] | None:
    try:
        spans = sorted([int(start), int(end)] for start, end in json.loads(path_of(part).read_text()))
        return [span for span in spans if span[0] < span[1]] if part.stat().st_size == size else None
    except (OSError, ValueError, TypeError):
        return None


def missing_bytes(part: Path, size: int) -> int:
    spans = _saved(part, size)
    return size if spans is None else sum(end - start for start, end in spans)


class Ledger:
    """It is saved beside the file as that grows, so a kill loses a hundredth of it at most."""

    def __init__(self, part: Path, size: int, cancel: threading.Event) -> None:
        self.size, self._path, self._cancel = size, path_of(part), cancel
        saved = _saved(part, size)
        if saved is None:
            self._path.unlink(missing_ok=True)
            with open(part, "wb") as file:
                win32.extend_with_hole(file, size)
        self._queued = [[0, size]] if saved is None else saved
        self._taken: list[Span] = []
        self.gap: Span | None = None
        """Bytes that went to their reader and not into the file. This run is done with them, and the next is not."""
        self.missing = sum(end - start for start, end in self._queued)
        self._lock = threading.RLock()
        self._waiting: dict[threading.Event, tuple[int, int]] = {}
        self._is_closed = False
        self.was_rewritten = False
        """Whether the file began anew, so that what was read of it may not be what it now holds."""
        self._path.touch()
        self._longest = self._path.stat().st_size
        self._file = open(self._path, "r+b", buffering=0)  # noqa: SIM115 - `close` closes it
        self._save()

    def _save(self) -> None:
        self._missing_when_saved = self.missing
        if not self._is_closed:
            spans = [*filter(None, [self.gap]), *self._taken, *self._queued]
            self._file.seek(0)
            self._longest = self._file.write(json.dumps(spans).encode().ljust(self._longest))

    def has(self, start: int, end: int) -> bool:
        with self._lock:
            return not any(low < end and start < high and low < high for low, high in (*self._taken, *self._queued))

    def take(self, most: int) -> Span | None:
        """The next bytes to fetch, which are the caller's until `give_back`."""
        with self._lock:
            if not self._queued:
                return None
            start, end = self._queued.pop(0)
            if end - start > most * 1.5:
                self._queued.insert(0, [start + most, end])
                end = start + most
            self._taken.append([start, end])
            return self._taken[-1]

    def advance(self, span: Span, count: int, *, is_stored: bool = True) -> None:
        with self._lock:
            if not is_stored:
                self.gap = [self.gap[0] if self.gap else span[0], span[0] + count]
            span[0] += count
            self.missing -= count
            if self._missing_when_saved - self.missing >= self.size / _SAVES:
                self._save()
            for arrived, wanted in self._waiting.items():
                if self.has(*wanted):
                    arrived.set()

    def give_back(self, span: Span) -> None:
        with self._lock:
            self._taken = [other for other in self._taken if other is not span]
            if span[0] < span[1]:
                self._queued.insert(0, span)

    def start_over(self, span: Span) -> None:
        """For a server that sends only whole files. `span` is the only one taken, and becomes the whole."""
        with self._lock:
            self.was_rewritten |= self.missing < self.size
            span[:] = [0, self.size]
            self._queued, self.missing, self.gap = [], self.size, None
            self._save()

    def prefer(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Has these fetched next, in this order."""
        with self._lock:
            first: list[Span] = []
            for low, high in ranges:
                rest = []
                for start, end in self._queued:
                    first.append([max(start, low), min(end, high)])
                    rest += [[start, min(end, low)], [max(start, high), end]]
                self._queued = [span for span in rest if span[0] < span[1]]
            self._queued[:0] = [span for span in first if span[0] < span[1]]

    def check(self) -> None:
        if self._is_closed or self._cancel.is_set():
            raise cancelled()

    def wait(self, start: int, end: int) -> None:
        """Until these bytes are in the file. Raises NetworkError if they never will be."""
        with self._lock:
            if self.has(start, end):
                return
            arrived = threading.Event()
            self._waiting[arrived] = start, end
        try:
            while not arrived.wait(0.1):
                with self._lock:  # the last bytes may have come, and the ledger closed, since that wait ended
                    if not arrived.is_set():
                        self.check()
        finally:
            with self._lock:
                del self._waiting[arrived]

    def close(self) -> None:
        """Stops those who fetch, and those who wait for what is missing."""
        with self._lock, contextlib.closing(self._file):
            try:
                self._save()
            finally:
                self._is_closed = True
