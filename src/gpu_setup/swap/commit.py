"""Swaps a stage into the environment."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path

from gpu_setup.changes.changes import Changes
from gpu_setup.changes.leaving import names_leaving
from gpu_setup.engines import prefix
from gpu_setup.environment.distributions import Distribution, RecordEntry
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.recovery import disk, journal
from gpu_setup.staging.stage import Stage
from gpu_setup.swap import moves


def _destination(staged: Path, site: Path, environment: Environment) -> Path:
    """Where a file that was staged outside site-packages belongs."""
    first, *rest = Path(os.path.relpath(staged, prefix.root(site))).parts
    if first in ("bin", "Scripts"):
        return environment.scripts.joinpath(*rest)
    return environment.data.joinpath(first, *rest)


def _relocate(package: Distribution, environment: Environment) -> dict[Path, Path | None]:
    """Makes its RECORD true of the real environment. Returns its files outside site-packages, by destination."""
    outside: dict[Path, Path | None] = {}
    entries: list[RecordEntry] = []
    for entry in package.record:
        if entry.path.startswith(".."):
            staged = Path(package.absolute(entry.path))
            destination = _destination(staged, package.site, environment)
            outside[destination] = staged
            entries.append(entry._replace(path=Path(os.path.relpath(destination, environment.site)).as_posix()))
        else:
            entries.append(entry)
    if entries != package.record:
        disk.remove(package.folder / "RECORD")  # it may be a hard link into uv's cache
        with open(package.folder / "RECORD", "w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(entries)
    return outside


def _stage_files(contents: Mapping[Path, bytes | None], stage: Stage) -> dict[Path, Path | None]:
    staged: dict[Path, Path | None] = dict.fromkeys(contents)
    for number, (destination, content) in enumerate(contents.items()):
        if content is not None:
            path = staged[destination] = stage.prefix / f"file-{number}"
            path.write_bytes(content)
            if destination.exists():
                path.chmod(destination.stat().st_mode)
    return staged


def leaving_and_staying(
    stage: Stage, changes: Changes, inventory: Inventory
) -> tuple[list[Distribution], list[Distribution]]:
    names = names_leaving(changes, inventory, stage.packages)
    ours = [package for package in inventory.distributions if inventory.is_own(package)]
    return [package for package in ours if package.name in names], [
        package for package in ours if package.name not in names
    ]


def commit(stage: Stage, changes: Changes, files: Mapping[Path, bytes | None], inventory: Inventory) -> tuple[str, ...]:
    """All of the changes, or, when this raises, none. Returns the packages that were removed and not replaced.

    `files` are the state and pin files to write, or with None to delete.
    """
    if not (changes.alters_packages or files):
        return ()
    environment, arriving = inventory.environment, stage.packages
    leaving, staying = leaving_and_staying(stage, changes, inventory)

    outside_site: dict[Path, Path | None] = {}
    for package in arriving:
        outside_site |= _relocate(package, environment)
    outside_site |= _stage_files(files, stage)
    stage.linked.remove()
    journal.commit(str(environment.home), moves.plan(environment, stage.site, outside_site, leaving, staying))

    replaced = {*changes.changed_hooks, *(package.name for package in arriving)}
    return tuple(sorted({package.name for package in leaving} - replaced))
