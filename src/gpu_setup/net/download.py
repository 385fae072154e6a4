"""Fetches and checks a file while a reader works on it. What the reader made counts only once the check has passed."""

import functools
import shutil
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpu_setup import text
from gpu_setup.binaries import deflate
from gpu_setup.model import Event
from gpu_setup.model.errors import InstallError, NetworkError
from gpu_setup.model.progress import Reporter
from gpu_setup.net import ledger
from gpu_setup.net.allowance import Allowance
from gpu_setup.net.client import Client
from gpu_setup.net.connections import Connections
from gpu_setup.net.failures import cancelled
from gpu_setup.net.ledger import Ledger
from gpu_setup.net.links import Link
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.net.stream import Stream
from gpu_setup.net.transfer import IN_ONE_PIECE, SMALLEST_PIECE, Remote, Transfer, fetch_unsized
from gpu_setup.recovery import disk
from gpu_setup.system.tasks import Task

T = TypeVar("T")
Reader = Callable[[PartialFile], T]
"""May be called more than once. It raises Corrupt, or one of BAD_ZIP, for a file that makes no sense."""
BAD_ZIP = (zipfile.BadZipFile, *deflate.ERRORS, EOFError, NotImplementedError)


class Corrupt(Exception):
    """Its text completes "The file is damaged:"."""


def damaged(link: Link, problem: object) -> NetworkError:
    fix = "Copy the file again." if link.path else "Run the command again; if it persists, the source has a bad copy."
    return NetworkError("download-corrupt", f"{link.path or link.filename} is damaged: {problem}.", fix)


def read_checked(arrival: PartialFile, sha256: str | None, reader: Reader[T]) -> T:
    """Raises Corrupt."""
    digest = Task(lambda: arrival.sha256() if sha256 else None)

    def read() -> T:
        try:
            return reader(arrival)
        finally:
            arrival.end_stream()

    def check_hash() -> None:
        if digest.result() != sha256:
            raise Corrupt("its SHA-256 is not the one listed")

    try:
        result = read()
    except BAD_ZIP:
        check_hash()
        raise Corrupt("it is not a whole zip archive") from None
    except Corrupt:
        check_hash()
        raise
    check_hash()
    return result


@dataclass
class Download:
    client: Client
    reporter: Reporter
    connections: Connections
    link: Link
    remote: Remote
    part: Path
    rank: int
    allowance: Allowance | None = None
    """Given for a reader that can take a stream."""
    _shown: float = 0.0
    _has_gap: bool = False

    def _report(self, done: int, total: int) -> None:
        if time.monotonic() - self._shown > 0.1 or done == total:
            self._shown = time.monotonic()
            self.reporter.emit(Event("download", self.link.filename, done=done, total=total))

    def _from_first_that_serves(self, urls: Sequence[str], fetch: Callable[[str], None]) -> None:
        try:
            fetch(urls[0])
        except NetworkError as error:
            if len(urls) == 1 or error.code == "cancelled":
                raise
            self._from_first_that_serves(urls[1:], fetch)

    @property
    def _urls(self) -> Sequence[str]:
        return self.link.urls[self.link.urls.index(self.remote.url) :]

    def _transfer(self, url: str, spans: Ledger) -> Transfer:
        def report(received: int) -> None:
            self.connections.count(received)
            self._report(spans.size - spans.missing, spans.size)

        return Transfer(self.client, url, self.part, spans, functools.partial(self.connections.one, self.rank), report)

    def _stream(self, spans: Ledger) -> Stream | None:
        """For all but the directory of a large file, of which nothing is here yet."""
        is_worth_it = self.connections.favour_streams and spans.missing == spans.size > IN_ONE_PIECE
        if not (self.allowance and is_worth_it):
            return None
        transfer = self._transfer(self.remote.url, spans)
        return Stream(transfer, spans.size - SMALLEST_PIECE, self.allowance, is_hashed=bool(self.link.sha256))

    def _fill(self, spans: Ledger, stream: Stream | None) -> None:
        try:
            if stream:
                rest = stream.size, spans.size
                self._from_first_that_serves(self._urls, lambda url: self._transfer(url, spans).run_for(*rest))
                stream.ended.wait()
                if stream.was_slow:
                    self.connections.note_slow_stream()
            self._from_first_that_serves(self._urls, lambda url: self._transfer(url, spans).run())
        finally:
            spans.close()

    def _while_arriving(self, size: int, reader: Reader[T]) -> T:
        if shutil.disk_usage(self.part.parent).free < ledger.missing_bytes(self.part, size):
            message = f"{self.link.filename} needs {text.size(size)} in {self.part.parent}, which has less free."
            raise InstallError("no-space", message, "Free some, or set GPU_SETUP_CACHE_DIR to a larger disk.")
        spans = Ledger(self.part, size, self.client.cancel)
        if spans.missing < size:
            self.reporter.notice("Carrying on from where an earlier download stopped.")
        stream = self._stream(spans)
        arrival = PartialFile(self.part, self.client.cancel, spans, stream)
        arrival.prefer([(size - SMALLEST_PIECE, size)])  # a zip's directory is at its end
        filling = Task(lambda: self._fill(spans, stream))
        reading = Task(lambda: read_checked(arrival, self.link.sha256, reader))
        try:
            # A silent socket must not hold Ctrl-C up.
            while not reading.wait(0.1):
                if self.client.cancel.is_set() and stream and stream.is_receiving:
                    raise cancelled()
            if isinstance(reading.error, (Corrupt, NetworkError, type(None))):
                while not filling.wait(0.1):
                    self.client.pause(0)
                filling.result()
        finally:
            spans.close()
        if spans.was_rewritten and not spans.missing:
            return read_checked(PartialFile(self.part, self.client.cancel), self.link.sha256, reader)
        result, self._has_gap = reading.result(), spans.gap is not None
        if stream:
            stream.settle()
        return result

    def _once(self, reader: Reader[T]) -> T:
        if self.remote.size is not None:
            return self._while_arriving(self.remote.size, reader)
        self._from_first_that_serves(self._urls, lambda url: fetch_unsized(self.client, url, self.part))
        self._report(self.part.stat().st_size, self.part.stat().st_size)
        return read_checked(PartialFile(self.part, self.client.cancel), self.link.sha256, reader)

    def run(self, reader: Reader[T], path: Path) -> T:
        """When this returns, the file lies at `path`, whole and checked, unless the allowance left a gap in it."""
        if not self.link.sha256:
            self.reporter.detail(f"No hash is listed for {self.link.filename}: checking its length and zip CRCs.")
        # Bytes kept from an earlier run may have rotted, so a resumed file gets one fresh try.
        may_try_again = self.part.exists()
        try:
            result = self._once(reader)
        except Corrupt as problem:
            disk.remove(self.part)
            if not may_try_again:
                raise damaged(self.link, problem) from None
            return self.run(reader, path)
        if not self._has_gap:
            disk.replace(self.part, path)
            ledger.path_of(self.part).unlink(missing_ok=True)
        return result
