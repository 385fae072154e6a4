"""Lists, prunes and clears the cache. Only what we made is ever touched, since the folder may hold the user's files."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpu_setup.cache import toolkits
from gpu_setup.cache.cache import STORE, TEMPORARY
from gpu_setup.cache.toolkits import CachedToolkit
from gpu_setup.cache.unpacked import Unpacked
from gpu_setup.model.errors import InputError
from gpu_setup.net import ledger
from gpu_setup.recovery import disk, folder_lock

UNUSED_DAYS = 30
Kind = Literal["unpacked", "wheel", "partial", "build", "toolkit", "bytecode", "notes", "obsolete"]


@dataclass(frozen=True)
class Entry:
    path: Path
    kind: Kind
    name: str
    """A wheel's file name, or a toolkit's name, where there is one."""
    size: int
    shared: int
    """The part of `size` that environments have too, as hard links."""
    last_used: float
    is_in_use: bool
    """Whether an environment has it."""


def _files(path: Path) -> Iterator[tuple[int, bool]]:
    """Each one's size, and whether it is shared."""
    below = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    for file in below if path.is_dir() else [str(path)]:
        with contextlib.suppress(FileNotFoundError):  # an install may be running
            found = os.lstat(file)
            # An unfinished download has its final length already.
            missing = ledger.missing_bytes(Path(file), found.st_size) if file.endswith(".part") else 0
            yield found.st_size - missing, found.st_nlink > 1


def _last_used(path: Path) -> float:
    """Each use touches the entry or a file directly in it."""
    inside = (
        [file for file in path.iterdir() if file.is_file() and file.name != folder_lock.FILE] if path.is_dir() else []
    )
    return max(file.stat().st_mtime for file in (path, *inside))


def _kind_and_name(path: Path) -> tuple[Kind, str]:
    part = path.parent.name
    archive = next(
        (file.name for file in path.glob("*") if file.name.endswith((".whl", ".tar.gz", ".tar.xz", ".zip"))), ""
    )
    if part == "wheels":
        return ("wheel", archive) if archive else ("partial", "")
    if part == "unpacked":
        label = Unpacked(path).label()
        return ("unpacked", label.filename) if label else ("partial", "")
    if part == toolkits.PART:
        toolkit = CachedToolkit(path).label()
        return ("toolkit", toolkit.name) if toolkit else ("partial", "")
    kinds: dict[str, Kind] = {"builds": "build", "bytecode": "bytecode", TEMPORARY: "obsolete"}
    return kinds.get(part, "notes"), archive


def _is_in_use(path: Path, kind: Kind, size: int, shared: int) -> bool:
    """No link shows that an environment has the files of a packed wheel, so only its last use counts."""
    if kind == "unpacked":
        return Unpacked(path).is_in_use()
    return CachedToolkit(path).is_in_use() if kind == "toolkit" else kind == "build" and 2 * shared > size


def _entry(path: Path) -> Entry:
    files = list(_files(path))
    size, shared = sum(size for size, _ in files), sum(size for size, is_shared in files if is_shared)
    kind, name = _kind_and_name(path)
    return Entry(path, kind, name, size, shared, _last_used(path), _is_in_use(path, kind, size, shared))


def entries(folder: Path) -> list[Entry]:
    """Largest first. Another user's that cannot be read are left out."""
    found = []
    for path in (folder / STORE).glob("*/*"):
        with contextlib.suppress(OSError):
            found.append(_entry(path))
    return sorted(found, key=lambda entry: (-entry.size, entry.path))


def _is_stale(last_used: float) -> bool:
    return time.time() - last_used > UNUSED_DAYS * 86400


def _remove(entry: Entry) -> bool:
    try:
        if entry.path.is_dir():
            Unpacked(entry.path).empty()  # its label goes first, so half a removal leaves nothing that looks whole
        disk.remove_what_can_be(entry.path)
    except OSError:
        return False
    return not entry.path.exists()


@contextlib.contextmanager
def alone_in(folder: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Waits for the runs that use the cache, and keeps new ones waiting. `prune` and `clear` need that."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # there is no cache yet
            stack.enter_context(folder_lock.held(str(folder), waiting))
        yield


def prune(folder: Path, *, however_recent: bool = False) -> tuple[list[Entry], list[Entry]]:
    """Removes what no environment has and nothing has used for a while. Returns that, and what could not be removed."""
    found = entries(folder)
    in_use = {entry.path.name for entry in found if entry.is_in_use}  # a wheel's bytecode goes by the same name
    unused = [entry for entry in found if entry.path.name not in in_use]
    unwanted = [entry for entry in unused if however_recent or _is_stale(entry.last_used)]
    outcomes = [(entry, _remove(entry)) for entry in unwanted]
    return [entry for entry, is_gone in outcomes if is_gone], [entry for entry, is_gone in outcomes if not is_gone]


def clear(folder: Path) -> tuple[list[Entry], list[Entry]]:
    """Returns what was there, and what is left: Windows deletes no DLL that is loaded through any link to it."""
    found, trash = entries(folder), folder / STORE / TEMPORARY
    try:
        for path in list((folder / STORE).glob("*/*")):
            if path.parent != trash:
                disk.discard(path, trash)
        disk.remove_what_can_be(folder / STORE)
        left = entries(folder)
        if not (left and os.name == "nt"):
            disk.remove(folder / STORE)
    except OSError as error:
        fix = "If another user filled it, clear it as that user."
        raise InputError("cache-unwritable", f"Cannot clear {folder}: {error.strerror}.", fix) from None
    return found, left
