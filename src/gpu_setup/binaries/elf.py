"""A 64-bit little-endian ELF file, by its section headers."""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpu_setup.binaries import fatbin
from gpu_setup.binaries.library import Imports

MAGIC = b"\x7fELF\x02\x01"
SYMBOL = struct.Struct("<IBBHQQ")
"""Name, binding and type, visibility, section, value, size."""
GLOBAL = 1
_SECTION = struct.Struct("<IIQQQQIIQQ")
_DYNAMIC, _DYNSYM = 6, 11
_NEEDED = 1


class _Section(NamedTuple):
    name: int
    kind: int
    start: int
    end: int
    link: int


def string_at(strings: bytes, offset: int) -> str:
    return strings[offset : strings.index(b"\0", offset)].decode("ascii", "replace")


class Elf:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        if data[: len(MAGIC)] != MAGIC:
            raise ValueError("not a 64-bit ELF file")
        self._data = data
        (table,) = struct.unpack_from("<Q", data, 0x28)
        count, names = struct.unpack_from("<HH", data, 0x3C)
        self._sections = []
        for number in range(count):
            name, kind, _, _, start, size, link, *_ = _SECTION.unpack_from(data, table + number * _SECTION.size)
            self._sections.append(_Section(name, kind, start, start + size, link))
        self._names = self._bytes(self._sections[names])

    def _bytes(self, section: _Section) -> bytes:
        return self._data[section.start : section.end]

    def _of_kind(self, kind: int) -> Iterator[tuple[_Section, _Section]]:
        """Each such section, with its string table."""
        return ((section, self._sections[section.link]) for section in self._sections if section.kind == kind)

    def needed(self) -> tuple[str, ...]:
        names = []
        for section, strings in self._of_kind(_DYNAMIC):
            for tag, value in struct.iter_unpack("<qQ", self._bytes(section)):
                if tag == _NEEDED:
                    start = strings.start + value
                    names.append(string_at(self._data[start : start + 4096], 0))
        return tuple(names)

    def imports(self) -> Imports:
        """A weak symbol may be missing, so it is left out."""
        symbols = []
        for section, string_section in self._of_kind(_DYNSYM):
            strings = self._bytes(string_section)
            for name, info, _, defined_in, _, _ in SYMBOL.iter_unpack(self._bytes(section)):
                if not defined_in and info >> 4 == GLOBAL:
                    symbols.append(string_at(strings, name))
        return Imports(self.needed(), tuple(symbols))

    def exports(self) -> set[str]:
        symbols: set[str] = set()
        for section, string_section in self._of_kind(_DYNSYM):
            strings, entries = self._bytes(string_section), SYMBOL.iter_unpack(self._bytes(section))
            symbols.update(string_at(strings, name) for name, _, _, defined_in, _, _ in entries if defined_in)
        return symbols

    def kernels(self) -> tuple[str, ...] | None:
        for section in self._sections:
            name = string_at(self._names, section.name)
            if name == ".nv_fatbin":
                return fatbin.cuda_targets(self._data, section.start, section.end)
            if name == ".hip_fatbin":
                return fatbin.hip_targets(self._data, section.start)
        return ()
