"""Runs the staged packages, and decides what a failure means for the install."""

import os
from dataclasses import replace

from gpu_setup.changes.changes import Changes
from gpu_setup.changes.completeness import check_staged
from gpu_setup.changes.refusals import check_strict, refuse_warnings
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor import examine, running, stack
from gpu_setup.doctor.diagnose import can_try_gpus
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.machine.host import Host
from gpu_setup.model import Verification
from gpu_setup.model.errors import InstallError
from gpu_setup.model.fix import REPORT, command
from gpu_setup.planning.assess import Assessment, Keep
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.rank import serves
from gpu_setup.staging.stage import Stage, as_it_will_be
from gpu_setup.verifier import experiment, job, packages
from gpu_setup.verifier.run import verify


def _installed_works_on(gpus: BuildConstraints, inventory: Inventory) -> bool:
    if inventory.build is None or not serves(inventory.build, gpus.selection.backend):
        return False
    return verify(job.with_gpus(job.on_cpu(inventory.environment, ()), gpus)).ok


def _verify_stage(stage: Stage, resolution: Resolution, inventory: Inventory, host: Host) -> Verification:
    """Raises if the stage fails on the CPU, or fails on a GPU on which the installed torch works."""
    gpus = resolution.local_constraints
    check = job.on_cpu(inventory.environment, {*inventory.by_name, *resolution.versions}, stage.site)
    if can_try_gpus(gpus):
        check = job.with_gpus(check, gpus)
    verification = experiment.verify_and_explain(check, gpus.machine)
    failure = verification.failure
    if failure is None or (verification.cpu_ok and not _installed_works_on(gpus, inventory)):
        return verification
    facts = Facts(gpus, Installed(build=resolution.build, site=str(inventory.environment.site)), verification)
    cause = running.cause(failure, examine.with_gpu_users(facts, host))
    subject = "The new packages fail" if resolution.keeps_torch else "The new build fails"
    fix = cause.fix
    if cause.fixable or running.may_be_damage(cause):  # this very install has failed, with new files
        fix = REPORT + "\nFor another release: " + command("install", f"torch!={resolution.build.version}")
    message = f"{subject} the check, so the environment stays as it was. {cause.message}"
    raise InstallError("verify-failed", message, fix, cause.evidence)


def try_packages(
    survey: Survey, resolution: Resolution, verification: Verification | None, stage: Stage | None = None
) -> Verification | None:
    """Adds a result for each GPU package. They find torch's libraries by relative paths, so they are tried in place.

    A stage lacks those that stay in the environment, and gets them through the loader's path instead.
    """
    if verification is None:
        return None
    check = job.on_cpu(survey.inventory.environment, (), stage.site if stage else None)
    if stage:
        of_build = survey.inventory.build_packages
        paths = survey.library_paths(of_build)
        folders = {os.path.dirname(of_build[name].absolute(path)) for name in paths for path in paths[name]}
        search_path = os.pathsep.join(filter(None, (*sorted(folders), check.variables.get("LD_LIBRARY_PATH"))))
        check = replace(check, variables={**check.variables, "LD_LIBRARY_PATH": search_path})
    return packages.check(check, survey, resolution.local_constraints, verification)


def _check_strictly(
    staged: Inventory, stage: Stage, resolution: Resolution, request: Request, verification: Verification | None
) -> None:
    """What could not be read before the download, and what only a call shows."""
    survey = Survey(staged)
    tried = try_packages(survey, resolution, verification, stage)
    conflicts = [c for c in survey.conflicts(resolution.constraints) if not stack.is_disproved(c.package.name, tried)]
    check_strict(replace(resolution, conflicts=tuple(conflicts)), request)
    failures = [check for check in (tried.packages if tried else ()) if check.has_failed]
    concerned = [check for check in failures if resolution.concerns(check.name, request.requirements.other_names)]
    refuse_warnings(stack.failed(check, resolution.target.machine) for check in concerned)


def prove(
    stage: Stage,
    changes: Changes,
    resolution: Resolution,
    current: Assessment,
    before: Inventory,
    request: Request,
    host: Host,
) -> Verification | None:
    """Raises unless the stage may be swapped in. None under --no-verify."""
    verification = current.verification if isinstance(current, Keep) else None
    if changes.alters_packages and request.verify:
        verification = _verify_stage(stage, resolution, before, host)
    staged = as_it_will_be(stage, changes, before)
    check_staged(before, staged, {package.name for package in stage.packages}, resolution, request)
    if request.strict:
        _check_strictly(staged, stage, resolution, request, verification)
    return verification
