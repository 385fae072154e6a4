"""A package that does not import: who needs what, and a way out."""

from collections.abc import Iterator

from gpu_setup import text
from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.doctor.failures import tools
from gpu_setup.imports.failure import ImportFailure, Missing, Obstacle
from gpu_setup.model import Finding
from gpu_setup.model.fix import command
from gpu_setup.model.limit import PROJECT
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.text.tables import table


def _cause(failure: ImportFailure) -> str:
    if failure.obstacle:
        return failure.obstacle.reason
    if failure.needs_gpu:
        return "it needs a GPU, and its driver, even to import"
    if failure.libraries:
        return f"it needs the system library {text.series(failure.libraries)}, which is not installed"
    for missing in sorted(failure.missing, key=lambda missing: missing.provider is None)[:1]:
        needer = "it" if missing.needer == failure.package else missing.needer
        if missing.provider:
            return f"{needer} needs {missing.label}, which the installed {missing.provider} lacks"
        if missing.is_of_python:
            return f"{needer} needs {missing.label}, which this Python's standard library lacks"
        if missing.needer == PROJECT:
            return f"no requirement of the project brings {missing.label}"
        return f"{needer} needs {missing.label}, which no installed package has"
    return "it crashes Python" if failure.kind == "Crash" else f"it raises {failure.kind}"


def _around_obstacle(package: str, obstacle: Obstacle, constraints: BuildConstraints) -> str:
    if package == PROJECT:
        why = f"which {obstacle.pin} rules out." if obstacle.pin else f"which cannot be had here. {obstacle.refusal}"
        return f"It needs {obstacle.requirement}, {why} The project's code or its pins need a change."
    if obstacle.is_of_lock:
        fix = f"It needs {obstacle.requirement}, and the project's lock has {obstacle.pin}."
        return f"{fix} That matters only if the project uses {package}, and then its authors must change the lock."
    if obstacle.pin:
        fix = f"It needs {obstacle.requirement}, which your {obstacle.pin} rules out. Take another release of {package}"
        return f"{fix}, or do without that: " + command("install", package, obstacle.requirement)
    fix = f"It needs {obstacle.requirement}, which cannot be had here. {obstacle.refusal}\n"
    fix += f"Take another release or a fork of {package}, or give it an environment of its own"
    is_of_torch = obstacle.requirement.startswith(TORCH_AND_COMPANIONS)
    return f"{fix}, with --cpu." if is_of_torch and constraints.selection.gpus else f"{fix}."


def adding(absent: Missing) -> str:
    """A module's name may be a stranger's package, so that is left to the user."""
    top = absent.module.partition(".")[0]
    if absent.is_of_python:
        return (
            "It is written for another Python, or one that was built with that part. Take another release, or Python."
        )
    if name := next((row["name"] for row in table("modules") if row["module"] == top), None):
        return "Add it: " + command("install", name)
    fix = f"The docs of {absent.needer} may say which package has it."
    if absent.label != top:  # the rest of it is there, so its first name is a namespace or somebody else's
        return fix
    return f"{fix} If that is its name too: " + command("install", top.replace("_", "-"))


def _way_out(failure: ImportFailure, constraints: BuildConstraints) -> str:
    """For when no release of any package was found to cure it."""
    package = failure.package
    if failure.obstacle:
        return _around_obstacle(package, failure.obstacle, constraints)
    if absent := [missing for missing in failure.missing if missing.provider is None]:
        return adding(absent[0])
    if package == PROJECT:
        return "No release of a package that is allowed here cures it. The project's code may need a change."
    return f"No other release that is allowed here cures it. Tell its makers, or remove it: pip uninstall {package}"


def _of_system(failure: ImportFailure, constraints: BuildConstraints) -> str | None:
    if failure.needs_gpu:
        return "Run it on a machine with a GPU. If this one has one: " + command("doctor")
    if failure.libraries:
        return tools.for_library(failure.libraries[0], stack.entry(failure.package), constraints)
    return None if failure.missing else tools.for_error(failure.detail, stack.entry(failure.package), constraints)


def finding(failure: ImportFailure, constraints: BuildConstraints) -> Finding:
    subject, statement = f"{failure.package} {failure.version}", failure.statement
    if statement.origin:
        what = f"`{statement}` ({statement.origin}) fails"
    elif failure.worked_before:
        what = f"{subject} worked, and does not import after this install"
    else:
        what = f"{subject} does not import" if statement.is_main else f"{subject} fails at `{statement}`"
    message, packages = f"{what}: {_cause(failure)}.", () if statement.origin else (failure.package,)
    if fix := _of_system(failure, constraints):
        return Finding("import-failed", "warning", message, failure.detail, fix, packages=packages)
    if failure.was_tried:
        return Finding(
            "import-failed", "warning", message, failure.detail, _way_out(failure, constraints), packages=packages
        )
    return Finding("import-failed", "warning", message, failure.detail, command("install", *packages), True, packages)


def imports(facts: Facts, found: Installed) -> Iterator[Finding]:
    """A conflict that its files show says more."""
    told = {conflict.package.name for conflict in found.conflicts if not conflict.is_harmless}
    told.update(name for pair in found.rivals for name in pair)
    of_packages = {failure.detail for failure in facts.import_failures if not failure.statement.origin}
    for failure in facts.import_failures:
        is_repeated = failure.statement.origin and failure.detail in of_packages
        if failure.package not in told and not is_repeated:
            yield finding(failure, facts.constraints)


CHECKS = (imports,)
