"""Turns the verifier's failure into a cause: by experiment if one found it, else by the error's text."""

from collections.abc import Iterator, Sequence

from gpu_setup import text
from gpu_setup.catalog.packages import COMPANIONS
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures import table
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.model import DeviceCheck, Finding
from gpu_setup.model.codes import Code
from gpu_setup.model.fix import REPORT, command
from gpu_setup.model.report import CheckStatus
from gpu_setup.selection import remedies

_OF_A_VARIABLE: tuple[Code, ...] = ("allocator-setting", "library-shadowed", "libcuda-shadowed")
_HOW: dict[CheckStatus, str] = {
    "wrong-result": "gives wrong numbers in",
    "crashed": "crashes during",
    "timeout": "hangs during",
    "unavailable": "fails at",
    "error": "fails during",
}


def _by_text(failure: DeviceCheck, facts: Facts) -> Cause | None:
    known = table.explain(failure.detail, facts, "check")
    return known[1] if known else None


def _what_happens(failure: DeviceCheck) -> str:
    subject = failure.package or ("torch" if failure.device == "cpu" else failure.name or "The GPU")
    return f"{subject} {_HOW[failure.status]} {failure.step or 'start-up'}"


def _by_experiment(changes: Sequence[tuple[str, str | None]], failure: DeviceCheck, facts: Facts) -> Cause:
    names = text.series(name for name, _ in changes)
    message = f"{_what_happens(failure)} because of {names}: the same check passes after the change below."
    fix = "\n".join(remedies.set_variable(facts.machine, name, value) for name, value in changes)
    known = _by_text(failure, facts)
    if known and known.code in _OF_A_VARIABLE:
        return Cause(known.code, f"{known.message} {message}", fix)
    return Cause("variable-harmful", message, fix)


def _unknown(failure: DeviceCheck, facts: Facts) -> Cause:
    if failure.package in COMPANIONS:
        return Cause("companion-mismatch", f"{failure.package} does not load.", command("install"), fixable=True)
    message = f"{_what_happens(failure)}, and the cause is unknown."
    if facts.verification and facts.verification.passes_with == ():
        message += " No variable makes a difference."
    if failure.device == "cpu":
        return Cause("torch-broken", message, REPORT)
    return Cause("gpu-check-failed", message, "The CPU works meanwhile. " + REPORT)


def cause(failure: DeviceCheck, facts: Facts) -> Finding:
    if facts.verification and facts.verification.passes_with:
        found = _by_experiment(facts.verification.passes_with, failure, facts)
    else:
        found = _by_text(failure, facts) or _unknown(failure, facts)
    evidence = f"{failure.device}, {failure.step}: {failure.detail}"
    return Finding(found.code, "error", found.message, evidence, found.fix, found.fixable)


def may_be_damage(finding: Finding) -> bool:
    """Whether a file that is changed, or a package of the wrong version, would explain it as well."""
    is_vague = finding.code in ("torch-broken", "gpu-check-failed", "library-shadowed", "vc-runtime-missing")
    return is_vague and finding.severity == "error"


def verified(facts: Facts) -> Iterator[Finding]:
    failures = [check for check in facts.verification.devices if check.status != "ok"] if facts.verification else []
    yield from {finding.code: finding for finding in (cause(check, facts) for check in reversed(failures))}.values()


CHECKS = (verified,)
