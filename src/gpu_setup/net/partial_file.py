"""A file that is read while it may still be arriving."""

import hashlib
import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_setup.net.failures import cancelled
from gpu_setup.net.ledger import Ledger
from gpu_setup.net.stream import Stream
from gpu_setup.net.transfer import IN_ONE_PIECE

_HASHED_AT_ONCE = 2 << 20


@dataclass(frozen=True)
class PartialFile:
    path: Path
    cancel: threading.Event
    ledger: Ledger | None = None
    """None when the file is all there."""
    stream: Stream | None = None

    @property
    def is_streamed(self) -> bool:
        """If so, one thread must read it from front to back, or call `end_stream` before it reads."""
        return self.stream is not None and not self.stream.ended.is_set()

    def end_stream(self) -> None:
        if self.stream:
            self.stream.end()

    def prefer(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Has these bytes fetched next, in this order."""
        if self.ledger and self.ledger.size > IN_ONE_PIECE:
            self.ledger.prefer(ranges)

    def wait(self, start: int, end: int) -> None:
        if self.cancel.is_set():
            raise cancelled()
        if self.ledger:
            self.ledger.wait(start, end)

    def open(self, *, is_urgent: bool = False) -> io.FileIO:
        """Its reads wait for their bytes. With `is_urgent` those are fetched before all others."""
        return _WaitingFile(self, is_urgent=is_urgent)

    def sha256(self) -> str:
        digest, buffer = hashlib.sha256(), memoryview(bytearray(_HASHED_AT_ONCE))
        with open(self.path, "rb", buffering=0) as file:
            if self.stream:
                self.stream.ended.wait()
                digest = self.stream.digest
                file.seek(self.stream.position)
            while True:
                self.wait(file.tell(), file.tell() + len(buffer))
                if not (count := file.readinto(buffer)):
                    return digest.hexdigest()
                digest.update(buffer[:count])


class _WaitingFile(io.FileIO):
    def __init__(self, arrival: PartialFile, *, is_urgent: bool) -> None:
        super().__init__(arrival.path)
        self._arrival, self._is_urgent = arrival, is_urgent

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.tell()
        end = start + (1 << 62 if size is None or size < 0 else size)
        stream, streamed = self._arrival.stream, b""
        if self._is_urgent:
            self._arrival.prefer([(start, end)])
            if stream and start < stream.size:
                stream.end()
        elif stream:
            streamed = stream.read(start, end)
            if self.seek(start + len(streamed)) == end:
                return streamed
        self._arrival.wait(start, end)
        return streamed + super().read(-1 if size is None or size < 0 else size - len(streamed))
