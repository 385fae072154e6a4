"""Which installed packages an install takes away, to replace them or for good."""

import os
from collections.abc import Sequence

from gpu_setup.catalog.packages import has_trait, name_of
from gpu_setup.changes.changes import Changes
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory


def _no_longer_needed(changes: Changes, inventory: Inventory, arriving: Sequence[Distribution]) -> set[str]:
    arriving_names = {package.name for package in arriving}
    from_build = {wheel.project for wheel in changes.wheels}
    needed = inventory.needed_by_others(changes.obsolete | arriving_names)
    for package in arriving:
        if package.name not in from_build:
            needed.update(map(name_of, package.metadata.requires))
    return set(changes.obsolete) - needed - changes.loaded


def _in_the_way(changes: Changes, inventory: Inventory, arriving: Sequence[Distribution]) -> set[str]:
    """Installed packages whose files the new build's would overwrite: an even earlier runtime, or another triton."""
    site = inventory.environment.site
    new_files: set[str] = set()
    for package in arriving:
        if has_trait(package.name, "vendor"):
            new_files.update(os.path.join(site, os.path.normpath(entry.path)) for entry in package.record)
    spare = [*inventory.leftovers, *(inventory.by_name[name] for name in changes.obsolete & changes.loaded)]
    names = {package.name for package in spare if package.paths & new_files}
    if any(has_trait(package.name, "triton") for package in arriving):
        names.update(name for name in inventory.by_name if has_trait(name, "triton"))
    return names


def names_leaving(changes: Changes, inventory: Inventory, arriving: Sequence[Distribution]) -> set[str]:
    names = {package.name for package in arriving} | changes.remove | changes.changed_hooks
    if changes.replaces_build:
        names |= _no_longer_needed(changes, inventory, arriving)
        names |= _in_the_way(changes, inventory, [*arriving, *changes.reused])
    return names - {package.name for package in changes.reused}
