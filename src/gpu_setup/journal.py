"""Swaps files into an environment by renames that can always be undone.

The journal is written before the first rename and removed after the last. While it exists the swap counts as
not done, and `recover` undoes it from what it finds on disk, however often it is itself interrupted.

This runs when the tool's own dependencies may be half replaced, so it uses the standard library alone.
"""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Sequence

FORMAT = 1
FOLDER = ".gpu-setup"
JOURNAL = "journal.json"
WORK = "work"
Move = tuple[str, str | None]
"""A path in the environment, and the staged path to put there (None only removes)."""


class UnreadableJournal(Exception):
    pass


def home(prefix: str, site: str) -> str:
    """Our folder in an environment. It must be on the disk of site-packages, for renames to work."""
    own_prefix = any(os.path.exists(os.path.join(prefix, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    same_disk = own_prefix and os.path.isdir(site) and os.stat(prefix).st_dev == os.stat(site).st_dev
    return os.path.join(prefix if same_disk else site, FOLDER)


def pending(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, JOURNAL))


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _copy(source: str, target: str) -> None:
    if os.path.isdir(source) and not os.path.islink(source):
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def _put(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # scripts on another disk than site-packages
            raise
        _copy(source, target)


def _begin(folder: str, kept: str, moves: Sequence[Move]) -> None:
    # Relative paths, so that an environment which is copied or moved recovers itself and not the original.
    entries = [{"path": os.path.relpath(path, folder), "existed": os.path.lexists(path)} for path, _ in moves]
    draft = os.path.join(folder, WORK, JOURNAL)
    with open(draft, "w", encoding="utf-8") as file:
        json.dump({"format": FORMAT, "kept": os.path.basename(kept), "entries": entries}, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, os.path.join(folder, JOURNAL))


def _undo(folder: str) -> None:
    journal = os.path.join(folder, JOURNAL)
    try:
        with open(journal, encoding="utf-8") as file:
            data = json.load(file)
        if data["format"] != FORMAT:
            raise UnreadableJournal(f"{journal} was written by a newer gpu-setup")
        kept = os.path.join(folder, WORK, data["kept"])
        entries = [(os.path.normpath(os.path.join(folder, e["path"])), e["existed"]) for e in data["entries"]]
    except (ValueError, KeyError, TypeError) as error:
        raise UnreadableJournal(f"{journal} is damaged") from error
    for number, (path, existed) in reversed(list(enumerate(entries))):
        if not existed:
            remove(path)
        elif os.path.lexists(os.path.join(kept, str(number))):
            remove(path)
            _put(os.path.join(kept, str(number)), path)
    os.unlink(journal)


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
                os.rename(os.path.join(copies, str(number)) if by_copy else path, os.path.join(kept, str(number)))
                remove(path)
        for path, staged in moves:
            if staged:
                _put(staged, path)
        os.unlink(os.path.join(folder, JOURNAL))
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
        # deleted with the work folder, so it never reaches the new layer.
        _swap(folder, moves, by_copy=True)


def recover(folder: str) -> bool:
    """Undoes an unfinished swap and removes what a run left behind. The caller holds the environment's lock."""
    interrupted = pending(folder)
    if interrupted:
        _undo(folder)
    shutil.rmtree(os.path.join(folder, WORK), ignore_errors=True)
    with contextlib.suppress(OSError):
        os.rmdir(folder)
    return interrupted
