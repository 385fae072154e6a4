"""The cures that one failure suggests, in the order of the policy: the one that moves least comes first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, name_of
from gpu_setup.cures import by_date
from gpu_setup.cures.by_name import Edge, find_edge
from gpu_setup.cures.releases import History, Release, public
from gpu_setup.environment.inventory import Inventory
from gpu_setup.imports.failure import ImportFailure, Missing
from gpu_setup.imports.project import ProjectCode
from gpu_setup.imports.statements import uses_torch
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model.limit import Limit

_OF_SETUPTOOLS = ("pkg_resources", "setuptools", "distutils")
"""Old packages take these for granted, since every venv used to have setuptools."""


@dataclass(frozen=True)
class Cure:
    limits: tuple[Limit, ...]
    has_the_name: bool = False
    """Whether it was read to have what is missing. If it cannot be had, guessing on is of no use."""
    is_guess: bool = False
    against: str = ""
    """What the user has asked for that rules out its first limit. It is then only told of."""


def _short(version: Version) -> str:
    """0.17.0 is spoken of as 0.17."""
    return str(version).removesuffix(".0") if len(version.release) > 2 else str(version)


@dataclass(frozen=True)
class Finder:
    failure: ImportFailure
    before: Inventory
    staged: Inventory
    """The environment in which it fails."""
    asked: Requirements
    history: History

    def _version(self, name: str) -> str:
        return self.staged.by_name[name].version

    def _limit(self, requirement: str, holder: str, reason: str) -> Limit:
        return Limit(requirement, holder, self._version(holder), reason)

    def _day_of(self, name: str) -> str:
        package = self.staged.by_name[name]
        if isinstance(package, ProjectCode):
            return package.day
        return "" if package.is_direct else self.history.day_of(name, self._version(name))

    def _allows(self, name: str, version: Version) -> bool:
        """Whether the user does."""
        is_fixed = name in self.staged.by_name and self.staged.by_name[name].is_direct
        return not is_fixed and self.asked.specifier(name).contains(version, prereleases=True)

    def _releases(self, name: str) -> list[Release]:
        """No index is asked about a package that came from a path or URL."""
        return [] if self.staged.by_name[name].is_direct else self.history.of(name)

    def _newer_release(self, name: str, reason: str) -> Iterator[Cure]:
        failing = public(self._version(name))
        if any(release.version > failing and self._allows(name, release.version) for release in self._releases(name)):
            yield Cure((self._limit(f"{name}>{failing}", name, f"{name} {failing} {reason}"),))

    def _edge(self, missing: Missing, provider: str) -> Edge | None:
        installed = self.staged.by_name.get(provider)
        releases = self.history.wheels_of(provider)
        failing = public(installed.version) if installed else Version("9999")
        day = self._day_of(missing.needer)
        return find_edge(self.history.index.store, releases, failing, missing.module, missing.name, day)

    def _provider(self, missing: Missing) -> str | None:
        """A package may have dropped a whole top-level module, which then has no owner."""
        if missing.provider or missing.name or missing.module in _OF_SETUPTOOLS or not self.failure.statement.is_main:
            return missing.provider
        day = self._day_of(missing.needer)
        return by_date.former_owner(missing.module, missing.needer, day, self.staged, self.history)

    @cached_property
    def _edges(self) -> list[tuple[Missing, str, Edge]]:
        pairs = ((missing, self._provider(missing)) for missing in self.failure.missing)
        return [(missing, name, edge) for missing, name in pairs if name and (edge := self._edge(missing, name))]

    def _by_name(self) -> Iterator[Cure]:
        for missing, provider, edge in self._edges:
            change = (
                f"{_short(edge.lacking)} dropped" if edge.was_dropped else f"came with {_short(edge.having.version)}"
            )
            reason = f"{missing.needer} imports {missing.label}, which {change}"
            yield Cure((self._limit(provider + edge.specifier, missing.needer, reason),), has_the_name=True)

    def _other_release_of_needer(self) -> Iterator[Cure]:
        """For when the package that lacks the name cannot move."""
        for missing, provider, edge in self._edges:
            lack = f"imports {missing.label}, which {provider} {public(self._version(provider))} lacks"
            if edge.was_dropped:
                yield from self._newer_release(missing.needer, lack)
                continue
            earlier = [found for found in self._releases(missing.needer) if "" < found.day < edge.having.day]
            if earlier and self._allows(missing.needer, earlier[-1].version):
                reason = f"{missing.needer} {self._version(missing.needer)} {lack}"
                yield Cure((self._limit(f"{missing.needer}<={earlier[-1].version}", provider, reason),))

    def _of_setuptools(self, missing: Missing) -> Iterator[Cure]:
        edge = self._edge(missing, "setuptools") if missing.module == "pkg_resources" else None
        requirement = f"setuptools{edge.specifier}" if edge and edge.lacking != Version("9999") else "setuptools"
        if edge or "setuptools" not in self.staged.by_name:
            reason = f"{missing.needer} imports {missing.module}"
            yield Cure((self._limit(requirement, missing.needer, reason),), has_the_name=True)

    def _is_optional(self, missing: Missing) -> bool:
        """Whether an extra of the package that needs it has a name like it."""
        top = missing.module.partition(".")[0].lower().replace("_", "-")
        requires = self.staged.by_name[missing.needer].metadata.requires
        return any(top in name_of(requirement) for requirement in requires if "extra" in str(requirement.marker))

    def _by_adding(self) -> Iterator[Cure]:
        """For a module that no installed package has."""
        for missing in (missing for missing in self.failure.missing if missing.provider is None and not missing.name):
            if missing.module in _OF_SETUPTOOLS:
                yield from self._of_setuptools(missing)
            elif self.failure.statement.is_main or not self._is_optional(missing):
                day = self._day_of(missing.needer)
                if found := by_date.former_supplier(missing.module, missing.needer, day, self.staged, self.history):
                    reason = f"{missing.needer} imports {missing.module}, which {found[1]} used to bring"
                    yield Cure((self._limit(found[0], missing.needer, reason),), has_the_name=True)

    def _suspects(self) -> list[list[str]]:
        """First those in the traceback and the error's text, then all that it depends on.

        torch is left alone unless the failure involves it, or nothing else is left to suspect.
        """
        package, detail = self.failure.package, self.failure.detail.lower()
        depended_on = by_date.dependencies(package, self.staged)
        if uses_torch(self.staged.by_name[package]):
            depended_on += [name for name in TORCH_AND_COMPANIONS if name in self.staged.by_name]
        named = [name for name in depended_on if re.search(rf"\b{re.escape(name)}\b", detail)]
        involved = [name for name in dict.fromkeys((*self.failure.involved, *named)) if name != package]
        others = [name for name in depended_on if name not in self.staged.build_packages]
        of_build = [name for name in depended_on if name in TORCH_AND_COMPANIONS]
        near = [name for name in involved if name in others or name in TORCH_AND_COMPANIONS]
        return [near, list(dict.fromkeys((*near, *others))), list(dict.fromkeys((*near, *others, *of_build)))]

    def _back_to_before(self, name: str) -> Limit:
        package, before, now = self.failure.package, self._version_before(name), public(self._version(name))
        reason = f"{package} does not import beside {name} {now}"
        return self._limit(f"{name}{'<=' if before < now else '>='}{before}", package, reason)

    def _version_before(self, name: str) -> Version:
        return public(self.before.by_name[name].version)

    def _as_it_was(self) -> Iterator[Cure]:
        """Keeps what it worked with."""
        package, pinned = self.failure.package, []
        for names in (*self._suspects(), [] if package in self.asked.other_names else [package]):
            known = [name for name in names if name in self.before.by_name]
            changed = [name for name in known if self._version_before(name) != public(self._version(name))]
            allowed = [name for name in changed if self._allows(name, self._version_before(name))]
            pinned += [name for name in changed if name not in allowed]
            if allowed:
                yield Cure(tuple(map(self._back_to_before, allowed)))
        for name in pinned[:1]:
            yield Cure((self._back_to_before(name),), against=f"{name}{self.asked.specifier(name)}")

    def _of_raiser(self, day: str) -> Iterator[Cure]:
        """The package that raised the error goes back alone, to when it was as old as the others concerned."""
        package, near = self.failure.package, self._suspects()[0]
        raiser = next((name for name in self.failure.involved[:1] if name in near), None)
        if raiser is None:
            return
        days = (day, *(self._day_of(name) for name in near if name != raiser))
        latest = max((other for other in days if other < self._day_of(raiser)), default="")
        for release in by_date.older_on(latest, [raiser], self.staged, self.history).values():
            if self._allows(raiser, release.version):
                reason = f"{package} does not import beside {raiser} {public(self._version(raiser))}"
                yield Cure((self._limit(f"{raiser}<={release.version}", package, reason),), is_guess=True)

    def _by_date(self) -> Iterator[Cure]:
        package = self.failure.package
        day = self._day_of(package)
        yield from self._of_raiser(day)
        reason = f"{package} imports only with its dependencies of {day}"
        for names in self._suspects()[:2] if day else ():
            older = by_date.older_on(day, names, self.staged, self.history).items()
            allowed = [f"{name}<={release.version}" for name, release in older if self._allows(name, release.version)]
            if allowed:
                yield Cure(tuple(self._limit(requirement, package, reason) for requirement in allowed), is_guess=True)

    def _against_upgrade(self, cure: Cure) -> Cure:
        """What -U names moves, although that breaks a package which is not named."""
        asked = self.asked
        for limit in cure.limits if asked.upgrade and self.failure.package not in asked.other_names else ():
            name = "torch" if limit.name in TORCH_AND_COMPANIONS else limit.name
            is_named = asked.names_torch if name == "torch" else name in asked.other_names
            if is_named and any(clause.operator in ("<", "<=") for clause in limit.parsed.specifier):
                return replace(cure, limits=(limit,), against=f"--upgrade of {name}")
        return cure

    def cures(self) -> Iterator[Cure]:
        return map(self._against_upgrade, self._best_first())

    def _best_first(self) -> Iterator[Cure]:
        """A deeper import may be of an optional part, so it gets only the cures that were read to have the name."""
        failure = self.failure
        if failure.is_of_system:
            return
        if failure.worked_before and failure.statement.is_main and failure.package not in self.asked.other_names:
            yield from self._newer_release(failure.package, "does not import after this change")
        yield from self._by_name()
        yield from self._by_adding()
        yield from self._other_release_of_needer()
        if failure.statement.is_main:
            if failure.worked_before:
                yield from self._as_it_was()
            if not failure.missing or failure.lacks_name_of_another:  # no day had a module that none was read to have
                yield from self._by_date()
