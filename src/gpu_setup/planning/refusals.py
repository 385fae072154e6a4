"""The resolutions that an install does not carry out."""

from collections.abc import Iterable

from gpu_setup.doctor import stack
from gpu_setup.environment.inventory import Inventory
from gpu_setup.errors import InstallError, ResolutionError
from gpu_setup.inputs.request import Request
from gpu_setup.machine.compilers import Compilers
from gpu_setup.model import Build, Finding, Verification
from gpu_setup.planning import builds
from gpu_setup.planning.resolution import Resolution
from gpu_setup.planning.trial import try_packages
from gpu_setup.selection.stack.model import Conflict
from gpu_setup.survey import Survey
from gpu_setup.transaction.stage import Stage


def check_gpu_requirement(resolution: Resolution, request: Request) -> None:
    """--require-gpu refuses a CPU build that is only a fallback."""
    if request.require_gpu and not resolution.constraints.selection.gpus and not resolution.target.is_explicit:
        fix = "Run `gpu-setup doctor` for the reason, name the card with --gpu, or leave out --require-gpu."
        raise ResolutionError("gpu-required", "There is no GPU here that torch can use.", fix)


def _refuse_warnings(findings: Iterable[Finding]) -> None:
    if warnings := [finding for finding in findings if finding.severity == "warning"]:
        message = " ".join(finding.message for finding in warnings)
        fix = f"Without --strict it is installed anyway. {warnings[0].fix}"
        raise ResolutionError(warnings[0].code, message, fix, warnings[0].evidence)


def check_strict(conflicts: Iterable[Conflict], build: Build, request: Request) -> None:
    if request.strict:
        _refuse_warnings(stack.incurable(conflict, build) for conflict in conflicts)


def check_buildable(resolution: Resolution, compilers: Compilers, request: Request) -> list[Finding]:
    """Before anything is downloaded. Returns the warnings."""
    obstacles = list(builds.obstacles(resolution, compilers))
    for obstacle in obstacles:
        if obstacle.severity == "error":
            raise InstallError(obstacle.code, obstacle.message, obstacle.fix)
    if request.strict:
        _refuse_warnings(obstacles)
    return obstacles


def check_stage_strictly(
    staged: Inventory, stage: Stage, resolution: Resolution, request: Request, verification: Verification | None
) -> None:
    """What could not be read before the download, and what only a call shows."""
    survey = Survey(staged)
    tried = try_packages(survey, resolution, verification, stage)
    conflicts = survey.conflicts(resolution.constraints)
    check_strict((c for c in conflicts if not stack.is_disproved(c.package.name, tried)), resolution.build, request)
    checks = tried.packages if tried else ()
    _refuse_warnings(stack.failed(check, resolution.target.machine) for check in checks if check.has_failed)
