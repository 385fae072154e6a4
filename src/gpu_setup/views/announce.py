"""The lines that tell the user how a run is going."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpu_setup import text
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.state import State
from gpu_setup.export.recipe import Recipe
from gpu_setup.history.package_set import PackageSet
from gpu_setup.inputs.request import Request
from gpu_setup.model import DeviceCheck, PackageChange, PackageCheck, Verification
from gpu_setup.model.limit import Limit
from gpu_setup.model.progress import Reporter
from gpu_setup.model.report import ChangeKind
from gpu_setup.net.links import local_path
from gpu_setup.planning.assess import Assessment, Replace
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection import wording
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.target import Target
from gpu_setup.text.variables import VARIABLE, as_written
from gpu_setup.views.plan import Plan

_CHANGES: tuple[ChangeKind, ...] = ("add", "upgrade", "downgrade", "replace", "remove")
_SHORT_PLAN = 5
"""Up to this many changes fit on a line, and are all named."""


def ignored_input(reporter: Reporter, request: Request) -> None:
    if project := request.project:
        given = [Path(file) for file in request.requirement_files if project.is_whole]
        used = [os.path.relpath(path, project.root) for path in dict.fromkeys((*project.used, *given))]
        chosen = [*(f"extra {name}" for name in project.extras), *(f"group {name}" for name in project.groups)]
        reporter.step("Project", f"{project.root.resolve().name}, from {text.series(used) or 'the command line'}")
        if chosen:
            reporter.step("", f"with {text.series(chosen)}")
    for note in request.notes:
        reporter.notice(note)
    if request.ignored_indexes:
        reporter.notice("Ignoring the PyTorch index named in the requirements: the build decides the index.")


def _gpus(target: Target, constraints: BuildConstraints) -> str:
    machine, selection = target.machine, constraints.selection
    if not selection.gpus:
        if target.backend:
            return f"not looked at: {target.flavour or target.backend} was asked for"
        if machine.declared and not (machine.gpus or target.is_explicit):
            return "none was named with --gpu"
        return "none that torch can use" if machine.gpus else "none found"
    counts = Counter(gpu.label for gpu in selection.gpus)
    line = text.series(f"{count} x {label}" if count > 1 else label for label, count in counts.items())
    if selection.backend == "cuda" and machine.nvidia.version:
        line += f", driver {machine.nvidia.version}"
    if machine.declared:
        line += " (declared)"
    return line


def target(reporter: Reporter, target: Target, constraints: BuildConstraints, environment: Environment) -> None:
    machine, python = target.machine, target.python
    reporter.step("GPU", _gpus(target, constraints))
    for unused in constraints.selection.unused:
        reporter.step("", f"not {unused.gpu.label}: {wording.unused(unused)}")
    if machine.scheduler and not (machine.gpus or machine.declared or target.backend):
        advice = "For the compute nodes, pass --gpu or --machine."
        reporter.notice(f"This looks like a {machine.scheduler} login node. {advice}")
    where = f"on {python.platform}" if target.is_foreign else f"in {environment.prefix}"
    reporter.step("Python", f"{python.abi} {where}")
    if machine.declared and machine.python_version not in (None, python.abi, python.version) and machine.evidence:
        reporter.notice(f"The machine file has Python {machine.python_version}; this is for {python.abi}.")


def assessment(reporter: Reporter, current: Assessment, environment: Environment) -> None:
    """A second call says only what has changed, since the reporter repeats no line."""
    if isinstance(current, Replace) and current.fault:
        reporter.notice(f"The installed torch is broken: {current.fault}")
    target(reporter, current.inputs.target, current.inputs.constraints(), environment)


def build(reporter: Reporter, plan: Plan, source: str = "") -> None:
    reporter.step("Build", f"torch {plan.build.torch} from {source}" if source else f"torch {plan.build.torch}")
    for reason in plan.reasons:
        reporter.step("", reason)


def plan(reporter: Reporter, plan: Plan) -> None:
    for rejected in plan.rejected:
        reporter.detail(f"Rejected: torch {rejected.torch} {rejected.reason}")
    index_url = None if plan.keep else plan.build.index_url
    build(reporter, plan, str(local_path(index_url) or index_url) if index_url else "")
    for name, value in plan.variables.items():
        reporter.step("Sets", f"{name}={value}, in this environment alone")
    changes(reporter, plan.changes, plan.download_bytes)
    if plan.pip_is_same and not plan.keep:
        reporter.detail(f"With pip, the same is: {plan.pip_command}")


def cure(reporter: Reporter, limits: Sequence[Limit]) -> None:
    """Of the limits that a trial adds, which have one reason."""
    reporter.step("Trying", f"{text.some([limit.requirement for limit in limits])}, since {limits[-1].reason}")


def trial(reporter: Reporter, plan: Plan) -> None:
    """Of a cure, whose whole plan is shown only if it is kept."""
    if plan.download_bytes and not plan.keep:
        reporter.step("", f"with torch {plan.build.torch}; up to {text.size(plan.download_bytes)} to fetch")


def particulars(reporter: Reporter, resolution: Resolution, current: Assessment) -> None:
    """What a plan does not show: the packages that are reused, repaired or yanked."""
    if resolution.reused:
        reporter.step("Keeps", f"{text.some(sorted(resolution.reused))}: installed already, and whole")
    emptied = sorted(current.inputs.emptied.keys() - resolution.displaced)
    if healed := [name for name in emptied if name in resolution.versions]:
        reporter.step("Repairs", f"{text.some(healed)}, whose files are empty, as after a power cut")
    if left := [name for name in emptied if name not in resolution.versions]:
        reporter.notice(f"Files of {text.series(left)} are empty too. Install that again as you did before.")
    for package in resolution.own_packages.values():
        if package.origin.is_yanked:
            reporter.notice(f"{package.name} {package.version} has been yanked, and is taken because it is pinned.")


def before_building(reporter: Reporter, plan: Plan) -> None:
    """The other findings can wait until the end."""
    for finding in plan.findings:
        if finding.code == "ready-wheels":
            reporter.notice(f"{finding.message} {finding.fix}".strip())


def beyond_recipe(reporter: Reporter, resolution: Resolution, plan: Plan, recipe: Recipe, *, is_lock: bool) -> None:
    """What another installer, given an export, will not get right."""
    lines = [as_written(line) for line in (*recipe.options, *recipe.others, recipe.index_url or "")]
    if is_lock and VARIABLE.search(" ".join(lines)):
        reporter.notice(
            "An address in the lock may keep a ${VARIABLE}. gpu-setup fills that in; other installers may not."
        )
    if any(text.without_secrets(line) != line for line in lines):
        reporter.notice("Passwords and queries are left out of the addresses. Supply them where the export is used.")
    for finding in plan.findings:
        if finding.packages and finding.code != "ready-wheels":
            reporter.notice(finding.message)
    for name, source in resolution.source_packages.items():
        if source.tree.uses_torch:
            reporter.notice(f"{name} must be built against torch: install it afterwards, with --no-build-isolation.")
    for module, libraries in resolution.preloads.items():
        reporter.notice(f"{module} finds {text.series(libraries)} only with its folder on LD_LIBRARY_PATH.")
    if resolution.overridden and not is_lock:
        reporter.notice(
            "Another installer will stop at any pin on torch in the dependencies. `export pylock` avoids that."
        )
    for name, rival in () if is_lock else resolution.left_out.items():
        reporter.notice(f"Another installer will add {name} too, which overwrites the files of {rival}.")


def _change(change: PackageChange) -> str:
    versions = dict.fromkeys(filter(None, (change.old, change.new)))
    return f"{change.name} {' -> '.join(versions)}".strip()


def _matters(change: PackageChange) -> bool:
    """A first torch has its own line, under Build."""
    return change.kind in ("downgrade", "remove") or (change.name == "torch" and change.kind != "add")


def changes(
    reporter: Reporter, planned: Sequence[PackageChange], download_bytes: int | None = None, *, names_all: bool = False
) -> None:
    """A long plan names only what may surprise. The other packages are details."""
    if not planned:
        return
    counts = Counter(change.kind for change in planned)
    summary = ", ".join(f"{counts[kind]} to {kind}" for kind in _CHANGES if counts[kind])
    if download_bytes:
        summary += f"; up to {text.size(download_bytes)} to fetch"
    names_all = names_all or len(planned) <= _SHORT_PLAN
    named = [change for change in planned if names_all or _matters(change)]
    reporter.step("Changes", summary if names_all else f"{summary} (-v lists all)")
    for kind in _CHANGES:
        if of_kind := [_change(change) for change in named if change.kind == kind]:
            reporter.step("", f"{kind}: {', '.join(of_kind)}")
    for change in planned:
        if change not in named:
            reporter.detail(f"{change.kind}: {_change(change)}")


def going_back(
    reporter: Reporter, environment: Environment, wanted: PackageSet, planned: Sequence[PackageChange]
) -> None:
    reporter.step("Python", f"{environment.python.abi} in {environment.prefix}")
    how = "passed the check" if wanted.has_passed else "gpu-setup replaced"
    doubt = "" if wanted.has_passed else ", which have not passed the check"
    reporter.step("Back to", f"the packages that {how} on {wanted.when}{doubt}")
    changes(reporter, planned, names_all=True)


def _done(reporter: Reporter, planned: Sequence[PackageChange]) -> None:
    if planned:
        reporter.step("Done", f"{len(planned)} package{'s' if len(planned) > 1 else ''} changed")


def gone_back(reporter: Reporter, planned: Sequence[PackageChange], verification: Verification | None) -> None:
    _done(reporter, planned)
    if verification and verification.ok:
        passed(reporter, verification)


def dry_run(reporter: Reporter, request: Request, environment: Environment, *, is_for_here: bool) -> None:
    if request.has_no_source and request.requirements.others:
        reporter.notice("Offline, only torch is chosen: the other requirements were not looked up.")
    if is_for_here and environment.managed:
        reporter.notice("The system manages this Python, so a real install needs an environment: add --venv.")


def other_active_venv(reporter: Reporter, environment: Environment) -> None:
    active = environment.variables.get("VIRTUAL_ENV")
    if active and Path(active).resolve() != environment.prefix:
        flag = text.command(["--python", active])
        reporter.notice(
            f"This is for {environment.prefix}, whose Python runs gpu-setup. For the active venv, add: {flag}"
        )


def activation(reporter: Reporter, environment: Environment) -> None:
    if environment.variables.get("VIRTUAL_ENV") == str(environment.prefix):
        return
    script = environment.scripts / "activate"
    shown = str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)
    reporter.step("Use it", text.command([shown] if os.name == "nt" else ["source", shown]))


def _device(check: DeviceCheck) -> str:
    if check.memory_mib:
        return f"{check.device} ({check.name}, {check.memory_mib / 1024:.1f} GB)"
    return f"{check.device} ({check.name})"


def _outcome(check: PackageCheck) -> str:
    if check.status == "unavailable":
        return f"not tried, since {check.detail}"
    if check.has_failed:
        return "FAILS"
    if check.kind == "load":
        return "loads; no call was made"
    return "works on the CPU" if check.device == "cpu" else f"works on {check.device}"


def passed(reporter: Reporter, verification: Verification) -> None:
    steps = f"torch {verification.torch}: matmul, convolution, batch norm, half precision and gradients"
    if gpus := verification.devices[1:]:
        reporter.step("Checked", f"{steps} on {text.series(map(_device, gpus))} agree with the CPU")
    else:
        reporter.step("Checked", f"{steps} are right on the CPU")
    if features := [check.step for check in verification.features if check.status == "ok"]:
        reporter.step("", f"{text.series(features)} agree with their references")
    if imported := [check.name for check in verification.imports if check.status == "ok"]:
        reporter.step("", f"{text.some(imported)} import{'s' if len(imported) == 1 else ''}")
    for check in verification.imports:
        if check.status == "unavailable":
            reporter.step("", f"{check.name} {check.version}: {_outcome(check)}")
    for check in verification.packages:
        reporter.step("", f"{check.name} {check.version}: {_outcome(check)}")


def outcome(reporter: Reporter, plan: Plan, removed: Sequence[str], verification: Verification | None) -> None:
    foreseen = {change.name for change in plan.changes if change.kind == "remove"}
    if unforeseen := sorted(set(removed) - foreseen):
        reporter.step("Removed", f"also {text.series(unforeseen)}, whose files were in the way")
    if spared := sorted(foreseen - set(removed)):
        reporter.step("Kept", f"{text.series(spared)}, which a new package turns out to need")
    _done(reporter, plan.changes)
    if verification is None:
        reporter.step("Checked", "nothing, as --no-verify asks")
    elif verification.ok:
        passed(reporter, verification)


def pinned(reporter: Reporter, before: State | None, after: State | None) -> None:
    """Only when that is news."""
    if after and after.pinned and not (before and before.pinned):
        reporter.step("Pinned", "a later `pip install` cannot swap this torch; --no-pin lifts that")
