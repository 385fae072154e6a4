"""A lock is installed like any exact requirements, with its files as the only source. Only its refusal differs."""

from gpu_setup.catalog import known
from gpu_setup.inputs import pylock
from gpu_setup.inputs.request import Request
from gpu_setup.model.build import backend_of
from gpu_setup.model.errors import GpuSetupError, InputError, ResolutionError
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.selection import rank, wording
from gpu_setup.selection.reasons import Rejection


def check_fits(error: GpuSetupError, request: Request, inputs: ResolverInput) -> None:
    """Raises in place of an error that would advise changing a pin or a source."""
    lock, name = request.sources.lock, request.locked_torch
    if not (lock and name and isinstance(error, ResolutionError)):
        return
    constraints = inputs.constraints()
    version, _, flavour = name.partition("+")
    build, fix = known.find(version, flavour or "cpu", constraints.python.platform), pylock.AGAIN
    verdict = rank.judge(build, constraints) if build else None
    if flavour and backend_of(flavour) != constraints.selection.backend:
        problem = (
            f"is not for {wording.subject(constraints) if constraints.selection.gpus else 'a machine without a GPU'}"
        )
    elif isinstance(verdict, Rejection):
        problem = wording.rejection(verdict)
    else:
        message = f"{lock.name} cannot be installed here. {error.message}"
        raise InputError("lock-mismatch", message, fix, error.evidence) from None
    if flavour and not (isinstance(verdict, Rejection) and verdict.category in ("python", "os", "request")):
        fix += f" To install this one all the same, pass {'--cpu' if flavour == 'cpu' else f'--backend {flavour}'}."
    raise InputError("lock-mismatch", f"{lock.name} holds torch {name}, which {problem}.", fix) from None
