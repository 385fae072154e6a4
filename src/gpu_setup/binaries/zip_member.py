"""The start of a zip member, as much of it as is asked for."""

import struct
import zipfile
import zlib
from collections.abc import Callable

Fetch = Callable[[int, int], bytes]
"""Gives an archive's bytes from one offset up to another, or up to its end."""
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LONGEST_EXTRA_FIELD = 256
_HAS_UTF8_NAME = 0x800
_MAX_INFLATED = 256 << 20


def check_name(member: zipfile.ZipInfo, in_header: bytes) -> None:
    """Installers that go by a member's own header would write another file than those that go by the directory."""
    if in_header != member.orig_filename.encode("utf-8" if member.flag_bits & _HAS_UTF8_NAME else "cp437"):
        raise zipfile.BadZipFile(f"{member.filename} has another name in its header")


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
        block = self._fetch(offset, offset + header_at_most + count)
        signature, name_size, extra_size = _LOCAL_HEADER.unpack_from(block.ljust(_LOCAL_HEADER.size))
        if signature != b"PK\3\4" or self.member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile(self.member.filename)
        check_name(self.member, block[_LOCAL_HEADER.size :][:name_size])
        header_size = _LOCAL_HEADER.size + name_size + extra_size
        self._start = offset + header_size
        return block[header_size : header_size + count]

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
