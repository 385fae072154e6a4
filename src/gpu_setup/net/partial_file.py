"""A file that is read while it may still be arriving."""

import hashlib
import io
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_setup.net.ledger import Ledger
from gpu_setup.system import tasks

_BUFFER = 1 << 20


@dataclass(frozen=True)
class PartialFile:
    path: Path
    ledger: Ledger | None = None
    """None when the file is all there."""

    def wait(self, start: int = 0, end: int = sys.maxsize) -> None:
        tasks.check()
        if self.ledger:
            self.ledger.wait(start, end)

    def open(self) -> io.BufferedReader:
        """Its reads wait for their bytes."""
        return io.BufferedReader(_WaitingFile(self), _BUFFER)

    def sha256(self) -> str:
        digest, buffer = hashlib.sha256(), memoryview(bytearray(_BUFFER))
        with _WaitingFile(self) as file:
            while count := file.readinto(buffer):
                digest.update(buffer[:count])
        return digest.hexdigest()


class _WaitingFile(io.FileIO):
    def __init__(self, file: PartialFile) -> None:
        super().__init__(file.path)
        self._file = file

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        self._file.wait(start, start + len(buffer))
        return super().readinto(buffer)

    def readall(self) -> bytes:
        self._file.wait(self.tell())
        return super().readall()
