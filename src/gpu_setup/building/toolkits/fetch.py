"""Gets a toolkit's files into the cache."""

import contextlib
import lzma
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from gpu_setup import child, text
from gpu_setup.building.toolkits.installed import ROCM_FOLDER
from gpu_setup.building.toolkits.toolkit import Toolkit
from gpu_setup.cache import toolkits
from gpu_setup.cache.store import Store
from gpu_setup.cache.toolkits import CachedToolkit
from gpu_setup.environment.inventory import Inventory
from gpu_setup.model.errors import InstallError
from gpu_setup.model.progress import Reporter
from gpu_setup.net.download import BAD_ZIP, damaged
from gpu_setup.net.links import Link
from gpu_setup.recovery import disk
from gpu_setup.system import files, process, tasks

Placer = Callable[[str], str | None]
"""Gives a member's path in the toolkit, or None for one that is not wanted."""
_AT_ONCE = 3
_TIME_TO_EXPAND = 3600.0


def _members(path: Path) -> Iterator[tuple[str, IO[bytes], bool]]:
    """Each regular file, with whether it is a program. Links are left out: cuda_home.py makes those that are needed."""
    if path.suffix in (".whl", ".zip"):
        with zipfile.ZipFile(path) as archive:
            for info in (info for info in archive.infolist() if not info.is_dir()):
                yield info.filename, archive.open(info), bool(info.external_attr >> 16 & 0o111)
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name, file, bool(member.mode & 0o111)


def _write(content: IO[bytes], target: Path, *, is_program: bool) -> None:
    def create(path: str, flags: int) -> int:
        return os.open(path, flags, 0o777 if is_program else 0o666)

    os.makedirs(disk.unlimited(target.parent), exist_ok=True)
    # Of two archives with one path, such as LICENSE, either will do.
    with content, contextlib.suppress(FileExistsError), open(disk.unlimited(target), "xb", opener=create) as file:
        shutil.copyfileobj(content, file)


def unpack(link: Link, store: Store, folder: Path, place: Placer) -> None:
    """Its hash is checked first. The download then leaves the cache."""
    with store.reading(link, lambda arriving: None) as (path, _):
        try:
            for name, content, is_program in _members(path):
                tasks.check()
                if (target := place(name)) and files.is_inside(target):
                    _write(content, folder / target, is_program=is_program or "bin" in target.split("/"))
        except (tarfile.TarError, lzma.LZMAError, *BAD_ZIP):
            raise damaged(link, "it is not a whole archive") from None
        finally:
            store.release(path, is_unpacked=True)


def _in_cuda(name: str) -> str | None:
    """A wheel has the toolkit's folders below nvidia/NAME, and an archive below its own name."""
    found = re.fullmatch(r"(?:nvidia/[^/]+|[^/]+-archive)/(.+)", name)
    return found[1] if found and not name.endswith("__init__.py") else None


def _expand_rocm(folder: Path, inventory: Inventory) -> None:
    """AMD's wheel holds an archive with links to the files of its other packages, so those must lie beside it."""
    for package in (package for name, package in inventory.build_packages.items() if name.startswith("rocm")):
        # Its script adds to the RECORD files in place, so those are copies.
        shutil.copytree(package.folder, folder / package.folder.name, dirs_exist_ok=True)
        for entry in package.record:
            source, target = package.absolute(entry.path), folder / entry.path
            if files.is_inside(entry.path) and os.path.lexists(source) and not os.path.lexists(target):
                files.link_or_copy(source, target)
    environment = inventory.environment
    argv = child.command(environment.executable, "-m", "rocm_sdk", "init")
    done = process.run(argv, _TIME_TO_EXPAND, {**environment.variables, "PYTHONPATH": str(folder)})
    if done.code != 0 or not (folder / ROCM_FOLDER).is_dir():
        fix = "It can take 20 GB. Free some space, or set GPU_SETUP_CACHE_DIR to a larger disk."
        evidence = text.excerpt(done.text) or done.ending
        raise InstallError("compiler-missing", "`rocm-sdk init` could not unpack AMD's compiler.", fix, evidence)


def _fill(entry: CachedToolkit, toolkit: Toolkit, inventory: Inventory, store: Store) -> None:
    entry.empty()
    place: Placer = _in_cuda if toolkit.backend == "cuda" else str
    try:
        tasks.parallel(lambda link: unpack(link, store, entry.files, place), toolkit.files, _AT_ONCE)
        if toolkit.backend == "rocm":
            _expand_rocm(entry.files, inventory)
    except BaseException:
        entry.empty()
        raise
    entry.seal(toolkit.label)


def into_cache(toolkit: Toolkit, inventory: Inventory, store: Store, reporter: Reporter) -> Path:
    """Returns the folder of its files. `inventory` has the torch that it is for."""
    entry = toolkits.find(store.cache, toolkit.cache_name)
    if entry is None:
        entry = CachedToolkit(store.cache.private(toolkits.PART, toolkit.cache_name))
        with store.holding(entry.folder, toolkit.label):
            if not entry.is_whole():  # another run may have filled it meanwhile
                reporter.status(f"Fetching {toolkit.label}", sum(map(store.bytes_to_fetch, toolkit.files)))
                _fill(entry, toolkit, inventory, store)
    entry.touch()
    return entry.files
