"""Where downloads are kept."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from gpu_setup import files, journal
from gpu_setup.errors import InputError

_PARTS = ("wheels", "notes", "bytecode", "unpacked", "builds", "tmp")


def default_folder() -> Path:
    if chosen := os.environ.get("GPU_SETUP_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or home / "AppData/Local", "gpu-setup", "cache")
    if sys.platform == "darwin":
        return home / "Library/Caches/gpu-setup"
    return Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache", "gpu-setup").absolute()


def key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    root: Path

    def folder(self, part: str, *below: str) -> Path:
        return files.folder(self.root.joinpath(part, *below))

    def is_writable(self) -> bool:
        try:
            return os.access(self.folder("tmp"), os.W_OK)
        except OSError:
            return False

    def recall(self, name: str) -> str | None:
        try:
            return (self.root / "notes" / name).read_text("utf-8")
        except (OSError, UnicodeError):
            return None

    def remember(self, name: str, text: str) -> None:
        files.write_text(self.root / "notes" / name, text)

    def clear(self) -> int:
        """Removes our own folders and nothing else, whatever folder the user named. Returns the bytes freed."""
        freed = 0
        try:
            for part in _PARTS:
                for folder, _, names in os.walk(self.root / part):
                    freed += sum(os.lstat(os.path.join(folder, name)).st_size for name in names)
                journal.remove(str(self.root / part))
        except OSError as error:
            message = f"Cannot clear {self.root}: {error.strerror}."
            raise InputError("cache-unwritable", message, "Wait for running installs, or remove it by hand.") from None
        return freed
