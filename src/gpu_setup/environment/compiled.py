"""The shared libraries of installed packages."""

import mmap
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gpu_setup.binaries import formats, library, sonames
from gpu_setup.binaries.formats import Binary
from gpu_setup.binaries.library import Contents, Imports, Library
from gpu_setup.binaries.torch_symbols import TorchSymbols
from gpu_setup.environment.distributions import Distribution

T = TypeVar("T")
_IN_RECORD = re.compile(r"\.(?:so(?:\.\d+)*|pyd|dll),")


def _read(path: Path, read: Callable[[Binary], T]) -> T | None:
    """Mapped, since only a few pages of what may be a gigabyte are looked at."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return read(formats.parse(data))
    except (OSError, *formats.MALFORMED):
        return None


def library_paths(package: Distribution) -> tuple[str, ...]:
    record = package.read("RECORD")  # searched, since parsing every package's would take longer than all the rest
    return tuple(record[record.rfind("\n", 0, end.start()) + 1 : end.end() - 1] for end in _IN_RECORD.finditer(record))


def contents(package: Distribution) -> Contents:
    paths = library_paths(package)
    own_names = set(map(posixpath.basename, paths))

    def described(path: str) -> Library | None:
        def describe(binary: Binary) -> Library:
            needed = binary.needed()
            imports = binary.imports() if any(map(sonames.is_of_torch, needed)) else Imports(needed)
            return library.library(path, imports, binary.kernels(), own_names)

        return _read(package.site / path, describe)

    return library.contents(filter(None, map(described, paths)), paths)


def torch_symbols(torch: Distribution) -> TorchSymbols:
    """Nothing is known unless all of torch's libraries can be read."""
    paths = [path for path in (torch.site / "torch/lib").glob("*") if sonames.is_of_torch(path.name)]
    exports = [_read(path, lambda binary: binary.exports()) for path in paths]
    if None in exports or not any("torch_cpu" in path.name for path in paths):
        return TorchSymbols()
    return TorchSymbols(frozenset().union(*filter(None, exports)), is_stable_only=False)
