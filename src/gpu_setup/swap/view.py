"""A folder of links that shows site-packages as the swap will leave it: what arrives, what stays, nothing that leaves.

It is made from the swap's own moves, so the two cannot differ.
"""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_setup.changes.changes import Changes
from gpu_setup.engines import prefix
from gpu_setup.environment.inventory import Inventory
from gpu_setup.recovery import disk
from gpu_setup.staging.stage import Stage
from gpu_setup.swap import moves
from gpu_setup.swap.commit import leaving_and_staying
from gpu_setup.system import files
from gpu_setup.verifier.job import Staged


def _link(source: str, target: str) -> None:
    """Windows allows symbolic links only to administrators."""
    if sys.platform != "win32":
        os.symlink(source, target)
    elif os.path.isdir(source):
        import _winapi

        _winapi.CreateJunction(source, target)
        os.listdir(target)  # some file systems take a junction, and do not follow it
    elif not files.link(source, target):
        shutil.copy2(disk.unlimited(source), disk.unlimited(target))


def _fill(view: str, folder: str, moved: Mapping[str, str | None], touched: Mapping[str, set[str]]) -> None:
    """A folder in which nothing moves is one link."""
    os.makedirs(view, exist_ok=True)
    for name in {*(os.listdir(folder) if os.path.isdir(folder) else ()), *touched.get(folder, ())} - {"__pycache__"}:
        path, shown = os.path.join(folder, name), os.path.join(view, name)
        if path in touched:
            _fill(shown, path, moved, touched)
        elif source := moved.get(path, path):
            _link(source, shown)


def _views(sites: Sequence[Path], moved: Mapping[str, str | None], work: Path) -> tuple[Path, ...]:
    views, touched = tuple(files.new_folder(work) / site.name for site in sites), moves.tree(moved)
    for view, site in zip(views, sites, strict=True):
        _fill(str(view), str(site), moved, touched)
    return views


def view_of(stage: Stage, changes: Changes, inventory: Inventory) -> Staged:
    environment = inventory.environment
    sites = tuple(dict.fromkeys(environment.own_sites))
    planned = moves.plan(environment, stage.site, {}, *leaving_and_staying(stage, changes, inventory))
    try:
        shown = _views(sites, dict(planned), environment.work)
    except OSError:  # a disk without links, such as exFAT: what is replaced is then hidden, and what only leaves is not
        shown = (stage.site, *sites)
    return Staged(stage.site, shown, sites, prefix.scripts(stage.prefix))
