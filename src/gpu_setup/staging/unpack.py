"""From the links of torch's build to its files in a new prefix. Nothing else knows how they get there.

A wheel is unpacked into the stage while it arrives, and nothing in it runs before its hash has passed. The cache keeps
one copy of it: its files where they can be hard links to the stage's, and otherwise the wheel itself.
"""

import contextlib
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from gpu_setup.cache import cache
from gpu_setup.cache.store import Store
from gpu_setup.cache.unpacked import Label, Member, Part, Unpacked
from gpu_setup.catalog.packages import has_trait
from gpu_setup.changes.changes import Changes
from gpu_setup.engines import prefix
from gpu_setup.environment.interpreter import Environment
from gpu_setup.net import hashes
from gpu_setup.net.allowance import Allowance
from gpu_setup.net.download import Corrupt, damaged
from gpu_setup.net.links import Link
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.staging import layout, sharing
from gpu_setup.staging.bytecode import Precompiler
from gpu_setup.staging.extract import Extraction
from gpu_setup.staging.write_behind import WriteBehind
from gpu_setup.system import files
from gpu_setup.system.tasks import Task, give_way, parallel

_SMALL = 12 << 20
"""A wheel up to this size costs more in round trips than in bytes, so it does not wait for a turn."""
_MUCH = 400 << 20
"""With fewer bytes to fetch after a wheel, writing it out would go on into the check."""


@dataclass(frozen=True)
class _Files:
    folder: Path
    """A prefix, in whose site-packages they lie."""
    members: list[Member]
    """All of the wheel's."""
    is_whole: bool = True


def _is_header(member: Member) -> bool:
    """Two thirds of torch's files, which its import does without."""
    return member.name.startswith("torch/include/")


def _is_late(link: Link) -> bool:
    """triton is large, and torch looks for it only at the end of its import."""
    return has_trait(link.project, "triton")


def _by_need(link: Link, size: int) -> tuple[bool, bool, int]:
    """torch first, to be compiled while the rest comes; then by size, so little is left after the last byte."""
    return _is_late(link), link.project != "torch", -size


def allowance_for(changes: Changes, environment: Environment, store: Store) -> Allowance:
    """There is none where the cache keeps wheels packed, nor after a cut, so that the cost of cuts does not add up."""
    sizes = {link: size for link in changes.wheels if (size := store.bytes_to_install(link))}
    if sizes and not store.cache.lasts(store.cache.folder("wheels")):
        return Allowance(math.inf)
    if not sizes or not changes.may_link or store.cache.is_shared() or any(map(store.is_partly_fetched, sizes)):
        return Allowance()
    can_link = files.can_link(environment.work, store.cache.folder(cache.TEMPORARY))
    return Allowance.of_download(sum(sizes.values())) if can_link else Allowance()


@dataclass(frozen=True)
class Unpacker:
    changes: Changes
    environment: Environment
    store: Store
    precompiler: Precompiler
    allowance: Allowance
    write_behind: WriteBehind = field(default_factory=WriteBehind)

    @cached_property
    def _mode(self) -> int:
        return sharing.new_file_mode(self.environment.work)

    @cached_property
    def _sizes(self) -> dict[Link, int]:
        """The bytes that each wheel had to fetch at the start, in the order of need."""
        sizes = {link: self.store.bytes_to_install(link) for link in self.changes.wheels}
        return {link: sizes[link] for link in sorted(sizes, key=lambda link: _by_need(link, sizes[link]))}

    def _bytes_after(self, link: Link) -> int:
        wheels = list(self._sizes)
        later = wheels[wheels.index(link) + 1 :]
        return sum(self._sizes[wheel] for wheel in later)

    def _precompile(self, link: Link, folder: Path) -> None:
        if link.project == "torch" and self.changes.precompile:
            self.precompiler.start(prefix.site(folder), self.store.cache.private("bytecode", self.store.identity(link)))

    def _from_cache(self, link: Link, part: Part, on_modules: Callable[[Path], None]) -> _Files | None:
        kept, changes = self.store.unpacked(link, self.changes.hashes.get(link.project, ())), self.changes
        if kept is None:
            return None
        folder = prefix.create_with_site(self.environment)
        site = prefix.site(folder)
        members = kept.restore(site, part, self._mode, may_link=changes.may_link, is_suspect=changes.cache_is_suspect)
        if members is None:
            self.store.reporter.notice(
                f"The cache's files of {link.project} were changed, so its wheel is needed again. Other environments "
                "that share those files keep the change."
            )
            return None
        on_modules(folder)
        return _Files(folder, members, all(map(part, members)))

    def _from_wheel(self, link: Link, rank: int, kept: Unpacked | None, on_modules: Callable[[Path], None]) -> _Files:
        has_much_after_it = self._bytes_after(link) > _MUCH

        def on_file(number: int, path: str, file: os.stat_result) -> None:
            if kept:
                kept.add(number, path, file.st_mtime_ns)
            if has_much_after_it:
                self.write_behind.add(path, file.st_size)

        def extract(arrival: PartialFile) -> _Files:
            folder = prefix.create_with_site(self.environment)
            if kept:
                kept.begin()
            extraction = Extraction(arrival, prefix.site(folder), on_file, lambda: on_modules(folder))
            return _Files(folder, extraction.run())

        pinned = self.changes.hashes.get(link.project, ())
        allowance = Allowance() if hashes.needs_file(pinned, link.sha256) else self.allowance
        with self.store.reading(link, extract, rank, allowance) as (wheel, written):
            known = hashes.check(wheel, pinned, link.sha256)
            label = Label(link.filename, sum(member.size for member in written.members), known)
            is_unpacked = kept is not None and kept.seal(label, written.members)
            if not link.path:
                self.store.release(wheel, is_unpacked=is_unpacked)
        return written

    def _files(self, link: Link, rank: int, part: Part, on_modules: Callable[[Path], None]) -> _Files:
        """`part` of them, or all."""
        entry = self.store.cache.private("unpacked", self.store.identity(link))
        kept = Unpacked(entry) if self.changes.may_link and self.store.cache.lasts(entry) else None
        with self.store.holding(entry, link):
            try:
                return self._from_cache(link, part, on_modules) or self._from_wheel(link, rank, kept, on_modules)
            finally:
                if kept and not kept.label():
                    with contextlib.suppress(OSError):
                        kept.empty()

    def _finish(self, link: Link, written: _Files) -> None:
        if not written.is_whole:
            prefix.merge(self._files(link, 0, _is_header, lambda _: None).folder, written.folder)
        try:
            is_requested = link.project in self.changes.requested or not has_trait(link.project, "runtime")
            layout.arrange(written.folder, link.project, written.members, self.environment, is_requested=is_requested)
        except Corrupt as problem:
            raise damaged(link, problem) from None

    def _package(self, link: Link, rank: int, put_off: Callable[[Callable[[], None]], None]) -> Path:
        """What is left to do for torch, once it can be imported, is put off until the import runs."""
        written = self._files(link, rank, lambda member: not _is_header(member), partial(self._precompile, link))
        if link.project == "torch":
            self.precompiler.keep()
        if link.project == "torch" and not any(".data/" in member.name for member in written.members):
            put_off(partial(self._finish, link, written))
        else:
            self._finish(link, written)
        return written.folder

    def _by_start(self, link: Link, size: int) -> tuple[bool, int]:
        """A late wheel is to end with the import: on a slow link it starts before the last others, else after all."""
        if _is_late(link):
            size = size // 8 if self.store.connections.is_link_the_limit else 0
        return link.project != "torch", -size

    def start(self) -> "Unpacking":
        sizes, wheels = self._sizes, list(self._sizes)
        small = [link for link in wheels if 0 < sizes[link] <= _SMALL and link.project != "torch"]
        others = [link for link in wheels if link not in small]
        folders: list[Path | None] = [None] * len(wheels)
        early_count, early_are_done = sum(not _is_late(link) for link in wheels), threading.Event()
        put_off: list[Callable[[], None]] = []
        choosing, second_turn = threading.Lock(), contextlib.ExitStack()
        if any(link.project == "torch" for link in others):  # it is compiled as well, and so keeps two cores busy
            second_turn.enter_context(self.store.connections.wheel())

        def unpack(link: Link) -> None:
            place = wheels.index(link)
            folders[place] = self._package(link, -1 if link in small else place, put_off.append)
            if all(folders[:early_count]):
                self.write_behind.stop()
                early_are_done.set()

        def next_in_turn() -> None:
            with self.store.connections.wheel():
                with choosing:
                    link = min(others, key=lambda link: self._by_start(link, sizes[link]))
                    others.remove(link)
                    is_last = not others
                if is_last and _is_late(link):
                    give_way()  # to the import, which can use one core alone and so must have it
                with second_turn if link.project == "torch" else contextlib.nullcontext():
                    unpack(link)

        def all_small() -> None:
            for link in small:
                unpack(link)

        def run() -> None:
            jobs = [all_small, *[next_in_turn] * len(others)]
            self.write_behind.start()
            try:
                parallel(lambda job: job(), jobs, self.store.connections.most_wheels + 1)
            finally:
                self.write_behind.stop()
                early_are_done.set()

        return Unpacking(Task(run), folders, early_count, early_are_done, put_off)


@dataclass(frozen=True)
class Unpacking:
    task: Task[None]
    _folders: list[Path | None]
    _early_count: int
    _early_are_done: threading.Event
    _put_off: list[Callable[[], None]]

    def early(self) -> list[Path]:
        """Waits for the prefixes of the wheels that `import torch` needs, torch's first."""
        while not self._early_are_done.wait(0.1):  # Windows delivers Ctrl-C only between waits
            pass
        if not all(self._folders[: self._early_count]):
            self.task.result()
        return list(filter(None, self._folders[: self._early_count]))

    def late(self) -> list[Path]:
        """Completes torch's prefix, and waits for those that `early` left out."""
        for finish in self._put_off:
            finish()
        self.task.result()
        return list(filter(None, self._folders[self._early_count :]))
