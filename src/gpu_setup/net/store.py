"""Gets wheels, or just their metadata, from wherever their links point, through the cache."""

import contextlib
import re
import shutil
import threading
import time
import zipfile
import zlib
from pathlib import Path

from gpu_setup import files, lock, text
from gpu_setup.errors import InstallError, NetworkError
from gpu_setup.model import Event, Progress
from gpu_setup.net import cache, remote_zip
from gpu_setup.net.client import Client
from gpu_setup.net.links import Link
from gpu_setup.net.transfer import CONNECTIONS, Remote, Transfer, describe

MAX_MEMBER = 8 << 20
BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


def member_text(archive: zipfile.ZipFile, name: str) -> str:
    try:
        with archive.open(name) as member:
            return member.read(MAX_MEMBER).decode("utf-8", "replace")
    except KeyError:
        return ""


def metadata_of(archive: zipfile.ZipFile) -> str:
    names = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
    return member_text(archive, next(names, ""))


def damaged(link: Link, problem: str) -> NetworkError:
    fix = "Copy the file again." if link.path else "Run the command again; if it persists, the source has a bad copy."
    return NetworkError("download-corrupt", f"{link.path or link.filename} is damaged: {problem}.", fix)


def _stamp(path: Path) -> str:
    found = path.stat()
    return f"{found.st_size} {found.st_mtime_ns}"


class Store:
    def __init__(self, client: Client, kept: cache.Cache, progress: Progress) -> None:
        self.client, self.cache, self._progress = client, kept, progress
        self._remotes: dict[str, Remote] = {}
        self._slots = threading.Semaphore(CONNECTIONS)
        self._checked: set[Path] = set()

    def remote(self, link: Link) -> Remote:
        """The first of the link's places that answers."""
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
        return cache.key(link.urls[0], _stamp(link.path) if link.path else self.remote(link))

    def _place(self, link: Link) -> Path:
        return self.cache.root / "wheels" / self.identity(link) / link.filename

    def at_hand(self, link: Link) -> Path | None:
        """The file, if getting it needs no download."""
        path = link.path or self._place(link)
        return path if path.is_file() else None

    def size(self, link: Link) -> int:
        path = self.at_hand(link)
        return path.stat().st_size if path else self.remote(link).size or 0

    def bytes_to_fetch(self, link: Link) -> int:
        """The room that the cache still needs for it."""
        if self.at_hand(link):
            return 0
        part = self._place(link).with_name("download.part")
        taken = getattr(part.stat(), "st_blocks", 0) * 512 if part.exists() else 0
        return max(0, self.size(link) - taken)

    def _fault(self, link: Link, path: Path, digest: str | None = None) -> str | None:
        if link.sha256:
            return None if (digest or files.sha256(path)) == link.sha256 else "its SHA-256 is not the one listed"
        if not link.path:
            self._progress(Event("detail", f"No hash is listed for {link.filename}: checked its length and zip CRCs."))
        try:
            if link.is_wheel:
                with zipfile.ZipFile(path) as archive:
                    # A local file's CRCs are checked as it is unpacked, before anything old is touched.
                    return None if link.path or archive.testzip() is None else "a file inside it fails its CRC"
        except BAD_ZIP:
            return "it is not a whole zip archive"
        return None

    def _download(self, link: Link, part: Path) -> str:
        remote, shown = self.remote(link), 0.0
        total = remote.size or 0
        if shutil.disk_usage(part.parent).free < self.bytes_to_fetch(link):
            message = f"{link.filename} needs {text.size(total)} in {self.cache.root}, which has less free."
            raise InstallError("no-space", message, "Free some, or set GPU_SETUP_CACHE_DIR to a larger disk.")

        def report(done: int) -> None:
            nonlocal shown
            if time.monotonic() - shown > 0.1 and done < total:
                shown = time.monotonic()
                self._progress(Event("download", link.filename, done=done, total=total))

        later = link.urls[link.urls.index(remote.url) + 1 :]
        try:
            digest = Transfer(self.client, remote, part, self._slots, report).run()
        except NetworkError as error:
            if not later or error.code == "cancelled":
                raise
            digest = Transfer(self.client, describe(self.client, later[0]), part, self._slots, report).run()
        self._progress(Event("download", link.filename, done=part.stat().st_size, total=part.stat().st_size))
        return digest

    def get(self, link: Link) -> Path:
        """The whole file, checked."""
        if link.path:
            if link.path not in self._checked and (fault := self._fault(link, link.path)):
                raise damaged(link, fault)
            self._checked.add(link.path)
            return link.path
        path = self._place(link)
        part, stamp = path.with_name("download.part"), path.with_name("checked")
        path.parent.mkdir(parents=True, exist_ok=True)
        with lock.held(str(path.parent), lambda: self.client.pause(0)):
            if path.exists() and stamp.exists() and stamp.read_text() == _stamp(path):
                return path
            if not path.exists() or self._fault(link, path):
                path.unlink(missing_ok=True)
                # Bytes kept from an earlier run may have rotted, so a resumed file gets one fresh try.
                for last in (False, True) if part.exists() else (True,):
                    if not (fault := self._fault(link, part, self._download(link, part))):
                        break
                    part.unlink()
                    if last:
                        raise damaged(link, fault)
                part.replace(path)
            stamp.write_text(_stamp(path))
        return path

    def peek(self, link: Link) -> zipfile.ZipFile:
        """The wheel as a zip without downloading it. Raises remote_zip.NoRange where that cannot be done."""
        path = self.at_hand(link)
        try:
            return zipfile.ZipFile(self.get(link)) if path else remote_zip.open_zip(self.client, self.remote(link))
        except BAD_ZIP:
            raise damaged(link, "it is not a whole zip archive") from None

    def _side_file(self, link: Link) -> str | None:
        for url in link.urls if link.has_metadata and not link.path else ():
            with contextlib.suppress(NetworkError), self.client.open(f"{url}.metadata") as response:
                if response.status_code == 200:
                    body = self.client.read(response, MAX_MEMBER).decode("utf-8", "replace")
                    if re.search(r"^Name:", body, re.M):
                        return body
        return None

    def _inside(self, link: Link) -> str:
        if not self.at_hand(link):
            remote = self.remote(link)
            # The file is needed next anyway: below these sizes, fetching it costs less than asking twice.
            if (remote.size or 0) < (1 << 20 if remote.ranges else 64 << 20):
                self.get(link)
        try:
            archive = self.peek(link)
        except remote_zip.NoRange:
            archive = zipfile.ZipFile(self.get(link))
        try:
            with archive:
                return metadata_of(archive)
        except BAD_ZIP:
            raise damaged(link, "its metadata cannot be unpacked") from None

    def metadata(self, link: Link) -> str:
        """A wheel's METADATA, by the cheapest way that the source allows."""
        note = link.sha256 and f"{link.sha256[:32]}.metadata"
        if note and (remembered := self.cache.recall(note)):
            return remembered
        found = self._side_file(link) or self._inside(link)
        if not found:
            raise damaged(link, "it has no METADATA")
        if note:
            self.cache.remember(note, found)
        return found
