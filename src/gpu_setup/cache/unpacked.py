"""A wheel's files in the cache, as hard links to those of the environments that have them.

They are named by number, so the cache adds to no path's length. No hash vouches for them, so each user has their own.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from gpu_setup.binaries import deflate
from gpu_setup.cache.cache import TEMPORARY, user_id
from gpu_setup.recovery import disk
from gpu_setup.system import files
from gpu_setup.system.tasks import cores, parallel
from gpu_setup.text import serial

FORMAT = 1
LABEL = "wheel.json"
"""Written last, and touched at each use."""
_LISTING = "files.json"
_FILES = "files"
_LARGE = 64 << 10


class Member(NamedTuple):
    name: str
    size: int
    crc: int
    is_executable: bool


@dataclass(frozen=True)
class Label:
    filename: str
    size: int
    """Of the files."""
    hashes: tuple[str, ...]
    """Those that the wheel was found to have, each as "algorithm:digest"."""
    format: int = FORMAT


def make_folders(site: Path, members: Sequence[Member]) -> None:
    for folder in sorted({member.name.rpartition("/")[0] for member in members}):
        os.makedirs(disk.unlimited(os.path.join(site, folder)), exist_ok=True)


def _crc(path: str) -> int:
    crc = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            crc = deflate.crc32(block, crc)
    return crc


def with_execute_bits(mode: int) -> int:
    return mode | (mode & 0o444) >> 2


class Unpacked:
    """Whoever changes one, or links from it, holds the lock of its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, number: int) -> str:
        return f"{self.folder}{os.sep}{_FILES}{os.sep}{number}"

    def label(self) -> Label | None:
        """None unless it is complete."""
        try:
            label = serial.load(Label, serial.loads((self.folder / LABEL).read_text("utf-8")))
        except (OSError, ValueError):
            return None
        return label if label.format == FORMAT else None

    def _listing(self) -> tuple[list[Member], list[int]]:
        """With the time that each was written. Raises OSError or ValueError."""
        try:
            rows, times = json.loads((self.folder / _LISTING).read_bytes())
            return list(map(Member._make, rows)), times
        except TypeError as error:
            raise ValueError from error

    def members(self) -> list[Member] | None:
        """None when a large file is gone or has another size. `restore` looks at all of them."""
        with contextlib.suppress(OSError, ValueError):
            members, _ = self._listing()
            large = ((number, member.size) for number, member in enumerate(members) if member.size > _LARGE)
            if all(os.stat(self._path(number)).st_size == size for number, size in large):
                return members
        return None

    def is_in_use(self) -> bool:
        """By the links to its METADATA. Other files, such as nvidia/__init__.py, may outlive their package."""
        with contextlib.suppress(OSError, ValueError):
            for number, member in enumerate(self._listing()[0]):
                if member.name.partition(".dist-info/")[2] == "METADATA" and member.name.count("/") == 1:
                    return os.stat(self._path(number)).st_nlink > 1
        return False

    def _untouched(self, *, is_suspect: bool) -> tuple[list[Member], list[os.stat_result]] | None:
        """An edit through any link shows in a file's time. So does a copy of the cache, which the CRC then clears.

        An edit that keeps the time is found only with `is_suspect`, which a repair and --reinstall set.
        """
        members, times = self._listing()
        found = [os.stat(self._path(number)) for number in range(len(members))]
        if [file.st_size for file in found] != [member.size for member in members]:
            return None
        now = [file.st_mtime_ns for file in found]
        doubtful = [number for number in range(len(members)) if is_suspect or now[number] != times[number]]
        if not all(parallel(lambda number: _crc(self._path(number)) == members[number].crc, doubtful, cores())):
            return None
        with contextlib.suppress(OSError):
            if now != times:
                files.write_text(self.folder / _LISTING, json.dumps([members, now]))
            os.utime(self.folder / LABEL)
        return members, found

    def restore(self, site: Path, mode: int, *, may_link: bool, is_suspect: bool) -> list[Member] | None:
        """Puts the files below `site`, where a new file has `mode`. None if they are no longer the wheel's."""
        try:
            untouched = self._untouched(is_suspect=is_suspect)
        except (OSError, ValueError, IndexError):
            return None
        if untouched is None:
            return None
        members, found = untouched
        make_folders(site, members)
        for number, (member, file) in enumerate(zip(members, found, strict=True)):
            target = disk.unlimited(f"{site}{os.sep}{member.name}")
            wanted = with_execute_bits(mode) if member.is_executable else mode
            # A link would bring the file's owner and mode along.
            is_alike = os.name == "nt" or (file.st_mode & 0o777, file.st_uid) == (wanted, user_id())
            if not (may_link and is_alike and files.link(self._path(number), target)):
                shutil.copyfile(self._path(number), target)
                os.chmod(target, wanted)
        return members

    def fill(self, label: Label, site: Path, members: Sequence[Member]) -> bool:
        """Links in the files below `site`. Returns whether that could be done; if not, it is left empty."""
        with contextlib.suppress(OSError):
            self.empty()
            os.mkdir(self.folder / _FILES)
            paths = (f"{site}{os.sep}{member.name}" for member in members)
            if all(files.link(path, self._path(number)) for number, path in enumerate(paths)):
                times = [os.stat(self._path(number)).st_mtime_ns for number in range(len(members))]
                files.write_text(self.folder / _LISTING, json.dumps([members, times]))
                files.write_text(self.folder / LABEL, json.dumps(asdict(label)))
                return True
            self.empty()
        return False

    def empty(self) -> None:
        for name in (LABEL, _LISTING, _FILES):
            disk.discard(self.folder / name, self.folder.parents[1] / TEMPORARY)
