"""What is wrong with the files of torch's build, as lines of evidence."""

import os
import re
from collections.abc import Iterator

from gpu_setup.catalog.packages import belongs_to_build, has_trait, name_of
from gpu_setup.environment.distributions import Distribution, RecordEntry, record_hash
from gpu_setup.environment.inventory import Inventory

_DISPENSABLE = re.compile(r"\.pyc$|(^|/)(tests?|include|share)/|\.dist-info/|^nvidia/__init__\.py")
"""Image builders strip tests and headers, and uninstalling any nvidia package takes the shared __init__.py."""


def _sizes_that_differ(package: Distribution) -> Iterator[tuple[RecordEntry, int]]:
    """Each entry of RECORD with its file's real size where that is another. A missing file has size 0."""
    for entry in package.record:
        if _DISPENSABLE.search(entry.path):
            continue
        try:
            size = os.stat(package.absolute(entry.path)).st_size
        except OSError:
            yield entry, 0
            continue
        is_script = entry.path.startswith("..")  # its first line is rewritten when a venv is moved
        if entry.size.isdecimal() and size != int(entry.size) and (size == 0 or not is_script):
            yield entry, size


def is_altered(package: Distribution) -> bool:
    """Whether any file differs in size from what was installed, a patched .py file included."""
    return not package.record or any(_sizes_that_differ(package))


def _broken_files(package: Distribution) -> list[str]:
    """People patch .py files, so those count only when missing or empty."""
    if not package.record and package.folder.suffix == ".dist-info":
        return [f"{package.folder.name}/RECORD"]
    return [entry.path for entry, size in _sizes_that_differ(package) if size == 0 or not entry.path.endswith(".py")]


def _overwritten_file(ours: Distribution, other: Distribution) -> str | None:
    """A file that both packages claim, and that no longer is ours."""
    shared = {path for path in ours.paths & other.paths if not path.endswith("__init__.py")}
    entries = [entry for entry in ours.record if entry.hash and ours.absolute(entry.path) in shared]
    # Hashing every library would take seconds; the smallest few tell who wrote last.
    entries.sort(key=lambda entry: (".so" not in entry.path, len(entry.size), entry.size))
    for entry in entries[:3]:
        path = ours.site / entry.path
        if path.is_file() and record_hash(path) != entry.hash:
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
        for path in _broken_files(package):
            yield f"{path} is missing or cut short"
    for requirement in filter(belongs_to_build, inventory.missing):
        yield f"{name_of(requirement)} is not installed"


def find(inventory: Inventory) -> list[str]:
    torch = inventory.torch
    if torch is None:
        return [f"{inventory.torch_folder} has no package metadata"] if inventory.torch_folder else []
    found: list[str] = []
    if not inventory.conda_package:  # conda keeps its own lists of files and dependencies
        found += _missing(inventory)
    found += _overwrites(inventory)
    twins = [p.folder.name for p in inventory.distributions if p.name == "torch" and p.site == torch.site]
    if len(twins) > 1:
        found.append(f"{' and '.join(twins)} claim the same folder")
    if not inventory.build and not torch.is_editable:
        found.append("torch/version.py is unreadable")
    return list(dict.fromkeys(found))
