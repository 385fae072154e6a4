"""What a run opens and must close again: its reporter, scratch folder, index and engine."""

import contextlib
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from gpu_setup.building.failure import explained
from gpu_setup.cache import cache
from gpu_setup.cache.cache import Cache
from gpu_setup.cache.store import Store
from gpu_setup.engines import choose, pip, uv
from gpu_setup.engines.base import Engine, SourceBuildFailure
from gpu_setup.engines.choose import EngineChoice
from gpu_setup.engines.runner import Runner
from gpu_setup.engines.supervised import Supervised
from gpu_setup.environment.interpreter import Environment
from gpu_setup.index.index import Index
from gpu_setup.inputs.request import Request
from gpu_setup.model import Progress
from gpu_setup.model.errors import from_os_error
from gpu_setup.model.progress import Reporter
from gpu_setup.net.client import Client
from gpu_setup.resolve import namesakes
from gpu_setup.selection.target import Target


@contextlib.contextmanager
def reporting(progress: Progress | None) -> Iterator[Reporter]:
    """The outermost block of a public function. The operating system's errors come out of it as ours."""
    reporter = Reporter(progress)
    try:
        reporter.status("Looking at this machine")
        yield reporter
    except OSError as error:
        raise from_os_error(error) from error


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
    with contextlib.nullcontext() if request.sources.no_cache else _using_cache(reporter):
        spare = work / "cache"
        kept = Cache(spare, spare) if request.sources.no_cache else cache.lasting(spare)
        if not (request.has_no_source or kept.is_writable()):
            folder = cache.default_folder()
            reporter.notice(f"{folder} cannot be written, so no download is kept. See GPU_SETUP_CACHE_DIR.")
        client = Client(request.sources.access)
        client.learn(
            [request.mirror or "", *request.sources.urls, *(publisher.url for publisher in request.publishers)]
        )
        yield Index(request.sources, Store(client, kept, reporter), reporter, choose.default_index, request.mirror)


@contextlib.contextmanager
def open_engine(
    request: Request,
    environment: Environment,
    target: Target,
    work: Path,
    reporter: Reporter,
    *,
    as_empty: bool = False,
) -> Iterator[Engine]:
    """One that resolves against what the environment holds, or `as_empty` for the target's Python.

    A build that fails inside the block comes out of it explained, with its log saved before `work` goes.
    """
    if target.is_foreign:
        choice = choose.for_another_python(request.installer)
    else:
        choice = choose.for_this_python(request.installer, request.sources)
    python = target.python if as_empty else None

    def make(chosen: EngineChoice) -> Engine:
        runner = Runner(chosen.name, environment, work, reporter, chosen.explanation)
        return uv.Uv(runner, python) if chosen.name == "uv" else pip.Pip(runner, python)

    with uv.leaving_no_lock_file(environment), namesakes.named_in_errors(request.requirements):
        try:
            yield Supervised(choice, make, reporter)
        except SourceBuildFailure as failure:
            raise explained(failure, target.machine, environment.python) from None
