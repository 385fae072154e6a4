"""A scratch folder that an engine installs into, laid out like an environment."""

import os
from pathlib import Path

from gpu_setup.environment import distributions
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.interpreter import Environment
from gpu_setup.recovery import disk
from gpu_setup.system import files

_SITE_PATTERNS = ("Lib/site-packages", "lib/*/*-packages", "local/lib*/*/*-packages")


def create(work: Path) -> Path:
    """A path in it is some 21 characters longer than in the venv, which counts toward Windows' 260 with pip."""
    prefix = files.new_folder(work)
    if os.name != "nt":  # one site-packages, also where Python has two
        (prefix / "lib").mkdir()
        (prefix / "lib64").symlink_to("lib")
    return prefix


def create_with_site(environment: Environment) -> Path:
    """For files that no engine puts there."""
    prefix = create(environment.work)
    library = "Lib" if os.name == "nt" else f"lib/python{environment.python.minor}"
    (prefix / library / "site-packages").mkdir(parents=True)
    return prefix


def site(prefix: Path) -> Path:
    """Where the engine put the packages, or a folder for them if it has put none."""
    return next((path for pattern in _SITE_PATTERNS for path in prefix.glob(pattern)), prefix / "site")


def scripts(prefix: Path) -> Path:
    return prefix / ("Scripts" if os.name == "nt" else "bin")


def packages(prefix: Path) -> list[Distribution]:
    return list(distributions.scan([site(prefix)]))


def root(site: Path) -> Path:
    """The folder with the scripts and data that go with a staged site-packages."""
    return site.parents[1 if os.name == "nt" else 2]


def _move_into(source: Path, target: Path) -> None:
    for path in Path(disk.unlimited(source)).iterdir():
        place = Path(disk.unlimited(target), path.name)
        if disk.is_folder(path) and place.is_dir():
            _move_into(path, place)
        elif not os.path.lexists(place):
            disk.rename(path, place)


def merge(source: Path, target: Path) -> None:
    """Moves what is in `source` into `target`. Where both have a file, the target's stays.

    An engine lays a prefix out as the Python's distributor does, so the two may differ.
    """
    from_site, to_site = site(source), site(target)
    if from_site.is_dir():
        _move_into(from_site, to_site)
        disk.remove(from_site)
        _move_into(root(from_site), root(to_site))
