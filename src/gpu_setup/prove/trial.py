"""Runs the installed torch and the staged one, and decides what a failure means for the install."""

import os
import threading
from dataclasses import replace

from gpu_setup import text
from gpu_setup.catalog.packages import name_of
from gpu_setup.changes.diff import hook_source
from gpu_setup.changes.refusals import check_strict, refuse_warnings
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor import examine, running, stack
from gpu_setup.doctor.diagnose import can_try_gpus
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.environment import damage, mismatches
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.machine.host import Host
from gpu_setup.model import Verification
from gpu_setup.model.errors import InstallError
from gpu_setup.model.progress import Reporter
from gpu_setup.pin import hook
from gpu_setup.planning.assess import Keep, Replace, fails_to_run
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build import kept_build
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.rank import serves
from gpu_setup.staging.stage import Stage
from gpu_setup.system.process import Command
from gpu_setup.verifier import experiment, job, packages
from gpu_setup.verifier.run import verify


def _packages_that_stay(current: Keep) -> set[str]:
    """One that is about to be replaced may well fail to import, and that is no fault of torch."""
    changing = kept_build.companions_to_install(current) | current.inputs.requirements.other_names
    if numpy := mismatches.numpy_too_new(current.inventory):
        changing.add(numpy.name)
    return set(current.inventory.by_name) - changing


def _fault_of_build(inventory: Inventory) -> str | None:
    """What a repair would mend, as a sentence."""
    if damaged := damage.find_thoroughly(inventory):
        return f"{damaged[0]}."
    if moved := inventory.moved:
        version = inventory.by_name[name_of(moved[0])].version
        return f"it requires {moved[0].name}{moved[0].specifier}, and {version} is installed."
    return None


def try_installed(current: Keep, request: Request) -> Keep | Replace:
    """A torch whose files look whole may still be broken, and only running it shows that."""
    inventory, environment = current.inventory, current.inventory.environment
    if inventory.missing:  # it cannot run until those are added, and is checked then
        return current
    resolution = kept_build.as_it_is(current)
    check, gpus = job.on_cpu(environment, _packages_that_stay(current)), resolution.local_constraints
    # Without the variables that the GPU needs, a run on it could only fail.
    if hook_source(resolution, inventory) == hook.installed(environment.site) and can_try_gpus(gpus):
        check = job.with_gpus(check, gpus)
    verification = experiment.verify_and_explain(check, gpus.machine)
    if verification.failure:
        cause = running.cause(verification.failure, Facts(gpus, Installed(build=inventory.build), verification))
        if running.may_be_damage(cause) and not inventory.outdated and (fault := _fault_of_build(inventory)):
            return fails_to_run(current, fault, request)
        if cause.code == "companion-mismatch":
            return fails_to_run(current, cause.message, request)
    return replace(current, verification=verification)


def _installed_works_on(gpus: BuildConstraints, inventory: Inventory) -> bool:
    if inventory.build is None or not serves(inventory.build, gpus.selection.backend):
        return False
    return verify(job.with_gpus(job.on_cpu(inventory.environment, ()), gpus)).ok


def verify_stage(
    stage: Stage, resolution: Resolution, inventory: Inventory, host: Host, reporter: Reporter, standby: Command | None
) -> Verification:
    """Raises if the stage fails on the CPU, or fails on a GPU on which the installed torch works."""

    def is_whole(patience: float) -> bool:
        if has_ended := stage.completion.wait(patience):
            reporter.status("Checking that it computes")
        return has_ended

    gpus = resolution.local_constraints
    check = job.on_cpu(inventory.environment, {*inventory.by_name, *resolution.versions}, stage.site)
    if can_try_gpus(gpus):
        check = job.with_gpus(check, gpus)
    check = replace(check, is_staged_whole=is_whole, standby=[standby] if standby else [])
    verification = experiment.verify_and_explain(check, gpus.machine)
    stage.completion.result()
    failure = verification.failure
    if failure is None or (verification.cpu_ok and not _installed_works_on(gpus, inventory)):
        return verification
    facts = Facts(gpus, Installed(build=resolution.build, site=str(inventory.environment.site)), verification)
    cause = running.cause(failure, examine.with_gpu_users(facts, host))
    subject = "The new packages fail" if resolution.keeps_torch else "The new build fails"
    fix = cause.fix
    if cause.fixable or running.may_be_damage(cause):  # this very install has failed, with new files
        other = text.command(["gpu-setup", "install", f"torch!={resolution.build.version}"])
        fix = (
            f"Please report this message, with the output of `gpu-setup doctor --report`. For another release: {other}"
        )
    message = f"{subject} the check, so the environment stays as it was. {cause.message}"
    raise InstallError("verify-failed", message, fix, cause.evidence)


def try_packages(
    survey: Survey,
    resolution: Resolution,
    verification: Verification | None,
    stage: Stage | None = None,
    cancel: threading.Event | None = None,
) -> Verification | None:
    """Adds a result for each GPU package. They find torch's libraries by relative paths, so they are tried in place.

    A stage lacks those that stay in the environment, and gets them through the loader's path instead.
    """
    if verification is None:
        return None
    check = replace(job.on_cpu(survey.inventory.environment, (), stage.site if stage else None), cancel=cancel)
    if stage:
        of_build = survey.inventory.build_packages
        paths = survey.library_paths(of_build)
        folders = {os.path.dirname(of_build[name].absolute(path)) for name in paths for path in paths[name]}
        search_path = os.pathsep.join(filter(None, (*sorted(folders), check.variables.get("LD_LIBRARY_PATH"))))
        check = replace(check, variables={**check.variables, "LD_LIBRARY_PATH": search_path})
    return packages.check(check, survey, resolution.local_constraints, verification)


def check_stage_strictly(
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
