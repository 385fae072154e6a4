"""A folder beside the environment in which everything new is installed and checked first."""

import csv
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from gpu_setup.environment import packages
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.packages import Distribution


def _merge(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.is_dir() and not path.is_symlink() and (target / path.name).is_dir():
            _merge(path, target / path.name)
        elif not os.path.lexists(target / path.name):
            path.rename(target / path.name)


class Stage:
    def __init__(self, environment: Environment, work: Path) -> None:
        self._environment = environment
        self.prefix = Path(tempfile.mkdtemp(dir=work))
        self.elsewhere: dict[Path, Path | None] = {}
        """Files outside site-packages: where each belongs, and where it waits (None to remove it)."""
        if os.name != "nt":  # one site-packages, also where Python has two
            (self.prefix / "lib").mkdir()
            (self.prefix / "lib64").symlink_to("lib")

    @property
    def site(self) -> Path:
        patterns = ("Lib/site-packages", "lib/*/*-packages", "local/lib*/*/*-packages")
        return next((path for pattern in patterns for path in self.prefix.glob(pattern)), self.prefix / "site")

    def distributions(self) -> list[Distribution]:
        return list(packages.scan([self.site]))

    def absorb(self, other: "Stage") -> None:
        """Takes over another stage's packages. Two let engines work at once, where one would make them queue."""
        _merge(other.prefix, self.prefix)

    def add_files(self, texts: Mapping[Path, str | None]) -> None:
        for destination, content in texts.items():
            self.elsewhere[destination] = None
            if content is not None:
                waiting = self.elsewhere[destination] = self.prefix / f"file-{len(self.elsewhere)}"
                waiting.write_text(content, "utf-8")
                if destination.exists():
                    waiting.chmod(destination.stat().st_mode)

    def _destination(self, staged: Path, site: Path) -> Path:
        root = site.parents[1 if os.name == "nt" else 2]
        first, *rest = Path(os.path.relpath(staged, root)).parts
        if first in ("bin", "Scripts"):
            return self._environment.scripts.joinpath(*rest)
        return self._environment.data.joinpath(first, *rest)

    def settle(self, arriving: Iterable[Distribution], from_files: Collection[str]) -> None:
        """Makes each RECORD true of the real environment.

        Packages installed from our cache lose the note of that path, which would show up in `pip freeze`.
        """
        site = self.site
        for package in arriving:
            notes = [f"{package.folder.name}/{name}" for name in ("direct_url.json", "uv_cache.json")]
            rows = []
            for name, *rest in package.record:
                if name in notes and package.name in from_files:
                    (site / name).unlink()
                    continue
                if name.startswith(".."):
                    staged = Path(os.path.normpath(site / name))
                    destination = self._destination(staged, site)
                    self.elsewhere[destination] = staged
                    name = Path(os.path.relpath(destination, self._environment.site)).as_posix()
                rows.append([name, *rest])
            if rows == package.record:
                continue
            (package.folder / "RECORD").unlink(missing_ok=True)  # it may be a hard link into uv's cache
            with open(package.folder / "RECORD", "w", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(rows)

    def damage(self, names: Collection[str]) -> list[str]:
        """uv links files out of its cache, so an edit in any environment that shares them shows up here."""
        return [
            path for package in self.distributions() if package.name in names for path in package.damage(strict=True)
        ]
