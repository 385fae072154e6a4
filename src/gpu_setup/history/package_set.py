"""An environment's packages at one time. These fields are the history's format: add to them, never rename or remove."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from urllib.parse import unquote

from packaging.version import InvalidVersion, Version

from gpu_setup import text
from gpu_setup.catalog.packages import HOOK_PROJECT, PRELOAD_PROJECT
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory
from gpu_setup.environment.state import State
from gpu_setup.model import PackageChange
from gpu_setup.model.report import ChangeKind
from gpu_setup.system import files
from gpu_setup.text import serial

HOOKS = (HOOK_PROJECT, PRELOAD_PROJECT)
_LEFT_OUT = ("gpu-setup", "pip", "uv", *HOOKS)
"""No program depends on the installers' versions. The hooks are kept by their source instead."""


@dataclass(frozen=True)
class File:
    """The one that it was installed from, as far as an install of ours or its own metadata tells."""

    name: str
    sha256: str | None = None
    url: str = ""
    """Empty if pip's or uv's own settings lead to it, since those may have moved on by the time it is wanted."""


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    location: str = ""
    """The path or URL that it was installed from, as a requirement would give it. Empty for one from an index."""
    is_editable: bool = False
    is_condas: bool = False
    is_of_build: bool = False
    file: File | None = None

    def is_same(self, other: "Package") -> bool:
        """An editable package is whatever its folder holds, which no install can take back."""
        is_same_place = (self.location, self.is_editable) == (other.location, other.is_editable)
        return is_same_place and (self.is_editable or self.version == other.version)


@dataclass(frozen=True)
class PackageSet:
    time: str
    """When it was recorded, in ISO form."""
    python: str
    packages: tuple[Package, ...]
    torch: str | None = None
    """Its build, such as "2.14.1+cu126"."""
    has_passed: bool = False
    failing: tuple[str, ...] = ()
    """The packages that did not work even then, as one does that lacks a system library."""
    was_left: bool = False
    """Whether it was recorded as gpu-setup replaced it, whatever its state."""
    state: State | None = None
    hooks: dict[str, str] = field(default_factory=dict)
    """The source of each start-up hook."""

    @property
    def by_name(self) -> dict[str, Package]:
        return {package.name: package for package in self.packages}

    @property
    def when(self) -> str:
        with contextlib.suppress(ValueError, OverflowError, OSError):
            return f"{datetime.fromisoformat(self.time).astimezone():%Y-%m-%d %H:%M}"
        return self.time

    def changes_to(self, other: "PackageSet") -> tuple[PackageChange, ...]:
        """torch comes first."""
        old, new, changes = self.by_name, other.by_name, []
        for name in sorted(old.keys() | new.keys(), key=lambda name: (name != "torch", name)):
            if name not in new:
                changes.append(PackageChange(name, "remove", old[name].version, None))
            elif name not in old:
                changes.append(PackageChange(name, "add", None, new[name].version))
            elif not old[name].is_same(new[name]):
                versions = old[name].version, new[name].version
                changes.append(PackageChange(name, kind_of_change(*versions), *versions))
        return tuple(changes)

    def is_same(self, other: "PackageSet") -> bool:
        return self.python == other.python and not self.changes_to(other)

    def with_files(self, known: Mapping[str, File], earlier: Iterable["PackageSet"]) -> "PackageSet":
        """A package without a `known` file keeps that of the last of the `earlier` sets which had it."""
        found = {
            (old.name, old.version): old.file
            for one in earlier
            for old in one.packages
            if old.file and not old.location
        }
        packages = (
            package
            if package.location
            else replace(package, file=known.get(package.name) or found.get((package.name, package.version)))
            for package in self.packages
        )
        return replace(self, packages=tuple(packages))


def kind_of_change(old: str | None, new: str | None) -> ChangeKind:
    if old is None:
        return "add"
    with contextlib.suppress(InvalidVersion):
        before, after = (Version(Version(version).public) for version in (old, new or ""))
        if before != after:
            return "upgrade" if after > before else "downgrade"
    return "replace"


@dataclass(frozen=True)
class _Repository:
    vcs: str
    commit_id: str


@dataclass(frozen=True)
class _Archive:
    hashes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _DirectUrl:
    url: str
    vcs_info: _Repository | None = None
    archive_info: _Archive | None = None
    subdirectory: str = ""


def _direct_url(package: Distribution) -> _DirectUrl | None:
    try:
        return serial.load(_DirectUrl, serial.loads(package.read("direct_url.json")))
    except ValueError:
        return None


def _location(direct: _DirectUrl) -> str:
    url = text.without_secrets(direct.url)
    if direct.vcs_info:
        url = f"{direct.vcs_info.vcs}+{url}@{direct.vcs_info.commit_id}"
    return f"{url}#subdirectory={direct.subdirectory}" if direct.subdirectory else url


def _recorded(package: Distribution, inventory: Inventory) -> Package:
    """The direct_url.json of one of conda's names its build machine."""
    found = Package(package.name, package.version, is_of_build=package.name in inventory.build_packages)
    if inventory.is_condas(package):
        return replace(found, is_condas=True)
    if (direct := _direct_url(package)) is None:
        return found
    location, archive = _location(direct), direct.archive_info
    filename = unquote(location.partition("#")[0].rpartition("/")[2])
    file = File(filename, archive.hashes.get("sha256")) if archive else None
    return replace(found, location=location, is_editable=package.is_editable, file=file)


def _shows_through(package: Distribution, inventory: Inventory) -> bool:
    """As a system's does. A staged one is about to be the environment's own."""
    return package.site in inventory.environment.import_paths and not inventory.is_own(package)


def _hooks(inventory: Inventory) -> dict[str, str]:
    packages = (inventory.by_name[name] for name in HOOKS if name in inventory.by_name)
    return {one.name: files.read_or_empty(one.site / f"_{one.name.replace('-', '_')}.py") for one in packages}


def of(inventory: Inventory) -> PackageSet:
    own = (package for name, package in sorted(inventory.by_name.items()) if name not in _LEFT_OUT)
    packages = (_recorded(package, inventory) for package in own if not _shows_through(package, inventory))
    return PackageSet(
        datetime.now(timezone.utc).isoformat(timespec="seconds"),
        inventory.environment.python.abi,
        tuple(packages),
        inventory.build.name if inventory.build else None,
        state=inventory.state,
        hooks=_hooks(inventory),
    )
