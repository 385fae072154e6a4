"""Carries a choice into an environment: everything is fetched and staged first, and then swapped in at once."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpu_setup import files, journal, lock, text
from gpu_setup.environment import interpreter, packages
from gpu_setup.environment.inventory import Inventory
from gpu_setup.environment.packages import Distribution
from gpu_setup.errors import InstallError
from gpu_setup.installer import hook, moves, room, solve
from gpu_setup.installer.bytecode import Precompiler
from gpu_setup.installer.stack import Package
from gpu_setup.installer.stage import Stage
from gpu_setup.model import Event
from gpu_setup.net.links import Link, from_path
from gpu_setup.tasks import Task, parallel
from gpu_setup.workflows.choose import Choice
from gpu_setup.workflows.session import Session


@contextlib.contextmanager
def exclusive(session: Session) -> Iterator[None]:
    """Holds the environment, whole at the start and tidy at the end."""
    environment = session.environment
    interpreter.check_changeable(environment)
    environment.site.mkdir(parents=True, exist_ok=True)
    home = str(environment.home)
    with lock.held(
        str(environment.site), lambda: session.notice("Waiting for another gpu-setup in this environment."), True
    ):
        try:
            if journal.recover(home):
                session.notice("An earlier install was cut off; what it had begun is undone.")
        except journal.UnreadableJournal as error:
            fix = f"Upgrade gpu-setup; or delete {home} and run `gpu-setup install --reinstall`."
            raise InstallError("interrupted-install", f"An earlier install cannot be undone: {error}.", fix) from None
        try:
            yield
        finally:
            journal.recover(home)


class Transaction:
    """A context manager: nothing of it still writes to the stage once it has ended."""

    def __init__(self, session: Session, inventory: Inventory) -> None:
        self._session, self._inventory = session, inventory
        self.stage = Stage(session.environment, session.work)
        self._everyday: Task[None] | None = None
        self._precompiler: Precompiler | None = None

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self._session.cancel.set()
        if self._everyday:
            self._everyday.wait()
        if self._precompiler:
            self._precompiler.wait()

    def _fetch(self, package: Package) -> Link:
        session, store = self._session, self._session.store
        path = store.get(package.link)
        if package.name == "torch" and not session.options.no_verify:
            kept = store.cache.folder("bytecode") / f"{store.identity(package.link)}.{session.environment.cache_tag}"
            self._precompiler = Precompiler(session.environment, path, kept, session.work, session.cancel)
        return from_path(path, package.link.sha256 or files.sha256(path))

    def _unpack(self, stack: list[Package], wheels: list[Link], distrust_cache: bool) -> None:
        session, store, engine = self._session, self._session.store, self._session.engine()
        session.emit(Event("detail", f"Unpacking with {engine.name}"))
        # uv links files out of its cache. From another disk it would copy them, and need room on both.
        same_disk = os.stat(store.cache.root).st_dev == os.stat(session.work).st_dev
        unpacked = (store.cache.root if same_disk else session.work) / "unpacked" / store.identity(stack[0].link)
        with lock.held(str(files.folder(unpacked))):
            if distrust_cache:
                journal.remove(str(unpacked / "uv"))
            reused = (unpacked / "uv").exists()
            engine.unpack(wheels, self.stage.prefix, unpacked / "uv")
            if reused and self.stage.damage([package.name for package in stack]):
                journal.remove(str(unpacked / "uv"))
                self.stage = Stage(session.environment, session.work)
                engine.unpack(wheels, self.stage.prefix, unpacked / "uv")

    def fill(self, choice: Choice, distrust_cache: bool) -> None:
        """`distrust_cache` is for damaged files, which are hard links to the cache's and so damaged there too."""
        session, stack = self._session, list(choice.stack.values())
        if download := room.check(session.store, [package.link for package in stack], session.work, unpack=True):
            session.step("Fetch", text.size(download))
        everyday, engine = Stage(session.environment, session.work), session.engine()
        if lines := solve.lines(session.demand, choice.picks):
            self._everyday = Task(lambda: engine.stage(lines, everyday.prefix))
        if stack:
            self._unpack(stack, parallel(self._fetch, stack, 4), distrust_cache)
        if self._precompiler:
            self._precompiler.deliver(self.stage.site)
        if self._everyday:
            self._everyday.result()
        self.stage.absorb(everyday)

    def _leaving(self, choice: Choice | None, arriving: list[Distribution]) -> set[str]:
        inventory, names = self._inventory, {package.name for package in arriving}
        if not choice or choice.keep:
            return names
        old = set(inventory.stack) - names
        needed = inventory.wanted_by_others(old | names)
        needed |= {packages.name_of(r) for p in arriving if p.name not in choice.stack for r in p.requires}
        needed |= {line.name for line in self._session.demand.others if line.name}
        # Spare runtimes of an even earlier build go too where they sit on the new one's files.
        site, staged = str(self._session.environment.site), len(str(self.stage.site))
        new_files = {site + path[staged:] for p in arriving if packages.is_vendor_name(p.name) for path in p.paths}
        in_the_way = {package.name for package in inventory.leftovers if package.paths & new_files}
        tritons = set(filter(packages.is_triton, inventory.by_name)) if any(map(packages.is_triton, names)) else set()
        return names | (old - needed) | in_the_way | tritons

    def commit(
        self, choice: Choice | None, texts: Mapping[Path, str | None], remove: frozenset[str] = frozenset()
    ) -> list[str]:
        """`texts` are files of our own to write or delete. Returns the packages removed and not replaced."""
        environment, stage = self._session.environment, self.stage
        arriving = stage.distributions()
        names = self._leaving(choice, arriving) | remove
        own = [package for package in self._inventory.everything if package.site in environment.own_sites]
        leaving, staying = ([p for p in own if (p.name in names) is goes] for goes in (True, False))
        stage.settle(arriving, choice.stack if choice else ())
        stage.add_files(texts)
        if self._precompiler:
            self._precompiler.wait()
        journal.commit(str(environment.home), moves.plan(environment, stage.site, stage.elsewhere, leaving, staying))
        return sorted({package.name for package in leaving} - {package.name for package in arriving} - {hook.PROJECT})
