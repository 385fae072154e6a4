"""Which imports an install tries, and which of their failures are its business."""

from collections.abc import Collection
from dataclasses import replace

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, name_of
from gpu_setup.environment.inventory import Inventory
from gpu_setup.environment.state import TriedImports
from gpu_setup.imports.failure import ImportFailure
from gpu_setup.imports.project import ProjectCode
from gpu_setup.imports.statements import uses_torch
from gpu_setup.imports.trial import Imports, is_worth_trying, try_imports, try_project
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.verifier.job import Job


def named(asked: Requirements, inventory: Inventory) -> set[str]:
    """A folder or repository does not say which package it holds, so it stands for every one from a path or URL."""
    names = {line.project for line in asked.others if line.project and not line.is_locked}
    if any(line.project is None for line in asked.others):
        names.update(name for name, package in inventory.by_name.items() if package.is_direct and name != "pip")
    return {name for name in names if is_worth_trying(name, inventory)}


def touched(before: Inventory, after: Inventory, arriving: Collection[str]) -> set[str]:
    """The installed packages that change, or that depend on one which comes, changes or goes, however indirectly."""
    found = {*arriving, *(before.by_name.keys() - after.by_name.keys())}
    if "setuptools" in found and "setuptools" in before.by_name:  # many import it without requiring it
        found.update(name for name, package in after.by_name.items() if uses_torch(package))
        found.update(before.tried_imports.named)
    newly = set(found)
    while newly:
        has_torch = not newly.isdisjoint(TORCH_AND_COMPANIONS)
        newly = {
            name
            for name, package in after.by_name.items()
            if name not in found
            and package.may_require(newly)
            and (
                (has_torch and uses_torch(package))
                or not newly.isdisjoint(map(name_of, package.metadata.requirements(after.markers)))
            )
        }
        found |= newly
    return found & before.by_name.keys() & after.by_name.keys()


def _without_old_failures(imports: Imports, earlier: Imports, names: Collection[str]) -> Imports:
    """A package that did not import before either is no business of this install's, unless it is named."""
    failures: list[ImportFailure] = []
    unrelated = set()
    for failure in imports.failures:
        failed_before = earlier.failure_of(failure.statement) or any(
            found.package == failure.package and found.statement.is_main for found in earlier.failures
        )
        if failure.package in names or not failed_before:
            was_tried = failure.package in earlier.versions.keys() - earlier.not_tried.keys()
            failures.append(replace(failure, worked_before=was_tried and not failed_before))
        elif failure.statement.is_main:
            unrelated.add(failure.package)
    versions = {name: version for name, version in imports.versions.items() if name not in unrelated}
    return replace(imports, versions=versions, failures=tuple(failures))


def try_staged(
    job: Job,
    before: Inventory,
    after: Inventory,
    arriving: Collection[str],
    asked: Requirements,
    skipped: Collection[str],
) -> Imports:
    """`job` sees the environment as `after`. The `skipped` are known not to work, or are tried otherwise."""
    changed, names = touched(before, after, arriving), named(asked, after)
    passed = set(before.tried_imports.passed) - changed
    imports = try_imports(job, after, (names | changed) - passed - set(skipped))
    to_compare = {found.package for found in imports.failures if found.statement.is_main or found.missing} & changed
    if not to_compare:
        return imports
    return _without_old_failures(imports, try_imports(replace(job, staged=None), before, to_compare), names)


def confirmed(imports: Imports, job: Job, inventory: Inventory, project: ProjectCode | None) -> Imports:
    """After the swap. A library that is found by its place in the environment may not have been found in the stage."""
    again = try_imports(job, inventory, [failure.package for failure in imports.failures])
    if project and any(failure.package == project.name for failure in imports.failures):
        again = again.joined(try_project(job, inventory, project))
    failures = [
        replace(failure, detail=now.detail)
        for failure in imports.failures
        if (now := again.failure_of(failure.statement))
    ]
    return replace(imports, failures=tuple(failures), not_tried={**imports.not_tried, **again.not_tried})


def to_remember(
    before: Inventory, after: Inventory, arriving: Collection[str], asked: Requirements, imports: Imports
) -> TriedImports | None:
    """A failure that a pin causes is not incurable: an install without that pin cures it."""
    earlier = before.tried_imports
    names = named(asked, after) | (after.by_name.keys() & earlier.named)
    stale = touched(before, after, arriving) | imports.versions.keys() if earlier.passed or earlier.incurable else set()
    passed = (after.by_name.keys() & earlier.passed) - stale | imports.passed
    incurable = (after.by_name.keys() & earlier.incurable) - stale
    incurable |= {found.package for found in imports.failures if not (found.obstacle and found.obstacle.pin)}
    passed, incurable = passed & after.by_name.keys(), incurable & after.by_name.keys()
    if not (names or passed or incurable):
        return None
    return TriedImports(tuple(sorted(names)), after.fingerprint, tuple(sorted(passed)), tuple(sorted(incurable)))
