"""From the links of torch's build to its files in a new prefix. Nothing else knows how they get there.

Each wheel is downloaded whole and checked, and then the engine unpacks them all.
"""

import os
from pathlib import Path

from gpu_setup import files, journal, lock
from gpu_setup.engines.base import Engine
from gpu_setup.environment import damage
from gpu_setup.index.links import Link, from_path
from gpu_setup.index.store import Store
from gpu_setup.model import Event
from gpu_setup.tasks import parallel
from gpu_setup.transaction import prefix
from gpu_setup.transaction.bytecode import Precompiler
from gpu_setup.transaction.changes import Changes


def _unpack(wheels: list[Link], engine: Engine, unpacked_cache: Path) -> Path:
    folder = prefix.create(engine.work)
    engine.unpack(wheels, folder, unpacked_cache)
    return folder


def fetch_and_unpack(changes: Changes, store: Store, engine: Engine, precompiler: Precompiler) -> Path:
    def fetch(link: Link) -> Link:
        path = store.get(link)
        if link.project == "torch" and changes.precompile:
            precompiler.start(path, store.cache.folder("bytecode"), store.identity(link))
        return from_path(path, link.sha256 or files.sha256(path))

    wheels = parallel(fetch, changes.wheels, 4)
    store.reporter.emit(Event("detail", f"Unpacking with {engine.name}", ends_downloads=True))

    # uv links files out of its cache. From another disk it would copy them, and need the space on both.
    on_same_disk = os.stat(store.cache.root).st_dev == os.stat(engine.work).st_dev
    root = store.cache.root if on_same_disk else engine.work
    entry = files.folder(root / "unpacked" / store.identity(changes.wheels[0]))
    unpacked_cache = entry / "uv"
    with lock.held(str(entry)):
        if unpacked_cache.exists() and not changes.cache_is_suspect:
            folder = _unpack(wheels, engine, unpacked_cache)
            # An edit in any environment that shares these files shows up here.
            if not any(map(damage.is_altered, prefix.packages(folder))):
                return folder
        journal.remove(str(unpacked_cache))
        return _unpack(wheels, engine, unpacked_cache)
