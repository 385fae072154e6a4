"""`install`: a straight line of stages. Each takes finished values and returns one, and its threads end with it.

`_with_cures` has the one way back, from proving to resolving.
"""

import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup.api import project_environment
from gpu_setup.api.resources import open_engine, open_index, reporting
from gpu_setup.changes import preview
from gpu_setup.changes.changes import Changes
from gpu_setup.changes.diff import diff
from gpu_setup.changes.refusals import check_resolution, refuse_warnings
from gpu_setup.compat.survey import Survey
from gpu_setup.cures.releases import history_for
from gpu_setup.cures.search import Search
from gpu_setup.doctor import pasting
from gpu_setup.doctor.diagnose import error_codes
from gpu_setup.engines.base import Engine
from gpu_setup.environment import venvs
from gpu_setup.environment.interpreter import Environment, find_environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.history import package_set, recording
from gpu_setup.history.package_set import PackageSet
from gpu_setup.imports.trial import Imports
from gpu_setup.index.index import Index
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.request import Request, read_request
from gpu_setup.machine.host import Host
from gpu_setup.model import Finding, Progress, Verification
from gpu_setup.model.errors import GpuSetupError, TargetError, UsageError
from gpu_setup.model.limit import Limit
from gpu_setup.model.progress import Reporter
from gpu_setup.pin.record import changed_files
from gpu_setup.planning.assess import Assessment, Keep, assess, check_replaceable, take_inventory
from gpu_setup.planning.target import find_target
from gpu_setup.prove.imports import confirmed, to_remember
from gpu_setup.prove.installed import try_installed
from gpu_setup.prove.staged import Proof, check_strictly, job_for, prove, try_packages
from gpu_setup.recovery import disk
from gpu_setup.resolve.others import unavailable
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.resolve import find_flavour_packages, resolve, unpinned
from gpu_setup.restoring import origins
from gpu_setup.selection.target import Target
from gpu_setup.staging.stage import Stage, stage_changes
from gpu_setup.swap.commit import commit
from gpu_setup.swap.exclusive import exclusive
from gpu_setup.system import interrupts, tasks
from gpu_setup.views import announce, findings
from gpu_setup.views.plan import ChosenBuild, Plan, plan_of


@dataclass(frozen=True)
class InstallResult:
    plan: Plan
    changed: bool
    removed: tuple[str, ...]
    verification: Verification | None
    findings: tuple[Finding, ...]
    exit_code: int
    """0, or 3 when the right build is installed and a fault of the host keeps it off the GPU."""

    @property
    def build(self) -> ChosenBuild:
        return self.plan.build


def install(
    options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> InstallResult:
    """Chooses, installs and verifies. When this raises an error, the environment is as it was.

    From the swap on, signals wait until this returns.
    """
    options, host = options or Options(), host or Host()
    _check_options(options)
    try:
        with reporting(progress) as reporter:
            options = project_environment.with_venv(options)
            result = _install(project_environment.with_python(options, host, reporter), host, reporter)
    except GpuSetupError as error:
        error.fix = pasting.completed(error.fix, options)
        raise
    return replace(result, findings=tuple(pasting.with_flags(found, _in_venv(options)) for found in result.findings))


MOST_TRIALS = 12
"""Of cures, in one install. One package has needed up to six."""


@dataclass(frozen=True)
class _Run:
    """What is settled before resolving, and so is the same in every trial."""

    request: Request
    before: Inventory
    current: Assessment
    index: Index
    engine: Engine
    host: Host
    reporter: Reporter


@dataclass(frozen=True)
class _Trial:
    cures: tuple[Limit, ...]
    resolution: Resolution
    warnings: tuple[Finding, ...]
    changes: Changes
    plan: Plan
    stage: Stage
    proof: Proof

    @property
    def staged(self) -> Inventory:
        return self.proof.project.beside(self.proof.staged) if self.proof.project else self.proof.staged

    @property
    def imports(self) -> Imports:
        return self.proof.imports


def _install(options: Options, host: Host, reporter: Reporter) -> InstallResult:
    with ExitStack() as until_done, ExitStack() as opened:
        environment = until_done.enter_context(_environment(options, reporter))
        target = find_target(_in_venv(options), environment, host)
        _check_platform(target, environment)
        request = read_request(_in_venv(options), environment, target)
        announce.ignored_input(reporter, request)

        opened.enter_context(exclusive(environment, reporter))
        index = opened.enter_context(open_index(request, environment.work, reporter))
        engine = opened.enter_context(open_engine(request, environment, target, environment.work, reporter))
        before = take_inventory(environment, target, request)
        with unavailable.naming_other_pythons(index, request.requirements, target.python):
            request = unpinned(request, target, before, index, engine)
            run = _Run(request, before, _assess(before, target, request, reporter), index, engine, host, reporter)
            trial = _with_cures(run, _try(run, ()))
        if request.strict:
            refuse_warnings(trial.stage.warnings)
            check_strictly(trial.proof, trial.resolution, request)
        files, left = _files_to_write(run, trial), package_set.of(before)

        interrupted = until_done.enter_context(interrupts.postponed())  # they wait for the clean-up too
        removed = commit(trial.stage, trial.changes, files, before)
        if trial.changes.alters_packages or files:
            interrupts.stop_no_more()
        verification = trial.proof.verification
        exit_code = 3 if verification and not verification.ok else 0
        result = InstallResult(
            trial.plan, trial.changes.alters_packages, removed, verification, trial.warnings, exit_code
        )
        try:
            result = _examined(result, run, trial, left, interrupted)
            if options.venv is not None:
                announce.activation(reporter, environment)
        except Exception as error:  # the swap is done, so nothing may turn it into a failure
            return replace(result, findings=(*result.findings, findings.unfinished(f"{type(error).__name__}: {error}")))
        return result


def _try(run: _Run, cures: tuple[Limit, ...]) -> _Trial:
    """From resolving to proving. It changes nothing in the environment."""
    request, before, current, reporter = run.request, run.before, run.current, run.reporter
    resolution = resolve(request, current, run.index, run.engine, run.host, reporter, cures)
    warnings = check_resolution(resolution, before, request)
    changes = diff(resolution, current, before, request)
    plan = plan_of(resolution, request, before.environment, preview.of(resolution, current.inputs, run.index.store))
    if cures:
        announce.trial(reporter, plan)
    else:
        announce.plan(reporter, plan)
        announce.particulars(reporter, resolution, current)
        announce.before_building(reporter, plan)
    stage = stage_changes(changes, before, run.index, run.engine, reporter)
    proof = prove(stage, changes, resolution, current, before, request, run.host, reporter)
    return _Trial(cures, resolution, (*warnings, *stage.warnings), changes, plan, stage, proof)


def _with_cures(run: _Run, first: _Trial) -> _Trial:
    """The only way back: while a package does not import, one more limit is tried."""
    history = history_for(first.resolution, run.request, run.index)
    search, trials = Search(first, run.before, run.request.requirements, history), [first]
    for _ in range(0 if run.request.requirements.no_deps else MOST_TRIALS):
        run.reporter.status("Looking for a cure")
        if (cures := search.propose()) is None:
            break
        announce.cure(run.reporter, cures[len(search.latest.cures) :])
        for spent in (trial for trial in trials if trial is not search.best and trial is not search.latest):
            disk.remove_what_can_be(spent.stage.prefix)  # each may take gigabytes
        try:
            trials.append(_try(run, cures))
            search.accept(trials[-1])
        except GpuSetupError as refusal:
            search.refuse(refusal)
    best = search.finish()
    if best.proof.refusal:
        raise best.proof.refusal
    if best is not first:
        run.reporter.begin_anew()
        announce.plan(run.reporter, best.plan)
    return replace(best, proof=replace(best.proof, imports=search.remaining))


def _files_to_write(run: _Run, trial: _Trial) -> dict[Path, bytes | None]:
    flavour_packages = find_flavour_packages(trial.resolution, run.current, run.index, run.engine)
    arriving = [package.name for package in trial.stage.packages]
    tried = to_remember(run.before, trial.proof.staged, arriving, run.request.requirements, trial.imports)
    return changed_files(trial.resolution, run.before, trial.proof.staged, run.request, flavour_packages, tried)


def _in_venv(options: Options) -> Options:
    """With --venv, --python names the Python to make it from. Once it is made, the venv is the one that is meant."""
    return options if options.venv is None else replace(options, python=options.venv)


def _environment(options: Options, reporter: Reporter) -> AbstractContextManager[Environment]:
    if options.venv is not None:
        return venvs.ready(options.venv, options.python, reporter)
    environment = find_environment(options.python, system=options.system)
    if options.python is None and not options.system:
        announce.other_active_venv(reporter, environment)
    return nullcontext(environment)


def _assess(before: Inventory, target: Target, request: Request, reporter: Reporter) -> Assessment:
    """By its files, and then by running it."""
    current = assess(before, target, request)
    announce.assessment(reporter, current, before.environment)
    if isinstance(current, Keep) and request.verify:
        reporter.status("Trying the installed torch")
        current = try_installed(current, request)
        announce.assessment(reporter, current, before.environment)
    if not isinstance(current, Keep):
        check_replaceable(current, before, request)
    return current


def _examined(
    result: InstallResult, run: _Run, trial: _Trial, left: PackageSet, interrupted: threading.Event
) -> InstallResult:
    """After the swap: the result with each GPU package tried, and with what keeps anything from working."""
    resolution, reporter, imports = trial.resolution, run.reporter, trial.imports
    after = Survey(Inventory(run.before.environment, proven_on=resolution.build.proven_on))
    verification, warnings = result.verification, result.findings
    reporter.status("Trying the GPU packages")
    try:
        with tasks.stopping_when(interrupted.is_set, tasks.Cancelled()):
            tried = try_packages(after, resolution, verification)
            in_place = (
                confirmed(imports, job_for(after.inventory, resolution, None), after.inventory, trial.proof.project)
                if trial.proof.view
                else imports
            )
            tasks.check()  # a terminal's Ctrl-C reaches the children too, which then seem to have crashed
        verification, imports = tried, in_place
    except tasks.Cancelled:
        warnings += (findings.interrupted(),)
    verification = verification and replace(verification, imports=imports.checks)
    found = (
        *findings.after_install(resolution, run.request, after, verification, imports.failures, run.host),
        *warnings,
    )
    recording.after_install(left, after.inventory, verification, origins.of(resolution, run.request))
    announce.outcome(reporter, result.plan, result.removed, verification)
    announce.pinned(reporter, run.before.state, after.inventory.state)
    return replace(result, verification=verification, findings=found, exit_code=3 if error_codes(found) else 0)


def _check_options(options: Options) -> None:
    if options.platform or options.python_version:
        message = "--platform and --python-version describe another machine, which cannot be installed into from here."
        raise UsageError("usage", message, "Add --dry-run, or use `gpu-setup download`.")


def _check_platform(target: Target, environment: Environment) -> None:
    if target.is_foreign:
        message = f"The target is {target.python.platform}, and this environment is {environment.python.platform}."
        raise TargetError("platform-mismatch", message, "Use `gpu-setup download DIR` and install there, or --dry-run.")
