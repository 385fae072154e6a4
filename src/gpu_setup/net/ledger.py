"""Which bytes of a file have yet to arrive. Those who fetch take spans from it, and those who read wait on it."""

import json
import threading
from collections.abc import Sequence
from pathlib import Path

from gpu_setup.system import tasks, win32

Span = list[int]
"""The next byte to fetch and the end, as a list because it advances."""
IN_ONE_PIECE = 6 << 20
"""A file up to this size takes one request."""
_PIECES = 64
"""Of a larger file, within the sizes below. A cut may lose those that are under way."""
_SMALLEST_PIECE, _LARGEST_PIECE = 1 << 20, 16 << 20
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


def _pieces(spans: Sequence[Span], size: int) -> list[Span]:
    """One for each request. A wheel's directory is at its end, so the last comes first, and then the rest in order."""
    length = size if size <= IN_ONE_PIECE else min(max(size // _PIECES, _SMALLEST_PIECE), _LARGEST_PIECE)
    pieces = [[at, min(at + length, end)] for start, end in spans for at in range(start, end, length)]
    return pieces[-1:] + pieces[:-1]


def _overlaps(span: Span, start: int, end: int) -> bool:
    return max(span[0], start) < min(span[1], end)


class Ledger:
    """It is saved beside the file as that grows, so a kill loses a hundredth of it at most."""

    def __init__(self, part: Path, size: int) -> None:
        self.size, path = size, path_of(part)
        saved = _saved(part, size)
        if saved is None:
            path.unlink(missing_ok=True)
            with open(part, "wb") as file:
                win32.extend_with_hole(file, size)
        self._queued = _pieces([[0, size]] if saved is None else saved, size)
        self._taken: list[Span] = []
        self.missing = sum(end - start for start, end in self._queued)
        self.was_rewritten = False
        """Whether the file began anew, so that what was read of it may not be what it now holds."""
        self._changed = threading.Condition()
        path.touch()
        self._longest = path.stat().st_size
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115 - `close` closes it
        self._save()

    def _save(self) -> None:
        """In place and never shorter, so that one write does it."""
        self._missing_when_saved = self.missing
        self._file.seek(0)
        self._longest = self._file.write(json.dumps([*self._taken, *self._queued]).encode().ljust(self._longest))

    def take(self) -> Span | None:
        """The next piece to fetch, which is the caller's until `give_back`."""
        with self._changed:
            if not self._queued:
                return None
            self._taken.append(self._queued.pop(0))
            return self._taken[-1]

    def advance(self, span: Span, count: int) -> None:
        with self._changed:
            span[0] += count
            self.missing -= count
            if self._missing_when_saved - self.missing >= self.size / _SAVES:
                self._save()
            self._changed.notify_all()

    def give_back(self, span: Span) -> None:
        with self._changed:
            self._taken = [other for other in self._taken if other is not span]
            if span[0] < span[1]:
                self._queued.insert(0, span)

    def start_over(self, span: Span) -> None:
        """For a server that sends only whole files. `span` is the only one taken, and becomes the whole."""
        with self._changed:
            self.was_rewritten |= self.missing < self.size
            span[:] = [0, self.size]
            self._queued, self.missing = [], self.size
            self._save()

    def wait(self, start: int, end: int) -> None:
        """Until these bytes are in the file. Those that nobody is fetching yet are fetched next."""
        with self._changed:
            self._queued.sort(key=lambda span: not _overlaps(span, start, end))
            while any(_overlaps(span, start, end) for span in (*self._taken, *self._queued)):
                tasks.check()
                self._changed.wait(tasks.MOMENT)

    def close(self) -> None:
        with self._file:
            self._save()
