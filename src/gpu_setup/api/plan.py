"""`plan`, the dry run: an install as far as its resolution."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from gpu_setup.api import project_environment
from gpu_setup.api.resources import open_engine, open_index, reporting, scratch_folder
from gpu_setup.changes import preview
from gpu_setup.changes.completeness import check_complete
from gpu_setup.changes.refusals import (
    check_gpu_requirement,
    check_other_packages,
    check_strict,
    refuse_warnings,
)
from gpu_setup.doctor import pasting
from gpu_setup.doctor.diagnose import error_codes
from gpu_setup.environment import venvs
from gpu_setup.environment.interpreter import find_environment_or_own
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.request import read_request
from gpu_setup.machine.host import Host
from gpu_setup.model import Finding, Progress
from gpu_setup.planning.assess import assess, assess_empty, check_replaceable, take_inventory
from gpu_setup.planning.target import find_described_target, find_target
from gpu_setup.resolve.resolve import resolve, resolve_from_catalog, unpinned
from gpu_setup.views import announce, findings
from gpu_setup.views.plan import Plan, plan_of


def plan(options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None) -> Plan:
    """What `install` would do. With `offline`, the catalog alone answers."""
    options, host = options or Options(), host or Host()
    with reporting(progress) as reporter, ExitStack() as opened:
        options = project_environment.with_python(
            project_environment.with_venv(options), host, reporter, is_dry_run=True
        )
        if options.venv is None:
            environment = find_environment_or_own(options.python, system=options.system)
        else:
            environment = opened.enter_context(venvs.foreseen(options.venv, options.python))
        is_described = options.machine or options.platform or options.python_version
        target = (find_described_target if is_described else find_target)(options, environment, host)
        request = read_request(options, environment, target)
        announce.ignored_input(reporter, request)

        work = opened.enter_context(scratch_folder(reporter))
        index = opened.enter_context(open_index(request, work, reporter))
        engine = opened.enter_context(
            open_engine(request, environment, target, work, reporter, as_empty=target.is_foreign)
        )
        inventory = None if target.is_foreign else take_inventory(environment, target, request)
        request = unpinned(request, target, inventory, index, engine)
        current = assess(inventory, target, request) if inventory else assess_empty(target, request)
        announce.assessment(reporter, current, environment)

        if request.has_no_source:
            resolution, foreseen = resolve_from_catalog(request, current), None
        else:
            resolution = resolve(request, current, index, engine, host, reporter)
            check_complete(resolution, request.requirements, environment.import_paths if inventory else ())
            foreseen = preview.of(resolution, current.inputs, index.store)
        # With a target named, or offline, the question is only what would run there.
        if inventory and not (resolution.keeps_torch or target.is_explicit or request.has_no_source):
            check_replaceable(current, inventory, request)
        check_gpu_requirement(resolution, request)
        check_strict(resolution, request)
        obstacles: list[Finding] = []
        if inventory:
            obstacles += resolution.toolkit.findings
            if request.strict and not error_codes(obstacles):
                refuse_warnings(obstacles)
            obstacles += check_other_packages(resolution, inventory, request)

        result = plan_of(resolution, request, environment, foreseen)
        announce.plan(reporter, result)
        announce.particulars(reporter, resolution, current)
        announce.dry_run(reporter, request, environment, is_for_here=not (target.is_foreign or request.has_no_source))
        stopped = {obstacle.packages for obstacle in obstacles if obstacle.severity == "error" and obstacle.packages}
        of_others = (finding for finding in result.findings if finding.packages not in stopped)
        found = (*findings.foreseen(resolution, request), *obstacles, *of_others)
        if not (target.is_foreign or options.machine):
            found = tuple(pasting.with_flags(finding, options) for finding in found)
        return replace(result, findings=found, exit_code=_exit_code(obstacles, found))


def _exit_code(obstacles: Sequence[Finding], findings: Sequence[Finding]) -> int:
    if error_codes(obstacles):
        return 1
    return 3 if error_codes(findings) else 0
