"""The exact files of one build: torch, its companions, and the vendor packages under them."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_setup.catalog import known, tags
from gpu_setup.catalog.live import Live, flavour_of
from gpu_setup.environment import packages
from gpu_setup.environment.interpreter import markers
from gpu_setup.environment.packages import name_of
from gpu_setup.installer.demand import Demand
from gpu_setup.installer.engine import Engine
from gpu_setup.model import FAMILY, Python
from gpu_setup.net import links
from gpu_setup.net.links import Link
from gpu_setup.net.listing import Source
from gpu_setup.net.store import Store
from gpu_setup.resolver.fit import Fit
from gpu_setup.tasks import parallel
from gpu_setup.text import numbers

_SQUATTED = re.compile(r"rocm.*|amd-.*|pytorch-triton.*|triton-.*")
"""Names on which the default index has placeholders, or copies that are years old."""
_MAX_ROUNDS = 30


class Unavailable(Exception):
    """A file that the build needs is on none of its sources."""


@dataclass(frozen=True)
class Package:
    link: Link
    """A wheel; for an sdist, the one built from it."""
    origin: Link
    requires: tuple[Requirement, ...]
    extras: frozenset[str] = frozenset()
    everyday: tuple[str, ...] = ()
    """Its requirements that are no part of the build, and that the engine finds."""
    from_vendor: bool = False

    @property
    def name(self) -> str:
        return self.link.project

    @property
    def version(self) -> str:
        return str(self.link.version)


@dataclass(frozen=True)
class Shelves:
    """Where a build's files may come from."""

    home: Sequence[Source]
    """Its own index, and whatever --find-links names."""
    own: Callable[[], Sequence[Source]]
    """The user's sources."""


@dataclass
class Walker:
    live: Live
    store: Store
    engine: Callable[[], Engine]
    python: Python
    demand: Demand
    fit: Fit
    shelves: Shelves
    ceilings: Mapping[str, str] = field(default_factory=dict)
    """The newest version of a companion that the other requirements allow."""

    def _sources(self, project: str) -> Sequence[Source]:
        home, backend = self.shelves.home, self.fit.build.backend
        if _SQUATTED.fullmatch(project) or (project == "triton" and backend != "cuda"):
            return home
        if backend == "cuda" and project not in FAMILY:  # the same files, and the user's mirror is nearer
            return [*self.shelves.own(), *home]
        return [*home, *self.shelves.own()]

    def _is_companion(self, link: Link, source: Source) -> bool:
        build, release = self.fit.build, link.version.release[:3]
        flavour = flavour_of(link, source, build.version, build.platform)
        # Arm companions carry no suffix, even on a CUDA index.
        unmarked = not link.version.local and (
            flavour is None or (source.publisher and build.platform == "linux_aarch64")
        )
        made_for_it = release in map(numbers, known.companion_versions(link.project, build))
        ceiling = numbers(self.ceilings.get(link.project, "9999"))[:3]
        return (
            bool(flavour == build.flavour or unmarked)
            and (made_for_it or not known.is_known_companion(link.project, release))
            and release <= ceiling
        )

    def _wheel(self, link: Link) -> Link:
        """AMD publishes `rocm` as an sdist alone, whose requirements are known only once it is built."""
        if link.is_wheel:
            return link
        folder = self.store.cache.folder("wheels", f"built-{self.store.identity(link)}")
        if not any(folder.glob("*.whl")):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                self.engine().build_wheel(self.store.get(link), Path(scratch))
                for built in Path(scratch).glob("*.whl"):
                    built.replace(folder / built.name)
        return links.from_path(next(folder.glob("*.whl")))

    def load(self, link: Link, source: Source) -> Package | None:
        wheel = self._wheel(link)
        metadata = self.store.metadata(wheel)
        if not tags.allows(next(iter(packages.header(metadata, "Requires-Python")), None), self.python):
            return None
        return Package(wheel, link, packages.requirements_in(metadata), from_vendor=bool(source.publisher))

    def _find(self, project: str, specifier: SpecifierSet, torch_version: str) -> Package:
        for source in self._sources(project):
            found = [
                link for link in self.live.links(source, project) if specifier.contains(link.version, prereleases=True)
            ]
            found.sort(key=lambda link: (link.version.is_prerelease and not self.fit.build.nightly, not link.is_wheel))
            for link in filter(self.demand.admits, found):
                if project in FAMILY and not (link.is_wheel and self._is_companion(link, source)):
                    continue
                package = self.load(link, source)
                on_torch = [r for r in package.requires if name_of(r) == "torch" and not r.marker] if package else []
                if package and all(r.specifier.contains(torch_version, prereleases=True) for r in on_torch):
                    return package
        raise Unavailable(f"lacks {project}{specifier} on its sources")

    def walk(self, torch: Package | str, companions: set[str]) -> dict[str, Package]:
        """`torch` is its package, or the version of the installed one when only companions are to be added."""
        torch_version = torch if isinstance(torch, str) else torch.version
        chosen = {} if isinstance(torch, str) else {"torch": torch}
        roots, environment = [*chosen, *sorted(companions)], markers(self.python)
        devices = {f"device-{target}" for target in self.fit.devices}
        for _ in range(_MAX_ROUNDS):
            specifiers: dict[str, SpecifierSet] = {name: self.demand.specifier(name) for name in roots}
            extras: dict[str, set[str]] = defaultdict(
                set, {n: self.demand.extras.get(n, set()) | devices for n in roots}
            )
            everyday: dict[str, list[str]] = {}
            queue = list(roots)
            for name in queue:
                needs = packages.active(chosen[name].requires, environment, extras[name]) if name in chosen else []
                everyday[name] = [_unconditional(r) for r in needs if not packages.belongs_to_build(r)]
                for need in (r for r in needs if packages.belongs_to_build(r) and name_of(r) != "torch"):
                    below = name_of(need)
                    if below not in specifiers or not need.extras <= extras[below]:
                        queue.append(below)
                    specifiers[below] = specifiers.get(below, self.demand.specifier(below)) & need.specifier
                    extras[below] |= need.extras
            unmet = [
                name
                for name, specifier in specifiers.items()
                if name != "torch"
                and not (name in chosen and specifier.contains(chosen[name].version, prereleases=True))
            ]
            if not unmet:
                self._check_devices(chosen)
                return {name: _finished(chosen[name], extras[name], everyday[name]) for name in specifiers}
            found = parallel(lambda name: self._find(name, specifiers[name], torch_version), unmet)  # noqa: B023
            chosen |= dict(zip(unmet, found, strict=True))
        raise Unavailable("has vendor packages that contradict each other")

    def _check_devices(self, chosen: Mapping[str, Package]) -> None:
        """An extra that a wheel lacks is ignored by installers, and then every kernel launch fails."""
        for target in self.fit.devices if "torch" in chosen else ():
            if not any(r.marker and f'"device-{target}"' in str(r.marker) for r in chosen["torch"].requires):
                raise Unavailable(f"has no device package for {target}")


def _unconditional(requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}{requirement.specifier}"


def _finished(package: Package, extras: set[str], everyday: list[str]) -> Package:
    offered = {e for e in extras if any(r.marker and f'"{e}"' in str(r.marker) for r in package.requires)}
    return Package(
        package.link, package.origin, package.requires, frozenset(offered), tuple(everyday), package.from_vendor
    )
