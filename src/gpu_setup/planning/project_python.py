"""The Python for a project's new venv: the one that its files name, or else one that its pins have wheels for."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_setup import text
from gpu_setup.catalog import known
from gpu_setup.index import wheel_pythons
from gpu_setup.index.index import Index
from gpu_setup.inputs.project.python_version import PythonWish
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model.errors import TargetError
from gpu_setup.selection.constraints import without_flavour
from gpu_setup.selection.rank import broken_pin, rank
from gpu_setup.selection.target import Target
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers

_PATCHES = (*range(40), 99)


def _allows(wishes: Sequence[PythonWish], version: str) -> bool:
    return all(wish.allowed.contains(version) for wish in wishes)


def _version_to_ask_for(minor: str, wishes: Sequence[PythonWish]) -> str | None:
    """The minor version, unless the project rules out its later patches."""
    allowed = [f"{minor}.{patch}" for patch in _PATCHES if _allows(wishes, f"{minor}.{patch}")]
    return None if not allowed else minor if allowed[-1].endswith(".99") else allowed[-1]


def allowed_versions(wishes: Sequence[PythonWish], own: str) -> list[str]:
    """The nearest to what its authors use first, or else to `own`, which runs gpu-setup."""
    binding, usual = ([wish for wish in wishes if wish.is_binding == kind] for kind in (True, False))
    versions = list(filter(None, (_version_to_ask_for(minor, binding) for minor in wheel_pythons.MINORS)))
    if not versions:
        message = f"The project needs {text.series(map(str, binding))}, and torch 2 is made for no such Python."
        raise TargetError("python-unsupported", message, "Loosen that line, if the project can run on a later one.")
    theirs = [minor for minor in range(20) if _version_to_ask_for(f"3.{minor}", usual[:1])] or [numbers(own)[1]]
    middle = min(theirs, key=lambda minor: abs(minor - numbers(own)[1]))
    return sorted(versions, key=lambda version: abs(numbers(version)[1] - middle))


def _minor(version: str) -> str:
    return "{}.{}".format(*numbers(version))


def target_with(target: Target, version: str) -> Target:
    python = wheel_pythons.with_minor(target.python, _minor(version))
    return replace(target, python=python if version == _minor(version) else replace(python, version=version))


def _has_ceiling(line: RequirementLine) -> bool:
    clauses = line.requirement.specifier if line.requirement and not line.is_direct else ()
    return any(clause.operator in ("==", "===", "~=", "<", "<=") for clause in clauses)


def _lacks_torch(version: str, asked: Requirements, target: Target) -> tuple[bool, bool]:
    """Whether no build runs with that Python, and whether none that the pins allow does."""
    builds = known.builds(target.python.platform)
    fits = rank(builds, target_with(target, version).constraints(builds)).fits
    pins = [replace(pin, specifier=without_flavour(pin.specifier)) for pin in asked.pins]
    serves = target.constraints(builds).selection.backend
    is_lost = not fits or target_with(target, version).constraints(builds).selection.backend != serves
    return is_lost, all(broken_pin(fit.build, pins) for fit in fits)


def best_first(
    versions: Sequence[str], wishes: Sequence[PythonWish], asked: Requirements, target: Target, index: Index
) -> list[list[str]]:
    """In groups of equals, each in the order of `versions`."""
    usual = [wish for wish in wishes if not wish.is_binding][:1]
    theirs = [version for version in versions if usual and _version_to_ask_for(_minor(version), usual)]
    is_settled = len(theirs) == 1 and not _lacks_torch(theirs[0], asked, target)[0]
    lines = [] if is_settled else list(filter(_has_ceiling, (*asked.others, *asked.constraints)))

    def having_wheel(line: RequirementLine) -> list[str]:
        return wheel_pythons.having_wheel(index, line.name or "", asked.specifier(line.name or ""), target.python)

    with_wheels = [minors for minors in parallel(having_wheel, lines, 16) if minors]

    def faults(version: str) -> tuple[object, ...]:
        runs_no_torch, runs_no_pinned = _lacks_torch(version, asked, target)
        to_compile = sum(_minor(version) not in minors for minors in with_wheels)
        return runs_no_torch, not _version_to_ask_for(_minor(version), usual), runs_no_pinned, to_compile

    by_version = {version: faults(version) for version in versions}
    return [[version for version in versions if by_version[version] == key] for key in sorted(set(by_version.values()))]
