"""`undo`: an install whose versions are given. It has the usual stage, proof and swap, and resolves nothing."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup.api.resources import open_engine, open_index, reporting, scratch_folder
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import TOOLKIT_PROJECT
from gpu_setup.doctor import pasting
from gpu_setup.doctor.second_opinion import constraints_beside
from gpu_setup.engines.base import Engine
from gpu_setup.environment.interpreter import Environment, find_environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.history import history, package_set, recording
from gpu_setup.history.history import History
from gpu_setup.history.package_set import PackageSet
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.request import read_request
from gpu_setup.machine.host import Host
from gpu_setup.model import Build, Finding, PackageChange, Progress, Verification
from gpu_setup.model.errors import GpuSetupError, TargetError
from gpu_setup.model.fix import command
from gpu_setup.model.progress import Reporter
from gpu_setup.pin.record import files_of_state
from gpu_setup.planning.restore import as_recorded
from gpu_setup.planning.target import find_target
from gpu_setup.prove import restored
from gpu_setup.prove.restored import RestoredProof
from gpu_setup.resolve.others.index_guard import IndexGuard
from gpu_setup.restoring import finding
from gpu_setup.restoring.changes import Restorer, package_changes
from gpu_setup.restoring.finding import Finder, Found
from gpu_setup.staging.stage import as_it_will_be, stage_changes
from gpu_setup.swap.commit import commit
from gpu_setup.swap.exclusive import exclusive
from gpu_setup.system import interrupts
from gpu_setup.views import announce


@dataclass(frozen=True)
class UndoResult:
    recorded: str
    """When the set that it goes back to was recorded, in ISO form."""
    changes: tuple[PackageChange, ...]
    changed: bool = False
    verification: Verification | None = None
    findings: tuple[Finding, ...] = ()
    """Warnings about what does not work in that set."""


def undo(
    options: Options | None = None, progress: Progress | None = None, *, dry_run: bool = False, host: Host | None = None
) -> UndoResult:
    """Goes back to the last other set of packages that passed its check, or to the one that an `undo` has just left.

    When this raises an error, the environment is as it was.
    """
    options = options or Options()
    try:
        with reporting(progress) as reporter:
            result = _undo(options, host or Host(), reporter, dry_run=dry_run)
    except GpuSetupError as error:
        error.fix = pasting.completed(error.fix, options)
        raise
    return replace(result, findings=tuple(pasting.with_flags(found, options) for found in result.findings))


def _undo(options: Options, host: Host, reporter: Reporter, *, dry_run: bool) -> UndoResult:
    with ExitStack() as until_done, ExitStack() as opened:
        environment = find_environment(options.python, system=options.system)
        if not dry_run:
            opened.enter_context(exclusive(environment, reporter))
        work = opened.enter_context(scratch_folder(reporter)) if dry_run else environment.work
        before, earlier = Inventory(environment), history.read(environment)
        current = package_set.of(before)
        wanted = _set_to_go_back_to(earlier, current, environment)
        planned, build = package_changes(current, wanted, before), _build_of(wanted, before)
        announce.going_back(reporter, environment, wanted, planned)

        as_then = _as_then(options, wanted, build)
        target = find_target(as_then, environment, host)
        request = read_request(as_then, environment, target)
        index = opened.enter_context(open_index(request, work, reporter))
        engine = opened.enter_context(open_engine(request, environment, target, work, reporter))
        may_leave_sources = not options.offline and request.mirror == _mirror_of(wanted)
        finder = Finder(request, index, target.python, build, may_leave_sources, work)
        found = _find_files(finder, planned, wanted, engine, reporter)
        changes = Restorer(
            wanted=wanted,
            build=build,
            inventory=before,
            constraints=constraints_beside(build, target),
            request=request,
            index=index,
            engine=engine,
            host=host,
        ).changes(planned, found)
        if dry_run:
            return UndoResult(wanted.time, planned)

        stage = stage_changes(changes, before, index, engine, reporter)
        restored.check_versions(stage, {package.name: package.version for package in wanted.packages})
        staged, proof = as_it_will_be(stage, changes, before), RestoredProof()
        if request.verify:
            reporter.status("Checking that it works")
            proof = restored.prove(stage, changes, before, staged, wanted, target)
        files = files_of_state(wanted.state, staged) | _history_file(earlier, current, wanted, staged, proof)

        until_done.enter_context(interrupts.postponed())  # they wait for the clean-up too
        commit(stage, changes, files, before)
        interrupts.stop_no_more()
        announce.gone_back(reporter, planned, proof.verification)
        return UndoResult(wanted.time, planned, True, proof.verification, (*stage.warnings, *proof.findings))


def _set_to_go_back_to(earlier: History, current: PackageSet, environment: Environment) -> PackageSet:
    if earlier.is_from_newer_release:
        message = f"{history.path_in(environment)} was written by a newer gpu-setup."
        raise TargetError("undo-nothing", message, "Upgrade gpu-setup.")
    if wanted := earlier.before(current):
        return wanted
    message = f"No other set of packages has passed a check in {environment.prefix}, so there is none to go back to."
    fix = "install, verify and doctor record a set when it passes. To find what is wrong now: " + command("doctor")
    raise TargetError("undo-nothing", message, fix)


def _build_of(wanted: PackageSet, before: Inventory) -> Build | None:
    if wanted.torch is None:
        return None
    if before.build and before.build.name == wanted.torch:
        return before.build
    version, _, flavour = wanted.torch.partition("+")
    platform = before.environment.python.platform
    listed = known.find(version, flavour or "cpu", platform)
    return listed or known.new_build(version, flavour or "cpu", platform, "pytorch", "unconfirmed")


def _mirror_of(wanted: PackageSet) -> str | None:
    return wanted.state.mirror if wanted.state else None


def _as_then(options: Options, wanted: PackageSet, build: Build | None) -> Options:
    """With the mirror and the target of that set's install. Naming torch keeps the request from adding NumPy."""
    is_its_own = wanted.state is not None and wanted.state.torch == wanted.torch
    options = as_recorded(options, wanted.state) if is_its_own else options
    channel = "nightly" if build and "dev" in build.version else "stable"
    return replace(
        options, packages=("torch",), no_deps=True, mirror=options.mirror or _mirror_of(wanted), channel=channel
    )


def _find_files(
    finder: Finder, planned: tuple[PackageChange, ...], wanted: PackageSet, engine: Engine, reporter: Reporter
) -> list[Found]:
    """Raises if any cannot be had."""
    reporter.status("Looking for the files")
    recorded = wanted.by_name
    packages = [recorded[change.name] for change in planned if change.new and change.name != TOOLKIT_PROJECT]
    found = finder.all(packages)
    if any(not package.location for package in packages):
        IndexGuard(finder.index, engine, finder.python).raise_if_stopped()
    finding.check_all_can_be_had(found, finder.index.failures)
    return found


def _history_file(
    earlier: History, current: PackageSet, wanted: PackageSet, staged: Inventory, proof: RestoredProof
) -> dict[Path, bytes | None]:
    """It changes in the same swap as the packages, so the set that is left is never lost."""
    later, verification = earlier.leaving(current), proof.verification
    has_passed = verification is not None and verification.ok and not recording.failing(verification)
    if wanted.has_passed or has_passed:
        arrived = replace(package_set.of(staged).with_files({}, [wanted]), state=wanted.state, failing=wanted.failing)
        later = later.ending_in(
            replace(arrived, has_passed=True, time=wanted.time if wanted.has_passed else arrived.time)
        )
    return {history.path_in(staged.environment): later.dumps().encode()}
