"""What an ELF file imports, from its first bytes alone.

The headers that locate the symbols lie at the end of the file, and a zip member cannot be read from the end. But
linkers put the symbol table and its strings at the start, where their shape gives them away.
"""

import re

from gpu_setup.binaries.elf import GLOBAL, MAGIC, SYMBOL, string_at
from gpu_setup.binaries.library import Imports

_IN_EVERY_STRING_TABLE = re.compile(rb"\0(__gmon_start__|__cxa_finalize|_ITM_registerTMCloneTable)\0")
_STRINGS = re.compile(rb"(?:[!-~]+\0)+")
_STRINGS_BACKWARDS = re.compile(rb"(?:\0[!-~]+)*\0")
_NULL_SYMBOL = re.compile(rb"(?=\0{24}.{0,3}[^\0])", re.S)
_LIBRARY = re.compile(rb"(?<=\0)(?:lib|ld-)[\w+.-]*\.so[.\d]*(?=\0)")
_OVERWRITTEN = re.compile(rb"X{256}|Z{256}")
_BINDINGS = (0, 1, 2, 10)


class Moved(Exception):
    """No more of the start will tell: it is no ELF file, or patchelf has moved its tables to the end."""


def _symbols_at(head: bytes, start: int, end: int, longest_name: int) -> list[tuple[int, bool]]:
    """The entries from `start` on for as long as they look like symbols: each name's offset, and if it is imported."""
    symbols = []
    for name, info, visibility, section, _, size in SYMBOL.iter_unpack(head[start : end - (end - start) % SYMBOL.size]):
        if name > longest_name or info >> 4 not in _BINDINGS or (visibility & 0x7F) > 3 or size >> 32:
            break
        if section > 0xFF and section < 0xFF00:
            break
        symbols.append((name, not section and info >> 4 == GLOBAL))
    return symbols


def _imported(head: bytes, strings_start: int, strings: bytes, marker: int) -> list[str] | None:
    """None unless a symbol table lies before the strings, one of whose names starts at the offset `marker`."""
    for found in _NULL_SYMBOL.finditer(head, 0, strings_start):
        if found.start() % 8 == 0:
            symbols = _symbols_at(head, found.start() + SYMBOL.size, strings_start, len(strings) - 1)
            if any(name == marker for name, _ in symbols):
                return [string_at(strings, name) for name, is_imported in symbols if is_imported]
    return None


def imports(head: bytes) -> Imports | None:
    """None when more of the file is needed. Its own name is among the libraries."""
    if not head.startswith(MAGIC):
        raise Moved
    marker = _IN_EVERY_STRING_TABLE.search(head)
    if marker is None:
        if _OVERWRITTEN.search(head):
            raise Moved
        return None
    after = _STRINGS.match(head, marker.start() + 1)
    before = _STRINGS_BACKWARDS.match(head[marker.start() :: -1])
    if after is None or before is None or head.find(b"\0", after.end()) < 0:
        return None
    # What precedes the table may look like a string or two, so the first few terminators are each tried as its start.
    start = marker.start() - before.end() + 1
    for _ in range(3):
        strings = head[start : after.end()]
        symbols = _imported(head, start, strings, marker.start() + 1 - start)
        if symbols is not None:
            libraries = [name.decode() for name in _LIBRARY.findall(strings)]
            return Imports(tuple(libraries), tuple(symbols))
        start = head.index(b"\0", start + 1)
    raise Moved
