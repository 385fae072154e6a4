"""Swaps files into an environment by renames that can always be undone.

The journal is written before the first rename and removed after the last. While it exists the swap counts as
not done, and `recover` undoes it from what it finds on disk, however often it is itself interrupted. The exception
is a swap whose packages another installer has put in since: that repair stands.

This runs when the tool's own dependencies may be half replaced, so it uses the standard library alone.
"""

import contextlib
import csv
import errno
import json
import os
import shutil
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpu_setup.recovery import disk

FORMAT = 1
FOLDER = ".gpu-setup"
JOURNAL = "journal.json"
WORK = "work"
Move = tuple[str, str | None]
"""A path in the environment, and the staged path to put there (None only removes)."""


Recovery = Literal["undone", "overtaken"]
_CLOCK_SLACK = 500_000_000
"""Nanoseconds, for a journal that does not say when it was written."""


class UnreadableJournal(Exception):
    pass


class _Entry(NamedTuple):
    path: str
    existed: bool
    kept: str
    """Where the old one lies, once it has left."""


class _Journal(NamedTuple):
    entries: list[_Entry]
    written: int | None
    """In nanoseconds of the disk's clock. None in a copy that did not keep its files' times."""


def home(prefix: str, site: str) -> str:
    """Our folder in an environment. It must be on the disk of site-packages, for renames to work."""
    own_prefix = any(os.path.exists(os.path.join(prefix, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    same_disk = own_prefix and os.path.isdir(site) and os.stat(prefix).st_dev == os.stat(site).st_dev
    return os.path.join(prefix if same_disk else site, FOLDER)


def pending(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, JOURNAL))


def _copy(source: str, target: str) -> None:
    if os.path.isdir(source) and not os.path.islink(source):
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def _put(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        disk.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # scripts on another disk than site-packages
            raise
        _copy(source, target)


def _begin(folder: str, kept: str, moves: Sequence[Move]) -> None:
    # Relative paths, so that an environment which is copied or moved recovers itself and not the original.
    entries = [{"path": os.path.relpath(path, folder), "existed": os.path.lexists(path)} for path, _ in moves]
    draft = os.path.join(folder, WORK, JOURNAL)
    with open(draft, "w", encoding="utf-8") as file:
        written = os.stat(draft).st_mtime_ns
        json.dump({"format": FORMAT, "kept": os.path.basename(kept), "entries": entries, "written": written}, file)
        # Only what leaves can be lost to a power cut. A sync waits behind the gigabytes that were just unpacked.
        if any(entry["existed"] for entry in entries):
            file.flush()
            os.fsync(file.fileno())
    with contextlib.suppress(OSError):
        os.utime(draft, ns=(written, written))
    disk.replace(draft, os.path.join(folder, JOURNAL))


def _end(folder: str) -> None:
    disk.remove(os.path.join(folder, JOURNAL))


def _read(folder: str) -> _Journal:
    journal = os.path.join(folder, JOURNAL)
    try:
        if os.path.getsize(journal) == 0:  # a power cut, before it was written. Then nothing was to leave: see `_begin`
            return _Journal([], None)
        with open(journal, encoding="utf-8") as file:
            data = json.load(file)
        if data["format"] != FORMAT:
            raise UnreadableJournal(f"{journal} was written by a newer gpu-setup")
        entries = []
        for number, entry in enumerate(data["entries"]):
            kept = os.path.join(folder, WORK, data["kept"], str(number))
            entries.append(_Entry(os.path.normpath(os.path.join(folder, entry["path"])), entry["existed"], kept))
        modified = os.stat(journal).st_mtime_ns
        written = data.get("written", modified + _CLOCK_SLACK)
        return _Journal(entries, written if modified <= written else None)
    except (ValueError, KeyError, TypeError) as error:
        raise UnreadableJournal(f"{journal} is damaged") from error


def _undo(folder: str) -> None:
    trash = os.path.join(folder, WORK)
    for entry in reversed(_read(folder).entries):
        if not entry.existed:
            disk.discard(entry.path, trash)
        elif os.path.lexists(entry.kept):
            disk.discard(entry.path, trash)
            _put(entry.kept, entry.path)
    _end(folder)


def _swap(folder: str, moves: Sequence[Move], *, by_copy: bool) -> None:
    # A new name each time: Windows may not have let an earlier run delete its folder.
    kept = os.path.join(folder, WORK, os.urandom(4).hex())
    copies = os.path.join(kept, "copies")
    os.makedirs(copies)
    if by_copy:
        for number, (path, _) in enumerate(moves):
            if os.path.lexists(path):
                _copy(path, os.path.join(copies, str(number)))
    try:
        _begin(folder, kept, moves)
        for number, (path, _) in enumerate(moves):
            if os.path.lexists(path):
                disk.rename(os.path.join(copies, str(number)) if by_copy else path, os.path.join(kept, str(number)))
                disk.remove(path)
        for path, staged in moves:
            if staged:
                _put(staged, path)
        _end(folder)
    except BaseException:
        if pending(folder):
            _undo(folder)
        raise


def commit(folder: str, moves: Sequence[Move]) -> None:
    """All of the moves, or, when this raises, none. Everything old leaves before anything new arrives."""
    try:
        _swap(folder, moves, by_copy=False)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # overlayfs cannot rename a folder of a lower image layer. Keep a copy for the way back instead; it is
        # deleted with the work folder, so it never reaches the new layer. That costs its disk space, and seconds.
        _swap(folder, moves, by_copy=True)


def _project(path: str) -> str:
    return os.path.basename(path).partition("-")[0].lower().replace(".", "_")


def _metadata_folders(site: str) -> list[str]:
    names = os.listdir(site) if os.path.isdir(site) else []
    return [os.path.join(site, name) for name in names if name.endswith(".dist-info")]


def is_overtaken(folder: str) -> bool:
    """Whether another installer has since put in a package that the unfinished swap was moving."""
    if not pending(folder):
        return False
    entries, written = _read(folder)
    paths = {entry.path for entry in entries}
    projects = {_project(path) for path in paths if path.endswith(".dist-info")}
    names = set(map(_project, paths))
    for found in (found for site in set(map(os.path.dirname, paths)) for found in _metadata_folders(site)):
        record = os.path.join(found, "RECORD")
        if _project(found) not in names or not os.path.exists(record):
            continue
        is_another_version = _project(found) in projects and found not in paths
        if is_another_version or (written is not None and os.stat(record).st_mtime_ns > written):
            return True
    return False


def _owned_by(metadata: _Entry, entries: Sequence[_Entry]) -> list[_Entry]:
    """The entries that hold files of a package which has left."""
    places = {metadata.path}
    record = os.path.join(metadata.kept, "RECORD")
    with contextlib.suppress(OSError, csv.Error), open(record, encoding="utf-8", errors="replace", newline="") as file:
        for row in filter(None, csv.reader(file)):
            path = os.path.normpath(os.path.join(os.path.dirname(metadata.path), row[0]))
            while path not in places:
                places.add(path)
                path = os.path.dirname(path)
    return [entry for entry in entries if entry.path in places]


def _put_back_what_is_lost(folder: str) -> None:
    """Removes nothing. A package that has left comes back only if nothing has taken its name or any of its places."""
    gone = [entry for entry in _read(folder).entries if os.path.lexists(entry.kept)]
    wanted, refused = set[_Entry](), set[_Entry]()
    for metadata in (entry for entry in gone if entry.path.endswith(".dist-info")):
        owned = _owned_by(metadata, gone)
        has_successor = _project(metadata.path) in map(_project, _metadata_folders(os.path.dirname(metadata.path)))
        is_lost = not has_successor and not any(os.path.lexists(entry.path) for entry in owned)
        (wanted if is_lost else refused).update(owned)
    for entry in gone:
        if (entry in wanted or entry not in refused) and not os.path.lexists(entry.path):
            _put(entry.kept, entry.path)
    _end(folder)


def recover(folder: str) -> Recovery | None:
    """Undoes an unfinished swap and removes what a run left behind. The caller holds the environment's lock."""
    recovery: Recovery | None = None
    if is_overtaken(folder):
        _put_back_what_is_lost(folder)
        recovery = "overtaken"
    elif pending(folder):
        _undo(folder)
        recovery = "undone"
    disk.remove_what_can_be(os.path.join(folder, WORK))
    with contextlib.suppress(OSError):
        os.rmdir(folder)
    return recovery
