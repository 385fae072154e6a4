"""Shows the stage those installed files which stay, where torch looks for libraries by their place and not by import.

The packages of a build find each other by relative paths. And torch searches a few folders of the environment, whoever
filled them, so in those the stage must hold all that the environment is going to, and nothing that is leaving.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.changes.changes import Changes
from gpu_setup.changes.leaving import names_leaving
from gpu_setup.engines import prefix
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.recovery import disk
from gpu_setup.system import files


@dataclass(frozen=True)
class LinkedFiles:
    trash: str = ""
    paths: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    """Those made for them, parents first."""

    def remove(self) -> None:
        for path in self.paths:
            disk.discard(path, self.trash)
        for folder in reversed(self.folders):
            disk.remove_what_can_be(os.path.join(folder, "__pycache__"))
            with contextlib.suppress(OSError):  # a staged package has put files there since
                os.rmdir(folder)


def _of_build(changes: Changes, environment: Environment, stage: Path) -> Iterator[tuple[str, str]]:
    """Each installed file, with its place in the stage. Metadata is found where it is."""
    places = [(f"{site}{os.sep}", prefix.site(stage)) for site in environment.own_sites]
    places.append((f"{environment.data}{os.sep}", stage))
    for package in changes.reused:
        metadata = f"{package.folder}{os.sep}"
        for path in package.paths:
            start, folder = next((place for place in places if path.startswith(place[0])), ("", stage))
            if start and not path.startswith(metadata) and os.path.isfile(disk.unlimited(path)):
                yield path, os.path.join(folder, path[len(start) :])


def _make_folder(folder: str, made: list[str]) -> None:
    if not os.path.isdir(folder):
        _make_folder(os.path.dirname(folder), made)
        os.mkdir(folder)
        made.append(folder)


def _of_searched_folders(changes: Changes, inventory: Inventory, stage: Path) -> Iterator[tuple[str, str]]:
    """Like `_of_build`. `use_staged` in child/compute.py has the other half of this."""
    environment, site = inventory.environment, prefix.site(stage)
    searched = {environment.data / "Library/bin": stage / "Library/bin", environment.site / "nvidia": site / "nvidia"}
    if os.name == "nt":
        searched[environment.data / "bin"] = stage / "bin"
    stands_in = (site / "torch").is_dir() or any(map(os.path.isdir, searched.values()))
    if not (stands_in and any(map(os.path.isdir, searched))):
        return
    names = names_leaving(changes, inventory, prefix.packages(stage))
    leaving = {path for package in inventory.distributions if package.name in names for path in package.paths}
    for source, target in searched.items():
        for parent, _, found in os.walk(source):
            for path in (os.path.join(parent, name) for name in found if not name.endswith(".pyc")):
                if path not in leaving:
                    yield path, os.path.join(target, os.path.relpath(path, source))


def link_staying_files(changes: Changes, inventory: Inventory, stage: Path) -> LinkedFiles:
    paths: list[str] = []
    folders: list[str] = []

    def show(source: str, target: str, *, may_be_symbolic: bool) -> None:
        source, target = disk.unlimited(source), disk.unlimited(target)
        if not os.path.lexists(target):
            _make_folder(os.path.dirname(target), folders)
            if may_be_symbolic and os.name != "nt":
                os.symlink(source, target)
            elif not files.link(source, target):
                shutil.copy2(source, target)
            paths.append(target)

    # On overlayfs a hard link copies the file into the new layer. But a library that resolves a symbolic link to
    # itself would then miss a new neighbour in the stage, so those serve only where it gets none.
    has_no_new_neighbour = changes.replaces_torch and all(
        link.project in TORCH_AND_COMPANIONS for link in changes.wheels
    )
    for source, target in _of_build(changes, inventory.environment, stage) if changes.wheels else ():
        show(source, target, may_be_symbolic=has_no_new_neighbour)
    for source, target in _of_searched_folders(changes, inventory, stage):
        show(source, target, may_be_symbolic=True)
    return LinkedFiles(str(inventory.environment.work), tuple(paths), tuple(folders))
