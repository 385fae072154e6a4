"""Which packages of a new build are installed already, file for file, and so need no fetching."""

import os
import re
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from gpu_setup.cache.store import Store
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.environment.distributions import Distribution, RecordEntry
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.model.errors import NetworkError
from gpu_setup.model.progress import Reporter
from gpu_setup.net.download import BAD_ZIP
from gpu_setup.net.links import Link
from gpu_setup.net.remote_zip import NoRange
from gpu_setup.recovery import disk
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.system.tasks import cores, parallel

_DISPENSABLE = re.compile(r"\.pyc$|\.dist-info/|^nvidia/__init__\.py$")
"""Uninstalling any nvidia package takes the shared __init__.py, which is empty."""
_SCRIPT = re.compile(r"(\.\./)+(bin|Scripts)/(?!.*\.dll$)[^/]+")


def _installed_as(link: Link, inventory: Inventory) -> Distribution | None:
    copies = [package for package in inventory.distributions if package.name == link.project]
    try:
        is_it = len(copies) == 1 and Version(copies[0].version) == link.version
    except InvalidVersion:
        return None
    return copies[0] if is_it and inventory.is_own(copies[0]) and not inventory.is_condas(copies[0]) else None


def _entries(package: Distribution) -> list[RecordEntry]:
    """A script's first line is rewritten when a venv is moved, so a script only has to be there."""
    entries = [entry for entry in package.record if not _DISPENSABLE.search(entry.path)]
    return [entry._replace(hash="", size="") if _SCRIPT.fullmatch(entry.path) else entry for entry in entries]


def _has_its_sizes(package: Distribution) -> bool:
    try:
        paths = [(disk.unlimited(package.absolute(entry.path)), entry.size) for entry in _entries(package)]
        sizes = [(str(os.stat(path).st_size), listed) for path, listed in paths]
    except OSError:
        return False
    return bool(package.record) and all(listed in ("", found) for found, listed in sizes)


def _sizes_in_wheel(link: Link, store: Store) -> dict[str, int] | None:
    if members := store.unpacked_members(link):
        return {member.name: member.size for member in members}
    try:
        with store.peek(link) as archive:
            return {info.filename: info.file_size for info in archive.infolist() if not info.is_dir()}
    except (NoRange, NetworkError, *BAD_ZIP):
        return None


def _is_of_wheel(package: Distribution, link: Link, store: Store) -> bool:
    """One version may be built several times, as triton is for each index, and torchvision for each flavour."""
    sizes = _sizes_in_wheel(link, store)
    if sizes is None:
        return package.name not in TORCH_AND_COMPANIONS or link.version.local is not None
    listed = {entry.path: entry.size for entry in package.record if entry.hash}
    in_place = (name for name in sizes if not name.partition("/")[0].endswith((".data", ".dist-info")))
    return all(listed.get(name) == str(sizes[name]) for name in in_place if not name.endswith(".pyc"))


def _has_its_hash(package: Distribution, entry: RecordEntry) -> bool:
    try:
        return not entry.has_changed(package.site / entry.path)
    except OSError:
        return False


def _whole(packages: list[Distribution]) -> set[str]:
    pairs = [(package, entry) for package in packages for entry in _entries(package)]
    pairs.sort(key=lambda pair: len(pair[1].size), reverse=True)
    results = parallel(lambda pair: _has_its_hash(*pair), pairs, cores())
    changed = {package.name for (package, _), is_same in zip(pairs, results, strict=True) if not is_same}
    return {package.name for package in packages} - changed


def marked(
    resolution: Resolution, inventory: Inventory, request: Request, store: Store, reporter: Reporter
) -> Resolution:
    """The resolution with those of its build's packages marked that can stay. --reinstall never spares torch."""

    def candidate(link: Link) -> Distribution | None:
        package = _installed_as(link, inventory)
        if package is None or (request.reinstall and package.name in TORCH_AND_COMPANIONS):
            return None
        return package if _has_its_sizes(package) and _is_of_wheel(package, link, store) else None

    links = [package.link for package in resolution.build_packages.values()]
    candidates = list(filter(None, parallel(candidate, links)))
    if candidates:
        reporter.status("Checking what is installed already")
    whole = _whole(candidates)
    if whole == resolution.build_packages.keys():  # torch is replaced for a reason that its files do not show
        whole -= set(TORCH_AND_COMPANIONS)
    return replace(resolution, reused=frozenset(whole))
