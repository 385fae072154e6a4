"""What a run opens and must close again: its reporter, scratch folder, index and engine."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from gpu_setup.cache import cache
from gpu_setup.cache.cache import Cache
from gpu_setup.cache.store import Store
from gpu_setup.engines import choose, pip, uv
from gpu_setup.engines.base import Engine
from gpu_setup.engines.choose import EngineChoice
from gpu_setup.engines.runner import Runner
from gpu_setup.engines.supervised import Supervised
from gpu_setup.environment.interpreter import Environment
from gpu_setup.index.index import Index
from gpu_setup.inputs.request import Request
from gpu_setup.model import Progress, Python
from gpu_setup.model.errors import from_os_error
from gpu_setup.model.progress import Reporter
from gpu_setup.net.client import Client
from gpu_setup.selection.target import Target
from gpu_setup.views import announce


@contextlib.contextmanager
def reporting(progress: Progress | None) -> Iterator[Reporter]:
    """The outermost block of a public function. The operating system's errors come out of it as ours."""
    reporter = Reporter(progress)
    try:
        reporter.status("Looking at this machine")
        yield reporter
    except OSError as error:
        raise from_os_error(error) from error
    finally:
        reporter.close()


def _using_cache(reporter: Reporter) -> AbstractContextManager[None]:
    return cache.in_use(lambda: reporter.notice("Waiting for another gpu-setup, which is emptying the cache."))


@contextlib.contextmanager
def scratch_folder(reporter: Reporter) -> Iterator[Path]:
    """For a run that changes no environment."""
    with (
        _using_cache(reporter),
        tempfile.TemporaryDirectory(dir=cache.scratch_parent(), ignore_cleanup_errors=True) as folder,
    ):
        yield Path(folder)


@contextlib.contextmanager
def open_index(request: Request, work: Path, reporter: Reporter) -> Iterator[Index]:
    with (
        contextlib.nullcontext() if request.sources.no_cache else _using_cache(reporter),
        _open_index(request, work, reporter) as index,
    ):
        yield index


@contextlib.contextmanager
def _open_index(request: Request, work: Path, reporter: Reporter) -> Iterator[Index]:
    """Whatever still runs in the background is cancelled when the block ends."""
    spare = work / "cache"
    kept = Cache(spare, spare) if request.sources.no_cache else cache.lasting(spare)
    if not (request.has_no_source or kept.is_writable()):
        reporter.notice(f"{cache.default_folder()} cannot be written, so no download is kept. See GPU_SETUP_CACHE_DIR.")
    client = Client(request.sources.access, threading.Event())
    client.learn([request.mirror or "", *request.sources.urls])
    addresses = (request.mirror, request.sources.index_url)  # the defaults are https
    expects_https = not request.sources.offline and any(not url or url.startswith("https:") for url in addresses)
    preparing = client.prepare_for_https() if expects_https else None
    try:
        yield Index(request.sources, Store(client, kept, reporter), choose.default_index, request.mirror)
    finally:
        client.cancel.set()
        if preparing:
            preparing.wait(1)


@contextlib.contextmanager
def _open_engine(
    choice: EngineChoice, environment: Environment, empty_for: Python | None, work: Path, index: Index
) -> Iterator[Engine]:
    store = index.store

    def make(chosen: EngineChoice) -> Engine:
        runner = Runner(
            chosen.name, environment, work, store.client.cancel, lambda: announce.engine(store.reporter, chosen)
        )
        return uv.Uv(runner, empty_for) if chosen.name == "uv" else pip.Pip(runner, empty_for)

    with uv.leaving_no_lock_file(environment):
        yield Supervised(choice, make)


def open_engine(request: Request, environment: Environment, work: Path, index: Index) -> AbstractContextManager[Engine]:
    """One that resolves against what the environment holds."""
    return _open_engine(choose.for_this_python(request.installer, request.sources), environment, None, work, index)


def open_engine_for_empty(
    request: Request, environment: Environment, target: Target, work: Path, index: Index
) -> AbstractContextManager[Engine]:
    """One that resolves for an empty environment of the target's Python."""
    if target.is_foreign:
        choice = choose.for_another_python(request.installer)
    else:
        choice = choose.for_this_python(request.installer, request.sources)
    return _open_engine(choice, environment, target.python, work, index)
