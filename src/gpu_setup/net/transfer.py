"""Moves one remote file into a local one: resumable, and over several connections.

The connections take one short piece after another from the front, so the file fills nearly in order, and can be
hashed and unpacked as it does.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_setup.model.errors import NetworkError
from gpu_setup.model.progress import Reporter
from gpu_setup.net.client import ATTEMPTS, Client, backoff
from gpu_setup.net.failures import host_of, http_error, unreachable
from gpu_setup.net.ledger import Ledger, Span
from gpu_setup.system import tasks

if TYPE_CHECKING:
    import requests

CONNECTIONS = 4
"""For one file. Some servers and links limit the speed of each."""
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


def is_range_from(response: "requests.Response", start: int) -> bool:
    return response.status_code == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {start}-")


def _read_block(response: "requests.Response", count: int) -> bytes:
    """Fewer bytes only at the end."""
    from urllib3.exceptions import HTTPError

    try:
        return bytes(response.raw.read(count))
    except (HTTPError, OSError) as error:
        raise unreachable(response.url, error) from None


def _block_size(file_size: int) -> int:
    """A cut loses the block that each connection is on, and a slow one must still show progress."""
    return min(max(file_size // (100 * CONNECTIONS), 4 << 10), 1 << 20)


def fetch_unsized(client: Client, url: str, part: Path) -> None:
    """For a server that tells no size. Each try starts over."""
    for failures in range(1, ATTEMPTS + 1):
        try:
            with client.open(url, RAW) as response, open(part, "wb") as file:
                if response.status_code != 200:
                    raise http_error(url, response.status_code)
                while block := _read_block(response, 1 << 16):
                    file.write(block)
            return
        except NetworkError as error:
            if error.code != "unreachable" or failures == ATTEMPTS:
                raise
            tasks.pause(backoff(failures))


@dataclass
class Transfer:
    client: Client
    reporter: Reporter
    url: str
    part: Path
    ledger: Ledger
    report: Callable[[], None]
    """Is called after each block."""
    _ranged: bool = True
    _in_parallel: bool = False

    def _receive(self, response: "requests.Response", span: Span) -> None:
        with open(self.part, "r+b") as file:
            file.seek(span[0])
            while span[0] < span[1]:
                block = _read_block(response, min(_block_size(self.ledger.size), span[1] - span[0]))
                if not block:
                    raise unreachable(self.url, EOFError())
                file.write(block)
                file.flush()
                self.ledger.advance(span, len(block))
                self.report()

    def _attempt(self, span: Span) -> None:
        headers = RAW | {"Range": f"bytes={span[0]}-{span[1] - 1}"} if self._ranged else RAW
        with self.client.open(self.url, headers) as response:
            status = response.status_code
            if status not in (200, 206, 416):
                raise http_error(self.url, status)
            if is_range_from(response, span[0]):
                return self._receive(response, span)
            self._ranged = False
            if status != 200 or self._in_parallel:
                raise NetworkError("unreachable", f"{self.url} answered a Range request wrongly.", "Try again later.")
            self.ledger.start_over(span)
            if self.ledger.was_rewritten:
                self.reporter.notice(f"{host_of(self.url)} sends only whole files, so the download starts over.")
            return self._receive(response, span)

    def _finish(self, span: Span) -> None:
        failures = 0
        while span[0] < span[1]:
            before = span[0]
            try:
                self._attempt(span)
            except NetworkError as error:
                failures = 0 if self._ranged and span[0] > before else failures + 1
                if error.code != "unreachable" or failures >= ATTEMPTS or (self._in_parallel and failures):
                    raise
                if failures:
                    self.reporter.notice(f"{error.message} Trying again.")
                    tasks.pause(backoff(failures))

    def _fetch_piece(self) -> bool:
        """False when none is left."""
        span = self.ledger.take()
        if span is None:
            return False
        try:
            self._finish(span)
        finally:
            self.ledger.give_back(span)
        return True

    def _as_one_of_many(self, _: int) -> None:
        with contextlib.suppress(NetworkError):  # some servers allow only one connection
            while self._ranged and self._fetch_piece():
                pass

    def run(self) -> None:
        """One connection shows that the server answers, and takes Range. Several go on until they meet trouble."""
        while self._fetch_piece() and self.ledger.missing:
            self._in_parallel = True
            tasks.parallel(self._as_one_of_many, range(CONNECTIONS))
            self._in_parallel = False
