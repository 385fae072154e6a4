"""What one run needs, each part made when first used so that a run which changes nothing stays quick."""

import contextlib
import errno
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gpu_setup import files, journal
from gpu_setup.catalog.live import Live
from gpu_setup.environment import interpreter, requirements, settings
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.settings import Settings
from gpu_setup.errors import GpuSetupError, InputError, InstallError, TargetError
from gpu_setup.host import Host, user_variables
from gpu_setup.installer import bundle, demand, pip, uv
from gpu_setup.installer.engine import Engine, Setup, no_space
from gpu_setup.model import Event, Progress, Python
from gpu_setup.net import cache
from gpu_setup.net.client import Client, host_of, refusal
from gpu_setup.net.links import local_path
from gpu_setup.net.listing import Listings, Source
from gpu_setup.net.store import Store
from gpu_setup.tasks import Task
from gpu_setup.text import numbers
from gpu_setup.workflows import target
from gpu_setup.workflows.options import Options

_OLDEST_GLIBC = "2.28"
"""The oldest that current torch wheels take."""


class Session:
    def __init__(self, options: Options, progress: Progress | None, host: Host | None, changes: bool) -> None:
        """`changes` says that the environment is to be changed, and so must exist and may hold our work."""
        self.options, self.changes = options, changes
        self.host = host or Host()
        self.variables = user_variables()
        self.cancel = threading.Event()
        self.cleanup = contextlib.ExitStack()
        self.fresh = False
        """Whether to solve for an empty environment, whatever the real one holds."""
        self.fallback_index: str | None = None
        self._progress, self._said = progress, set[Event]()
        self._lock = threading.RLock()
        self._target = Task(lambda: target.find(options, self.host))

    def emit(self, event: Event) -> None:
        """Callers hear of one event at a time, though it may come from any thread."""
        with self._lock:
            if self._progress and not self.cancel.is_set() and event not in self._said:
                if event.kind != "download":
                    self._said.add(event)
                self._progress(event)

    def step(self, label: str, message: str) -> None:
        self.emit(Event("step", message, label))

    def notice(self, message: str) -> None:
        self.emit(Event("notice", message))

    @cached_property
    def target(self) -> target.Target:
        return self._target.result()

    @cached_property
    def environment(self) -> Environment:
        try:
            return interpreter.describe(interpreter.locate(self.options.python, self.variables), self.variables)
        except TargetError:
            if self.changes or self.options.python:
                raise
            return interpreter.describe(Path(sys.executable), self.variables)

    @cached_property
    def python(self) -> Python:
        """The Python to choose for: the environment's, unless the options describe another."""
        own, machine, options = self.environment.python, self.target.machine, self.options
        platform = options.platform or (machine.platform if machine.declared else own.platform)
        python = own if platform == own.platform else Python(own.minor, platform)
        version = options.python_version
        if options.machine and self.fresh and not options.python:
            version = version or machine.python_version
        if version and version != own.abi:
            python = Python(version.rstrip("t"), platform, python.os_version, version.endswith("t"))
        system = machine.os_version if machine.os == "macos" else machine.glibc if options.machine else None
        if self.fresh and machine.declared and machine.os == "linux" and not system:
            system = _OLDEST_GLIBC  # the other machine's is not known, and may be older than ours
        if self.changes:  # it must also import here
            system = min(filter(None, (system, own.os_version)), key=numbers, default=None)
        return replace(python, os_version=system) if system and platform == machine.platform else python

    @property
    def is_foreign(self) -> bool:
        own = self.environment.python
        return (self.python.platform, self.python.abi) != (own.platform, own.abi)

    @cached_property
    def mirror(self) -> str | None:
        if not self.options.mirror:
            return None
        url = settings.check_url(self.options.mirror, "--mirror")
        if (path := local_path(url)) and not path.is_dir():
            raise InputError("url-invalid", f"--mirror {url} is neither a URL nor a folder.", "Begin it with https://.")
        return path.as_uri() if path else url.rstrip("/")

    @cached_property
    def _configured(self) -> Settings:
        return settings.read(self.environment.prefix, self.variables)

    def _fetch(self, url: str) -> bytes:
        if self.options.offline:
            raise InputError("requirements-unreadable", f"{url} cannot be read offline.", "Give a local copy.")
        client = Client(self._configured.access)
        response = client.open(url)
        if response.status_code != 200:
            raise refusal(url, response.status_code)
        return client.read(response, files.MAX_TEXT)

    @cached_property
    def request(self) -> requirements.Request:
        reader = requirements.Reader(self.variables, self._fetch)
        reader.add_arguments(self.options.packages)
        for path in self.options.requirements:
            reader.add_file(os.fspath(path))
        for path in (*self.options.constraints, *self._configured.constraints):
            reader.add_file(os.fspath(path), constraint=True)
        return reader.request

    @cached_property
    def demand(self) -> demand.Demand:
        found = demand.sort(self.request, interpreter.markers(self.python))
        if found.set_aside:
            count = len(found.set_aside)
            self.notice(f"Ignoring {count} pin(s) such as {found.set_aside[0].text}: each torch build names its own.")
        return found

    @cached_property
    def find_links(self) -> list[str]:
        places = [settings.check_url(os.fspath(place), "--find-links") for place in self.options.find_links]
        for path in filter(None, map(local_path, places)):
            if not path.exists():
                raise InputError("url-invalid", f"--find-links {path} does not exist.", "Check the path.")
        return places

    @cached_property
    def bundles(self) -> dict[Path, bundle.Manifest]:
        found = {path: bundle.read(path) for path in map(local_path, self.find_links) if path and path.is_dir()}
        manifests = {path: manifest for path, manifest in found.items() if manifest}
        for path, manifest in manifests.items():
            if self.options.offline or (
                manifest.platform == self.python.platform and manifest.python == self.python.abi
            ):
                bundle.check(path, manifest, self.python)
        return manifests

    @cached_property
    def settings(self) -> Settings:
        given = [(name, value) for name, value in self.request.options if not settings.is_vendor_index(value)]
        if len(given) < len(self.request.options):
            self.notice("Ignoring the PyTorch index named in the requirements: the build decides the index.")
        found = settings.with_options(self._configured, [*given, *(("find-links", url) for url in self.find_links)])
        if self.bundles and self.options.offline:
            found = replace(found, find_links=tuple(self.find_links), no_index=True)
        found = replace(found, no_cache=found.no_cache or self.options.no_cache)
        return _within_reach(found, lambda url: bool(local_path(url)), False) if self.options.offline else found

    @cached_property
    def work(self) -> Path:
        """A folder for this run alone: beside the environment that it changes, else in the cache, else temporary."""
        kept = cache.Cache(cache.default_folder())
        if self.changes:
            folder = self.environment.home / journal.WORK
            folder.mkdir(parents=True, exist_ok=True)
            return folder
        folder = Path(tempfile.mkdtemp(dir=kept.folder("tmp") if kept.is_writable() else None))
        self.cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    @cached_property
    def store(self) -> Store:
        kept = cache.Cache(cache.default_folder())
        if self.settings.no_cache or not kept.is_writable():
            kept = cache.Cache(self.work / "cache")
        found = self.settings
        client = Client(found.access, self.cancel)
        client.learn(
            filter(None, (self.mirror, found.index_url, *found.extra_index_urls, *found.uv_indexes, *found.find_links))
        )
        return Store(client, kept, self.emit)

    @cached_property
    def listings(self) -> Listings:
        return Listings(self.store.client)

    @cached_property
    def live(self) -> Live:
        return Live(self.listings, self.store, self.python, self.mirror)

    @cached_property
    def default_index(self) -> str | None:
        return self.settings.index_url or uv.default_index() or pip.default_index()

    def own_sources(self) -> list[Source]:
        """Those of the user's pip and uv, --find-links first."""
        found = self.settings
        indexes = () if found.no_index else (*found.uv_indexes, *found.extra_index_urls, self.default_index)
        return [Source(url, flat=True) for url in found.find_links] + [Source(url) for url in indexes if url]

    def _engine_settings(self) -> Settings:
        """uv gives up on a source that is down, and pip waits for it once a package; so leave those out."""
        found, down = self.settings, self.listings.down
        if not down:
            return found
        default_up = host_of(self.default_index or "") not in down
        # uv consults its indexes in order, so skipping a private one would send its names to a public one.
        if default_up and any(host_of(url) in down for url in found.uv_indexes):
            return found
        if not default_up and self.fallback_index and not found.no_index:
            found = replace(found, extra_index_urls=(*found.extra_index_urls, self.fallback_index))
        return _within_reach(found, lambda url: host_of(url) not in down, default_up)

    def engine(self) -> Engine:
        found, chosen = self._engine_settings(), self.options.installer
        if self.is_foreign:
            if not uv.find():
                raise InstallError(
                    "engine-missing", "Solving for another platform or Python takes uv.", "pip install uv"
                )
            if chosen == "pip":
                self.notice("Solving with uv: pip cannot evaluate requirements for another platform or Python.")
            chosen = "uv"
        elif chosen != "pip" and not uv.find():
            self.notice("Using pip, because uv is not installed.")
            chosen = "pip"
        elif chosen is None and found.pip_only:
            self.notice(f"Using pip, because uv has no equal of your pip setting {found.pip_only[0]}.")
            chosen = "pip"
        stray = self.environment.prefix / ".lock"
        if chosen != "pip" and self.environment.is_venv and not stray.exists() and os.access(stray.parent, os.W_OK):
            self.cleanup.callback(stray.unlink, missing_ok=True)  # uv leaves it even after a dry run
        trust = self.store.client.system_trust
        setup = Setup(
            self.environment.executable,
            self.python,
            self.fresh,
            found,
            self.options.offline,
            trust,
            self.variables,
            self.work,
            self.cancel,
        )
        return pip.Pip(setup) if chosen == "pip" else uv.Uv(setup)


def _within_reach(found: Settings, reachable: Callable[[str], bool], default_up: bool) -> Settings:
    extras = tuple(filter(reachable, found.extra_index_urls))
    uvs = tuple(filter(reachable, found.uv_indexes))
    found = replace(
        found, find_links=tuple(filter(reachable, found.find_links)), extra_index_urls=extras, uv_indexes=uvs
    )
    if reachable(found.index_url) if found.index_url else default_up:
        return found
    if not (extras or uvs):
        return replace(found, no_index=True)
    return replace(found, index_url=(*uvs, *extras)[-1], index_is_uvs=False, extra_index_urls=extras[:-1])


@contextlib.contextmanager
def running(options: Options | None, progress: Progress | None, host: Host | None, changes: bool) -> Iterator[Session]:
    """A session whose background work ends with it, and whose operating-system errors come out as ours."""
    session = Session(options or Options(), progress, host, changes)
    with session.cleanup:
        try:
            yield session
        except OSError as error:
            raise _from_os(error) from error
        finally:
            session.cancel.set()


def _from_os(error: OSError) -> GpuSetupError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        return no_space(os.path.dirname(error.filename or "") or "the cache or the environment")
    if getattr(error, "winerror", None) in (5, 32, 33):
        fix = "Close every Python, notebook and editor that uses this environment, and run the command again."
        return InstallError("files-locked", f"Another program has {error.filename} open.", fix)
    return InstallError(
        "os-error",
        f"{error.strerror or error}: {error.filename or ''}".rstrip(": ") + ".",
        "Check that path and its permissions.",
    )
