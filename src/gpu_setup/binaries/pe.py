"""A 64-bit Windows DLL or .pyd file."""

import mmap
import struct
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from gpu_setup.binaries import fatbin, sonames
from gpu_setup.binaries.elf import string_at
from gpu_setup.binaries.library import Imports

_PE32_PLUS = 0x20B
_BY_NUMBER = 1 << 63
_LONGEST_NAME = 4096


class _Section(NamedTuple):
    name: bytes
    size_in_memory: int
    address: int
    size: int
    start: int


class Pe:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        (header,) = struct.unpack_from("<I", data, 0x3C)
        signature, sections, optional_size, kind = struct.unpack_from("<4s2xH12xH2xH", data, header)
        if (signature, kind) != (b"PE\0\0", _PE32_PLUS):
            raise ValueError("not a 64-bit PE file")
        optional = header + 24
        self._exports, self._imports = struct.unpack_from("<I4xI", data, optional + 112)
        table = optional + optional_size
        self._sections = [_Section(*struct.unpack_from("<8s4I", data, table + 40 * n)) for n in range(sections)]

    def _offset(self, address: int) -> int:
        for section in self._sections:
            if section.address <= address < section.address + section.size:
                return address - section.address + section.start
        raise ValueError("an address lies outside every section")

    def _string(self, address: int) -> str:
        start = self._offset(address)
        return string_at(self._data[start : start + _LONGEST_NAME], 0)

    def _linked(self) -> Iterator[tuple[str, int]]:
        """Each DLL, with the address of the list of names taken from it. Those loaded on first use are left out."""
        if not self._imports:
            return
        for offset in count(self._offset(self._imports), 20):
            names, dll, addresses = struct.unpack_from("<I8xII", self._data, offset)
            if not dll:
                return
            yield self._string(dll), names or addresses

    def needed(self) -> tuple[str, ...]:
        return tuple(dll for dll, _ in self._linked())

    def imports(self) -> Imports:
        symbols = []
        for dll, names in self._linked():
            # Unlike ELF, the format says where each name comes from, and only torch's matter.
            for offset in count(self._offset(names), 8) if sonames.is_of_torch(dll) else ():
                (entry,) = struct.unpack_from("<Q", self._data, offset)
                if not entry:
                    break
                if not entry & _BY_NUMBER:
                    symbols.append(self._string(entry + 2))
        return Imports(self.needed(), tuple(symbols))

    def exports(self) -> set[str]:
        if not self._exports:
            return set()
        names, table = struct.unpack_from("<24xI4xI", self._data, self._offset(self._exports))
        return set(map(self._string, struct.unpack_from(f"<{names}I", self._data, self._offset(table))))

    def kernels(self) -> tuple[str, ...] | None:
        for section in self._sections:
            if section.name == b".nv_fatb":
                return fatbin.cuda_targets(self._data, section.start, section.start + section.size)
            if section.name == b".hip_fat":
                return fatbin.hip_targets(self._data, section.start)
        return ()
