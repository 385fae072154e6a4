"""`install`: each stage takes frozen values and returns one, and none reaches back."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from gpu_setup.api.resources import open_engine, open_index, reporting
from gpu_setup.building.compilers import Compilers
from gpu_setup.changes import preview
from gpu_setup.changes.completeness import check_staged
from gpu_setup.changes.diff import diff
from gpu_setup.changes.refusals import check_broken_requirements, check_buildable, check_gpu_requirement, check_strict
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor import pasting
from gpu_setup.doctor.diagnose import error_codes
from gpu_setup.environment import venvs
from gpu_setup.environment.interpreter import Environment, find_environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.request import read_request
from gpu_setup.machine.host import Host
from gpu_setup.model import Finding, Progress, Verification
from gpu_setup.model.errors import GpuSetupError, TargetError, UsageError
from gpu_setup.net import client
from gpu_setup.pin.record import changed_files
from gpu_setup.planning.assess import Keep, assess, check_replaceable, take_inventory
from gpu_setup.planning.target import expected_target, find_target
from gpu_setup.prove.trial import check_stage_strictly, try_installed, try_packages, verify_stage
from gpu_setup.resolve.resolve import find_flavour_packages, resolve, unpinned
from gpu_setup.resolve.torch_build import candidates
from gpu_setup.selection.target import Target
from gpu_setup.staging.stage import stage_changes
from gpu_setup.swap.commit import as_it_will_be, commit
from gpu_setup.swap.exclusive import exclusive
from gpu_setup.system import interrupts
from gpu_setup.system.tasks import Task
from gpu_setup.verifier.run import standby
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
    results: list[InstallResult] = []
    try:
        _install(options, progress, host, results.append)
    except Exception as error:
        if not results:
            if isinstance(error, GpuSetupError):
                error.fix = pasting.completed(error.fix, options)
            raise
        unfinished = findings.unfinished(f"{type(error).__name__}: {error}")
        results.append(replace(results[-1], findings=(*results[-1].findings, unfinished)))
    of_venv = options if options.venv is None else replace(options, python=options.venv)
    return replace(results[-1], findings=tuple(pasting.with_flags(found, of_venv) for found in results[-1].findings))


def _install(options: Options, progress: Progress | None, host: Host, settle: Callable[[InstallResult], None]) -> None:
    """`settle` gets a result as soon as the swap is done, since nothing later may turn it into a failure."""
    with ExitStack() as until_done, reporting(progress) as reporter:
        client.load_meanwhile()
        if options.venv is None:
            environment = find_environment(options.python, system=options.system)
            if options.python is None and not options.system:
                announce.other_active_venv(reporter, environment)
        else:
            making = venvs.ready(options.venv, options.python, lambda folder: reporter.status(f"Making {folder}"))
            environment = until_done.enter_context(making)
            options = replace(options, python=options.venv)
        probing = Task(lambda: find_target(options, environment, host))
        expected = expected_target(options, environment, host) or probing.result()
        _check_platform(expected, environment)
        request = read_request(options, environment, expected.python)
        announce.ignored_input(reporter, request)
        with (
            exclusive(environment, reporter),
            open_index(request, environment.work, reporter) as index,
            open_engine(request, environment, environment.work, index) as engine,
        ):
            target = candidates.reading_ahead_of(probing, expected, request, environment, index)
            before, compilers = take_inventory(environment, target, request), Compilers(host)
            request = unpinned(request, target, before, index, engine)
            current = assess(before, target, request)
            announce.assessment(reporter, current, environment)
            if isinstance(current, Keep) and request.verify:
                reporter.status("Trying the installed torch")
                current = try_installed(current, request)
                announce.assessment(reporter, current, environment)
            if not isinstance(current, Keep):
                check_replaceable(current, before, request)
            # A core is free for it now, and none while the stage is made.
            will_check = request.verify and not isinstance(current, Keep)
            checker = until_done.enter_context(standby(environment)) if will_check else None

            resolution = resolve(request, current, index, engine, host)
            check_gpu_requirement(resolution, request)
            check_strict(resolution, request)
            warnings = (
                *check_buildable(resolution, compilers, request),
                *check_broken_requirements(resolution, before, request),
            )
            changes = diff(resolution, current, before, request, compilers)
            plan = plan_of(resolution, request, environment, preview.of(resolution, current.inputs, index.store))
            announce.plan(reporter, plan)
            announce.reused(reporter, resolution)
            announce.emptied(reporter, resolution, current)
            announce.yanked(reporter, resolution)
            flavour_packages = Task(lambda: find_flavour_packages(resolution, current, index, engine))

            verification = current.verification if isinstance(current, Keep) else None
            with stage_changes(changes, before, index, engine) as stage:
                if changes.alters_packages and request.verify:
                    verification = verify_stage(stage, resolution, before, host, reporter, checker)
                staged = as_it_will_be(stage, changes, before)
                check_staged(before, staged, {package.name for package in stage.packages()}, resolution, request)
                if request.strict:
                    check_stage_strictly(staged, stage, resolution, request, verification)
                files = changed_files(resolution, before, request, flavour_packages.result())
                interrupted = until_done.enter_context(interrupts.postponed())
                removed = commit(stage, changes, files, before)
                if changes.alters_packages or files:
                    interrupts.stop_no_more()
                exit_code = 3 if verification and not verification.ok else 0
                result = InstallResult(plan, changes.alters_packages, removed, verification, warnings, exit_code)
                settle(result)

            reporter.status("Trying the GPU packages")
            after = Survey(Inventory(environment, proven_on=resolution.build.proven_on))
            tried = try_packages(after, resolution, verification, cancel=interrupted)
            if interrupted.is_set():
                warnings += (findings.interrupted(),)
            else:
                verification = tried
            found = (*findings.after_install(resolution, request, after, verification, host), *warnings)
            settle(replace(result, verification=verification, findings=found, exit_code=3 if error_codes(found) else 0))
            announce.outcome(reporter, plan, removed, verification)
            announce.pinned(reporter, before.state, after.inventory.state)
            if options.venv is not None:
                announce.activation(reporter, environment)


def _check_options(options: Options) -> None:
    if options.platform or options.python_version:
        message = "--platform and --python-version describe another machine, which cannot be installed into from here."
        raise UsageError("usage", message, "Add --dry-run, or use `gpu-setup download`.")


def _check_platform(target: Target, environment: Environment) -> None:
    if target.is_foreign:
        message = f"The target is {target.python.platform}, and this environment is {environment.python.platform}."
        raise TargetError("platform-mismatch", message, "Use `gpu-setup download DIR` and install there, or --dry-run.")
