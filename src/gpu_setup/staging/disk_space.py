"""Checks, before anything is downloaded, that every disk involved has enough space."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from gpu_setup import text
from gpu_setup.cache.store import Store
from gpu_setup.model.errors import InstallError
from gpu_setup.net.links import Link
from gpu_setup.net.remote_zip import NoRange
from gpu_setup.system.tasks import parallel

_AT_MOST = 10
"""No wheel of torch unpacks to more times its size. With that much free, nothing needs measuring."""
_USUALLY = 3.7
_BLOCK = 4096


def _unpacked(store: Store, link: Link) -> int:
    try:
        with store.peek(link) as archive:
            return sum(math.ceil(member.file_size / _BLOCK) * _BLOCK for member in archive.infolist())
    except NoRange:
        return int(store.size(link) * _USUALLY)


def _check(store: Store, download: int, destination: Path, at_destination: int) -> None:
    needs = [(destination, at_destination), (store.cache.folder("wheels"), download)]
    for folder, _ in needs:
        on_disk = [(other, size) for other, size in needs if size and os.stat(other).st_dev == os.stat(folder).st_dev]
        free = shutil.disk_usage(folder).free
        if free < sum(size for _, size in on_disk):
            amounts = " and ".join(f"{text.size(size)} in {other}" for other, size in on_disk)
            message = f"Not enough disk space: this needs {amounts}, and that disk has {text.size(free)} free."
            fix = "Free some (see `gpu-setup cache list`), or set GPU_SETUP_CACHE_DIR to another disk."
            raise InstallError("no-space", message, fix)


def check_for_download(store: Store, wheels: Sequence[Link], destination: Path) -> int:
    """For the wheels in the cache, and a copy of each in `destination`. Returns the bytes to download."""
    total = sum(parallel(store.size, wheels))
    download = sum(map(store.bytes_to_fetch, wheels))
    _check(store, download, destination, total)
    return download


def check_for_install(store: Store, wheels: Sequence[Link], destination: Path, *, may_link: bool) -> int:
    """For the wheels in the cache, and their files in `destination`. Returns the bytes to download."""
    if not wheels:
        return 0
    cached = dict(zip(wheels, parallel(store.unpacked_members, wheels), strict=True))
    packed = [link for link, members in cached.items() if not members]
    total, download = sum(parallel(store.size, packed)), sum(map(store.bytes_to_fetch, packed))
    copied = 0
    if not (may_link and os.stat(store.cache.folder("unpacked")).st_dev == os.stat(destination).st_dev):
        copied = sum(member.size for members in cached.values() for member in members or ())
    if shutil.disk_usage(destination).free < download + copied + total * _AT_MOST:
        total = sum(parallel(lambda link: _unpacked(store, link), packed))
    _check(store, download, destination, total + copied)
    return download
