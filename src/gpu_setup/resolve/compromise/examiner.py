"""Judges every GPU package that an environment would hold once a resolution is installed."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from gpu_setup.binaries import sonames
from gpu_setup.binaries.library import Contents
from gpu_setup.binaries.metadata import Metadata
from gpu_setup.building.source_builds import SourcePackage
from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import COMPANIONS, has_trait, is_part_of_torch, name_of
from gpu_setup.compat.judge import judge
from gpu_setup.compat.model import Conflict, GpuPackage, Surroundings
from gpu_setup.compat.survey import Survey, clashes
from gpu_setup.index import wheel_contents
from gpu_setup.model import Build
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.links import Link
from gpu_setup.net.remote_zip import NoRange
from gpu_setup.resolve.compromise.files import Files
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers

_READERS = 16


@dataclass(frozen=True)
class Examination:
    packages: Mapping[str, GpuPackage]
    around: Surroundings
    conflicts: tuple[Conflict, ...]
    of_build: frozenset[str]

    def beside(self, build: Build) -> Surroundings:
        """The surroundings as they would be with another build, as far as that is known without resolving."""
        around = self.around
        if build.name == around.build.name:
            return around
        others = {name: version for name, version in around.packages.items() if name not in self.of_build}
        major = build.toolkit[0] if build.backend == "cuda" else None
        clashing = {name: ours for name, ours in around.clashes.items() if sonames.cuda_major_of_package(name) != major}
        return Surroundings(build, around.constraints, others, is_outline=True, clashes=clashing)


class Examiner:
    def __init__(self, solver: Solver, survey: Survey | None) -> None:
        """`survey` is None for an empty environment."""
        self.solver, self.survey = solver, survey
        self._files = Files(solver)
        self._store = solver.index.store
        self._read: dict[Link, GpuPackage] = {}

    def files(self, resolution: Resolution) -> dict[str, Link]:
        """Those of the packages that are left to the engine."""
        return self._files.of(resolution.other_packages, resolution.source)

    def metadata(self, wheel: Link, *, may_download: bool = False) -> Metadata | None:
        with contextlib.suppress(NetworkError, NoRange):
            return self._store.metadata(wheel, may_download=may_download)
        return None

    def _requires(self, wheel: Link) -> frozenset[str]:
        metadata = self.metadata(wheel)
        requires = metadata.requires if metadata else ()
        return frozenset(name_of(r) for r in requires if name_of(r) != "torch" or "extra" not in str(r.marker))

    def read(self, link: Link) -> GpuPackage:
        if link not in self._read:
            is_known = stack.is_known(link.project)
            contents = Contents()
            if link.is_wheel and (is_known or link.path or not link.filename.endswith("-any.whl")):
                contents = wheel_contents.contents(self._store, link, is_known=is_known)
            is_of_note = link.is_wheel and (is_known or contents.libraries or link.version.local)
            requires = self._requires(link) if is_of_note else frozenset()
            self._read[link] = GpuPackage(link.project, str(link.version), contents, requires)
        return self._read[link]

    def _of_source(self, source: SourcePackage) -> GpuPackage:
        tree = source.tree
        requires = frozenset(name_of(Requirement(line)) for line in tree.requires)
        return GpuPackage(tree.name, tree.version, requires=requires, is_source=True)

    def _lifted_release(self, package: GpuPackage, wheel: Link) -> str:
        """The torch that an extension pins. --unpin can override the pin, but not what the wheel was compiled for."""
        metadata = self.metadata(wheel) if self.solver.requirements.lifted is not None and package.links_torch else None
        pins = [r.specifier for r in metadata.requires if name_of(r) == "torch"] if metadata else []
        exact = (numbers(clause.version)[:2] for pin in pins for clause in pin if clause.operator == "==")
        return ".".join(map(str, next(exact, ())))

    def _arriving(self, resolution: Resolution, links: Mapping[str, Link]) -> dict[str, GpuPackage]:
        names = [name for name in links if not is_part_of_torch(name) and name not in resolution.source_packages]
        found = {}
        for package in parallel(lambda name: self.read(links[name]), names, _READERS):
            if package.contents.libraries or package.entry.names or "cu1" in package.version:
                found[package.name] = replace(package, built_for=self._lifted_release(package, links[package.name]))
        for name, resolved in resolution.other_packages.items():
            if name not in links and stack.is_known(name):
                found[name] = GpuPackage(name, resolved.version or "")
        return found | {name: self._of_source(source) for name, source in resolution.source_packages.items()}

    def staying(self, resolution: Resolution) -> dict[str, str]:
        """The installed packages that the resolution leaves as they are, with their versions."""
        if self.survey is None:
            return {}
        inventory, leaving = self.survey.inventory, {*resolution.versions, *resolution.displaced}
        if not resolution.keeps_torch:
            obsolete = inventory.build_packages.keys() - self.solver.requirements.other_names
            leaving |= obsolete - inventory.needed_by_others(obsolete | leaving)
        return {name: package.version for name, package in inventory.by_name.items() if name not in leaving}

    def _installed(self, resolution: Resolution, staying: Mapping[str, str]) -> dict[str, GpuPackage]:
        survey = self.survey
        if survey is None:
            return {}
        found = {name: package for name, package in survey.packages.items() if name in staying.keys() - COMPANIONS}
        if resolution.keeps_torch:
            return found
        return {name: replace(package, built_for=survey.built_for(package)) for name, package in found.items()}

    def _of_build(self, resolution: Resolution) -> set[str]:
        kept = self.survey.inventory.build_packages if self.survey and resolution.keeps_torch else {}
        return {*resolution.build_packages, *kept}

    def _clashes(self, resolution: Resolution, names: set[str], links: Mapping[str, Link]) -> dict[str, str]:
        def paths_of(name: str) -> tuple[str, ...]:
            if name in links:
                return wheel_contents.library_paths(self._store, links[name])
            return self.survey.library_paths([name])[name] if self.survey and name not in resolution.versions else ()

        of_build = self._of_build(resolution)
        foreign = sorted(name for name in names - of_build if sonames.cuda_major_of_package(name))
        own = sorted(name for name in of_build if has_trait(name, "runtime")) if foreign else []
        if not own:
            return {}
        links = {**links, **{name: package.link for name, package in resolution.build_packages.items()}}
        paths = dict(zip([*foreign, *own], parallel(paths_of, [*foreign, *own], _READERS), strict=True))
        return clashes({name: paths[name] for name in foreign}, {name: paths[name] for name in own})

    def _behind_clashes(
        self, clashing: Mapping[str, str], packages: Mapping[str, GpuPackage], links: Mapping[str, Link]
    ) -> dict[str, GpuPackage]:
        """What brings each runtime that no GPU package requires: a pure package, or the user."""
        unexplained = {name for name in clashing if not any(name in package.requires for package in packages.values())}
        unexplained &= links.keys()
        if not unexplained:
            return {}
        wheels = [link for name, link in links.items() if link.is_wheel and not is_part_of_torch(name)]
        found = {}
        for link, requires in zip(wheels, parallel(self._requires, wheels, _READERS), strict=True):
            if requires & unexplained:
                found[link.project] = replace(self.read(link), requires=requires)
        asked = unexplained & self.solver.requirements.other_names
        return found | {name: GpuPackage(name, str(links[name].version)) for name in asked}

    def with_symbols(self, around: Surroundings, resolution: Resolution, package: GpuPackage) -> Surroundings:
        """torch's are read only for a package that takes some."""
        if around.symbols.names or around.is_outline or not package.symbols:
            return around
        if resolution.keeps_torch and self.survey:
            return replace(around, symbols=self.survey.symbols)
        torch = resolution.build_packages["torch"].link
        return replace(around, symbols=wheel_contents.stable_symbols(self._store, torch))

    def examine(self, resolution: Resolution) -> Examination:
        links = self.files(resolution) | {name: wheel.link for name, wheel in resolution.chosen_wheels.items()}
        staying = self.staying(resolution)
        packages = self._installed(resolution, staying) | self._arriving(resolution, links)
        versions = staying | {name: version or "0" for name, version in resolution.versions.items()}
        clashing = self._clashes(resolution, set(versions), links)
        packages |= self._behind_clashes(clashing, packages, links)

        around = Surroundings(resolution.build, resolution.constraints, versions, clashes=clashing)
        conflicts = []
        for name, package in packages.items():
            around = self.with_symbols(around, resolution, package)
            conflict = judge(package, around)
            if conflict and self.survey and name in staying and not resolution.constraints.machine.declared:
                conflict = judge(package, replace(around, libraries=self.survey.system_libraries))
            if conflict:
                conflicts.append(conflict)
        return Examination(packages, around, tuple(conflicts), frozenset(self._of_build(resolution)))
