"""Where downloads are kept."""

import contextlib
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_setup.recovery import folder_lock
from gpu_setup.system import files

STORE = "gpu-setup-store"
"""All that we write lies in this folder, since the one that the user names may hold their own files too."""
TEMPORARY = "tmp"
_THIS_RUN = "00000000"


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


def key_for_this_run() -> str:
    """For a file of which no later run could tell whether it is still the same. Nothing lasting is kept under it."""
    return _THIS_RUN + os.urandom(12).hex()


def user_id() -> int:
    if sys.platform == "win32":
        return 0
    return os.geteuid()


def _is_owned_by(folder: Path, user: int) -> bool:
    try:
        return folder.stat().st_uid == user
    except OSError:
        return False


def _can_write(folder: Path) -> bool:
    try:
        return files.can_write(files.folder(folder))
    except OSError:
        return False


@dataclass(frozen=True)
class Cache:
    root: Path
    spare: Path
    """Takes, for this run, what cannot be written below `root`: it may be another user's, or read-only."""

    def is_writable(self) -> bool:
        return _can_write(self.root)

    def folder(self, part: str, *below: str) -> Path:
        """One that can be written: below `root` if possible, else below `spare`."""
        shared = self.root.joinpath(part, *below)
        may_last = not (below and below[0].startswith(_THIS_RUN))
        return shared if may_last and _can_write(shared) else files.folder(self.spare.joinpath(part, *below))

    def entry(self, part: str, name: str) -> Path:
        """Like `folder`, for one whose files are rewritten in place."""
        folder = self.folder(part, name)
        if all(os.access(path, os.R_OK | os.W_OK) or not os.path.lexists(path) for path in folder.iterdir()):
            with contextlib.suppress(OSError):
                os.utime(folder)  # for `cache prune`
            return folder
        return files.folder(self.spare / part / name)

    def private(self, part: str, name: str) -> Path:
        """An entry of this user's alone, for files that no hash vouches for."""
        folder = self.entry(part, f"{name if name.startswith(_THIS_RUN) else key(name)}-{user_id()}")
        return folder if _is_owned_by(folder, user_id()) else files.folder(self.spare / part / folder.name)

    def trusted(self, part: str, name: str) -> list[Path]:
        """The private entries to read: this user's, and root's, who may have filled an image's cache."""
        folder, start = self.root / part, f"{key(name)}-"
        try:
            entries = [folder / found for found in os.listdir(folder) if found.startswith(start)]
        except OSError:
            return []
        return list(dict.fromkeys(entry for owner in (user_id(), 0) for entry in entries if _is_owned_by(entry, owner)))

    def has(self, wheel: Path) -> bool:
        """As opposed to one of the user's, which may lie in the same folder."""
        return wheel.parent.parent in (self.root / "wheels", self.spare / "wheels")

    def lasts(self, path: Path) -> bool:
        return not path.is_relative_to(self.spare)

    def is_shared(self) -> bool:
        """Whether it was set up for several users. Its group's right to write may only be the umask's doing."""
        if sys.platform == "win32":
            return False
        return bool(self.root.stat().st_mode & (stat.S_IWOTH | stat.S_ISGID)) or not _is_owned_by(self.root, user_id())

    def recall(self, name: str) -> str | None:
        for root in (self.root, self.spare):
            with contextlib.suppress(OSError, UnicodeError):
                return (root / "notes" / name).read_text("utf-8")
        return None

    def remember(self, name: str, text: str) -> None:
        with contextlib.suppress(PermissionError):  # a sticky folder keeps another user's note
            folder = self.spare / "notes" if name.startswith(_THIS_RUN) else self.folder("notes")
            files.write_text(folder / name, text)


def lasting(spare: Path) -> Cache:
    return Cache(default_folder() / STORE, spare)


@contextlib.contextmanager
def in_use(waiting: Callable[[], None]) -> Iterator[None]:
    """Keeps `cache clear` and `cache prune` waiting. The lock is on the folder above the store, which they leave."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a cache that cannot be opened is not used either
            stack.enter_context(folder_lock.held(str(files.folder(default_folder())), waiting, shared=True))
        yield


def scratch_parent() -> Path | None:
    """For the temporary files of a run that changes no environment, since /tmp may be small."""
    folder = default_folder() / STORE / TEMPORARY
    return folder if _can_write(folder) else None
