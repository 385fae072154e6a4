"""Explains a program's failure. What doctor has seen for itself beats what the error's text suggests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_setup import text
from gpu_setup.doctor.diagnose import error_codes
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures import table
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.doctor.failures.table import KnownError
from gpu_setup.environment.inventory import Inventory
from gpu_setup.explaining import names
from gpu_setup.explaining.origin import PROGRAM, Origin
from gpu_setup.imports.failure import Missing, Owners
from gpu_setup.logs.failure import Failure
from gpu_setup.model import Finding
from gpu_setup.model.codes import Code
from gpu_setup.model.fix import command
from gpu_setup.verifier.job import Job

_WITHOUT_A_CAUSE: tuple[Code, ...] = ("torch-broken", "gpu-check-failed")
_OF_A_PACKAGE: tuple[Code, ...] = (
    "extension-mismatch",
    "package-incompatible",
    "package-failed",
    "package-overwritten",
    "import-failed",
    "system-library-missing",
    "numpy-mismatch",
)
_TELLING_WORD = re.compile(r"\blib[\w+-]+\.so(?:\.\d+)?|\b\w+\.dll\b|\b_Z\w{8,}")
"""A library or a function, which ties an error to the package that needs it."""
_SHORTEST_TO_COMPARE = 25


@dataclass(frozen=True)
class Case:
    failure: Failure
    origin: Origin
    facts: Facts
    findings: Sequence[Finding] = ()
    """doctor's own."""
    inventory: Inventory | None = None
    """None unless the program ran in the environment that was examined."""
    owners: Owners | None = None
    job: Job | None = None


def _as_finding(cause: Cause, entry: KnownError, error: str) -> Finding:
    lines = (line.strip()[:600] for line in error.splitlines())
    telling = next((line for line in lines if re.search(entry.pattern, line)), "")
    return Finding(cause.code, "error", cause.message, telling[:200], cause.fix, cause.fixable, cause.packages)


def _faults(case: Case) -> list[Finding]:
    return [finding for finding in case.findings if finding.severity != "info"]


def _first_line(message: str) -> str:
    """Without its class and its paths, which may be spelt in other ways."""
    return re.sub(r"^[\w.]+(Error|Exception): |\S*[/\\]", "", message.partition("\n")[0]).strip()


def _met_again(case: Case, missing: Missing | None) -> Finding | None:
    """doctor's own tries have ended in the same error."""
    for failure in case.facts.import_failures:
        if missing and any(found.label == missing.label for found in failure.missing):
            return next((found for found in _faults(case) if failure.package in found.packages), None)
    lines = [line for raised in case.failure.chain if len(line := _first_line(raised.message)) > _SHORTEST_TO_COMPARE]
    with_cause = (finding for finding in _faults(case) if finding.code not in (*_WITHOUT_A_CAUSE, "package-failed"))
    return next((f for f in with_cause if any(line in re.sub(r"\S*[/\\]", "", f.evidence) for line in lines)), None)


def _of_same_package(case: Case, cause: Cause) -> Finding | None:
    """What doctor has read of a package says more than one of its errors does."""
    if cause.code == "companion-mismatch":
        return next((finding for finding in _faults(case) if finding.code == cause.code), None)
    words = set(_TELLING_WORD.findall(case.failure.text))
    for finding in _faults(case) if cause.code in _OF_A_PACKAGE else ():
        is_named = case.origin.culprit in finding.packages or (
            len(cause.packages) == 1 and cause.packages == finding.packages
        )
        is_tied = finding.packages and words.intersection(
            _TELLING_WORD.findall(f"{finding.message} {finding.evidence}")
        )
        if finding.code != "package-failed" and (is_named or is_tied):
            return finding
    return None


def _not_repeated(case: Case, entry: KnownError, cause: Cause) -> Finding | None:
    """For a fault that would have stopped the check which has just passed."""
    verification = case.facts.verification
    if verification is None or not entry.stops:
        return None
    has_passed = verification.on_gpu if entry.stops == "gpu" else verification.cpu_ok
    if not has_passed:
        return None
    if entry.stops == "torch" and case.origin.culprit not in ("torch", ""):
        return None
    message = (
        f"torch computes {'on the GPU ' if entry.stops == 'gpu' else ''}here now, so the program met this in another "
        f"Python, container or job, under other variables, or before a repair. There it meant: {cause.message}"
    )
    fix = "Start the program as you did then, but from here and through doctor: " + command("doctor", "--", "COMMAND")
    return Finding("error-not-repeated", "error", message, fix=fix)


def _by_table(case: Case) -> Finding | None:
    error = case.failure.text
    for entry, _ in table.matching(error, "program"):
        if found := next((finding for finding in case.findings if finding.code in entry.findings), None):
            return found
        stoppers = error_codes(case.findings) - set(_WITHOUT_A_CAUSE) if entry.stops else set()
        if found := next((finding for finding in case.findings if finding.code in stoppers), None):
            return found
    known = table.explain(error, case.facts, "program")
    if known is None:
        return None
    entry, cause = known
    return _of_same_package(case, cause) or _not_repeated(case, entry, cause) or _as_finding(cause, entry, error)


def _by_name(case: Case, missing: Missing | None) -> Finding | None:
    if missing is None:
        return None
    if "torch" in (missing.module, missing.needer) and not missing.name and error_codes(case.findings):
        return case.findings[0]
    return names.Names(case.failure, missing, case.inventory, case.job).finding()


def _checked(case: Case) -> str:
    facts, verification = case.facts, case.facts.verification
    done = ["the known errors", "the machine"]
    if facts.installed and case.inventory:
        done.append("the packages' files")
    sentence = f"Checked: {text.series(done)}."
    if verification and verification.ok:
        sentence += f" torch computes on {'the GPU' if verification.on_gpu else 'the CPU'}."
    if imported := [check.name for check in verification.imports if check.status == "ok"] if verification else []:
        sentence += f" {text.some(imported)} import{'s' if len(imported) == 1 else ''}."
    return sentence


def _unknown(case: Case) -> Finding:
    where = ""
    if case.origin.culprit:
        where = f" It arose in {case.origin.culprit}."
    elif case.origin.callers[:1] == (PROGRAM,):
        where = " It arose in the program's own code."
    fix = "Where you ask for help, paste what this command prints with --report."
    return Finding("error-unknown", "error", f"gpu-setup does not know this error.{where} {_checked(case)}", fix=fix)


def of(case: Case) -> Finding:
    """It may be one of doctor's own findings."""
    case = replace(case, facts=replace(case.facts, is_of_program=True, culprit=case.origin.culprit))
    missing = names.missing_in(case.failure, case.origin, case.owners)
    is_in_table = missing is not None and missing.module == "triton" and not missing.name
    return (
        names.shadowed(case.failure, missing, case.owners)
        or _met_again(case, missing)
        or (None if is_in_table else _by_name(case, missing))
        or _by_table(case)
        or _unknown(case)
    )
