"""The GPUs that a library has code for. Each function gives None where it cannot tell."""

import mmap
import re
import struct

PTX_VERSION = "ptx "
"""Begins an item among the targets that gives the version of PTX instead."""
_MAGIC = struct.pack("<IH", 0xBA55ED50, 1)
_CONTAINER = struct.Struct("<6xHQ")
"""The sizes of its header and its body."""
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
"""Kind, the sizes of its header and its body, the minor and major version of its code, the sm number, flags."""
_PTX = 1
_ONE_CHIP, _ONE_FAMILY = 0x100000, 0x200000
_HIP_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"


def _entries(data: bytes | mmap.mmap, start: int, end: int) -> set[str]:
    targets = set()
    while start < end:
        kind, header, body, minor, major, sm, flags = _ENTRY.unpack_from(data, start)
        if header < _ENTRY.size or not 10 <= sm < 1000:
            raise ValueError("not a fatbin entry")
        suffix = {_ONE_CHIP: "a", _ONE_FAMILY: "f"}.get(flags & (_ONE_CHIP | _ONE_FAMILY), "")
        targets.add(f"{'compute' if kind == _PTX else 'sm'}_{sm}{suffix}")
        if kind == _PTX and major:
            targets.add(f"{PTX_VERSION}{major}.{minor}")
        start += header + body
    return targets


def cuda_targets(data: bytes | mmap.mmap, start: int, end: int) -> tuple[str, ...] | None:
    """Over all the containers of a .nv_fatbin section, of which each source file adds one."""
    targets: set[str] = set()
    try:
        while (start := data.find(_MAGIC, start, end)) >= 0:
            header, body = _CONTAINER.unpack_from(data, start)
            targets |= _entries(data, start + header, start + header + body)
            start += max(header + body, 1)
    except (struct.error, ValueError):
        return None
    return tuple(sorted(targets)) or None


def cuda_targets_in_head(head: bytes) -> tuple[str, ...] | None:
    """Over the containers that lie whole in the start of a file. The runtime's own code holds the magic number too."""
    targets: set[str] = set()
    for found in re.finditer(re.escape(_MAGIC + struct.pack("<H", _CONTAINER.size)), head[: -_CONTAINER.size]):
        header, body = _CONTAINER.unpack_from(head, found.start())
        if (end := found.start() + header + body) <= len(head):
            targets.update(cuda_targets(head, found.start(), end) or ())
    # A later container may have the machine code that these lack, so their PTX proves nothing.
    return tuple(sorted(target for target in targets if not target.startswith(PTX_VERSION))) or None


def hip_targets(data: bytes | mmap.mmap, start: int) -> tuple[str, ...] | None:
    """A compressed bundle, and one with code for a whole family of GPUs, do not tell."""
    listing = data[start : start + 4096]
    names = re.findall(rb"amdhsa--(gfx[0-9a-f]+)(-[\d-]*generic)?", listing)
    if not listing.startswith(_HIP_BUNDLE) or any(generic for _, generic in names):
        return None
    return tuple(sorted({name.decode() for name, _ in names})) or None
