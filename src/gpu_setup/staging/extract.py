"""Writes a wheel's members to disk, in the order of their bytes, each as soon as those have arrived."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gpu_setup.binaries import deflate
from gpu_setup.binaries.zip_member import skip_header
from gpu_setup.cache.unpacked import Member, make_folders
from gpu_setup.net.download import Corrupt
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.recovery import disk
from gpu_setup.system.files import is_inside

_READ = 512 << 10


def _files(archive: zipfile.ZipFile) -> list[tuple[zipfile.ZipInfo, int]]:
    """Each with the offset at which the next member begins. Of two with one name the later counts, as in pip."""
    infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
    ends = [*(info.header_offset for info in infos[1:]), archive.start_dir]
    found = []
    for info, end in zip(infos, ends, strict=False):
        if not is_inside(info.filename):
            raise Corrupt(f"its member {info.filename!r} would leave the folder")
        if not 0 <= info.header_offset < end:
            raise Corrupt(f"its member {info.filename!r} overlaps another")
        if info.filename and not info.filename.endswith("/") and archive.getinfo(info.filename) is info:
            found.append((info, end))
    return found


def _content(archive: zipfile.ZipFile, file: BinaryIO, info: zipfile.ZipInfo, end: int) -> Iterator[bytes]:
    file.seek(info.header_offset)
    skip_header(file, info)
    if file.tell() + info.compress_size > end:
        raise Corrupt(f"its member {info.filename!r} overlaps another")
    packed = (file.read(min(_READ, info.compress_size - done)) for done in range(0, info.compress_size, _READ))
    if info.compress_type == zipfile.ZIP_DEFLATED:
        yield from deflate.inflated(packed)
    elif info.compress_type == zipfile.ZIP_STORED:
        yield from packed
    else:
        with archive.open(info) as member:
            yield from iter(lambda: member.read(_READ), b"")


def _write(member: Member, content: Iterator[bytes], site: Path) -> None:
    def create(path: str, flags: int) -> int:
        return os.open(path, flags, 0o777 if member.is_executable else 0o666)

    size, crc = 0, 0
    with open(disk.unlimited(f"{site}{os.sep}{member.name}"), "wb", opener=create) as file:
        for block in content:
            size += len(block)
            if size > member.size:
                raise Corrupt(f"its member {member.name!r} outgrows its stated size")
            crc = deflate.crc32(block, crc)
            file.write(block)
    if (size, crc) != (member.size, member.crc):
        raise Corrupt("a file inside it fails its CRC")


def extract(wheel: PartialFile, site: Path) -> list[Member]:
    """Raises Corrupt, or one of BAD_ZIP."""
    with wheel.open() as file, zipfile.ZipFile(file) as archive:
        found = _files(archive)
        members = [
            Member(info.filename, info.file_size, info.CRC, bool(info.external_attr >> 16 & 0o111)) for info, _ in found
        ]
        make_folders(site, members)
        for member, (info, end) in zip(members, found, strict=True):
            _write(member, _content(archive, file, info, end), site)
    return members
