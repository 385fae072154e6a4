"""Works out the fewest renames that turn an environment into the wanted one."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.packages import Distribution
from gpu_setup.journal import Move
from gpu_setup.model import FAMILY


def _tree(paths: Iterable[str]) -> dict[str, set[str]]:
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
        self._leaving_in, self._staying_in = _tree(self._leaving | whole), _tree(staying)

    def _goes_whole(self, folder: str) -> bool:
        """Whether a folder holds nothing but what leaves. A file that no package lists may be the user's."""
        if folder in self._staying_in or os.path.basename(folder) == "__pycache__":
            return False
        walked = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
        return folder in self._whole or all(path in self._leaving or path.endswith(".pyc") for path in walked)

    def moves(self, folder: str, staged: str | None) -> Iterator[Move]:
        arriving = set(os.listdir(staged)) if staged else set()
        for name in sorted(arriving | self._leaving_in.get(folder, set())):
            path = os.path.join(folder, name)
            new = os.path.join(staged, name) if staged and name in arriving else None
            if os.path.isdir(path) and (new is None or os.path.isdir(new)) and not self._goes_whole(path):
                yield from self.moves(path, new)
            elif new or os.path.lexists(path):
                yield path, new


def plan(
    environment: Environment,
    staged_site: Path,
    elsewhere: Mapping[Path, Path | None],
    leaving: Sequence[Distribution],
    staying: Sequence[Distribution],
) -> list[Move]:
    old = {path for package in leaving for path in package.paths}
    kept = {path for package in staying for path in package.paths}
    # Files left in torch's folder by an install that was killed must not end up in the new one.
    whole = {str(environment.site / name) for name in FAMILY if (staged_site / name / "__init__.py").exists()}
    planner = _Planner(old, kept, whole | {str(package.folder) for package in leaving})
    found = dict(planner.moves(str(environment.site), str(staged_site) if staged_site.is_dir() else None))
    for site in set(environment.own_sites) - {environment.site}:
        found.update(planner.moves(str(site), None))
    sites = tuple(f"{site}{os.sep}" for site in environment.own_sites)
    inside = tuple(f"{folder}{os.sep}" for folder in (environment.data, environment.scripts))
    outside = (path for path in old - kept if not path.startswith(sites) and path.startswith(inside))
    found.update((path, None) for path in sorted(outside) if os.path.isfile(path))
    found.update((str(path), str(staged) if staged else None) for path, staged in elsewhere.items())
    return list(found.items())
