"""Gets wheels, or just their metadata, from wherever their links point, through the cache."""

import contextlib
import json
import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from gpu_setup import text
from gpu_setup.binaries import metadata
from gpu_setup.binaries.metadata import Metadata
from gpu_setup.binaries.zip_member import Fetch
from gpu_setup.cache import cache
from gpu_setup.cache.unpacked import Member, Unpacked
from gpu_setup.model.errors import NetworkError
from gpu_setup.model.progress import Reporter
from gpu_setup.net import ledger, remote_zip
from gpu_setup.net.client import Client
from gpu_setup.net.download import BAD_ZIP, Corrupt, Download, Reader, damaged, read_checked
from gpu_setup.net.links import Link
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.net.transfer import Remote, describe
from gpu_setup.recovery import folder_lock
from gpu_setup.system import files, tasks
from gpu_setup.text import serial

T = TypeVar("T")
MAX_MEMBER = 8 << 20
_PART, _CHECKED = "download.part", "checked"


def member_text(archive: zipfile.ZipFile, name: str) -> str:
    try:
        with archive.open(name) as member:
            return member.read(MAX_MEMBER).decode("utf-8", "replace")
    except KeyError:
        return ""


def metadata_of(archive: zipfile.ZipFile) -> str:
    names = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
    return member_text(archive, next(names, ""))


def _test_zip(link: Link, wheel: PartialFile) -> None:
    """For a file without a hash. A local one's CRCs are checked as it is unpacked, before anything old is touched."""
    if link.is_wheel and not link.sha256:
        with wheel.open() as file, zipfile.ZipFile(file) as archive:
            if not link.path and archive.testzip() is not None:
                raise Corrupt("a file inside it fails its CRC")


def _stamp(path: Path) -> str:
    found = path.stat()
    return f"{found.st_size} {found.st_mtime_ns}"


class Store:
    def __init__(self, client: Client, folder: cache.Cache, reporter: Reporter) -> None:
        self.client, self.cache, self._reporter = client, folder, reporter
        self._remotes: dict[str, Remote] = {}
        self._unvalidated: dict[str, str] = {}
        self._checked: set[Path] = set()
        self._metadata: dict[Link, Metadata] = {}

    def remote(self, link: Link) -> Remote:
        """The first of the link's URLs that answers."""
        for url in link.urls:
            try:
                if link.urls[0] not in self._remotes:
                    self._remotes[link.urls[0]] = describe(self.client, url)
                break
            except NetworkError:
                if url == link.urls[-1]:
                    raise
        return self._remotes[link.urls[0]]

    def identity(self, link: Link) -> str:
        """A name that changes whenever the file's content may have."""
        if link.sha256:
            return link.sha256[:32]
        if link.path:
            return cache.key(link.urls[0], _stamp(link.path))
        remote = self.remote(link)
        if remote.validator:
            return cache.key(link.urls[0], remote)
        if link.urls[0] not in self._unvalidated:
            self._unvalidated.setdefault(link.urls[0], self._by_contents(link, remote))
        return self._unvalidated[link.urls[0]]

    def _by_contents(self, link: Link, remote: Remote) -> str:
        """For a server that gives no hash, ETag or date. A wheel's directory has the CRC of each of its files."""
        with contextlib.suppress(remote_zip.NoRange, *BAD_ZIP):
            if link.is_wheel:
                with remote_zip.open_zip(self.client, remote) as archive:
                    members = [(info.filename, info.CRC, info.header_offset) for info in archive.infolist()]
                return cache.key(link.urls[0], remote, members)
        return cache.key_for_this_run()

    def _cached(self, link: Link, filename: str) -> Path | None:
        paths = (
            os.path.join(root, "wheels", self.identity(link), filename) for root in (self.cache.spare, self.cache.root)
        )
        return next((Path(path) for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)), None)

    def local_copy(self, link: Link) -> Path | None:
        """The file, if getting it needs no download."""
        if link.path:
            return link.path if link.path.is_file() else None
        return self._cached(link, link.filename)

    def size(self, link: Link) -> int:
        path = self.local_copy(link)
        if path:
            return path.stat().st_size
        note = f"{self.identity(link)}.size"
        if (remembered := self.cache.recall(note)) and remembered.isdecimal():
            return int(remembered)
        if size := self.remote(link).size:
            self.cache.remember(note, str(size))
        return size or 0

    def bytes_to_fetch(self, link: Link) -> int:
        """To get the file itself."""
        if self.local_copy(link):
            return 0
        part = self._cached(link, _PART)
        return ledger.missing_bytes(part, self.size(link)) if part else self.size(link)

    def unpacked(self, link: Link, pinned: Collection[str] = ()) -> Unpacked | None:
        """Its files in the cache, if they came from a wheel with one of the `pinned` hashes."""
        for kept in map(Unpacked, self.cache.trusted("unpacked", self.identity(link))):
            label = kept.label()
            if label and not (pinned and set(label.hashes).isdisjoint(pinned)):
                return kept
        return None

    def unpacked_members(self, link: Link) -> list[Member] | None:
        """None unless its files are in the cache and look whole."""
        kept = self.unpacked(link)
        return kept.members() if kept else None

    def bytes_to_install(self, link: Link) -> int:
        """Those to fetch, for its files."""
        return 0 if self.unpacked_members(link) else self.bytes_to_fetch(link)

    def _read_whole(self, link: Link, path: Path, reader: Reader[T]) -> T:
        result = read_checked(PartialFile(path), None if path in self._checked else link.sha256, reader)
        self._checked.add(path)
        return result

    def _read_remote(self, link: Link, entry: Path, reader: Reader[T]) -> tuple[Path, T]:
        path = entry / link.filename
        if cached := self.local_copy(link):
            with contextlib.suppress(Corrupt):
                return cached, self._read_whole(link, cached, reader)
        path.unlink(missing_ok=True)
        result = Download(self.client, self._reporter, link, self.remote(link), entry / _PART).run(reader, path)
        self._checked.add(path)
        return path, result

    def holding(self, entry: Path, subject: str) -> contextlib.AbstractContextManager[None]:
        """Locks an entry of the cache."""

        def waiting() -> None:
            self._reporter.notice(f"Waiting for another gpu-setup, which is at work on {subject} in the cache.")
            tasks.check()

        return folder_lock.held(str(entry), waiting)

    @contextlib.contextmanager
    def reading(self, link: Link, reader: Reader[T]) -> Iterator[tuple[Path, T]]:
        """The checked file, and what `reader` made of it as it arrived."""
        if link.path:
            try:
                result = self._read_whole(link, link.path, reader)
            except Corrupt as problem:
                raise damaged(link, problem) from None
            yield link.path, result
            return
        entry = self.cache.entry("wheels", self.identity(link))
        with self.holding(entry, link.filename.partition("-")[0]):
            path, result = self._read_remote(link, entry, reader)
            if path.parent == entry:
                (entry / _CHECKED).write_text(_stamp(path))
            yield path, result

    def release(self, wheel: Path, *, is_unpacked: bool) -> None:
        """Within `reading`: removes a wheel that nobody needs again."""
        if not self.cache.has(wheel):
            return
        if not self.cache.lasts(wheel) or (is_unpacked and not self.cache.is_shared()):
            with contextlib.suppress(OSError):
                wheel.unlink()
                wheel.with_name(_CHECKED).unlink()

    def get(self, link: Link) -> Path:
        """The whole file, checked."""
        path = self.local_copy(link)
        if path in self._checked and path:
            return path
        if path and not link.path and files.read_or_empty(path.with_name(_CHECKED)) == _stamp(path):
            with contextlib.suppress(OSError):
                os.utime(path.with_name(_CHECKED))  # for `cache prune`
            return path
        with self.reading(link, lambda wheel: _test_zip(link, wheel)) as (path, _):
            return path

    def remembered(self, link: Link, subject: str, kind: type[T], read: Callable[[], T | None]) -> T | None:
        """What `read` makes of the file, kept as a note. None where the file cannot be read in that way.

        Give `subject` a new number when the same file would be read differently.
        """
        try:
            note = f"{self.identity(link)}.{subject}"
            if kept := self.cache.recall(note):
                return serial.load(kind, serial.loads(kept))
            found = read()
        except (remote_zip.NoRange, NetworkError, ValueError, *BAD_ZIP):
            return None
        if found is not None:
            self.cache.remember(note, json.dumps(found, default=asdict))
        return found

    def peek(self, link: Link) -> zipfile.ZipFile:
        """The wheel as a zip without downloading it. Raises remote_zip.NoRange where that cannot be done."""
        path = self.local_copy(link)
        try:
            return zipfile.ZipFile(self.get(link)) if path else remote_zip.open_zip(self.client, self.remote(link))
        except BAD_ZIP:
            raise damaged(link, "it is not a whole zip archive") from None

    def ranges(self, link: Link) -> Fetch:
        """Reads parts of the file, from its source unless there is a copy here."""
        path = self.local_copy(link)

        def fetch(start: int, end: int) -> bytes:
            if path is None:
                return remote_zip.fetch(self.client, self.remote(link).url, start, min(end, self.size(link)))
            with open(path, "rb") as file:
                file.seek(start)
                return file.read(end - start)

        return fetch

    def _metadata_file(self, link: Link) -> str | None:
        for url in link.urls if link.has_metadata and not link.path else ():
            with contextlib.suppress(NetworkError), self.client.open(f"{url}.metadata") as response:
                if response.status_code == 200:
                    body = self.client.read(response, MAX_MEMBER).decode("utf-8", "replace")
                    if metadata.parse(body).name:
                        return body
        return None

    def _metadata_in_wheel(self, link: Link, *, may_download: bool) -> str:
        if may_download and not self.local_copy(link):
            remote = self.remote(link)
            # The file is needed next anyway: below these sizes, fetching it costs less than asking twice.
            if (remote.size or 0) < (1 << 20 if remote.ranges else 64 << 20):
                self.get(link)
        try:
            archive = self.peek(link)
        except remote_zip.NoRange:
            if not may_download:
                raise
            size = self.bytes_to_fetch(link)
            self._reporter.notice(
                f"Fetching {link.project} ({text.size(size)}) now, to read its requirements: its source serves only "
                "whole files."
            )
            self._reporter.status("Fetching", size)
            archive = zipfile.ZipFile(self.get(link))
        try:
            with archive:
                return metadata_of(archive)
        except BAD_ZIP:
            raise damaged(link, "its metadata cannot be unpacked") from None

    def metadata(self, link: Link, *, may_download: bool = True) -> Metadata:
        """A wheel's METADATA, by the cheapest way that the source allows. Raises NoRange if that is forbidden."""
        if link not in self._metadata:
            self._metadata[link] = metadata.parse(self._metadata_text(link, may_download=may_download))
        return self._metadata[link]

    def _metadata_text(self, link: Link, *, may_download: bool) -> str:
        note = None if link.path and not link.sha256 else f"{self.identity(link)}.metadata"
        if note and (remembered := self.cache.recall(note)):
            return remembered
        found = self._metadata_file(link) or self._metadata_in_wheel(link, may_download=may_download)
        if not found:
            raise damaged(link, "it has no METADATA")
        if note:
            self.cache.remember(note, found)
        return found
