"""Writes a wheel's members to disk, each as soon as its bytes have arrived: in order from a stream, else on threads."""

import io
import os
import re
import struct
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gpu_setup.binaries import deflate
from gpu_setup.binaries.zip_member import check_name
from gpu_setup.cache.unpacked import Member, make_folders
from gpu_setup.net.download import Corrupt
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.net.transfer import write_all
from gpu_setup.recovery import disk
from gpu_setup.system import files
from gpu_setup.system.tasks import cores, parallel

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_BATCH = 1 << 20
"""Neighbouring members up to this size in all are read at once."""
_READ = 512 << 10
_MOST_THREADS = 4
_OWN_METHODS = (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED)
"""The others are left to zipfile, which reads where it likes."""
_LEAVES_FOLDER = re.compile(r"^/|(^|/)\.\.(/|$)" + (r"|[:\\]|(^|/)[. ]+(/|$)" if os.name == "nt" else ""))
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)


class _Entry(NamedTuple):
    number: int
    info: zipfile.ZipInfo
    end: int
    """Where the next one begins."""


def is_inside(name: str) -> bool:
    """Whether a path from a wheel stays below the folder that it is put in."""
    return not _LEAVES_FOLDER.search(name)


def _is_file(info: zipfile.ZipInfo) -> bool:
    return bool(info.filename) and not info.filename.endswith("/")


def _entries(archive: zipfile.ZipFile) -> list[_Entry]:
    """In the order of their bytes. Of two with one name the later counts, as in pip."""
    infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
    ends = [*(info.header_offset for info in infos[1:]), archive.start_dir]
    entries: list[_Entry] = []
    for info, end in zip(infos, ends, strict=False):
        if not is_inside(info.filename):
            raise Corrupt(f"its member {info.filename!r} would leave the folder")
        if info.header_offset < 0 or info.header_offset + _LOCAL_HEADER.size + info.compress_size > end:
            raise Corrupt(f"its member {info.filename!r} overlaps another")
        if _is_file(info) and archive.getinfo(info.filename) is info:
            entries.append(_Entry(len(entries), info, end))
    return entries


def member_of(info: zipfile.ZipInfo) -> Member:
    return Member(info.filename, info.file_size, info.CRC, bool(info.external_attr >> 16 & 0o111))


def _batches(entries: Sequence[_Entry]) -> list[list[_Entry]]:
    batches: list[list[_Entry]] = []
    for entry in entries:
        if batches and entry.end - batches[-1][0].info.header_offset <= _BATCH:
            batches[-1].append(entry)
        else:
            batches.append([entry])
    return batches


def _ranges(batches: Sequence[Sequence[_Entry]]) -> list[tuple[int, int]]:
    """Short gaps are included, since a request costs more than their bytes."""
    ranges: list[tuple[int, int]] = []
    for batch in batches:
        start = batch[0].info.header_offset
        if ranges and 0 <= start - ranges[-1][1] <= _BATCH:
            start, _ = ranges.pop()
        ranges.append((start, batch[-1].end))
    return ranges


def _stored(file: BinaryIO, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """`file` stands at the member's header."""
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size))
    if signature != b"PK\3\4" or info.flag_bits & 1:
        raise zipfile.BadZipFile(info.filename)
    check_name(info, file.read(name_size + extra_size)[:name_size])
    for done in range(0, info.compress_size, _READ):
        yield file.read(min(_READ, info.compress_size - done))


@dataclass(frozen=True)
class Extraction:
    arrival: PartialFile
    site: Path
    on_file: Callable[[int, str, os.stat_result], None]
    """Is told each member's number and path once it is written."""
    on_modules: Callable[[], None]
    """Is called once every .py file is written, without waiting for the large libraries."""

    def _content(self, archive: zipfile.ZipFile, file: BinaryIO, info: zipfile.ZipInfo) -> Iterator[bytes]:
        if info.compress_type == zipfile.ZIP_DEFLATED:
            yield from deflate.inflated(_stored(file, info), info.file_size)
        elif info.compress_type == zipfile.ZIP_STORED:
            yield from _stored(file, info)
        else:
            with archive.open(info) as member:
                yield from iter(lambda: member.read(_READ), b"")

    def _write(self, entry: _Entry, content: Iterator[bytes]) -> None:
        info, size, crc = entry.info, 0, 0
        path = disk.unlimited(f"{self.site}{os.sep}{info.filename}")
        descriptor = os.open(path, _NEW_FILE, 0o777 if info.external_attr >> 16 & 0o111 else 0o666)
        try:
            for block in content:
                size += len(block)
                if size > info.file_size:
                    raise Corrupt(f"its member {info.filename!r} outgrows its stated size")
                crc = deflate.crc32(block, crc)
                write_all(partial(os.write, descriptor), memoryview(block))
        finally:
            os.close(descriptor)
        if (size, crc) != (info.file_size, info.CRC):
            raise Corrupt("a file inside it fails its CRC")
        self.on_file(entry.number, path, os.stat(path))

    def _write_batch(self, archive: zipfile.ZipFile, batch: Sequence[_Entry]) -> None:
        start = batch[0].info.header_offset
        with self.arrival.open() as file:
            file.seek(start)
            if len(batch) == 1:
                return self._write(batch[0], self._content(archive, file, batch[0].info))
            held = io.BytesIO(file.read(batch[-1].end - start))
        with files.MANY_SMALL:
            for entry in batch:
                held.seek(entry.info.header_offset - start)
                self._write(entry, self._content(archive, held, entry.info))

    def _write_small(
        self, archive: zipfile.ZipFile, modules: Sequence[Sequence[_Entry]], others: Sequence[Sequence[_Entry]]
    ) -> None:
        """On one thread, since a second would only wait for the first while large members wait for both."""
        for batch in modules:
            self._write_batch(archive, batch)
        self.on_modules()
        for batch in others:
            self._write_batch(archive, batch)

    def _write_in_order(self, archive: zipfile.ZipFile, entries: Sequence[_Entry], members: Sequence[Member]) -> None:
        make_folders(self.site, members)
        for batch in _batches(entries):
            self._write_batch(archive, batch)
        self.on_modules()

    def _write_modules_first(
        self, archive: zipfile.ZipFile, entries: Sequence[_Entry], members: Sequence[Member]
    ) -> None:
        modules: list[list[_Entry]] = []
        small: list[list[_Entry]] = []
        large: list[list[_Entry]] = []
        for batch in _batches(entries):
            if any(entry.info.filename.endswith(".py") for entry in batch):
                modules.append(batch)
            else:
                (small if len(batch) > 1 else large).append(batch)
        # A small file costs more than its bytes take to come, so those must not be the last.
        self.arrival.prefer(_ranges([*modules, *small]))
        self.arrival.end_stream()
        make_folders(self.site, members)
        jobs = [partial(self._write_small, archive, modules, small)]
        jobs += [partial(self._write_batch, archive, batch) for batch in large]
        parallel(lambda job: job(), jobs, min(cores(), _MOST_THREADS))

    def run(self) -> list[Member]:
        """Raises Corrupt, or one of BAD_ZIP."""
        with self.arrival.open(is_urgent=True) as file, zipfile.ZipFile(file) as archive:
            entries = _entries(archive)
            members = [member_of(entry.info) for entry in entries]
            if self.arrival.is_streamed and all(entry.info.compress_type in _OWN_METHODS for entry in entries):
                self._write_in_order(archive, entries, members)
            else:
                self._write_modules_first(archive, entries, members)
        return members
