"""Runs the set of packages that `undo` has staged, and decides what a failure means."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpu_setup import text
from gpu_setup.catalog.packages import GENERATED_PROJECTS
from gpu_setup.changes.changes import Changes
from gpu_setup.doctor import import_findings, running
from gpu_setup.doctor.diagnose import can_try_gpus, softened
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.doctor.second_opinion import constraints_beside
from gpu_setup.environment.inventory import Inventory
from gpu_setup.history.package_set import PackageSet
from gpu_setup.imports.statements import uses_torch
from gpu_setup.imports.trial import try_imports
from gpu_setup.model import Finding, Verification
from gpu_setup.model.errors import InstallError, ResolutionError
from gpu_setup.model.fix import command
from gpu_setup.prove.imports import touched
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.rank import serves
from gpu_setup.selection.target import Target
from gpu_setup.staging.stage import Stage
from gpu_setup.swap.view import view_of
from gpu_setup.verifier import experiment, job
from gpu_setup.verifier.job import Job, Staged
from gpu_setup.verifier.run import verify


@dataclass(frozen=True)
class RestoredProof:
    verification: Verification | None = None
    """None if the set has no torch, or under --no-verify."""
    findings: tuple[Finding, ...] = ()


def check_versions(stage: Stage, wanted: Mapping[str, str]) -> None:
    """A folder or an address may hold another release by now, and only building it may tell."""
    for package in stage.packages:
        is_exempt = package.is_editable or package.name in GENERATED_PROJECTS
        if not is_exempt and text.numbers(package.version) != text.numbers(wanted.get(package.name, "")):
            message = f"{package.name} {wanted.get(package.name)} cannot be fetched again, so nothing was changed."
            fix = "Put that release back where it came from, as with `git checkout`, and try again."
            raise ResolutionError("undo-unavailable", message, fix, f"its source now gives {package.version}")


def _job(inventory: Inventory, constraints: BuildConstraints, view: Staged | None) -> Job:
    on_cpu = job.on_cpu(inventory.environment, inventory.by_name, view)
    is_for_gpus = inventory.build is not None and serves(inventory.build, constraints.selection.backend)
    return job.with_gpus(on_cpu, constraints) if is_for_gpus and can_try_gpus(constraints) else on_cpu


def _does_better(before: Inventory, target: Target, staged: Verification) -> bool:
    if before.torch is None:
        return False
    installed = verify(_job(before, constraints_beside(before.build, target), None))
    return installed.on_gpu if staged.cpu_ok else installed.cpu_ok


def _not_for_gpu(staged: Inventory, constraints: BuildConstraints, wanted: PackageSet) -> list[Finding]:
    build, selection = staged.build, constraints.selection
    was_asked_for = wanted.state is not None and wanted.state.declared and wanted.state.torch == wanted.torch
    if build is None or not selection.gpus or serves(build, selection.backend) or was_asked_for:
        return []
    message = f"torch {build.label} cannot use {selection.gpus[0].label}."
    return [Finding("wrong-build", "warning", message, fix=command("install"))]


def prove(
    stage: Stage, changes: Changes, before: Inventory, staged: Inventory, wanted: PackageSet, target: Target
) -> RestoredProof:
    """A set that an earlier `undo` has left comes back in any state. No other may replace a torch that does better."""
    if staged.torch is None:
        return RestoredProof(
            None, (Finding("torch-missing", "warning", "This set has no torch.", fix=command("undo")),)
        )
    constraints = constraints_beside(staged.build, target)
    check = _job(staged, constraints, view_of(stage, changes, before))
    verification = experiment.verify_and_explain(check, target.machine)
    findings = _not_for_gpu(staged, constraints, wanted)
    if failure := verification.failure:
        installed = Installed(build=staged.build, site=str(before.environment.site))
        cause = running.cause(failure, Facts(constraints, installed, verification))
        if not wanted.was_left and _does_better(before, target, verification):
            message = f"That set fails the check today, so the environment stays as it was. {cause.message}"
            raise InstallError("verify-failed", message, cause.fix, cause.evidence)
        findings.append(softened(cause))
    if not verification.cpu_ok:
        return RestoredProof(verification, tuple(findings))
    arriving = {package.name for package in stage.packages}
    using_torch = {name for name in arriving if uses_torch(staged.by_name[name])}
    named = wanted.state.imports.named if wanted.state and wanted.state.imports else ()
    names = touched(before, staged, arriving) | using_torch | arriving.intersection(named)
    imports = try_imports(check if verification.ok else replace(check, backend="cpu"), staged, names)
    imports = replace(imports, failures=tuple(failure for failure in imports.failures if failure.statement.is_main))
    findings += (import_findings.finding(failure, constraints) for failure in imports.failures)
    return RestoredProof(replace(verification, imports=imports.checks), tuple(findings))
