"""The resolutions that an install does not carry out."""

from collections.abc import Iterable

from gpu_setup.changes import broken_requirements
from gpu_setup.doctor import stack
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.model import Finding
from gpu_setup.model.errors import ResolutionError
from gpu_setup.model.fix import command
from gpu_setup.resolve import namesakes
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.text import series


def check_gpu_requirement(resolution: Resolution, request: Request) -> None:
    """--require-gpu refuses a CPU build that is only a fallback."""
    if request.require_gpu and not resolution.constraints.selection.gpus and not resolution.target.is_explicit:
        fix = "Name the card with --gpu, leave out --require-gpu, or ask for the reason: " + command("doctor")
        raise ResolutionError("gpu-required", "There is no GPU here that torch can use.", fix)


def refuse_warnings(findings: Iterable[Finding]) -> None:
    if warnings := [finding for finding in findings if finding.severity == "warning"]:
        first, others = warnings[0], [name for finding in warnings[1:] for name in finding.packages]
        message = f"{first.message} Nor would {series(others)} work." if others else first.message
        raise ResolutionError(first.code, message, "Leave out --strict to install anyway. " + first.fix, first.evidence)


def check_strict(resolution: Resolution, request: Request) -> None:
    if request.strict:
        named = request.requirements.other_names
        concerned = [c for c in resolution.conflicts if resolution.concerns(c.package.name, named)]
        refuse_warnings(stack.incurable(conflict, resolution.build) for conflict in concerned)
        refuse_warnings(namesakes.findings(resolution, request.requirements))


def _check_buildable(resolution: Resolution, request: Request) -> list[Finding]:
    """Before anything is downloaded. Returns the warnings."""
    resolution.toolkit.raise_if_stopped()
    found = list(resolution.toolkit.findings)
    if request.strict:
        refuse_warnings(found)
    return found


def check_other_packages(resolution: Resolution, inventory: Inventory, request: Request) -> list[Finding]:
    """Returns the warnings."""
    warnings = broken_requirements.findings(resolution, inventory)
    if request.strict:
        refuse_warnings(warning for warning in warnings if warning.code == "requirement-broken")
    return warnings


def check_resolution(resolution: Resolution, inventory: Inventory, request: Request) -> list[Finding]:
    """All of the above, for an install. Returns the warnings."""
    check_gpu_requirement(resolution, request)
    check_strict(resolution, request)
    return [*_check_buildable(resolution, request), *check_other_packages(resolution, inventory, request)]
