"""What could be given up so that a package works, in the order of the policy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpu_setup.catalog import stack
from gpu_setup.compat.judge import judge
from gpu_setup.compat.model import Compromise, Conflict, GpuPackage
from gpu_setup.model import Build
from gpu_setup.net.links import Link
from gpu_setup.resolve.compromise.completion import public
from gpu_setup.resolve.compromise.examiner import Examination, Examiner
from gpu_setup.resolve.compromise.makers import Makers
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build.vendor_resolver import accepts_torch
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers

_MOST_RELEASES = 16
_READ_AT_ONCE = 4


@dataclass(frozen=True)
class Choices:
    """For one conflict of one resolution."""

    conflict: Conflict
    resolution: Resolution
    found: Examination
    builds: Sequence[Build]
    """Those that torch may give way to."""
    may_move: bool
    """Whether the package may change its release."""
    solver: Solver
    examiner: Examiner
    makers: Makers

    def _works(self, package: GpuPackage, build: Build) -> bool:
        around = self.examiner.with_symbols(self.found.beside(build), self.resolution, package)
        conflict = judge(package, around)
        return conflict is None or conflict.kind == "runtime-missing"

    def _builds_for(self, package: GpuPackage) -> list[Build]:
        current, builds = self.resolution.build, self.builds
        is_in_table = any(facts.torch for facts in stack.facts(package.name, package.version, current.platform))
        if (
            self.conflict.kind == "symbols" and not is_in_table
        ):  # the stable ABI only grows; of the rest nothing is known
            builds = [build for build in builds if numbers(build.version)[:2] > numbers(current.version)[:2]]
        return [build for build in builds if build.name != current.name and self._works(package, build)]

    def _builds_with_ready_wheel(self, package: GpuPackage) -> list[Build]:
        def has_wheel(build: Build) -> bool:
            return bool(self.makers.in_place_of(package, build, self.resolution))

        builds = self._builds_for(package)
        # One alone first, so that a host which is down is waited for only once.
        verdicts = [*map(has_wheel, builds[:1]), *parallel(has_wheel, builds[1:])]
        return [build for build, verdict in zip(builds, verdicts, strict=True) if verdict]

    def _giving_way(self) -> Iterator[Compromise]:
        package = self.conflict.package
        if self.conflict.is_harmless or self.conflict.kind == "runtime-missing":
            return
        if package.is_source and self.makers.may_have(package) and (ready := self._builds_with_ready_wheel(package)):
            yield self._compromise(None, ready)
        if self.conflict.kind != "no-ready-wheel" and (builds := self._builds_for(package)):
            yield self._compromise(None, builds)

    def _compromise(self, version: str | None, builds: Sequence[Build] | None) -> Compromise:
        names = None if builds is None else frozenset(build.name for build in builds)
        return Compromise(self.conflict, self.resolution.build, version, names)

    def _other_releases(self) -> list[Link]:
        """A wheel of each, newest first, without those that the table rules out."""
        package, build = self.conflict.package, self.resolution.build
        from_makers = [link for link, _ in self.makers.wheels(package.name, "", build, self.resolution)]
        listed = self.solver.source_packages.listed(package.name, SpecifierSet(f">={package.entry.no_older_than}"))
        is_installed = package.name not in self.resolution.versions
        by_release: dict[Version, Link] = {}
        for link in (*from_makers, *listed):
            release, present = Version(link.version.public), Version(public(package.version) or "0")
            if link.is_wheel and (release < present or (is_installed and release > present)):
                by_release.setdefault(release, link)
        links = [by_release[release] for release in sorted(by_release, reverse=True)]
        links = list(filter(self.solver.requirements.allows_hash_of, links))
        return [link for link in links if self._table_allows(link)][:_MOST_RELEASES]

    def _candidates_for(self) -> list[Build]:
        """Another torch cures no release of being for another backend."""
        is_stuck = self.conflict.kind == "other-backend" or self.conflict.is_harmless or self.resolution.keeps_torch
        return [self.resolution.build, *([] if is_stuck else self.builds)]

    def _table_allows(self, link: Link) -> bool:
        unread = GpuPackage(link.project, link.version.public)
        return any(self._works(unread, build) for build in self._candidates_for())

    def _was_read(self, package: GpuPackage) -> bool:
        """That nothing is known against a release counts only if its files were read, and it is not an empty shell."""
        contents = package.contents
        if self.conflict.package.contents.paths and not contents.paths:
            return False
        if self.conflict.kind == "no-kernels":
            return any(library.kernels for library in contents.libraries)
        if self.conflict.kind == "ptx-too-new":
            return any(library.ptx for library in contents.libraries)
        return bool(contents.libraries or not contents.unread)

    def _suited_builds(self, link: Link) -> list[Build]:
        metadata = self.examiner.metadata(link)
        builds = [build for build in self._candidates_for() if metadata and accepts_torch(metadata, build.name)]
        if not builds or not self._was_read(package := self.examiner.read(link)):
            return []
        if self.conflict.kind == "symbols" or link.version.local:  # nothing says that it suits any other
            builds = [build for build in builds if build.name == self.resolution.build.name]
        return [build for build in builds if self._works(package, build)]

    def _of_other_releases(self) -> Iterator[Compromise]:
        package, kind = self.conflict.package, self.conflict.kind
        # An old release that has no GPU code yet would load, and be no more use than the newest.
        loses_nothing = kind == "other-backend" and not package.links_torch
        if not self.may_move or package.is_source or loses_nothing or kind == "runtime-missing":
            return
        links = self._other_releases()
        for start in range(0, len(links), _READ_AT_ONCE):
            batch = links[start : start + _READ_AT_ONCE]
            for link, builds in zip(batch, parallel(self._suited_builds, batch), strict=True):
                if self.resolution.build in builds:
                    yield self._compromise(link.version.public, None)
                elif builds:
                    yield self._compromise(link.version.public, builds)

    def best_first(self) -> Iterator[Compromise]:
        """torch gives way before the package does, unless it is installed already."""
        steps = [self._giving_way, self._of_other_releases]
        for step in reversed(steps) if self.resolution.keeps_torch else steps:
            yield from step()
