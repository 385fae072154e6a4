"""--unpin: where the pins on torch rule out every build that runs, a pin on the nearest release replaces them."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model import Build
from gpu_setup.model.errors import InstallError, ResolutionError
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.torch_build.candidates import find_candidates
from gpu_setup.selection.constraints import Pin
from gpu_setup.selection.nearest import Release, nearest, pinned_release
from gpu_setup.selection.rank import best_of_each_release, broken_pin, rank
from gpu_setup.text import numbers


def _without_pins(requirements: Requirements) -> Requirements:
    hashed = {name: line for name, line in requirements.hashed.items() if name not in TORCH_AND_COMPANIONS}
    return replace(requirements, pins=(), hashed=hashed)


def _fitting(request: Request, inputs: ResolverInput, solver: Solver) -> list[Build]:
    free = replace(inputs, requirements=_without_pins(inputs.requirements))
    if request.has_no_source:
        return [fit.build for fit in rank(free.catalog, free.constraints()).fits]
    return [fit.build for fit in find_candidates(request, free, solver.index).ranking.fits]


def _release_of_dependencies(allowed: Sequence[Build], solver: Solver) -> Release | None:
    """The one that the other requirements insist on; None if they are content with one of the `allowed`."""
    one_of_each = best_of_each_release(allowed)
    try:
        solver.preresolve(one_of_each)
    except ResolutionError:
        unhindered = solver.preresolve_with_any_torch(one_of_each)
        if unhindered and solver.engine.name != "uv":
            raise InstallError(
                "engine-missing", "Lifting a dependency's pin takes uv.", "Add --installer uv."
            ) from None
        return numbers((unhindered and unhindered.torch_release) or "")
    return None


def applied(request: Request, inputs: ResolverInput, solver: Solver) -> Request:
    fitting, pins = _fitting(request, inputs, solver), inputs.constraints().pins
    if not fitting:  # the pins are not at fault, and the refusal will say what is
        return request
    release: Release | None = pinned_release(pins, inputs.catalog)
    if allowed := [build for build in fitting if not broken_pin(build, pins)]:
        release = None if request.has_no_source else _release_of_dependencies(allowed, solver)
    if release is None:
        return request
    build = nearest(release, allowed or fitting)
    pin = Pin("torch", SpecifierSet("=={}.{}.*".format(*numbers(build.version))), "chosen by --unpin")
    lifted = tuple(old for old in pins if broken_pin(build, [old]))
    return replace(request, requirements=replace(_without_pins(request.requirements), pins=(pin,), lifted=lifted))
