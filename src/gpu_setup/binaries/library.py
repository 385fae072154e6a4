"""What one shared library, and a whole package of them, needs of torch and the GPU."""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from gpu_setup.binaries import sonames
from gpu_setup.binaries.fatbin import PTX_VERSION
from gpu_setup.text import numbers

FILE_NAME = re.compile(r"\.(so(\.\d+)*|pyd|dll)$")
# Itanium's and Microsoft's spellings of a name in one of torch's namespaces, and the stable ABI's C names.
_TORCH_SYMBOL = re.compile(r"_Z(T[VISHW]|GV)?N[KRO]*(2at|3c10|5torch|6caffe2)|\?.*@(at|c10|torch)@@|(aoti_)?torch_")
_VARIANT = re.compile(r"(?<![a-z])(cpu|cuda|cu|rocm|hip|xpu|sm|gfx)(?![a-z])|[\d_.-]")


@dataclass(frozen=True)
class Imports:
    """All that a file asks the loader for."""

    libraries: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()


@dataclass(frozen=True)
class Library:
    path: str
    """Relative to site-packages."""
    needs: tuple[str, ...] = ()
    """The libraries of torch, of a GPU runtime or of its own package that it links."""
    symbols: tuple[str, ...] = ()
    """Those that it takes from torch."""
    kernels: tuple[str, ...] | None = ()
    """Its GPU code, such as "sm_80", "compute_80" or "gfx90a". None when it has some that was not read."""
    ptx: str = ""
    """The newest version of PTX in it, such as "8.8", if it was read whole."""

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def links_torch(self) -> bool:
        return any(map(sonames.is_of_torch, self.needs))

    @property
    def bears_on_gpu(self) -> bool:
        return self.kernels != () or any(map(sonames.is_known, self.needs))


@dataclass(frozen=True)
class Contents:
    libraries: tuple[Library, ...] = ()
    """Those that link torch or a GPU runtime, or hold GPU code."""
    paths: tuple[str, ...] = ()
    """Every shared library."""
    unread: tuple[str, ...] = ()
    """Those of them of which nothing is known."""


def group_of(path: str) -> str:
    """Files that differ only in a number or a backend are alternatives, and share this."""
    return _VARIANT.sub("", path)


def is_stable(symbol: str) -> bool:
    """Whether it belongs to torch's C interface, which only ever grows."""
    return symbol.startswith(("aoti_torch_", "torch_"))


def library(path: str, imports: Imports, kernels: tuple[str, ...] | None, own_names: Collection[str]) -> Library:
    """`own_names` are the file names of its package's libraries."""
    needs = [name for name in imports.libraries if name in own_names or sonames.is_known(name)]
    symbols = filter(_TORCH_SYMBOL.match, imports.symbols) if any(map(sonames.is_of_torch, needs)) else ()
    # Another extension's library, such as libtorch_npu.so, may define names in torch's namespaces too.
    if any(name.startswith("libtorch_") and name not in needs for name in imports.libraries):
        symbols = ()
    versions = [kernel.removeprefix(PTX_VERSION) for kernel in kernels or () if kernel.startswith(PTX_VERSION)]
    code = kernels and tuple(kernel for kernel in kernels if not kernel.startswith(PTX_VERSION))
    return Library(path, tuple(needs), tuple(symbols), code, max(versions, key=numbers, default=""))


def contents(libraries: Iterable[Library], paths: Iterable[str], unread: Iterable[str] = ()) -> Contents:
    relevant = [found for found in libraries if found.bears_on_gpu]
    unread = tuple(unread)
    built_on_torch = {found.name for found in relevant if found.links_torch}
    built_on_torch.update(posixpath.basename(path) for path in unread if ".libs/" not in path)
    kept = []
    for found in relevant:
        if built_on_torch.intersection(found.needs):  # that one may define what this one imports
            found = replace(found, symbols=tuple(name for name in found.symbols if name.startswith("aoti_torch_")))
        kept.append(found)
    return Contents(tuple(kept), tuple(paths), unread)
