"""Moves one remote file into a local one: resumable, and over several connections where that helps.

The connections take one short piece after another from the front, so the file fills nearly in order, and can be
hashed and unpacked as it does.
"""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_setup.model.errors import NetworkError
from gpu_setup.net import connections
from gpu_setup.net.client import ATTEMPTS, Client, backoff
from gpu_setup.net.failures import http_error, unreachable
from gpu_setup.net.ledger import Ledger, Span
from gpu_setup.system.tasks import cores, parallel

if TYPE_CHECKING:
    import requests

SMALLEST_PIECE = 1 << 20
LARGEST_PIECE = 64 << 20
IN_ONE_PIECE = 6 << 20
"""A file up to this size takes one request."""
FAST = 100e6
"""Bytes a second past which the disk and the processor are the limit, and more connections only cost."""
_BRIEF = 0.06
"""Seconds. A piece that ends sooner has timed the request, and our other threads, more than the link."""
_PAST_A_BURST = 8 << 20
"""A limited link may pass a shorter piece at any speed."""
RAW = {"Accept-Encoding": "identity"}


@dataclass(frozen=True)
class Remote:
    url: str
    size: int | None
    validator: str = ""
    ranges: bool = False
    """Whether the server says that it takes Range; some take it without saying so."""


def describe(client: Client, url: str) -> Remote:
    with client.open(url, RAW, "HEAD") as response:
        _ = response.content  # reading the empty body keeps the connection for the next request
    if response.status_code != 200:  # signed URLs, and some proxies, answer GET alone
        with client.open(url, RAW | {"Range": "bytes=0-0"}) as response:
            if response.status_code not in (200, 206):
                raise http_error(url, response.status_code)
    headers, partial = response.headers, response.status_code == 206
    size = headers.get("Content-Range", "").rpartition("/")[2] if partial else headers.get("Content-Length", "")
    validator = headers.get("ETag") or headers.get("Last-Modified", "")
    known = int(size) if size.isdecimal() and int(size) else None
    return Remote(url, known, validator, partial or headers.get("Accept-Ranges") == "bytes")


def range_header(span: Span) -> dict[str, str]:
    return RAW | {"Range": f"bytes={span[0]}-{span[1] - 1}"}


def is_range_from(response: "requests.Response", start: int) -> bool:
    return response.status_code == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {start}-")


def read_block(response: "requests.Response", count: int) -> bytes:
    """Fewer bytes only at the end."""
    from urllib3.exceptions import HTTPError

    try:
        return bytes(response.raw.read(count))
    except (HTTPError, OSError) as error:
        raise unreachable(response.url, error) from None


def _block_size(piece: int, file: int) -> int:
    """A cut loses the block that each connection is on, and a slow one must still show progress."""
    return 1 << min(max(min(piece // 8, file // 100).bit_length() - 1, 12), 21)


def fetch_unsized(client: Client, url: str, part: Path) -> None:
    """For a server that tells no size. Each try starts over."""
    for failures in range(1, ATTEMPTS + 1):
        try:
            with client.open(url, RAW) as response, open(part, "wb") as file:
                if response.status_code != 200:
                    raise http_error(url, response.status_code)
                while block := read_block(response, 1 << 16):
                    client.pause(0)
                    file.write(block)
            return
        except NetworkError as error:
            if error.code != "unreachable" or failures == ATTEMPTS:
                raise
            client.pause(backoff(failures))


@dataclass
class Transfer:
    client: Client
    url: str
    part: Path
    ledger: Ledger
    connection: Callable[[], contextlib.AbstractContextManager[None]]
    """Waits for this file's turn."""
    report: Callable[[int], None]
    """Is told the size of each block."""
    _ranged: bool = True
    _in_parallel: bool = False
    _one_is_enough: bool = False

    def _receive(self, response: "requests.Response", span: Span) -> None:
        size = _block_size(span[1] - span[0], self.ledger.size // (4 if self._in_parallel else 1))
        with open(self.part, "r+b", buffering=0) as file:
            file.seek(span[0])
            while span[0] < span[1]:
                block = read_block(response, min(size - span[0] % size, span[1] - span[0]))
                self.ledger.check()
                if not block:
                    raise unreachable(self.url, EOFError())
                write_all(file.write, memoryview(block))
                self.ledger.advance(span, len(block))
                self.report(len(block))

    def _attempt(self, span: Span) -> None:
        self.ledger.check()
        with self.client.open(self.url, range_header(span) if self._ranged else RAW) as response:
            status = response.status_code
            if status not in (200, 206, 416):
                raise http_error(self.url, status)
            if is_range_from(response, span[0]):
                return self._receive(response, span)
            self._ranged = False
            if status != 200 or self._in_parallel:
                raise NetworkError("unreachable", f"{self.url} answered a Range request wrongly.", "Try again later.")
            self.ledger.start_over(span)
            return self._receive(response, span)

    def _finish(self, span: Span) -> None:
        failures = 0
        while span[0] < span[1]:
            before = span[0]
            try:
                self._attempt(span)
            except NetworkError as error:
                failures = 0 if self._ranged and span[0] > before else failures + 1
                if error.code != "unreachable" or failures >= ATTEMPTS or (self._in_parallel and not self._ranged):
                    raise
                self.client.pause(backoff(failures) if failures else 0)

    def _piece(self, size: float) -> float | None:
        """Fetches the next one. Returns its bytes a second; None when there is none."""
        with self.connection():
            span = self.ledger.take(int(max(size, SMALLEST_PIECE)))
            if span is None:
                return None
            began, length = time.perf_counter(), span[1] - span[0]
            try:
                self._finish(span)
            finally:
                self.ledger.give_back(span)
        return length / (time.perf_counter() - began)

    def _alone_while_that_is_enough(self) -> None:
        """Until the connection is slow, and not for want of a core. Pieces grow slowly, since links allow bursts."""
        size = SMALLEST_PIECE
        while True:
            began, worked = time.perf_counter(), time.process_time()
            rate = self._piece(size)
            seconds = time.perf_counter() - began
            is_busy = time.process_time() - worked > seconds * cores() / 2
            if rate is None or (rate < FAST and seconds > _BRIEF and not is_busy):
                return
            size = int(min(rate, 4 * size, LARGEST_PIECE))

    def _as_one_of_many(self, _: int) -> None:
        """Pieces of about a second, and shorter toward the end, so that the connections end together."""
        size: float = SMALLEST_PIECE
        with contextlib.suppress(NetworkError):  # what is left is fetched over one connection, which reports it
            while self._ranged and not self._one_is_enough and (rate := self._piece(size)):
                self._one_is_enough |= rate >= FAST and size >= _PAST_A_BURST
                size = min(rate, 4 * size, LARGEST_PIECE, self.ledger.missing / connections.MOST)
                size = max(size, SMALLEST_PIECE)

    def _together_while_that_helps(self) -> None:
        self._in_parallel, self._one_is_enough = True, False
        count = min(connections.MOST, self.ledger.missing // SMALLEST_PIECE)
        parallel(self._as_one_of_many, range(count), count)
        self._in_parallel = False

    def run_for(self, start: int, end: int) -> None:
        """Stops once these bytes, which the ledger prefers, are there."""
        while not self.ledger.has(start, end) and self._piece(SMALLEST_PIECE):
            pass

    def run(self) -> None:
        """A slow start may be a busy moment of ours, so the choice between one connection and many is never final."""
        while self._ranged and self.ledger.missing > IN_ONE_PIECE:
            self._alone_while_that_is_enough()
            self._together_while_that_helps()
            if not self._one_is_enough:
                break
        while self._piece(self.ledger.size):
            pass


def write_all(write: Callable[[memoryview], int], view: memoryview) -> None:
    """An unbuffered write may take only part; the next one then reports the full disk."""
    while view:
        view = view[write(view) :]
