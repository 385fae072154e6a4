"""A toolkit's files in the cache. No hash vouches for them once they are unpacked, so each user has their own."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from gpu_setup.cache.cache import TEMPORARY, Cache
from gpu_setup.recovery import disk
from gpu_setup.system import files
from gpu_setup.text import serial

PART = "toolkits"
FORMAT = 1
_LABEL = "toolkit.json"
"""Written last, and touched at each use."""
_MARK = "toolkit.txt"
"""Among the files. A second link to it shows that an environment has them."""


@dataclass(frozen=True)
class Label:
    name: str
    size: int
    format: int = FORMAT


class CachedToolkit:
    """Whoever changes one holds the lock of its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, folder / "files"

    def label(self) -> Label | None:
        try:
            label = serial.load(Label, serial.loads((self.folder / _LABEL).read_text("utf-8")))
        except (OSError, ValueError):
            return None
        return label if label.format == FORMAT else None

    def _size(self) -> int:
        paths = files.below(disk.unlimited(self.files))
        return sum(os.lstat(path).st_size for path in paths if not path.endswith(".pyc"))

    def is_whole(self) -> bool:
        """A run that was cut off leaves no label, and a power cut leaves files empty."""
        label = self.label()
        return label is not None and label.size == self._size()

    def is_in_use(self) -> bool:
        with contextlib.suppress(OSError):
            return (self.files / _MARK).stat().st_nlink > 1
        return False

    def touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.folder / _LABEL)

    def empty(self) -> None:
        for path in (self.folder / _LABEL, self.files):
            disk.discard(path, self.folder.parents[1] / TEMPORARY)

    def seal(self, name: str) -> None:
        """Once all its files are there."""
        (self.files / _MARK).write_text(f"{name}\n", "utf-8")
        files.write_text(self.folder / _LABEL, json.dumps(asdict(Label(name, self._size()))))


def find(cache: Cache, name: str) -> CachedToolkit | None:
    return next((found for found in map(CachedToolkit, cache.trusted(PART, name)) if found.is_whole()), None)
