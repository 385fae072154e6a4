"""Has the engine resolve the user's other requirements, against stand-ins for torch that hold only metadata."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpu_setup.binaries.metadata import with_extras
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import (
    COMPANIONS,
    TORCH_AND_COMPANIONS,
    constraints_of,
    goes_with_torch,
    has_trait,
    name_of,
)
from gpu_setup.engines import stubs
from gpu_setup.engines.base import PLAINLY, Engine, ResolvedPackage, Resolving, SourceBuildFailure
from gpu_setup.environment.distributions import Distribution
from gpu_setup.index.index import Index
from gpu_setup.index.sources import Source
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.inputs.requirements_file import is_built_afresh
from gpu_setup.model import Build, Python
from gpu_setup.model.errors import GpuSetupError, NetworkError, ResolutionError
from gpu_setup.resolve.others import best_files, healing, stand_ins
from gpu_setup.resolve.others.index_guard import IndexGuard
from gpu_setup.resolve.others.source_packages import SourcePackages, named_in
from gpu_setup.resolve.resolution import BuildPackage, EngineInput, HeldBack
from gpu_setup.resolve.torch_build import vendor_names
from gpu_setup.selection.reasons import Rejection


@dataclass(frozen=True)
class Preresolution:
    """What the other requirements come to when torch may be any of several releases."""

    packages: Mapping[str, ResolvedPackage] = field(default_factory=dict)

    @property
    def torch_release(self) -> str | None:
        """None when they need no torch, or are content with the installed one."""
        torch = self.packages.get("torch")
        return Version(torch.version).public if torch and torch.version else None

    @property
    def companions(self) -> dict[str, str]:
        return {name: package.version or "" for name, package in self.packages.items() if name in COMPANIONS}

    def allows(self, build: Build) -> bool:
        return self.torch_release in (None, build.version)

    def rejection(self, build: Build) -> Rejection:
        return Rejection(build, "other-release", "the other requirements")


def fallback_index(torch_source: Source | None) -> str | None:
    """A vendor's index has torch's general dependencies too, for when the default index is down."""
    return torch_source.url if torch_source and torch_source.publisher else None


@dataclass(frozen=True)
class Solver:
    engine: Engine
    index: Index
    requirements: Requirements
    python: Python
    source_packages: SourcePackages
    guard: IndexGuard
    installed: Mapping[str, str]
    """The versions in the environment, but for the `emptied`."""
    emptied: Mapping[str, Distribution]
    wheels_only: bool = False
    torch_source: Source | None = None
    """Where the torch that is being tried comes from."""
    _unhindered: list[tuple[Requirements, Preresolution]] = field(default_factory=list)
    """The answers of `preresolve_with_any_torch` so far, which copies of this solver share."""

    @property
    def _overrides(self) -> bool:
        return self.requirements.lifted is not None

    def _resolve_once(
        self, requirements: Sequence[str], constraints: Sequence[str], folder: Path | None, how: Resolving = PLAINLY
    ) -> dict[str, ResolvedPackage]:
        if not requirements:
            return {}
        sources = self.index.engine_settings(fallback_index(self.torch_source))
        stood_in_for = stubs.projects_in((*requirements, *constraints), self.engine.work)
        sources = sources.allowing_wheels((*TORCH_AND_COMPANIONS, *stood_in_for))
        if self.wheels_only:
            sources = replace(sources, policies=(("only-binary", ":all:"),))
        elif names := [name for name in self.requirements.wheels_only if not sources.forbids_wheel(name)]:
            sources = replace(sources, policies=(*sources.policies, ("only-binary", ",".join(names))))
        if folder:
            sources = replace(sources, find_links=(*sources.find_links, str(folder)))
        return self.engine.resolve(requirements, constraints, sources, how)

    def _own_overrides(self, provided: Collection[str]) -> list[str]:
        """A project's own metadata still has the pins that were moved, and the branches that its lock has settled."""
        asked = self.requirements
        locked = {line.name for line in asked.others if line.is_locked and line.name and line.is_direct}
        lines = self.source_packages.requirements(provided) if locked else []
        of_lock = [
            line for line in lines if canonicalize_name(re.split(r"[^\w.-]", line)[0]) in locked and " @ " in line
        ]
        moved = [new for old, new in asked.moved if old.name not in (*provided, *self.source_packages.by_name)]
        return [*of_lock, *moved] if self.engine.name == "uv" else []

    def _resolve_as_asked(
        self, given: EngineInput, provided: Collection[str], folder: Path | None
    ) -> dict[str, ResolvedPackage]:
        asked, sources = self.requirements, self.source_packages
        constraints = [*(line.text for line in asked.constraints), *given.constraints, *sources.constraints(provided)]
        upgradable = sorted(name for name in asked.other_names if not has_trait(name, "reserved"))
        how = Resolving(
            upgrade=tuple(upgradable) if asked.upgrade else (),
            overrides=(*given.overrides, *self._own_overrides(provided)),
            afresh=tuple(line.text for line in asked.others if is_built_afresh(line)),
        )
        if not asked.no_deps:
            wanted = [*given.requirements, *sources.requirements(provided), *asked.implied]
            return self._resolve_once(wanted, constraints, folder, how)
        # torch still gets its own dependencies, in the user's version of one that is named.
        of_torch = self._resolve_once(given.requirements, constraints, folder)
        lines = sources.requirements((), without=provided)
        users = self._resolve_once(lines, constraints, folder, replace(how, no_deps=True))
        return {name: package for name, package in of_torch.items() if name not in asked.other_names} | users

    def _changes_sources(self, versions: Mapping[str, str]) -> bool:
        """Looks at the pages of these packages. True if the engine must try again, with other sources or files."""
        if self.wheels_only:
            return False
        if self.guard.read_pages_of(versions):
            return True
        return self.engine.name == "uv" and best_files.offer(versions, self.index, self.requirements, self.python)

    def _learns_from(self, failure: SourceBuildFailure) -> bool:
        """Another index may have a wheel. Otherwise a source package that wants torch gets a stand-in."""
        if named := named_in(failure.subject):
            version = next((clause.version for clause in named[1] if clause.operator == "=="), None)
            if version and self._changes_sources({named[0]: version}):
                return True
        return self.source_packages.learn(failure)

    def _resolve_around_sources(
        self, given: EngineInput, provided: Collection[str], folder: Path | None
    ) -> dict[str, ResolvedPackage]:
        sources = self.source_packages
        while True:
            try:
                resolved = self._resolve_as_asked(given, provided, folder)
            except SourceBuildFailure as failure:
                if self._learns_from(failure):
                    continue
                raise
            listed = resolved.keys() - {*provided, *TORCH_AND_COMPANIONS, *sources.named_directly}
            if not self._changes_sources({name: version for name in listed if (version := resolved[name].version)}):
                break
        for name in (resolved.keys() & sources.by_name.keys()) - set(provided):
            resolved[name] = ResolvedPackage(sources.by_name[name].tree.version or None, sources.by_name[name].link)
        return resolved

    def _in_play(self) -> set[str]:
        """Every package that may be wanted, as far as that can be learned without running any."""
        of_folders = (Requirement(line) for tree in self.source_packages.trees for line in tree.requires)
        cautious = replace(self, wheels_only=True, _unhindered=[]).preresolve_with_any_torch([])
        return {*self.installed, *map(name_of, of_folders), *(cautious.packages if cautious else ())}

    def _resolve_guarded(
        self, given: EngineInput, provided: Collection[str], folder: Path | None
    ) -> dict[str, ResolvedPackage]:
        """If a source turns out to have failed, it tries once more without that."""
        if self.wheels_only:  # on the guard's own behalf
            return self._resolve_around_sources(given, provided, folder)
        named = [line.name for line in self.requirements.others if line.name and not line.is_direct]
        if given.requirements or self.requirements.needs_engine:
            self.guard.before_resolving(named, self._in_play)
        try:
            return self._resolve_around_sources(given, provided, folder)
        except (NetworkError, ResolutionError, SourceBuildFailure):
            if not self.guard.after_failure(named, self._in_play):
                raise
        return self._resolve_around_sources(given, provided, folder)

    def _resolve(
        self, given: EngineInput, provided: Collection[str] = (), folder: Path | None = None
    ) -> dict[str, ResolvedPackage]:
        """The user's requirements and these. `folder` holds stand-ins to choose from."""
        if as_they_were := healing.same_versions(self.emptied, self.requirements, provided):
            with contextlib.suppress(ResolutionError):
                held = replace(given, constraints=(*given.constraints, *as_they_were))
                return self._resolve_guarded(held, provided, folder)
        return self._resolve_guarded(given, provided, folder)

    def preresolve(self, builds: Sequence[Build], as_given: Mapping[str, str] | None = None) -> Preresolution:
        """torch is only constrained here, not required, so the user's packages get their newest versions first.

        `as_given` is as in EngineInput.
        """
        if not self.requirements.others or self.requirements.no_deps:
            return Preresolution()
        folder = stand_ins.of_releases(builds, self.engine.work)
        releases = {build.version for build in builds}
        excluded = {build.version for build in known.every_build(self.python.platform)} - releases
        given = {name: stubs.requirement(self.engine.work, name, version) for name, version in (as_given or {}).items()}
        while True:
            limit = ",".join([f"torch{stand_ins.between(releases)}", *(f"!={release}" for release in sorted(excluded))])
            overrides = tuple(({"torch": limit, **{name: name for name in COMPANIONS}} | given).values())
            limits = EngineInput((), (limit, *given.values()), overrides=overrides if self._overrides else ())
            try:
                resolved = self._resolve(limits, (), folder)
            except ResolutionError as conflict:
                if vendor_names.is_about_one(conflict):  # which only a build's own index has, so each build must tell
                    return Preresolution()
                raise
            if self._overrides:  # the packages then have no say in torch's release
                resolved.pop("torch", None)
            result = Preresolution({name: package for name, package in resolved.items() if name not in given})
            if result.torch_release is None or result.torch_release in releases | excluded:
                return result
            excluded.add(result.torch_release)  # a release that only the user's index has

    def preresolve_with_any_torch(self, builds: Sequence[Build]) -> Preresolution | None:
        """As if every release ran on this machine; None when the requirements fail even then."""
        one_of_each_release = {build.version: build for build in (*known.builds(self.python.platform), *builds)}
        try:
            answer = self.preresolve(list(one_of_each_release.values()))
        except GpuSetupError:
            return None
        self._unhindered.append((self.requirements, answer))
        return answer

    def is_cured_by_unpinning(self, builds: Sequence[Build]) -> bool:
        """Whether the requirements resolve once their pins on torch are overridden."""
        lifted = replace(self, requirements=replace(self.requirements, lifted=()))
        return self.engine.name == "uv" and not self._overrides and lifted.preresolve_with_any_torch(builds) is not None

    def vendors_offers(self, own: Mapping[str, BuildPackage], given: EngineInput) -> dict[str, Requirement]:
        """What the build may come to require of the vendor's index, and is not there yet."""
        required = vendor_names.required_by([*given.staying.values(), *(package.metadata for package in own.values())])
        return {
            name: requirement
            for name, requirement in required.items()
            if name not in own
            and not self.requirements.is_direct(name)
            and not (name in self.installed and requirement.specifier.contains(self.installed[name], prereleases=True))
        }

    def _limits_of_build(self, build_packages: Mapping[str, BuildPackage]) -> list[str]:
        """With --no-deps the user's packages are resolved apart from torch's, and must still suit it."""
        general = (found for package in build_packages.values() for found in package.general_requirements)
        return [f"{found.name}{found.specifier}" for found in general if found.specifier and self.requirements.no_deps]

    def resolve(
        self, build_packages: Mapping[str, BuildPackage], given: EngineInput, chosen: Mapping[str, BuildPackage]
    ) -> dict[str, ResolvedPackage]:
        """What changes besides `build_packages` and the `chosen` wheels of other packages."""
        work = self.engine.work
        own = stand_ins.of_build(build_packages, given, work)
        own |= stand_ins.of_chosen(chosen, work, no_deps=self.requirements.no_deps)
        offers = self.vendors_offers({**build_packages, **chosen}, given)
        of_build = [*build_packages, *given.staying]
        extras = self.requirements.extras_of_ignored
        still_wanted = [with_extras(name, extras[name]) for name in of_build if extras.get(name)]
        given = replace(
            given,
            requirements=(*own.values(), *given.requirements, *still_wanted),
            constraints=(
                *given.constraints,
                *stand_ins.of_offers(offers, work),
                *self._limits_of_build(build_packages),
            ),
        )
        if self._overrides:
            given = replace(given, overrides=tuple(own.get(name, name) for name in of_build if goes_with_torch(name)))
        resolved = self._resolve(given, {*build_packages, *chosen})
        resolved = healing.again(self.emptied, self.requirements, self.source_packages) | resolved
        others = {name: package for name, package in resolved.items() if name not in own}
        if stray := [name for name in others if name in TORCH_AND_COMPANIONS]:
            message = f"The requirements need another {stray[0]} than this build's."
            raise ResolutionError("requirements-conflict", message, f"Name {stray[0]} on the command line too.")
        # A package that asks for `triton` gets the module from the build's own, which the other would overwrite.
        if any(has_trait(name, "triton") for name in of_build):
            return {name: package for name, package in others.items() if not has_trait(name, "triton")}
        return others

    def held_back(self, resolved: Mapping[str, ResolvedPackage], build: Build) -> tuple[HeldBack, ...]:
        """Packages that this build keeps below the version that they would otherwise get."""
        if not resolved or self._overrides:
            return ()
        earlier = (answer for asked, answer in self._unhindered if asked == self.requirements)
        unhindered = next(earlier, None) or self.preresolve_with_any_torch([build])
        if unhindered is None:
            return ()
        found, limited = [], {name_of(Requirement(line)) for line in constraints_of(build)}
        for name, package in resolved.items():
            newest = unhindered.packages.get(name, package).version
            if name not in limited and package.version and newest and Version(newest) > Version(package.version):
                found.append(HeldBack(name, package.version, newest))
        return tuple(found)

    def finds(self, requirement: str) -> bool:
        """Whether the engine does. It may be installed, or the engine may have a source or a login that we do not."""
        try:
            self._resolve_once([requirement], [], None, Resolving(no_deps=True))
        except ResolutionError:
            return False
        except SourceBuildFailure:
            return True
        return True

    def build_wheel(self, sdist: Path, into: Path) -> None:
        self.engine.build_wheel(sdist, into, self.index.engine_settings(fallback_index(self.torch_source)))
