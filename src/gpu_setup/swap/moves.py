"""Works out the fewest renames that turn an environment into the wanted one."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.interpreter import Environment
from gpu_setup.recovery.journal import Move
from gpu_setup.system import files


def tree(paths: Iterable[str]) -> dict[str, set[str]]:
    """Each folder that holds any of the paths, however deep, with the names directly in it."""
    children: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        while True:
            path, _, name = path.rpartition(os.sep)
            seen = path in children
            children[path].add(name)
            if seen or not path:
                break
    return children


class _Planner:
    def __init__(self, leaving: set[str], staying: set[str], whole: set[str]) -> None:
        self._leaving, self._whole = leaving - staying, whole
        self._leaving_in, self._staying_in = tree(self._leaving | whole), tree(staying)

    def _goes_whole(self, folder: str) -> bool:
        """Whether a folder holds nothing but what leaves. A file that no package lists may be the user's."""
        if folder in self._staying_in or os.path.basename(folder) == "__pycache__":
            return False
        return folder in self._whole or all(
            path in self._leaving or path.endswith(".pyc") for path in files.below(folder)
        )

    def moves(self, folder: str, staged: str | None) -> Iterator[Move]:
        arriving = set(os.listdir(staged)) if staged else set()
        for name in sorted(arriving | self._leaving_in.get(folder, set())):
            path = os.path.join(folder, name)
            new = os.path.join(staged, name) if staged and name in arriving else None
            if os.path.isdir(path) and (new is None or os.path.isdir(new)) and not self._goes_whole(path):
                yield from self.moves(path, new)
            elif new or os.path.lexists(path):
                yield path, new


def _scripts_and_data(environment: Environment, paths: set[str]) -> list[str]:
    """Those of the paths that are files of this environment outside site-packages."""
    sites = tuple(f"{site}{os.sep}" for site in environment.own_sites)
    roots = tuple(f"{folder}{os.sep}" for folder in (environment.data, environment.scripts))
    return sorted(
        path for path in paths if not path.startswith(sites) and path.startswith(roots) and os.path.isfile(path)
    )


def _paths(packages: Sequence[Distribution]) -> set[str]:
    return {path for package in packages for path in package.paths}


def plan(
    environment: Environment,
    staged_site: Path,
    outside_site: Mapping[Path, Path | None],
    leaving: Sequence[Distribution],
    staying: Sequence[Distribution],
) -> list[Move]:
    """`outside_site` gives the staged file for each other path to write, or None for one to delete."""
    old, kept = _paths(leaving), _paths(staying)
    whole = {str(package.folder) for package in leaving}
    for name in set(TORCH_AND_COMPANIONS) - {package.name for package in leaving if package.record}:
        # Nothing lists the files of an install that was killed, and they must not end up in the new one.
        if (staged_site / name / "__init__.py").exists():
            whole.add(str(environment.site / name))
    planner = _Planner(old, kept, whole)
    moves = dict(planner.moves(str(environment.site), str(staged_site) if staged_site.is_dir() else None))
    for site in set(environment.own_sites) - {environment.site}:
        moves.update(planner.moves(str(site), None))
    moves.update(dict.fromkeys(_scripts_and_data(environment, old - kept)))
    for path, staged in outside_site.items():
        moves[str(path)] = str(staged) if staged else None
    return list(moves.items())
