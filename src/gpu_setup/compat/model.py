"""A package, what surrounds it, and why the two may not fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpu_setup.binaries.library import Contents
from gpu_setup.binaries.torch_symbols import TorchSymbols
from gpu_setup.catalog import stack
from gpu_setup.catalog.stack import Entry
from gpu_setup.model import Backend, Build
from gpu_setup.selection.constraints import BuildConstraints


@dataclass(frozen=True)
class GpuPackage:
    name: str
    version: str
    contents: Contents = Contents()
    requires: frozenset[str] = frozenset()
    """The names that its metadata has, under any extra; torch only if it needs no extra."""
    is_source: bool = False
    """Whether it is yet to be compiled."""
    built_for: str = ""
    """The minor release of torch that it works with now, if it uses the C++ interface, which changes with each."""

    @property
    def entry(self) -> Entry:
        return stack.entry(self.name)

    @property
    def links_torch(self) -> bool:
        return any(library.links_torch for library in self.contents.libraries)

    @property
    def symbols(self) -> list[str]:
        return [symbol for library in self.contents.libraries for symbol in library.symbols]


@dataclass(frozen=True)
class Surroundings:
    build: Build
    constraints: BuildConstraints
    packages: Mapping[str, str] = field(default_factory=dict)
    """The version of every other package."""
    is_outline: bool = False
    """Whether `packages` lacks the build's own, so that any library of its CUDA major is taken to be there."""
    libraries: frozenset[str] = frozenset()
    """The file names of libraries that are there without a package of ours to show for it."""
    symbols: TorchSymbols = TorchSymbols()
    clashes: Mapping[str, str] = field(default_factory=dict)
    """Each runtime package that shares paths with one of the build's, and that one."""

    @property
    def backend(self) -> Backend:
        """What packages are to compute on: a GPU build with no GPU in sight still stands for its kind."""
        return self.build.backend


ConflictKind = Literal[
    "placeholder",
    "other-backend",
    "gpu-too-old",
    "torch-release",
    "cuda-major",
    "rocm-major",
    "driver-too-old",
    "ptx-too-new",
    "cuda-minor",
    "library-version",
    "symbols",
    "no-kernels",
    "runtime-clash",
    "runtime-missing",
    "no-ready-wheel",
]


@dataclass(frozen=True)
class Conflict:
    package: GpuPackage
    kind: ConflictKind
    detail: str = ""
    """The fact behind it, such as the CUDA major that the package needs."""
    evidence: str = ""
    runtimes: tuple[str, ...] = ()
    """The requirements that would cure a missing runtime."""
    held_by: tuple[str, str] | None = None
    """An installed package that forbids newer releases of it, with that requirement."""

    @property
    def is_harmless(self) -> bool:
        return self.package.entry.works_uncompiled

    @property
    def weight(self) -> int:
        """For comparing resolutions. A missing library is nearer to working than a wrong one."""
        return 1 if self.is_harmless or self.kind in ("runtime-missing", "no-ready-wheel") else 3


@dataclass(frozen=True)
class Compromise:
    """What was given up so that a package works: its newest release, the best torch, or both."""

    conflict: Conflict
    """Why it did not work without that."""
    beside: Build
    """The build that the conflict was with."""
    version: str | None = None
    """The release to take instead."""
    builds: frozenset[str] | None = None
    """The only builds to choose from."""

    @property
    def name(self) -> str:
        return self.conflict.package.name
