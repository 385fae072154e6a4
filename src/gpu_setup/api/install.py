"""`install`: each stage takes frozen values and returns one, and none reaches back."""

from dataclasses import dataclass

from gpu_setup.api.resources import open_engine, open_index, reporting
from gpu_setup.doctor.diagnose import error_codes
from gpu_setup.environment.interpreter import Environment, find_environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.errors import TargetError, UsageError
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.request import read_request
from gpu_setup.machine.compilers import Compilers
from gpu_setup.machine.host import Host
from gpu_setup.model import Finding, Progress, Verification
from gpu_setup.planning.assess import Keep, assess, check_replaceable
from gpu_setup.planning.diff import diff
from gpu_setup.planning.followers import followers_if_ready
from gpu_setup.planning.record import changed_files
from gpu_setup.planning.refusals import check_buildable, check_gpu_requirement, check_stage_strictly, check_strict
from gpu_setup.planning.resolve import find_followers, resolve
from gpu_setup.planning.target import find_target
from gpu_setup.planning.trial import try_installed, try_packages, verify_stage
from gpu_setup.selection.target import Target
from gpu_setup.survey import Survey
from gpu_setup.tasks import Task
from gpu_setup.transaction.commit import as_it_will_be, commit
from gpu_setup.transaction.exclusive import exclusive
from gpu_setup.transaction.stage import stage_changes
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
    """Chooses, installs and verifies. When this raises, the environment is as it was."""
    options, host = options or Options(), host or Host()
    _check_options(options)
    with reporting(progress) as reporter:
        environment = find_environment(options.python)
        target = find_target(options, environment, host)
        _check_platform(target, environment)
        request = read_request(options, environment, target.python)
        announce.ignored_input(reporter, request)

        with (
            exclusive(environment, reporter),
            open_index(request, environment.work, reporter) as index,
            open_engine(request, environment, environment.work, index) as engine,
        ):
            before, compilers = Inventory(environment), Compilers(host)
            current = assess(before, target, request)
            announce.assessment(reporter, current, environment)
            if isinstance(current, Keep) and request.verify:
                current = try_installed(current, request)
                announce.assessment(reporter, current, environment)
            if not isinstance(current, Keep):
                check_replaceable(before)

            resolution = resolve(request, current, index, engine, host)
            check_gpu_requirement(resolution, request)
            check_strict(resolution, request)
            of_builds = check_buildable(resolution, compilers, request)
            changes = diff(resolution, current, before, request, compilers)
            plan = plan_of(resolution, request, environment)
            announce.plan(reporter, plan)

            followers = Task(lambda: find_followers(resolution, current, index, engine))
            verification = current.verification if isinstance(current, Keep) else None
            with stage_changes(changes, environment, index, engine) as stage:
                if changes.alters_packages and request.verify:
                    verification = verify_stage(stage, resolution, before)
                if request.strict:
                    check_stage_strictly(
                        as_it_will_be(stage, changes, before), stage, resolution, request, verification
                    )
                files = changed_files(resolution, before, request, followers_if_ready(followers))
                removed = commit(stage, changes, files, before)

            after = Survey(Inventory(environment))
            verification = try_packages(after, resolution, verification)
            announce.outcome(reporter, plan, removed, verification, after.inventory)
            found = (*findings.after_install(resolution, request, after, verification, options), *of_builds)

    exit_code = 3 if error_codes(found) else 0
    return InstallResult(plan, changes.alters_packages, removed, verification, found, exit_code)


def _check_options(options: Options) -> None:
    if options.platform or options.python_version:
        message = "--platform and --python-version describe another machine, which cannot be installed into from here."
        raise UsageError("usage", message, "Add --dry-run, or use `gpu-setup download`.")


def _check_platform(target: Target, environment: Environment) -> None:
    if target.is_foreign:
        message = f"The target is {target.python.platform}, and this environment is {environment.python.platform}."
        raise TargetError("platform-mismatch", message, "Use `gpu-setup download DIR` and install there, or --dry-run.")
