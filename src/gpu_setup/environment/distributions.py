"""Installed distributions, read from their metadata folders without importing anything."""

import base64
import csv
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from gpu_setup.binaries import metadata
from gpu_setup.binaries.metadata import Metadata
from gpu_setup.net.hashes import ALGORITHMS
from gpu_setup.net.links import local_path
from gpu_setup.recovery import disk
from gpu_setup.system import files

_FOLDER_NAME = re.compile(r"(\w[\w.]*?(?:-[^\W\d][\w.]*)*)(?:-(\d[^-]*)(?:-py.*)?)?\.(?:dist|egg)-info")


class RecordEntry(NamedTuple):
    path: str
    """Relative to site-packages."""
    hash: str
    size: str

    def has_changed(self, file: Path) -> bool:
        """False where it lists no hash that can be checked. AMD's nightlies write theirs in hex, not in base64."""
        algorithm, _, listed = self.hash.partition("=")
        if algorithm not in ALGORITHMS:
            return False
        found = files.digest(file, algorithm)
        return listed.lower() != found and listed.rstrip("=") != _in_base64(found)


def _in_base64(hex_digest: str) -> str:
    return base64.urlsafe_b64encode(bytes.fromhex(hex_digest)).decode().rstrip("=")


def record_hash(path: Path) -> str:
    return f"sha256={_in_base64(files.sha256(path))}"


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    folder: Path
    """Its .dist-info or .egg-info."""

    @property
    def site(self) -> Path:
        return self.folder.parent

    def read(self, name: str) -> str:
        """A file of its metadata folder, or ""."""
        return files.read_or_empty(self.folder / name)

    @cached_property
    def _headers(self) -> str:
        headers = (self.read("METADATA") or self.read("PKG-INFO")).partition("\n\n")[0]
        if "Requires-Dist:" in headers or not (self.folder / "requires.txt").exists():
            return headers
        import importlib.metadata  # it knows an egg-info's own way to list requirements, and is slow to import

        requires = importlib.metadata.PathDistribution(self.folder).requires or ()
        return "\n".join([headers.rstrip("\n"), *(f"Requires-Dist: {line}" for line in requires)])

    @property
    def installer(self) -> str:
        return self.read("INSTALLER").strip()

    @cached_property
    def metadata(self) -> Metadata:
        return metadata.parse(self._headers)

    def may_require(self, names: Iterable[str]) -> bool:
        """A quick test before `metadata`, which is slow over hundreds of packages. It errs toward yes."""
        headers = self._headers.lower().replace("_", "-").replace(".", "-")
        return any(name in headers for name in names)

    @property
    def lacks_metadata(self) -> bool:
        """Whether its METADATA or RECORD is there and empty."""
        return disk.is_empty_file(self.folder / "METADATA") or disk.is_empty_file(self.folder / "RECORD")

    @cached_property
    def emptied_file(self) -> str | None:
        """The first that is empty and should not be."""
        if self.lacks_metadata:
            return f"{self.folder.name}/{'RECORD' if self.read('METADATA') else 'METADATA'}"
        filled = (entry for entry in self.record if entry.size not in ("", "0") and not entry.path.endswith(".pyc"))
        return next((entry.path for entry in filled if disk.is_empty_file(self.absolute(entry.path))), None)

    @property
    def is_direct(self) -> bool:
        """Whether it was installed from a path or URL."""
        return (self.folder / "direct_url.json").exists()

    @property
    def is_editable(self) -> bool:
        try:
            return bool(json.loads(self.read("direct_url.json"))["dir_info"]["editable"])
        except (ValueError, KeyError, TypeError):
            return False

    @property
    def source_folder(self) -> Path | None:
        """The local one that it was installed from."""
        try:
            path = local_path(json.loads(self.read("direct_url.json"))["url"])
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        return path and path.resolve()

    @cached_property
    def record(self) -> list[RecordEntry]:
        """Empty when the installer kept none."""
        try:
            return [RecordEntry(*row) for row in csv.reader(self.read("RECORD").splitlines()) if len(row) == 3]
        except csv.Error:
            return []

    @property
    def size(self) -> int:
        return sum(int(entry.size) for entry in self.record if entry.size.isdecimal())

    def absolute(self, path: str) -> str:
        """Where a path of its RECORD lies. Strings, since pathlib is slow over torch's ten thousand files."""
        return os.path.normpath(os.path.join(os.path.dirname(self.folder), path))

    @cached_property
    def paths(self) -> frozenset[str]:
        """Its files as absolute paths, without bytecode."""
        paths = [self.absolute(entry.path) for entry in self.record] or self._paths_without_record()
        return frozenset(path for path in paths if not path.endswith(".pyc"))

    def _paths_without_record(self) -> list[str]:
        """`setup.py install` lists its files elsewhere, or only names its modules."""
        if listed := self.read("installed-files.txt").splitlines():
            return [os.path.normpath(self.folder / path) for path in listed]
        modules = set(self.read("top_level.txt").split() or [self.name.replace("-", "_")])
        paths: list[Path] = []
        for module in filter(str.isidentifier, modules - set(self.read("namespace_packages.txt").split())):
            paths += (path for path in self.site.glob(f"{module}.*") if path.suffix in (".py", ".so", ".pyd"))
            if (self.site / module / "__init__.py").exists():
                paths += (self.site / module).rglob("*")
        return [str(path) for path in paths if not path.is_dir()]


def scan(folders: Iterable[Path]) -> Iterator[Distribution]:
    """Every distribution, in import order. Names and versions come from the folders' names, so no file is opened."""
    for folder in folders:
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        for name in names:
            if found := _FOLDER_NAME.fullmatch(name):
                yield Distribution(canonicalize_name(found[1]), found[2] or "0", folder / name)
