"""From the links of torch's build to its files in new prefixes. Nothing else knows how they get there.

A wheel is unpacked into the stage while it arrives, and nothing in it runs before its hash has passed. The cache keeps
one copy of it: its files where they can be hard links to the stage's, and otherwise the wheel itself.
"""

from dataclasses import dataclass
from pathlib import Path

from gpu_setup.cache.store import Store
from gpu_setup.cache.unpacked import Label, Member, Unpacked
from gpu_setup.catalog.packages import has_trait
from gpu_setup.changes.changes import Changes
from gpu_setup.engines import prefix
from gpu_setup.environment.interpreter import Environment
from gpu_setup.model.progress import Reporter
from gpu_setup.net import hashes
from gpu_setup.net.download import Corrupt, damaged
from gpu_setup.net.links import Link
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.staging import bytecode, layout, sharing
from gpu_setup.staging.extract import extract
from gpu_setup.system.tasks import parallel

WHEELS_AT_ONCE = 3
"""Each takes its own size on disk until it is unpacked."""


@dataclass(frozen=True)
class _Files:
    folder: Path
    """A prefix, in whose site-packages they lie."""
    members: list[Member]


@dataclass(frozen=True)
class Unpacker:
    changes: Changes
    environment: Environment
    store: Store
    reporter: Reporter

    def _from_cache(self, link: Link) -> _Files | None:
        kept, changes = self.store.unpacked(link, self.changes.hashes.get(link.project, ())), self.changes
        if kept is None:
            return None
        folder, mode = prefix.create_with_site(self.environment), sharing.new_file_mode(self.environment.work)
        members = kept.restore(
            prefix.site(folder), mode, may_link=changes.may_link, is_suspect=changes.cache_is_suspect
        )
        if members is None:
            self.reporter.notice(
                f"The cache's files of {link.project} were changed, so its wheel is needed again. Other environments "
                "that share those files keep the change."
            )
            return None
        return _Files(folder, members)

    def _extracted(self, wheel: PartialFile) -> _Files:
        folder = prefix.create_with_site(self.environment)
        return _Files(folder, extract(wheel, prefix.site(folder)))

    def _from_wheel(self, link: Link, entry: Path) -> _Files:
        with self.store.reading(link, self._extracted) as (wheel, written):
            known = hashes.check(wheel, self.changes.hashes.get(link.project, ()), link.sha256)
            label = Label(link.filename, sum(member.size for member in written.members), known)
            may_keep = self.changes.may_link and self.store.cache.lasts(entry)
            is_unpacked = may_keep and Unpacked(entry).fill(label, prefix.site(written.folder), written.members)
            if not link.path:
                self.store.release(wheel, is_unpacked=is_unpacked)
        return written

    def _package(self, link: Link) -> Path:
        identity = self.store.identity(link)
        entry = self.store.cache.private("unpacked", identity)
        with self.store.holding(entry, link.project):
            written = self._from_cache(link) or self._from_wheel(link, entry)
        try:
            is_requested = link.project in self.changes.requested or not has_trait(link.project, "runtime")
            layout.arrange(written.folder, link.project, written.members, self.environment, is_requested=is_requested)
        except Corrupt as problem:
            raise damaged(link, problem) from None
        if link.project == "torch" and self.changes.precompile:
            kept_in = self.store.cache.private("bytecode", identity)
            bytecode.prepare_torch(prefix.site(written.folder), kept_in, self.environment)
        return written.folder

    def run(self) -> list[Path]:
        """A prefix for each of the wheels, in their order.

        torch is taken first, to be compiled while the rest arrives, and then the largest, so that little is left to
        unpack after the last byte.
        """
        wheels = self.changes.wheels
        in_turn = sorted(wheels, key=lambda link: (link.project != "torch", -self.store.bytes_to_install(link)))
        folders = dict(zip(in_turn, parallel(self._package, in_turn, WHEELS_AT_ONCE), strict=True))
        return [folders[link] for link in wheels]
