"""Tries the imports of some packages, and keeps the failures that may mean something."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from gpu_setup.binaries.library import group_of
from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import GENERATED_PROJECTS, IMPORTED_WITH_TORCH, is_part_of_torch
from gpu_setup.environment import compiled
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory
from gpu_setup.imports import children, failure
from gpu_setup.imports.children import Outcome
from gpu_setup.imports.failure import ImportFailure, Owners
from gpu_setup.imports.project import ProjectCode
from gpu_setup.imports.statements import Statement, statements, uses_torch
from gpu_setup.model import PackageCheck
from gpu_setup.model.report import CheckStatus
from gpu_setup.verifier.job import Job

_MOST_LIBRARIES = 60


@dataclass(frozen=True)
class Imports:
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of each package that has something to import."""
    failures: tuple[ImportFailure, ...] = ()
    """One of a main statement always counts. A deeper one may be of an optional part."""
    not_tried: Mapping[str, str] = field(default_factory=dict)
    """Each package of which nothing can be said, with the reason."""

    @property
    def passed(self) -> set[str]:
        return self.versions.keys() - self.not_tried.keys() - {found.package for found in self.failures}

    def joined(self, other: "Imports") -> "Imports":
        versions, not_tried = {**self.versions, **other.versions}, {**self.not_tried, **other.not_tried}
        return Imports(versions, (*self.failures, *other.failures), not_tried)

    def failure_of(self, statement: Statement) -> ImportFailure | None:
        return next((found for found in self.failures if found.statement == statement), None)

    @property
    def checks(self) -> tuple[PackageCheck, ...]:
        def check(name: str, version: str) -> PackageCheck:
            if found := next((found for found in self.failures if found.package == name), None):
                return PackageCheck(
                    name, version, "crashed" if found.kind == "Crash" else "error", "import", detail=found.detail
                )
            status: CheckStatus = "unavailable" if name in self.not_tried else "ok"
            return PackageCheck(name, version, status, "import", detail=self.not_tried.get(name, ""))

        return tuple(check(name, version) for name, version in self.versions.items())


def _library_groups(package: Distribution) -> list[list[str]]:
    groups = defaultdict(list)
    for path in compiled.library_paths(package)[:_MOST_LIBRARIES]:
        groups[group_of(path)].append(package.absolute(path))
    return list(groups.values())


class _Trial:
    def __init__(self, job: Job, inventory: Inventory) -> None:
        self._job, self._inventory = job, inventory
        build = inventory.build
        self._gpu_is_elsewhere = job.backend == "cpu" and build is not None and build.backend != "cpu"

    @cached_property
    def _owners(self) -> Owners:
        return Owners(self._inventory)

    def _needs_torch_first(self, name: str) -> bool:
        package = self._inventory.by_name[name]
        return uses_torch(package) or stack.is_known(name) or bool(compiled.contents(package).libraries)

    def _again_alone(self, statement: Statement) -> Outcome:
        """Another package's import may have been in its way."""
        groups = _library_groups(self._inventory.by_name[statement.package])
        torch_first = self._needs_torch_first(statement.package)
        return children.run(self._job, [statement], groups, torch_first=torch_first)[statement]

    def _read(self, statement: Statement, outcome: Outcome) -> ImportFailure:
        return failure.read(statement, self._inventory.by_name[statement.package].version, outcome, self._owners)

    def _why_it_says_nothing(self, found: ImportFailure, outcome: Outcome) -> str:
        if found.lacks_name_of_another:
            return ""
        if found.needs_gpu and self._gpu_is_elsewhere:
            return "it needs the GPU even to import"
        is_a_guess = self._inventory.by_name[found.package].is_editable and found.kind == "ModuleNotFoundError"
        if is_a_guess and not (found.involved or found.statement.origin):
            return "its module is not known"
        return outcome.stopped

    def run(self, names: Iterable[str]) -> Imports:
        packages = [self._inventory.by_name[name] for name in names]
        to_try = [
            statement
            for package in packages
            for statement in (package.statements if isinstance(package, ProjectCode) else statements(package))
        ]
        versions = {found.package: self._inventory.by_name[found.package].version for found in to_try}
        not_tried = {
            name: "it needs the GPU even to import"
            for name in versions
            if self._job.backend == "cpu" and stack.entry(name).without_gpu == "pass"
        }
        to_try = [statement for statement in to_try if statement.package not in not_tried]
        outcomes = children.run(self._job, to_try, torch_first=any(map(self._needs_torch_first, versions)))
        failures: dict[object, ImportFailure] = {}
        for statement, outcome in outcomes.items():
            if outcome.chain and self._is_worth_repeating(self._read(statement, outcome), failures):
                outcome = self._again_alone(statement)
            found = self._read(statement, outcome) if outcome.chain else None
            reason = self._why_it_says_nothing(found, outcome) if found else outcome.not_tried
            if reason and statement.is_main and not statement.origin:
                not_tried[statement.package] = reason
            elif found and not reason:
                failures[statement] = found
        return Imports(versions, tuple(failures.values()), not_tried)

    @staticmethod
    def _is_worth_repeating(found: ImportFailure, earlier: Mapping[object, ImportFailure]) -> bool:
        """One cause may fail dozens of a package's deeper statements."""
        is_new = all((other.package, other.missing) != (found.package, found.missing) for other in earlier.values())
        if found.statement.origin:  # its imports share a process when it runs, too
            return False
        return found.statement.is_main or (found.lacks_name_of_another and is_new)


def is_worth_trying(name: str, inventory: Inventory) -> bool:
    """torch's own check has imported its build already."""
    is_checked_with_torch = name in IMPORTED_WITH_TORCH or name in inventory.build_packages or is_part_of_torch(name)
    return name in inventory.by_name and not is_checked_with_torch and name not in GENERATED_PROJECTS


def try_imports(job: Job, inventory: Inventory, names: Iterable[str]) -> Imports:
    """`inventory` is the environment that the job's child sees."""
    return _Trial(job, inventory).run(name for name in sorted(set(names)) if is_worth_trying(name, inventory))


def try_part_of_build(job: Job, inventory: Inventory, name: str) -> Imports:
    """For torch or a companion, which has failed torch's own check. Only a missing name or module is kept."""
    statement, version = Statement(name, name, is_main=True), inventory.by_name[name].version
    outcome = children.run(job, [statement], torch_first=False)[statement]
    found = failure.read(statement, version, outcome, Owners(inventory)) if outcome.chain else None
    return Imports({name: version}, (found,)) if found and found.missing else Imports()


def try_project(job: Job, inventory: Inventory, project: ProjectCode) -> Imports:
    """In a child of its own, since its folders may hide installed modules."""
    return _Trial(replace(job, project_paths=tuple(project.import_paths)), project.beside(inventory)).run(
        [project.name]
    )
