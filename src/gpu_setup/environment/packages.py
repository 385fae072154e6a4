"""Installed distributions, read from their metadata folders without importing anything."""

import base64
import csv
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpu_setup import files
from gpu_setup.model import FAMILY

_VENDOR = re.compile(
    r"nvidia-.+|cuda-(toolkit|bindings|pathfinder)|(pytorch-)?triton(-rocm|-xpu)?|rocm(-.+)?|amd-.+-device-.+"
    r"|intel-(cmplr|sycl|opencl|openmp|pti).*|onemkl-.+|oneccl.*|dpcpp-.+|impi-rt|tcmlib|umf"
)
_RUNTIME = re.compile(
    r"nvidia-(cu(?!da-(nvcc|cccl|crt)|tlass)|nccl|nvjitlink|nvshmem|nvtx).*|rocm-sdk-.+|amd-.+-device-.+"
)
_EVERYDAY = re.compile(r"filelock|fsspec|jinja2|markupsafe|mpmath|networkx|numpy|packaging|pillow|requests|sympy"
                       r"|setuptools|typing-extensions")  # fmt: skip

_DISPENSABLE = re.compile(r"(^|/)(tests?|include|share)/|\.dist-info/|^nvidia/__init__\.py")
"""Image builders strip tests and headers, and uninstalling any nvidia package takes the shared __init__.py."""


def is_vendor_name(name: str) -> bool:
    return bool(_VENDOR.fullmatch(name))


def is_gpu_runtime(name: str) -> bool:
    """The large library packages that a torch build brings along and that are no use by themselves."""
    return bool(_RUNTIME.fullmatch(name))


def is_triton(name: str) -> bool:
    """Every vendor's triton installs the same module."""
    return "triton" in name and is_vendor_name(name)


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def belongs_to_build(requirement: Requirement) -> bool:
    """Whether a dependency of torch is part of its build. New vendor packages are known by their exact pin."""
    name = name_of(requirement)
    pinned = any(clause.operator in ("==", "~=", "===") for clause in requirement.specifier)
    return name in FAMILY or is_vendor_name(name) or (pinned and not _EVERYDAY.fullmatch(name))


def header(metadata: str, key: str) -> list[str]:
    return re.findall(rf"^{key}: *(.*\S)", metadata.replace("\r\n", "\n").partition("\n\n")[0], re.M | re.I)


def requirements_in(metadata: str) -> tuple[Requirement, ...]:
    found = []
    for line in header(metadata, "Requires-Dist"):
        try:
            found.append(Requirement(line))
        except InvalidRequirement:
            continue  # installers reject or skip these too
    return tuple(found)


def active(
    requires: Iterable[Requirement], markers: Mapping[str, str], extras: Iterable[str] = ()
) -> list[Requirement]:
    """The requirements that apply on this platform, with these extras."""
    settings = [{**markers, "extra": extra} for extra in ("", *extras)]
    return [r for r in requires if not r.marker or any(r.marker.evaluate(setting) for setting in settings)]


def record_hash(path: Path) -> str:
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(files.sha256(path))).decode().rstrip("=")


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    folder: Path
    """Its .dist-info or .egg-info."""

    @property
    def site(self) -> Path:
        return self.folder.parent

    def _read(self, name: str) -> str:
        try:
            return (self.folder / name).read_text("utf-8", "replace")
        except OSError:
            return ""

    @cached_property
    def metadata(self) -> str:
        return (self._read("METADATA") or self._read("PKG-INFO")).partition("\n\n")[0]

    @cached_property
    def requires(self) -> tuple[Requirement, ...]:
        return requirements_in(self.metadata)

    def mentions(self, pattern: str) -> bool:
        """A quick test before `requires`, which is slow over hundreds of packages."""
        return bool(re.search(rf"^Requires-Dist: *({pattern})", self.metadata, re.M | re.I))

    @cached_property
    def record(self) -> list[list[str]]:
        """Rows of path (relative to `site`), hash and size; empty when the installer kept none."""
        try:
            return [row for row in csv.reader(self._read("RECORD").splitlines()) if len(row) == 3]
        except csv.Error:
            return []

    @cached_property
    def paths(self) -> frozenset[str]:
        """Its files as absolute paths, without bytecode."""
        site = str(self.site) + os.sep
        names = (row[0] for row in self.record if not row[0].endswith(".pyc"))
        return frozenset(
            os.path.normpath(os.path.join(site, n)) if ".." in n or os.sep != "/" else site + n for n in names
        )

    def damage(self, strict: bool = False) -> list[str]:
        """Files that are missing or of the wrong size. People patch .py files, which counts only if `strict`."""
        if not self.record:
            return [f"{self.folder.name}/RECORD"] * (self.folder.suffix == ".dist-info")
        site, found = str(self.site) + os.sep, []
        for name, _, size in self.record:
            if name.endswith(".pyc") or _DISPENSABLE.search(name):
                continue
            try:
                actual = os.stat(site + name).st_size
            except OSError:
                found.append(name)
                continue
            editable = (name.endswith(".py") and not strict) or name.startswith("..")
            if size.isdecimal() and actual != int(size) and (actual == 0 or not editable):
                found.append(name)
        return found


def scan(folders: Iterable[Path]) -> Iterator[Distribution]:
    """Every distribution, in import order."""
    for folder in folders:
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        for name in names:
            if found := re.fullmatch(
                r"(\w[\w.]*?(?:-[^\W\d][\w.]*)*)(?:-(\d[^-]*)(?:-py.*)?)?\.(?:dist|egg)-info", name
            ):
                yield Distribution(canonicalize_name(found[1]), found[2] or "0", folder / name)
