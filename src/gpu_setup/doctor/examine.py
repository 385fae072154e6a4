"""Examines an environment for a target: gathers the facts, runs torch, and concludes."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_setup.catalog import known
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, name_of
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor import gather, running, toolchain
from gpu_setup.doctor.diagnose import can_try_gpus, diagnose, softened
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.doctor.second_opinion import constraints_beside
from gpu_setup.environment import damage
from gpu_setup.environment.inventory import Inventory
from gpu_setup.imports.failure import ImportFailure
from gpu_setup.imports.statements import uses_torch
from gpu_setup.imports.trial import try_imports
from gpu_setup.machine import gpu_users
from gpu_setup.machine.host import Host
from gpu_setup.model import DeviceCheck, Finding, Verification
from gpu_setup.model.codes import Code
from gpu_setup.model.errors import ResolutionError
from gpu_setup.selection.rank import rank, serves
from gpu_setup.selection.refusal import check_platform, refusal
from gpu_setup.selection.target import Target
from gpu_setup.verifier import experiment, features, job, packages
from gpu_setup.verifier.job import Job

_WORTH_SAYING: tuple[Code, ...] = ("build-declared", "gpu-unsupported", "library-shadowed", "probe-failed")


def facts_of_machine(target: Target) -> Facts:
    """A report from torch.utils.collect_env also names the build that is installed there."""
    version, _, flavour = (target.machine.reported_torch or "").partition("+")
    build = known.find(version, flavour, target.python.platform)
    constraints = target.constraints(known.builds(target.python.platform))
    return Facts(constraints, Installed(build=build, present=True) if build else None)


def facts_of_environment(target: Target, survey: Survey) -> Facts:
    build, state = survey.inventory.build, survey.inventory.state
    constraints = constraints_beside(build, target)
    if build and state and state.declared and not constraints.selection.gpus and not target.is_explicit:
        # --backend may have put torch on a tiny GPU that would not be chosen unasked.
        as_installed = constraints_beside(build, replace(target, backend=build.backend))
        if as_installed.selection.gpus:
            constraints = as_installed
    return Facts(constraints, gather.installed(survey, constraints))


def with_toolchain(facts: Facts, survey: Survey, host: Host) -> Facts:
    lack = toolchain.lack_at_run_time(survey, facts.constraints, host)
    installed = facts.installed and replace(facts.installed, lacks_toolkit=lack)
    return replace(facts, installed=installed, toolchain=toolchain.probe(host))


def job_for(facts: Facts, inventory: Inventory) -> Job:
    on_cpu = job.on_cpu(inventory.environment, inventory.by_name)
    is_other_backend = facts.build is not None and not serves(facts.build, facts.selection.backend)
    if is_other_backend or not can_try_gpus(facts.constraints):
        return on_cpu
    return job.with_gpus(on_cpu, facts.constraints)


def _run_torch(facts: Facts, survey: Survey) -> Verification | None:
    """None when there is no torch. A GPU that a known fault kept it from trying counts as a failure."""
    inventory = survey.inventory
    if not (inventory.torch or inventory.torch_folder):
        return None
    check, selection = (
        replace(job_for(facts, inventory), local_modules=gather.local_modules(inventory)),
        facts.selection,
    )
    verification = packages.check(check, survey, facts.constraints, experiment.verify_and_explain(check, facts.machine))
    gpu_was_skipped = check.backend == "cpu" and selection.gpus and not facts.machine.declared
    if not (verification.ok and gpu_was_skipped):
        return verification
    for finding in diagnose(replace(facts, verification=verification)):
        if finding.severity == "error":
            skipped = DeviceCheck(selection.backend, "unavailable", selection.gpus[0].name, detail=finding.message)
            return replace(verification, devices=(*verification.devices, skipped))
    return verification


def with_gpu_users(facts: Facts, host: Host) -> Facts:
    """They are looked for only when the GPU was busy."""
    if any(finding.code == "gpu-busy" for finding in running.verified(facts)):
        return replace(facts, gpu_users=gpu_users.probe(host, facts.selection.backend))
    return facts


def _counts(failure: ImportFailure, inventory: Inventory) -> bool:
    """A deeper import may be of an optional part. Only an index could show that a release has the name, and doctor
    uses none. So it goes by whether the package that lacks it is a declared dependency, and by what `install` found.
    """
    if failure.statement.is_main:
        return True
    if failure.package in inventory.tried_imports.passed:
        return False
    for missing in failure.missing:
        required = map(name_of, inventory.by_name[missing.needer].metadata.requirements(inventory.markers))
        if missing.provider in (*TORCH_AND_COMPANIONS, *required):
            return True
    return False


def _with_imports(facts: Facts, survey: Survey, also: Sequence[str]) -> Facts:
    """Of the packages that use torch or the GPU, and those that an install has named."""
    inventory, verification = survey.inventory, facts.verification
    if verification is None or not verification.cpu_ok:
        return facts
    tried, check = inventory.tried_imports, job_for(facts, inventory)
    names = [name for name, package in inventory.by_name.items() if uses_torch(package)]
    imports = try_imports(
        check if verification.ok else replace(check, backend="cpu"),
        inventory,
        (*names, *survey.packages, *tried.named, *also),
    )
    failures: dict[str, ImportFailure] = {}
    for failure in (failure for failure in imports.failures if _counts(failure, inventory)):
        failures.setdefault(failure.package, replace(failure, was_tried=failure.package in tried.incurable))
    imports = replace(imports, failures=tuple(failures.values()))
    return replace(facts, verification=replace(verification, imports=imports.checks), import_failures=imports.failures)


def with_peers(facts: Facts, inventory: Inventory) -> Facts:
    """An all-reduce, of which doctor speaks only if the experiment has found its cure."""
    verification = facts.verification
    if verification is None or not verification.ok:
        return facts
    check = features.all_reduce(job_for(facts, inventory), verification, facts.machine.os)
    return (
        replace(facts, verification=replace(verification, features=(check,))) if check and check.passes_with else facts
    )


def with_run(facts: Facts, survey: Survey, host: Host, also: Sequence[str] = ()) -> Facts:
    """Runs torch, and gathers what only a failure makes worth its time. `also` names more packages to import."""
    facts = with_gpu_users(replace(facts, verification=_run_torch(facts, survey)), host)
    facts = _with_imports(facts, survey, also)
    if facts.installed and any(map(running.may_be_damage, diagnose(facts))):
        if outdated := tuple(survey.inventory.outdated):
            return replace(facts, installed=replace(facts.installed, outdated=outdated))
        if damaged := tuple(damage.find_thoroughly(survey.inventory)):
            return replace(facts, installed=replace(facts.installed, damage=damaged))
        moved = dict.fromkeys(f"{name_of(moved)}{moved.specifier}" for moved in survey.inventory.moved)
        return replace(facts, installed=replace(facts.installed, outdated=tuple(moved)))
    return facts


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
    checks = (*verification.packages, *verification.imports) if verification else ()
    failed = {check.name for check in checks if check.has_failed}
    torch_passed = verification is not None and verification.ok
    shown = []
    for finding in findings:
        if finding.code in ("feature-failed", "peer-to-peer") or failed.intersection(finding.packages):
            shown.append(replace(finding, severity="error"))
        elif finding.severity == "error":
            shown.append(softened(finding) if torch_passed else finding)
        elif finding.code in _WORTH_SAYING or (finding.packages and finding.severity == "warning"):
            shown.append(finding)
    return tuple(shown)
