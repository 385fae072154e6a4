"""Examines an environment for a target: gathers the facts, runs torch, and concludes."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_setup.catalog import known
from gpu_setup.codes import Code
from gpu_setup.doctor import gather
from gpu_setup.doctor.diagnose import can_try_gpus, diagnose, softened
from gpu_setup.doctor.facts import Facts
from gpu_setup.environment.inventory import Inventory
from gpu_setup.errors import ResolutionError
from gpu_setup.model import DeviceCheck, Finding, Verification
from gpu_setup.selection.rank import rank, serves
from gpu_setup.selection.refusal import check_platform, refusal
from gpu_setup.selection.target import Target
from gpu_setup.survey import Survey
from gpu_setup.verifier import job, packages
from gpu_setup.verifier.job import Job
from gpu_setup.verifier.run import verify

_WORTH_SAYING: tuple[Code, ...] = ("build-declared", "gpu-unsupported", "library-shadowed")


def facts_of_machine(target: Target) -> Facts:
    return Facts(target.constraints(known.builds(target.python.platform)))


def facts_of_environment(target: Target, survey: Survey) -> Facts:
    build, state = survey.inventory.build, survey.inventory.state
    builds = known.builds(target.python.platform)
    if build and build.targets:
        builds.append(build)
    constraints = target.constraints(builds, build.backend if build else None)
    if build and state and state.declared and not constraints.selection.gpus and not target.is_explicit:
        # --backend may have put torch on a tiny GPU that would not be chosen unasked.
        as_installed = replace(target, backend=build.backend).constraints(builds)
        if as_installed.selection.gpus:
            constraints = as_installed
    return Facts(constraints, gather.installed(survey, constraints))


def job_for(facts: Facts, inventory: Inventory) -> Job:
    on_cpu = job.on_cpu(inventory.environment, inventory.by_name)
    is_other_backend = facts.build is not None and not serves(facts.build, facts.selection.backend)
    if is_other_backend or not can_try_gpus(facts.constraints):
        return on_cpu
    return job.with_gpus(on_cpu, facts.constraints)


def run_torch(facts: Facts, survey: Survey) -> Verification | None:
    """None when there is no torch. A GPU that a known fault kept it from trying counts as a failure."""
    inventory = survey.inventory
    if not (inventory.torch or inventory.torch_folder):
        return None
    check, selection = job_for(facts, inventory), facts.selection
    verification = packages.check(check, survey, facts.constraints, verify(check))
    gpu_was_skipped = check.backend == "cpu" and selection.gpus and not facts.machine.declared
    if not (verification.ok and gpu_was_skipped):
        return verification
    for finding in diagnose(replace(facts, verification=verification)):
        if finding.severity == "error":
            skipped = DeviceCheck(selection.backend, "unavailable", selection.gpus[0].name, detail=finding.message)
            return replace(verification, devices=(*verification.devices, skipped))
    return verification


def _why_no_install_helps(facts: Facts, target: Target) -> Finding | None:
    try:
        check_platform(target)
        ranking = rank(facts.catalog, facts.constraints)
        if not ranking.fits:
            raise refusal(ranking.rejected, facts.constraints)
    except ResolutionError as error:
        return Finding(error.code, "error", error.message, fix=error.fix)
    return None


def conclude(facts: Facts, target: Target) -> tuple[Finding, ...]:
    findings = diagnose(facts)
    if target.is_explicit:
        findings = tuple(finding for finding in findings if finding.code not in ("no-gpu", "login-node"))
    if facts.build and target.python.platform == target.machine.platform:
        return findings
    if obstacle := _why_no_install_helps(facts, target):
        return (obstacle, *(finding for finding in findings if finding.code != "torch-missing"))
    return findings


def as_verdict(findings: Sequence[Finding], verification: Verification | None) -> tuple[Finding, ...]:
    """The findings that `verify` shows. Its errors are those that explain what it saw fail."""
    failed = {check.name for check in verification.packages if check.has_failed} if verification else set()
    torch_passed = verification is not None and verification.ok
    shown = []
    for finding in findings:
        if finding.code == "feature-failed" or failed.intersection(finding.packages):
            shown.append(replace(finding, severity="error"))
        elif finding.severity == "error":
            shown.append(softened(finding) if torch_passed else finding)
        elif finding.code in _WORTH_SAYING or (finding.packages and finding.severity == "warning"):
            shown.append(finding)
    return tuple(shown)
