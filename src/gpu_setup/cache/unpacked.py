"""A wheel's files in the cache, as hard links to those of the environments that have them.

They are named by number, so the cache adds to no path's length. No hash vouches for them, so each user has their own.
"""

import contextlib
import functools
import json
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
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


Part = Callable[[Member], bool]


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


@functools.lru_cache(maxsize=64)
def _parse_listing(listing: bytes) -> tuple[list[Member], list[int]]:
    """torch's is long, and an install looks at it three times."""
    try:
        rows, times = json.loads(listing)
        return list(map(Member._make, rows)), times
    except TypeError as error:
        raise ValueError from error


def with_execute_bits(mode: int) -> int:
    return mode | (mode & 0o444) >> 2


class Unpacked:
    """Whoever changes one, or links from it, holds the lock of its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files = os.path.join(folder, _FILES, "")
        self._times: dict[int, int] = {}
        self._is_complete = False

    def label(self) -> Label | None:
        """None unless it is complete."""
        try:
            label = serial.load(Label, serial.loads((self.folder / LABEL).read_text("utf-8")))
        except (OSError, ValueError):
            return None
        return label if label.format == FORMAT else None

    def _listing(self) -> tuple[list[Member], list[int]]:
        """With the time that each was written. Raises OSError or ValueError."""
        return _parse_listing((self.folder / _LISTING).read_bytes())

    def members(self) -> list[Member] | None:
        """None when a large file is gone or has another size. `restore` looks at all of them."""
        with contextlib.suppress(OSError, ValueError):
            members, _ = self._listing()
            large = ((number, member.size) for number, member in enumerate(members) if member.size > _LARGE)
            if all(os.stat(f"{self._files}{number}").st_size == size for number, size in large):
                return members
        return None

    def is_in_use(self) -> bool:
        """By the links to its METADATA. Other files, such as nvidia/__init__.py, may outlive their package."""
        with contextlib.suppress(OSError, ValueError):
            for number, member in enumerate(self._listing()[0]):
                if member.name.partition(".dist-info/")[2] == "METADATA" and member.name.count("/") == 1:
                    return os.stat(f"{self._files}{number}").st_nlink > 1
        return False

    def _untouched(self, wanted: Part, *, is_suspect: bool) -> tuple[list[Member], dict[int, os.stat_result]] | None:
        """An edit through any link shows in a file's time. So does a copy of the cache, which the CRC then clears."""
        members, times = self._listing()
        numbers = [number for number, member in enumerate(members) if wanted(member)]
        with files.MANY_SMALL:
            found = {number: os.stat(f"{self._files}{number}") for number in numbers}
        if any(file.st_size != members[number].size for number, file in found.items()):
            return None
        touched = {number: file.st_mtime_ns for number, file in found.items() if file.st_mtime_ns != times[number]}
        doubtful = found if is_suspect else touched
        if not all(parallel(lambda number: _crc(f"{self._files}{number}") == members[number].crc, doubtful, cores())):
            return None
        with contextlib.suppress(OSError):
            if touched:
                now = [touched.get(number, time) for number, time in enumerate(times)]
                files.write_text(self.folder / _LISTING, json.dumps([members, now]))
            os.utime(self.folder / LABEL)
        return members, found

    def restore(self, site: Path, wanted: Part, mode: int, *, may_link: bool, is_suspect: bool) -> list[Member] | None:
        """Puts the wanted files below `site`, where a new file has `mode`.

        Returns all of the wheel's members, or None if those files are no longer the wheel's.
        """
        try:
            untouched = self._untouched(wanted, is_suspect=is_suspect)
        except (OSError, ValueError, IndexError):
            return None
        if untouched is None:
            return None
        members, found = untouched
        with files.MANY_SMALL:
            make_folders(site, [members[number] for number in found])
            to_copy = self._link(site, members, found, mode) if may_link else list(found)
        for number in to_copy:
            target = disk.unlimited(site / members[number].name)
            shutil.copyfile(f"{self._files}{number}", target)
            os.chmod(target, with_execute_bits(mode) if members[number].is_executable else mode)
        return members

    def _link(self, site: Path, members: Sequence[Member], found: Mapping[int, os.stat_result], mode: int) -> list[int]:
        """Returns those that cannot be linked, or would bring another owner or mode along."""
        modes, below, left = (mode, with_execute_bits(mode)), f"{site}{os.sep}", []
        user = user_id()
        for number, file in found.items():
            member = members[number]
            is_alike = os.name == "nt" or (file.st_mode & 0o777, file.st_uid) == (modes[member.is_executable], user)
            if not (is_alike and files.link(f"{self._files}{number}", below + member.name)):
                left.append(number)
        return left

    def begin(self) -> None:
        """Empties it. If that or any later step fails, it just stays incomplete."""
        self._times, self._is_complete = {}, False
        with contextlib.suppress(OSError):
            self.empty()
            os.mkdir(self._files)
            self._is_complete = True

    def add(self, number: int, path: str, written: int) -> None:
        self._times[number] = written
        if self._is_complete and not files.link(path, f"{self._files}{number}"):
            self._is_complete = False

    def seal(self, label: Label, members: Sequence[Member]) -> bool:
        """Returns whether it holds the wheel."""
        if self._is_complete:
            times = [self._times[number] for number in range(len(members))]
            files.write_text(self.folder / _LISTING, json.dumps([members, times]))
            files.write_text(self.folder / LABEL, json.dumps(asdict(label)))
        return self._is_complete

    def empty(self) -> None:
        for name in (LABEL, _LISTING, _FILES):
            disk.discard(self.folder / name, self.folder.parents[1] / TEMPORARY)
