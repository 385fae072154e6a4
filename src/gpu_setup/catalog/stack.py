"""What no wheel tells about a GPU package. A new package is an entry of data/stack.toml."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpu_setup.model import Backend
from gpu_setup.system import files
from gpu_setup.text import serial


@dataclass(frozen=True)
class Maker:
    """A place where the package's own makers publish it for each flavour."""

    kind: Literal["torch", "index", "page", "file", "releases"]
    """The index of torch's own build; a simple index; a find-links page; the address of one wheel; a GitHub
    repository."""
    url: str = ""
    """resolve/compromise/makers.py fills in its placeholders."""
    backends: tuple[Backend, ...] = ()
    """Empty for all."""
    hides_flavour: bool = False
    """Whether its files' versions do not name their flavour."""
    variants: dict[str, str] = field(default_factory=dict)
    """The makers' name for each flavour that they build. The nearest of the same major stands for another."""
    also_runs_on: dict[str, str] = field(default_factory=dict)
    """For a release of torch, the older one whose wheel is known to work on it."""


@dataclass(frozen=True)
class Releases:
    """Facts about some of a package's versions."""

    name: str = ""
    """Which of the entry's packages, if not all."""
    versions: str = ""
    platforms: tuple[str, ...] = ()
    backends: tuple[Backend, ...] = ()
    torch: str = ""
    """The releases of torch that they work with, where their metadata does not say."""
    gpu: str = ""
    """The lowest compute capability."""
    opens: tuple[str, ...] = ()
    """Libraries that they load by name, under their Linux names."""
    file_for_cuda: str = ""
    """The start of a library's name. They load only the one that goes on with torch's CUDA version, such as "128"."""
    needs: str = ""
    """A package without whose real release they do nothing."""
    is_placeholder: bool = False
    is_namesake: bool = False
    """Whether they are of an unrelated project that has this name on the default index."""


@dataclass(frozen=True)
class OnlyForGfx:
    targets: tuple[str, ...]
    unless: str
    """A variable that, set to TRUE, makes it use Triton instead."""


@dataclass(frozen=True)
class SystemNeed:
    sign: str
    """A regular expression that finds its absence in a failed proof."""
    name: str
    """As selection/remedies.py knows it."""


@dataclass(frozen=True)
class Entry:
    names: str = ""
    """A regular expression for the whole normalised name."""
    label: str = ""
    """What users ask for to get it, if not its name."""
    source: str = ""

    backends: tuple[Backend, ...] = ()
    """The GPUs that it can use at all; empty where its files tell."""
    releases: tuple[Releases, ...] = ()
    no_older_than: str = "0"
    """Older releases are no way out, even where they would load."""
    optional: str = ""
    """A regular expression for the paths of libraries that it does without."""
    works_uncompiled: bool = False
    """Whether most of it works when its compiled part does not load."""
    only_beside: str = ""
    """A package without which it is not meant for the GPU."""
    needs_preload: bool = False
    """Whether it does not find NVIDIA's wheels although an extra of its own asks for them."""
    stands_for: str = ""
    """A package whose files it has too. Packages that stand for the same one exclude each other as well."""

    makers: tuple[Maker, ...] = ()
    only_from_makers: bool = False
    real_one: str = ""
    """The repository of the GPU package, where the default index has a namesake."""

    builds_on_torch: bool = False
    """Whether its sdist is known to need torch. Other sdists are looked at once an engine has met them."""
    builds_without_torch: bool = False
    builds_for_gpu: bool = False
    """Whether it needs no torch to build, but must be told of the GPU."""
    long_build: bool = False
    only_for_gfx: OnlyForGfx | None = None
    compiles_at_run_time: bool = False
    """Unless it has libraries of its own, or the package `precompiled_in` is installed."""
    precompiled_in: str = ""
    build_variables: dict[str, str] = field(default_factory=dict)
    """building/source_builds.py fills in their placeholders."""

    module: str = ""
    """What to import, if its files do not tell."""
    proof: str = ""
    """Its smallest real call, as Python that finds `torch` and the name of a `device` defined."""
    proof_runs_on_cpu: bool = False
    without_gpu: str = ""
    """What to run in place of importing it, where there is no GPU."""
    loads_first: str = ""
    """A regular expression for a library of its own that the others cannot be loaded without."""
    system_needs: tuple[SystemNeed, ...] = ()


@dataclass(frozen=True)
class _Table:
    package: tuple[Entry, ...]


@cache
def entries() -> tuple[Entry, ...]:
    return serial.load(_Table, files.data_table("stack")).package


@cache
def entry(name: str) -> Entry:
    """An empty one for a package that has none."""
    return next((found for found in entries() if re.fullmatch(found.names, name)), Entry())


def is_known(name: str) -> bool:
    return bool(entry(name).names)


def facts(name: str, version: str, platform: str) -> list[Releases]:
    """All that the table has on one release."""
    try:
        release = Version(version)
    except InvalidVersion:
        return []
    found = [
        row for row in entry(name).releases if row.name in ("", name) and platform in (row.platforms or [platform])
    ]
    return [row for row in found if SpecifierSet(row.versions).contains(release, prereleases=True)]


def dependents(name: str) -> set[str]:
    """The packages that do nothing without this one."""
    return {found.names for found in entries() if any(row.needs == name for row in found.releases)}


def are_rivals(name: str, other: str) -> bool:
    """Whether the two install the same files, because one stands for the other or both for a third."""
    return name != other and (entry(name).stands_for or name) == (entry(other).stands_for or other)
