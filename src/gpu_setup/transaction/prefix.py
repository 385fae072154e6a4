"""A scratch folder that an engine installs into, laid out like an environment."""

import os
import tempfile
from pathlib import Path

from gpu_setup.environment import distributions
from gpu_setup.environment.distributions import Distribution

_SITE_PATTERNS = ("Lib/site-packages", "lib/*/*-packages", "local/lib*/*/*-packages")


def create(work: Path) -> Path:
    prefix = Path(tempfile.mkdtemp(dir=work))
    if os.name != "nt":  # one site-packages, also where Python has two
        (prefix / "lib").mkdir()
        (prefix / "lib64").symlink_to("lib")
    return prefix


def site(prefix: Path) -> Path:
    """Where the engine put the packages, or a folder for them if it has put none."""
    return next((path for pattern in _SITE_PATTERNS for path in prefix.glob(pattern)), prefix / "site")


def scripts(prefix: Path) -> Path:
    return prefix / ("Scripts" if os.name == "nt" else "bin")


def packages(prefix: Path) -> list[Distribution]:
    return list(distributions.scan([site(prefix)]))


def merge(source: Path, target: Path) -> None:
    """Moves what is in `source` into `target`. Where both have a file, the target's stays."""
    for path in source.iterdir():
        if path.is_dir() and not path.is_symlink() and (target / path.name).is_dir():
            merge(path, target / path.name)
        elif not os.path.lexists(target / path.name):
            path.rename(target / path.name)
