"""The resolving stage: from a request and an assessment to every package and file."""

from dataclasses import replace

from packaging.version import Version

from gpu_setup.engines.base import Engine
from gpu_setup.errors import ResolutionError
from gpu_setup.index.index import Index
from gpu_setup.inputs.request import Request
from gpu_setup.planning import kept_build, new_build
from gpu_setup.planning.assess import Assessment, Keep
from gpu_setup.planning.resolution import Resolution
from gpu_setup.planning.solver import Solver
from gpu_setup.planning.vendor_resolver import Unavailable


def _kept_unless_outdone(kept: Resolution, newest: Resolution) -> Resolution:
    if newest.build.name != kept.build.name and Version(newest.build.version) >= Version(kept.build.version):
        return newest
    return replace(kept, reason="installed-and-newest")


def _wants_newer(kept: Resolution, request: Request) -> bool:
    return request.upgrade and not kept.keeps_torch_untested


def _starting_from_installed(request: Request, current: Keep, solver: Solver) -> Resolution:
    try:
        kept = kept_build.with_additions(request, current, solver)
    except ResolutionError as conflict:
        solver.check_names_exist(conflict)
        return new_build.from_sources(request, current.inputs, solver)
    except Unavailable:
        return new_build.from_sources(request, current.inputs, solver)
    if _wants_newer(kept, request):
        return _kept_unless_outdone(kept, new_build.from_sources(request, current.inputs, solver))
    return kept


def resolve(request: Request, current: Assessment, index: Index, engine: Engine) -> Resolution:
    inputs = current.inputs
    solver = Solver(engine, index, inputs.requirements, inputs.target.python)
    if isinstance(current, Keep):
        return _starting_from_installed(request, current, solver)
    return new_build.from_sources(request, inputs, solver)


def resolve_from_catalog(request: Request, current: Assessment) -> Resolution:
    """The build alone, for when no source can be asked."""
    if not isinstance(current, Keep):
        return new_build.from_catalog(request, current.inputs)
    kept = kept_build.as_it_is(current)
    if _wants_newer(kept, request):
        return _kept_unless_outdone(kept, new_build.from_catalog(request, current.inputs))
    return kept


def check_gpu_requirement(resolution: Resolution, request: Request) -> None:
    """--require-gpu refuses a CPU build that is only a fallback."""
    if request.require_gpu and not resolution.constraints.selection.gpus and not resolution.target.is_explicit:
        fix = "Run `gpu-setup doctor` for the reason, name the card with --gpu, or leave out --require-gpu."
        raise ResolutionError("gpu-required", "There is no GPU here that torch can use.", fix)
