"""Fetches and checks a file while a reader works on it. What the reader made counts only once the check has passed."""

import contextlib
import shutil
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpu_setup import text
from gpu_setup.binaries import deflate
from gpu_setup.model import Event
from gpu_setup.model.errors import InstallError, NetworkError
from gpu_setup.model.progress import Reporter
from gpu_setup.net import ledger
from gpu_setup.net.client import Client
from gpu_setup.net.ledger import Ledger
from gpu_setup.net.links import Link
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.net.transfer import Remote, Transfer, fetch_unsized
from gpu_setup.recovery import disk
from gpu_setup.system.tasks import together

T = TypeVar("T")
Reader = Callable[[PartialFile], T]
"""May be called more than once. It raises Corrupt, or one of BAD_ZIP, for a file that makes no sense."""
BAD_ZIP = (zipfile.BadZipFile, *deflate.ERRORS, EOFError, NotImplementedError)


class Corrupt(Exception):
    """Its text completes "The file is damaged:"."""


def damaged(link: Link, problem: object) -> NetworkError:
    fix = "Copy the file again." if link.path else "Run the command again; if it persists, the source has a bad copy."
    return NetworkError("download-corrupt", f"{link.path or link.filename} is damaged: {problem}.", fix)


def read_checked(file: PartialFile, sha256: str | None, reader: Reader[T]) -> T:
    """Raises Corrupt. A wrong hash is named before whatever the reader makes of it."""

    def check_hash() -> None:
        if file.sha256() != sha256:
            raise Corrupt("its SHA-256 is not the one listed")

    try:
        return together(check_hash, lambda: reader(file))[1] if sha256 else reader(file)
    except BAD_ZIP:
        raise Corrupt("it is not a whole zip archive") from None


@dataclass
class Download:
    client: Client
    reporter: Reporter
    link: Link
    remote: Remote
    part: Path
    _shown: float = 0.0

    def _report(self, done: int, total: int) -> None:
        if time.monotonic() - self._shown > 0.1 or done == total:
            self._shown = time.monotonic()
            self.reporter.emit(Event("download", self.link.filename, done=done, total=total))

    def _from_first_that_serves(self, fetch: Callable[[str], None]) -> None:
        *first, last = self.link.urls[self.link.urls.index(self.remote.url) :]
        for url in first:
            with contextlib.suppress(NetworkError):
                return fetch(url)
        return fetch(last)

    def _while_arriving(self, size: int, reader: Reader[T]) -> T:
        if shutil.disk_usage(self.part.parent).free < ledger.missing_bytes(self.part, size):
            message = f"{self.link.filename} needs {text.size(size)} in {self.part.parent}, which has less free."
            raise InstallError("no-space", message, "Free some, or set GPU_SETUP_CACHE_DIR to a larger disk.")
        spans = Ledger(self.part, size)

        def fill(url: str) -> None:
            Transfer(
                self.client, self.reporter, url, self.part, spans, lambda: self._report(size - spans.missing, size)
            ).run()

        def read() -> T:
            return read_checked(PartialFile(self.part, spans), self.link.sha256, reader)

        with contextlib.closing(spans):
            self._report(size - spans.missing, size)
            if spans.missing < size:
                self.reporter.notice("Carrying on from where an earlier download stopped.")
            try:
                _, result = together(lambda: self._from_first_that_serves(fill), read)
                if not spans.was_rewritten:
                    return result
            except Corrupt:
                if not spans.was_rewritten:
                    raise
        return read()

    def _once(self, reader: Reader[T]) -> T:
        if self.remote.size is not None:
            return self._while_arriving(self.remote.size, reader)
        self._from_first_that_serves(lambda url: fetch_unsized(self.client, url, self.part))
        self._report(self.part.stat().st_size, self.part.stat().st_size)
        return read_checked(PartialFile(self.part), self.link.sha256, reader)

    def run(self, reader: Reader[T], path: Path) -> T:
        """When this returns, the file lies at `path`, whole and checked."""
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
        disk.replace(self.part, path)
        ledger.path_of(self.part).unlink(missing_ok=True)
        return result
