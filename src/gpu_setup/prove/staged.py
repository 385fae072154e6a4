"""Runs the staged packages, and decides what a failure means for the install."""

import os
from dataclasses import dataclass, replace

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.changes.changes import Changes
from gpu_setup.changes.completeness import check_staged
from gpu_setup.changes.refusals import check_strict, refuse_warnings
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor import examine, import_findings, running, stack
from gpu_setup.doctor.diagnose import can_try_gpus
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.environment.inventory import Inventory
from gpu_setup.imports.project import ProjectCode, code_in
from gpu_setup.imports.trial import Imports, try_part_of_build, try_project
from gpu_setup.inputs.request import Request
from gpu_setup.machine.host import Host
from gpu_setup.model import Verification
from gpu_setup.model.errors import InstallError
from gpu_setup.model.fix import REPORT, command
from gpu_setup.model.progress import Reporter
from gpu_setup.planning.assess import Assessment, Keep
from gpu_setup.prove.imports import named, try_staged
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.rank import serves
from gpu_setup.staging.stage import Stage, as_it_will_be
from gpu_setup.swap.view import view_of
from gpu_setup.verifier import experiment, job, packages
from gpu_setup.verifier.job import Job, Staged
from gpu_setup.verifier.run import verify


def _installed_works_on(gpus: BuildConstraints, inventory: Inventory) -> bool:
    if inventory.build is None or not serves(inventory.build, gpus.selection.backend):
        return False
    return verify(job.with_gpus(job.on_cpu(inventory.environment, ()), gpus)).ok


def job_for(inventory: Inventory, resolution: Resolution, staged: Staged | None) -> Job:
    """`inventory` is the environment that the child sees."""
    check, gpus = job.on_cpu(inventory.environment, inventory.by_name, staged), resolution.local_constraints
    return job.with_gpus(check, gpus) if can_try_gpus(gpus) else check


def _refusal(
    verification: Verification, resolution: Resolution, inventory: Inventory, host: Host
) -> InstallError | None:
    """For a stage that fails on the CPU, or fails on a GPU on which the installed torch works."""
    gpus, failure = resolution.local_constraints, verification.failure
    if failure is None or (verification.cpu_ok and not _installed_works_on(gpus, inventory)):
        return None
    facts = Facts(gpus, Installed(build=resolution.build, site=str(inventory.environment.site)), verification)
    cause = running.cause(failure, examine.with_gpu_users(facts, host))
    subject = "The new packages fail" if resolution.keeps_torch else "The new build fails"
    fix = cause.fix
    if cause.fixable or running.may_be_damage(cause):  # this very install has failed, with new files
        fix = REPORT + "\nFor another release: " + command("install", f"torch!={resolution.build.version}")
    message = f"{subject} the check, so the environment stays as it was. {cause.message}"
    return InstallError("verify-failed", message, fix, cause.evidence)


def try_packages(
    survey: Survey, resolution: Resolution, verification: Verification | None, staged: Staged | None = None
) -> Verification | None:
    """Adds a result for each GPU package. They find torch's libraries by relative paths, so they are tried in place.

    A stage lacks those that stay in the environment, and gets them through the loader's path instead.
    """
    if verification is None:
        return None
    check = job.on_cpu(survey.inventory.environment, (), staged)
    if staged:
        of_build = survey.inventory.build_packages
        paths = survey.library_paths(of_build)
        folders = {os.path.dirname(of_build[name].absolute(path)) for name in paths for path in paths[name]}
        search_path = os.pathsep.join(filter(None, (*sorted(folders), check.variables.get("LD_LIBRARY_PATH"))))
        check = replace(check, variables={**check.variables, "LD_LIBRARY_PATH": search_path})
    return packages.check(check, survey, resolution.local_constraints, verification)


@dataclass(frozen=True)
class Proof:
    staged: Inventory
    """The environment as it will be."""
    view: Staged | None
    """None if no package changes."""
    verification: Verification | None = None
    """None under --no-verify."""
    imports: Imports = Imports()
    project: ProjectCode | None = None
    """That of --project, once its imports have been tried."""
    refusal: InstallError | None = None
    """What ends the install unless the one failure in `imports`, which is of torch's own build, is cured."""


def _code_of_project(request: Request, staged: Inventory) -> ProjectCode | None:
    if request.project and request.project.is_whole:
        return code_in(request.project.root, named(request.requirements, staged), request.imports)
    return code_in(staged.environment.work / "no-project", (), request.imports) if request.imports else None


def prove(
    stage: Stage,
    changes: Changes,
    resolution: Resolution,
    current: Assessment,
    before: Inventory,
    request: Request,
    host: Host,
    reporter: Reporter,
) -> Proof:
    """Raises if torch would not work, or a requirement would be unmet. A package that does not import is returned."""
    staged, arriving = as_it_will_be(stage, changes, before), {package.name for package in stage.packages}
    if not request.verify:
        check_staged(before, staged, arriving, resolution, request)
        return Proof(staged, None)
    view = view_of(stage, changes, before) if changes.alters_packages else None
    check, verification = job_for(staged, resolution, view), current.verification if isinstance(current, Keep) else None
    if view:
        reporter.status("Checking that it computes")
        verification = experiment.verify_and_explain(check, resolution.local_constraints.machine)
        if refusal := _refusal(verification, resolution, before, host):
            name = verification.devices[0].package or "torch"
            may_be_import = not verification.cpu_ok and name in TORCH_AND_COMPANIONS and name in staged.by_name
            imports = try_part_of_build(replace(check, backend="cpu"), staged, name) if may_be_import else Imports()
            if not imports.failures:
                raise refusal
            return Proof(staged, view, verification, imports, refusal=refusal)
    check_staged(before, staged, arriving, resolution, request)
    if verification is None or not verification.cpu_ok:
        return Proof(staged, view, verification)
    reporter.status("Trying the imports")
    skipped = [conflict.package.name for conflict in resolution.conflicts if not conflict.is_harmless]
    project = _code_of_project(request, staged)
    if project:  # its folder tells more of its modules than an editable install does
        skipped += [name for name, package in staged.by_name.items() if package.source_folder == project.root]
    check = check if verification.ok else replace(check, backend="cpu")
    imports = try_staged(check, before, staged, arriving, request.requirements, skipped)
    if project:
        imports = imports.joined(try_project(check, staged, project))
    return Proof(staged, view, verification, imports, project)


def check_strictly(proof: Proof, resolution: Resolution, request: Request) -> None:
    """For --strict: what could not be read before the download, and what only an import or a call shows."""
    survey = Survey(proof.staged)
    refuse_warnings(import_findings.finding(found, resolution.constraints) for found in proof.imports.failures)
    tried = try_packages(survey, resolution, proof.verification, proof.view)
    conflicts = [c for c in survey.conflicts(resolution.constraints) if not stack.is_disproved(c, tried)]
    check_strict(replace(resolution, conflicts=tuple(conflicts)), request)
    failures = [check for check in (tried.packages if tried else ()) if check.has_failed]
    concerned = [check for check in failures if resolution.concerns(check.name, request.requirements.other_names)]
    refuse_warnings(stack.failed(check, resolution.constraints) for check in concerned)
