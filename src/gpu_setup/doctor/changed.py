"""What has changed in an environment since it passed its check, whoever changed it."""

from collections.abc import Sequence
from typing import get_args

from gpu_setup import text
from gpu_setup.environment.inventory import Inventory
from gpu_setup.history import history, package_set
from gpu_setup.model import Finding, PackageChange
from gpu_setup.model.codes import AccessCode, Code, EnvironmentCode, StackCode
from gpu_setup.model.fix import command

_OF_PACKAGES: tuple[Code, ...] = (*get_args(EnvironmentCode), *get_args(StackCode), "error-unknown")
_OF_NO_PACKAGE: tuple[Code, ...] = (
    *get_args(AccessCode),
    "program-fault",
    "gpu-memory",
    "module-shadowed",
    "other-python",
)
_MOST_NAMED, _MOST_LISTED = 4, 40


def _words(change: PackageChange) -> str:
    if change.kind in ("add", "remove"):
        return f"{change.name} {change.new or change.old} {'added' if change.new else 'removed'}"
    if change.old == change.new:
        return f"{change.name} {change.new} from another source"
    return f"{change.name} {change.old} -> {change.new}"


def _most_telling_first(changes: Sequence[PackageChange], findings: Sequence[Finding]) -> list[PackageChange]:
    said = " ".join(f"{finding.message} {finding.evidence}" for finding in findings).lower().replace("_", "-")
    return sorted(changes, key=lambda change: (change.name not in said, change.kind == "add"))


def _how_many_to_name(changes: Sequence[PackageChange]) -> int:
    """In a long list, packages that were only added do not count."""
    if len(changes) <= _MOST_NAMED:
        return len(changes)
    not_added = sum(change.kind != "add" for change in changes)
    return min(max(not_added, 1), _MOST_NAMED)


def _since_it_passed(inventory: Inventory, findings: Sequence[Finding], *, even_if_passed: bool) -> Finding | None:
    """A program may fail on a set that has passed our small check. `even_if_passed` then looks further back."""
    earlier, current = history.read(inventory.environment), package_set.of(inventory)
    last = earlier.last_passed_before(current)
    has_passed = earlier.last_passed is not None and earlier.last_passed.is_same(current)
    if last is None or (has_passed and not even_if_passed):
        return None
    changes = _most_telling_first(last.changes_to(current), findings)
    words, count = list(map(_words, changes)), _how_many_to_name(changes)
    named, rest = words[:count], words[count:]
    since = "an earlier set of packages" if has_passed else "it last"
    message = f"Changed since {since} passed the check, on {last.when}: "
    message += text.series([*named, *([f"{len(rest)} more"] if rest else [])]) + "."
    fix = "To go back: " + command("undo") if earlier.before(current) == last else ""
    return Finding("packages-changed", "info", message, ", ".join(rest[:_MOST_LISTED]), fix)


def added_to(findings: Sequence[Finding], inventory: Inventory, faults: Sequence[Finding]) -> tuple[Finding, ...]:
    """It follows the last of the `faults`, if a package could have to do with one."""
    faults = [fault for fault in faults if fault.code not in _OF_NO_PACKAGE]
    is_of_packages = any(fault.code in _OF_PACKAGES for fault in faults)
    found = _since_it_passed(inventory, faults, even_if_passed=is_of_packages) if faults else None
    if found is None:
        return tuple(findings)
    place = findings.index(faults[-1]) + 1
    return (*findings[:place], found, *findings[place:])
