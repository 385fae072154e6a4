"""The exact files of one build: torch, its companions, and the vendor packages under them.

An engine would take these from whichever index has the highest version, so gpu-setup resolves them itself.
"""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import dropwhile, product

from packaging.specifiers import SpecifierSet

from gpu_setup.binaries.library import is_stable
from gpu_setup.binaries.metadata import Metadata
from gpu_setup.binaries.torch_symbols import TorchSymbols
from gpu_setup.catalog import known
from gpu_setup.catalog.live import Candidate, flavour_of
from gpu_setup.catalog.packages import COMPANIONS, belongs_to_build, name_of
from gpu_setup.environment.interpreter import markers
from gpu_setup.index import tags, wheel_contents
from gpu_setup.index.sources import Source
from gpu_setup.model import Python
from gpu_setup.net import hashes, links
from gpu_setup.net.links import Link
from gpu_setup.recovery import disk
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import BuildPackage
from gpu_setup.resolve.torch_build.source_order import SourceOrder
from gpu_setup.selection.constraints import without_flavour
from gpu_setup.selection.fit import Fit
from gpu_setup.selection.reasons import Rejection
from gpu_setup.system import files
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers

_MAX_ROUNDS = 30


class Unavailable(Exception):
    """The build cannot be had whole from its sources."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection)
        self.rejection = rejection


@dataclass(frozen=True)
class _Torch:
    version: str
    symbols: Callable[[], TorchSymbols]
    """Reads them."""


@dataclass
class _Needs:
    """What the packages chosen so far require of each package of the build."""

    specifiers: dict[str, SpecifierSet] = field(default_factory=dict)
    extras: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def unmet_by(self, chosen: Mapping[str, BuildPackage]) -> list[str]:
        return [
            name
            for name, specifier in self.specifiers.items()
            if name != "torch" and not (name in chosen and specifier.contains(chosen[name].version, prereleases=True))
        ]


@dataclass(frozen=True)
class VendorResolver:
    fit: Fit
    python: Python
    sources: SourceOrder
    solver: Solver
    ceilings: Mapping[str, str]
    """The newest version of a companion that the other requirements allow."""
    limits: Mapping[str, SpecifierSet] = field(default_factory=dict)
    """What an installed torch, or the user's packages, require of a package of the build."""
    installed: Mapping[str, str] = field(default_factory=dict)
    """The versions in the environment. As in pip, a vendor package that fits is not upgraded."""

    def resolve(self, candidate: Candidate, companions: Iterable[str]) -> dict[str, BuildPackage]:
        """The whole build, torch first."""
        torch = self._load(candidate.link, candidate.source)
        if torch is None:
            raise Unavailable(Rejection(self.fit.build, "requires-other-python", self.python.version))
        # Installers ignore an extra that a wheel lacks, and then every kernel launch fails.
        for target, extra in zip(self.fit.devices, self.fit.device_extras, strict=True):
            if not torch.metadata.has_extra(extra, markers(self.python)):
                raise Unavailable(Rejection(self.fit.build, "device-package-not-listed", target))
        return self._with_dependencies(["torch", *sorted(companions)], {"torch": torch}, self._of_wheel(torch))

    def _of_wheel(self, torch: BuildPackage) -> _Torch:
        return _Torch(torch.version, lambda: wheel_contents.stable_symbols(self.solver.index.store, torch.link))

    def fitting_companions(self, project: str, source: Source, torch: BuildPackage) -> list[Link]:
        """The wheel that `resolve` would take from this source, and those of the older releases that suit too."""
        links = self._links(source, project, SpecifierSet())
        return list(dropwhile(lambda link: self._lacks_symbols(link, self._of_wheel(torch)), links))

    def resolve_companions(
        self, torch_version: str, companions: Iterable[str], symbols: Callable[[], TorchSymbols]
    ) -> dict[str, BuildPackage]:
        """The companions of an installed torch, and the vendor packages under them."""
        return self._with_dependencies(sorted(companions), {}, _Torch(torch_version, symbols))

    def find_beside(self, project: str, specifier: SpecifierSet) -> BuildPackage:
        """A package of the vendor's that the build itself does not require."""
        return self._find(project, specifier, _Torch(self.fit.build.name, TorchSymbols))

    def _with_dependencies(
        self, roots: list[str], chosen: dict[str, BuildPackage], torch: _Torch
    ) -> dict[str, BuildPackage]:
        for _ in range(_MAX_ROUNDS):
            needs = self._needs(roots, chosen)
            unmet = [(name, needs.specifiers[name]) for name in needs.unmet_by(chosen)]
            if not unmet:
                return {name: self._with_extras(chosen[name], needs.extras[name]) for name in needs.specifiers}
            for package in parallel(lambda need: self._find(*need, torch), unmet):
                chosen[package.name] = package
        raise Unavailable(Rejection(self.fit.build, "dependencies-conflict"))

    def _needs(self, roots: list[str], chosen: Mapping[str, BuildPackage]) -> _Needs:
        asked, needs = self.solver.requirements, _Needs()
        for name in roots:
            # The build has been judged by a pinned flavour, which the default index's files do not spell out.
            wanted = without_flavour(asked.specifier(name)) if name in COMPANIONS else asked.specifier(name)
            needs.specifiers[name] = wanted & self.limits.get(name, SpecifierSet())
            needs.extras[name] = {*asked.extras.get(name, ()), *self.fit.device_extras}
        queue = list(roots)
        for parent in queue:
            if parent not in chosen:
                continue
            for requirement in chosen[parent].metadata.requirements(markers(self.python), needs.extras[parent]):
                name = name_of(requirement)
                if name == "torch" or not belongs_to_build(requirement):
                    continue
                if name not in needs.specifiers or not requirement.extras <= needs.extras[name]:
                    queue.append(name)
                so_far = needs.specifiers.get(name, asked.specifier(name) & self.limits.get(name, SpecifierSet()))
                needs.specifiers[name] = so_far & requirement.specifier
                needs.extras[name] |= requirement.extras
        return needs

    def _with_extras(self, package: BuildPackage, extras: set[str]) -> BuildPackage:
        metadata, platform = package.metadata, markers(self.python)
        return replace(
            package,
            extras=frozenset(extra for extra in extras if metadata.has_extra(extra, platform)),
            general_requirements=tuple(r for r in metadata.requirements(platform, extras) if not belongs_to_build(r)),
        )

    def _find(self, project: str, specifier: SpecifierSet, torch: _Torch) -> BuildPackage:
        frozen = self.solver.requirements.frozen_pin(project)
        for wanted, source in product(
            [specifier & frozen, specifier] if frozen else [specifier], self.sources.of(project)
        ):
            for link in self._links(source, project, wanted):
                package = self._load(link, source)
                if package and accepts_torch(package.metadata, torch.version) and not self._lacks_symbols(link, torch):
                    return package
        raise Unavailable(Rejection(self.fit.build, "dependency-not-listed", str(specifier), package=project))

    def _lacks_symbols(self, link: Link, torch: _Torch) -> bool:
        """A companion on the stable ABI may need a newer torch than its metadata says, as torchaudio 2.11.1 does."""
        if link.project not in COMPANIONS or known.is_newest_torch_for(
            link.project, link.version.release, self.fit.build
        ):
            return False
        contents = wheel_contents.contents(self.solver.index.store, link, is_known=True)
        symbols = [symbol for library in contents.libraries for symbol in library.symbols if is_stable(symbol)]
        return bool(symbols and torch.symbols().lacks(symbols))

    def _links(self, source: Source, project: str, specifier: SpecifierSet) -> Iterable[Link]:
        """Best first: the installed one, then the newest, but releases before pre-releases and wheels before sdists."""
        listed = self.solver.index.links(source, project, self.python, specifier)
        matching = [link for link in listed if specifier.contains(link.version, prereleases=True)]
        if project in COMPANIONS:
            matching = [link for link in matching if link.is_wheel and self._is_made_for_build(link, source)]
        matching.sort(key=lambda link: (link.version.is_prerelease and not self.fit.build.nightly, not link.is_wheel))
        if project not in COMPANIONS:
            matching.sort(key=lambda link: str(link.version) != self.installed.get(project))
        return filter(self.solver.requirements.allows_hash_of, matching)

    def _is_made_for_build(self, companion: Link, source: Source) -> bool:
        build, project, release = self.fit.build, companion.project, companion.version.release[:3]
        if project in self.ceilings and release > numbers(self.ceilings[project])[:3]:
            return False
        made_for_release = release in map(numbers, known.companion_versions(project, build))
        if known.is_known_companion(project, release) and not made_for_release:
            return False
        flavour = flavour_of(companion, source, build.version, build.platform)
        if flavour in (build.flavour, None):
            return True
        # Arm companions carry no suffix, even on a CUDA index.
        return not companion.version.local and source.publisher is not None and build.platform == "linux_aarch64"

    def _load(self, link: Link, source: Source) -> BuildPackage | None:
        """None when it does not support this Python."""
        wheel = link if link.is_wheel else self._built_wheel(link)
        metadata = self.solver.index.store.metadata(wheel)
        if not tags.allows(metadata.requires_python, self.python):
            return None
        return BuildPackage(wheel, link, source, metadata)

    def _built_wheel(self, sdist: Link) -> Link:
        """AMD publishes `rocm` as an sdist alone, whose requirements are known only once it is built."""
        store = self.solver.index.store
        if pinned := self.solver.requirements.hashes_for(sdist.project, str(sdist.version)):
            hashes.check(store.get(sdist), pinned)
        folder = store.cache.private("builds", store.identity(sdist))
        if not any(map(zipfile.is_zipfile, folder.glob("*.whl"))):
            with files.scratch(folder) as scratch:
                self.solver.build_wheel(store.get(sdist), scratch)
                for built in scratch.glob("*.whl"):
                    disk.replace(built, folder / built.name)
        return links.from_path(next(folder.glob("*.whl")))


def accepts_torch(metadata: Metadata, torch_version: str) -> bool:
    on_torch = [r for r in metadata.requires if name_of(r) == "torch" and not r.marker]
    return all(requirement.specifier.contains(torch_version, prereleases=True) for requirement in on_torch)
