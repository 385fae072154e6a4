"""Moves one remote file into a local one: resumable, and over several connections where that helps."""

import contextlib
import hashlib
import json
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_setup.errors import NetworkError
from gpu_setup.index.client import ATTEMPTS, Client, backoff
from gpu_setup.index.failures import http_error, unreachable
from gpu_setup.tasks import parallel

if TYPE_CHECKING:
    import requests

CONNECTIONS = 12
PROBE = 2 << 20
"""Bytes fetched first to learn a connection's speed; also the smallest share worth a connection."""
FAST = 100e6
"""Bytes a second past which the disk and the processor are the limit, and more connections only cost."""
RAW = {"Accept-Encoding": "identity"}
Span = list[int]
"""The next byte to fetch and the end, as a list because it advances."""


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


class Transfer:
    """The spans still missing are saved beside the file after every block, so a kill loses next to nothing."""

    def __init__(
        self, client: Client, remote: Remote, part: Path, slots: threading.Semaphore, report: Callable[[int], None]
    ) -> None:
        self._client, self._remote, self._part, self._slots, self._report = client, remote, part, slots, report
        self._ledger = part.with_suffix(".spans")
        self._lock = threading.Lock()
        self._ranged = remote.size is not None
        self._rate = FAST
        self._in_parallel = False
        self._digest, self._hashed = hashlib.sha256(), 0
        self._spans = self._saved() or self._fresh()

    def _saved(self) -> list[Span] | None:
        try:
            spans = [[int(start), int(end)] for start, end in json.loads(self._ledger.read_text())]
            return spans if self._part.stat().st_size == self._remote.size else None
        except (OSError, ValueError, TypeError):
            return None

    def _fresh(self) -> list[Span]:
        self._ledger.unlink(missing_ok=True)
        with open(self._part, "wb") as file:
            file.truncate(self._remote.size or 0)
        return [[0, self._remote.size or 0]]

    def _advance(self, span: Span, count: int) -> None:
        with self._lock:
            span[0] += count
            self._log.seek(0)
            self._log.write(json.dumps(self._spans).encode().ljust(1024))
            self._report((self._remote.size or 0) - sum(end - start for start, end in self._spans))

    def _receive(self, response: "requests.Response", span: Span) -> None:
        from urllib3.exceptions import HTTPError

        # read1 hands over what has arrived; read, all that urllib3 1 has, loses a block when it is cut.
        read = getattr(response.raw, "read1", None) or (lambda count: response.raw.read(min(count, 1 << 16)))
        began, first, size = time.monotonic(), span[0], self._remote.size
        with open(self._part, "r+b", buffering=0) as file:
            file.seek(span[0])
            while size is None or span[0] < span[1]:
                self._client.pause(0)
                try:
                    block = read(min(1 << 20, span[1] - span[0]) if size else 1 << 20)
                except (HTTPError, OSError) as error:
                    raise unreachable(self._remote.url, error) from None
                if not block and size is None:
                    file.truncate()
                    return
                if not block:
                    raise unreachable(self._remote.url, EOFError())
                _write_all(file.write, block)
                if span[0] == self._hashed and not self._in_parallel:
                    self._digest.update(block)
                    self._hashed += len(block)
                self._advance(span, len(block))
        self._rate = (span[0] - first) / max(time.monotonic() - began, 1e-6)

    def _attempt(self, span: Span) -> None:
        url = self._remote.url
        self._client.pause(0)
        asked = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if self._ranged else {}
        with self._slots, self._client.open(url, RAW | asked) as response:
            status = response.status_code
            if status not in (200, 206, 416):
                raise http_error(url, status)
            if status == 206 and re.match(rf"bytes {span[0]}-", response.headers.get("Content-Range", "")):
                return self._receive(response, span)
            self._ranged = False
            if status != 200 or self._in_parallel:
                raise NetworkError("unreachable", f"{url} answered a Range request wrongly.", "Try again later.")
            span[:] = [0, self._remote.size or 0]  # the server sends it all, so start over
            self._spans, self._digest, self._hashed = [span], hashlib.sha256(), 0
            return self._receive(response, span)

    def _finish(self, span: Span) -> None:
        failures = 0
        while span in self._spans and (span[0] < span[1] or self._remote.size is None):
            before = span[0]
            try:
                return self._attempt(span)
            except NetworkError as error:
                failures = 0 if self._ranged and span[0] > before else failures + 1
                if error.code != "unreachable" or failures >= ATTEMPTS or (self._in_parallel and not self._ranged):
                    raise
                self._client.pause(backoff(failures) if failures else 0)

    def _try(self, span: Span) -> None:
        with contextlib.suppress(NetworkError):  # what is left is fetched over one connection, which reports it
            self._finish(span)

    def run(self) -> str:
        """Returns the file's SHA-256, computed on the way as far as the bytes came in order."""
        self._ledger.touch()
        with open(self._ledger, "r+b", buffering=0) as self._log:
            missing = [span for span in self._spans if span[0] < span[1]]
            if len(missing) == 1 and missing[0][1] - missing[0][0] > 3 * PROBE:
                start, end = missing[0]
                self._spans = [[start, start + PROBE], [start + PROBE, end]]
                self._finish(self._spans[0])
                if self._ranged and self._rate < FAST:
                    start += PROBE
                    count = min(CONNECTIONS, (end - start) // PROBE)
                    cuts = [start + (end - start) * number // count for number in range(count + 1)]
                    self._spans = missing = [[cuts[number], cuts[number + 1]] for number in range(count)]
            if len(missing) > 1:
                self._in_parallel = True
                parallel(self._try, missing, CONNECTIONS)
                self._in_parallel = False
            for span in list(self._spans):
                self._finish(span)
        self._ledger.unlink()
        with open(self._part, "rb", buffering=0) as file:
            file.seek(self._hashed)
            while block := file.read(1 << 20):
                self._digest.update(block)
        return self._digest.hexdigest()


def _write_all(write: Callable[[memoryview], int], block: bytes) -> None:
    """An unbuffered write may take only part; the next one then reports the full disk."""
    view = memoryview(block)
    while view:
        view = view[write(view) :]
