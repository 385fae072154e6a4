"""What is wrong with the files of torch's build, as lines of evidence."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gpu_setup.catalog.packages import GENERATED_PROJECTS, belongs_to_build, has_trait, name_of
from gpu_setup.environment.distributions import Distribution, RecordEntry
from gpu_setup.environment.inventory import Inventory
from gpu_setup.recovery import disk
from gpu_setup.system.tasks import parallel

_DISPENSABLE = re.compile(r"\.pyc$|(^|/)(tests?|include|share)/|\.dist-info/|^nvidia/__init__\.py")
"""Image builders strip tests and headers, and uninstalling any nvidia package takes the shared __init__.py."""


def _entries(package: Distribution) -> Iterator[RecordEntry]:
    """Those of its RECORD that say something of the package's health."""
    has_stale_record = has_trait(package.name, "stale-record")
    for entry in package.record:
        if not (_DISPENSABLE.search(entry.path) or (has_stale_record and not entry.path.endswith(".py"))):
            yield entry


def _came_with_wheel(package: Distribution, path: str) -> bool:
    """An installer writes RECORD last. What has not changed since is as the wheel had it, whatever RECORD says."""
    while not os.path.lexists(path):  # removing a file changes its folder
        path = os.path.dirname(path)
    return os.lstat(path).st_mtime_ns < (package.folder / "RECORD").stat().st_mtime_ns


def _is_broken(package: Distribution, entry: RecordEntry) -> bool:
    """By its size. People patch .py files, and a script's first line is rewritten when a venv is moved."""
    path = disk.unlimited(package.absolute(entry.path))
    try:
        size = os.stat(path).st_size
    except OSError:
        return not _came_with_wheel(package, path)
    if not entry.size.isdecimal() or size == int(entry.size):
        return False
    may_differ = entry.path.endswith(".py") or entry.path.startswith("..")
    return size == 0 or not (may_differ or _came_with_wheel(package, path))


def _broken_files(package: Distribution, inventory: Inventory) -> list[str]:
    if package.record or package.folder.suffix != ".dist-info":
        return [entry.path for entry in _entries(package) if _is_broken(package, entry)]
    # A distribution leaves RECORD out, so that pip will not uninstall its packages.
    should_have_one = inventory.is_own(package) and package.installer in ("pip", "uv", "gpu-setup", "")
    return [f"{package.folder.name}/RECORD"] if should_have_one else []


def _emptied_file(package: Distribution) -> str | None:
    """Even among those that it can do without."""
    path = package.emptied_file
    return path if path and not has_trait(package.name, "stale-record") else None


def _overwritten_file(ours: Distribution, other: Distribution) -> str | None:
    """A file that both packages claim, and that no longer is ours."""
    shared = {path for path in ours.paths & other.paths if not path.endswith("__init__.py")}
    entries = [entry for entry in ours.record if entry.hash and ours.absolute(entry.path) in shared]
    # Hashing every library would take seconds; the smallest few tell who wrote last.
    entries.sort(key=lambda entry: (".so" not in entry.path, len(entry.size), entry.size))
    for entry in entries[:3]:
        path = ours.site / entry.path
        if path.is_file() and entry.has_changed(path):
            return entry.path
    return None


def _overwrites(inventory: Inventory) -> Iterator[str]:
    vendor_packages = [package for package in inventory.by_name.values() if has_trait(package.name, "vendor")]
    ours = [package for package in vendor_packages if package.name in inventory.build_packages]
    others = [package for package in vendor_packages if package.name not in inventory.build_packages]
    for package in ours:
        for other in others:
            if path := _overwritten_file(package, other):
                yield f"{other.name} overwrote {path}, which belongs to {package.name} too"


def _missing(inventory: Inventory) -> Iterator[str]:
    for package in inventory.build_packages.values():
        for path in _broken_files(package, inventory) or filter(None, [_emptied_file(package)]):
            yield f"{path} is missing or cut short"
    for requirement in filter(belongs_to_build, inventory.missing):
        yield f"{name_of(requirement)} is not installed"


def find(inventory: Inventory) -> list[str]:
    """Quick, from names and sizes."""
    torch = inventory.torch
    if torch is None:
        return [f"{inventory.torch_folder} has no package metadata"] if inventory.torch_folder else []
    found: list[str] = []
    # conda keeps its own lists of files and dependencies, and images and distributions rework theirs.
    if not (inventory.conda_package or inventory.has_foreign_build):
        found += _missing(inventory)
    found += _overwrites(inventory)
    twins = [p.folder.name for p in inventory.distributions if p.name == "torch" and p.site == torch.site]
    if len(twins) > 1:
        found.append(f"{' and '.join(twins)} claim the same folder")
    if not inventory.build and not torch.is_editable:
        found.append("torch/version.py is unreadable")
    return list(dict.fromkeys(found))


def _needed_by(roots: Collection[str], inventory: Inventory) -> list[Distribution]:
    names = [name for name in roots if name in inventory.by_name]
    for name in names:
        required = dict.fromkeys(map(name_of, inventory.by_name[name].metadata.requires))
        names += [other for other in required if other in inventory.by_name and other not in names]
    return [inventory.by_name[name] for name in names]


def emptied_packages(inventory: Inventory, roots: Collection[str]) -> dict[str, Distribution]:
    """Those beside the build that have an empty file, among the `roots` and all that they may need."""
    needed = _needed_by(roots, inventory)
    if any(package.lacks_metadata for package in needed):  # then nothing tells what they need
        needed = list(inventory.by_name.values())
    ours = (package for package in needed if inventory.is_own(package) and not inventory.is_condas(package))
    beside = (package for package in ours if package.name not in (*inventory.build_packages, *GENERATED_PROJECTS))
    return {package.name: package for package in beside if package.emptied_file}


def of_dependencies(inventory: Inventory) -> list[str]:
    """Of torch's general ones, which an install mends without replacing torch."""
    emptied = emptied_packages(inventory, inventory.build_packages.keys())
    return [f"{package.emptied_file} is empty" for package in emptied.values()]


def _difference(package: Distribution, entry: RecordEntry) -> str | None:
    path = Path(disk.unlimited(package.site / entry.path))
    if not os.path.isfile(path):
        return f"{entry.path} is missing"
    if not os.access(path, os.R_OK):
        return f"{entry.path} cannot be read"
    return f"{entry.path} has been changed" if entry.has_changed(path) else None


def find_thoroughly(inventory: Inventory) -> list[str]:
    """For a torch that fails for no known reason: every file is hashed, and no difference is excused."""
    if inventory.conda_package:
        return []
    entries = [
        (package, entry)
        for package in inventory.build_packages.values()
        for entry in _entries(package)
        if entry.hash and not entry.path.startswith("..")
    ]
    return list(filter(None, parallel(lambda pair: _difference(*pair), entries, 4)))
