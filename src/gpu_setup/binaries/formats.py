"""Reads a whole shared library, whichever format it is in.

pyelftools and pefile would do this too, but take seconds over torch's hundred thousand symbols, and cannot read the
start of a file alone.
"""

import mmap
import struct
from typing import Protocol

from gpu_setup.binaries.elf import Elf
from gpu_setup.binaries.library import Imports
from gpu_setup.binaries.pe import Pe

MALFORMED = (struct.error, ValueError, IndexError, OverflowError)
"""What reading a damaged file raises."""


class Binary(Protocol):
    def needed(self) -> tuple[str, ...]:
        """The libraries that it links. Much quicker than `imports`."""

    def imports(self) -> Imports: ...

    def exports(self) -> set[str]: ...

    def kernels(self) -> tuple[str, ...] | None: ...


def parse(data: bytes | mmap.mmap) -> Binary:
    """Like each method of the result, raises one of MALFORMED for anything but a 64-bit ELF or PE file."""
    return Pe(data) if data[:2] == b"MZ" else Elf(data)
