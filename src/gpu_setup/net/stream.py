"""Hands a file from one connection straight to its reader, and hashes it on the way.

Where the cores are the limit, writing a wheel down and reading it back is a large part of their work. A stream is
never read back, and is written only so that a later run can resume. At any trouble it ends, and leaves the rest of
the file to an ordinary transfer.
"""

import contextlib
import hashlib
import threading
import time
import zipfile
from typing import TYPE_CHECKING

from gpu_setup.model.errors import NetworkError
from gpu_setup.net.allowance import Allowance
from gpu_setup.net.ledger import Span
from gpu_setup.net.transfer import FAST, Transfer, is_range_from, range_header, read_block, write_all

if TYPE_CHECKING:
    import requests

_SKIPPED_AT_ONCE = 1 << 20
_GRACE = 0.25
"""Seconds that it may fall behind a fast connection."""


class Stream:
    """The first `size` bytes of a file. One thread reads them, from front to back, and the first read asks for them."""

    def __init__(self, transfer: Transfer, size: int, allowance: Allowance, *, is_hashed: bool) -> None:
        self.size, self._transfer, self._allowance, self._is_hashed = size, transfer, allowance, is_hashed
        self.digest, self.position = hashlib.sha256(), 0
        """The hash of the bytes so far, and their count."""
        self._drawn = 0
        """From the allowance, for its last bytes."""
        self.is_receiving = False
        """While this is true, a cancelled reader will do nothing more."""
        self.was_slow = False
        self.ended = threading.Event()
        self._span: Span = []
        self._response: requests.Response | None = None
        self._held = contextlib.ExitStack()
        self._waited = 0.0

    def _begin(self) -> "requests.Response | None":
        transfer = self._transfer
        span = transfer.ledger.take(self.size)
        if span is None:  # the server has sent the whole file in place of its end
            return None
        self._span = span
        self._held.callback(transfer.ledger.give_back, span)
        self._file = self._held.enter_context(open(transfer.part, "r+b", buffering=0))  # noqa: SIM115 - see `end`
        response = self._held.enter_context(transfer.client.open(transfer.url, range_header(span)))
        return response if span == [0, self.size] and is_range_from(response, 0) else None

    def _receive(self, count: int) -> bytes:
        self.is_receiving = True
        try:
            self._response = self._response or self._begin()
            began = time.perf_counter()
            block = read_block(self._response, count) if self._response else b""
            self._waited += time.perf_counter() - began
        except NetworkError:  # the transfer meets it again, and tries again or reports it
            block = b""
        finally:
            self.is_receiving = False
        self._transfer.ledger.check()
        return block

    def _pass_on(self, block: bytes) -> None:
        if not self._drawn and self._allowance.take(self.size - self.position):
            self._drawn = self.size - self.position
        if not self._drawn:
            write_all(self._file.write, memoryview(block))
        if self._is_hashed:
            self.digest.update(block)
        self.position += len(block)
        self._transfer.ledger.advance(self._span, len(block), is_stored=not self._drawn)
        self._transfer.report(len(block))

    def _up_to(self, end: int) -> bytes:
        block = self._receive(min(end, self.size) - self.position)
        if block:
            self._pass_on(block)
        self.was_slow = self._waited > _GRACE + self.position / FAST
        if self.was_slow or self.position < end or self.position == self.size:
            self.end()
        return block

    def read(self, start: int, end: int) -> bytes:
        """Fewer bytes, or none, once it has ended. The others are then to be read from the file."""
        if start < self.position:
            raise zipfile.BadZipFile("members overlap")
        while self.position < start and not self.ended.is_set():
            self._up_to(min(start, self.position + _SKIPPED_AT_ONCE))
        return b"" if self.ended.is_set() else self._up_to(end)

    def end(self) -> None:
        """On the reader's thread."""
        try:
            self._held.close()
        finally:
            self.ended.set()

    def settle(self) -> None:
        """Once the file has passed its check, no cut can cost its bytes again."""
        self._allowance.give_back(self._drawn)
