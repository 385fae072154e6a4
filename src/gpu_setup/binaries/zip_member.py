"""The start of a zip member, as much of it as is asked for."""

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import BinaryIO

Fetch = Callable[[int, int], bytes]
"""Gives an archive's bytes from one offset up to another, or up to its end."""
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LONGEST_EXTRA_FIELD = 256
_IS_ENCRYPTED, _HAS_UTF8_NAME = 0x1, 0x800
_MAX_INFLATED = 256 << 20


def skip_header(file: BinaryIO, member: zipfile.ZipInfo) -> None:
    """`file` stands at the member's own header, and is left at its data."""
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size))
    if signature != b"PK\3\4" or member.flag_bits & _IS_ENCRYPTED:
        raise zipfile.BadZipFile(member.filename)
    # Installers that go by this header would write another file than those that go by the directory.
    if file.read(name_size) != member.orig_filename.encode("utf-8" if member.flag_bits & _HAS_UTF8_NAME else "cp437"):
        raise zipfile.BadZipFile(f"{member.filename} has another name in its header")
    file.seek(extra_size, os.SEEK_CUR)


class MemberHead:
    """Unlike zipfile's reader, it takes one request for each step, and several can read one archive at once."""

    def __init__(self, fetch: Fetch, member: zipfile.ZipInfo) -> None:
        self.member = member
        self.data = b""
        self.fetched = 0
        """Compressed bytes."""
        self._fetch = fetch
        self._start: int | None = None
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)

    @property
    def is_whole(self) -> bool:
        return len(self.data) == self.member.file_size

    def _compressed(self, count: int) -> bytes:
        if self._start is not None:
            return self._fetch(self._start + self.fetched, self._start + count)
        offset = self.member.header_offset
        header_at_most = _LOCAL_HEADER.size + len(self.member.filename.encode()) + _LONGEST_EXTRA_FIELD
        block = io.BytesIO(self._fetch(offset, offset + header_at_most + count))
        if self.member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile(self.member.filename)
        skip_header(block, self.member)
        self._start = offset + block.tell()
        return block.read(count)

    def read(self, count: int) -> bytes:
        """What the member's first `count` compressed bytes unpack to."""
        count = min(count, self.member.compress_size)
        if count > self.fetched and len(self.data) < _MAX_INFLATED:
            block = self._compressed(count)
            self.fetched += len(block)
            if self.member.compress_type == zipfile.ZIP_DEFLATED:
                block = self._inflater.decompress(block, _MAX_INFLATED - len(self.data))
            self.data += block
        return self.data
