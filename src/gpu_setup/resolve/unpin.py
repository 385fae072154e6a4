"""--unpin and projects: where the pins on torch rule out every build that runs, the nearest release replaces them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpu_setup.catalog.live import Candidate
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model import Build
from gpu_setup.model.errors import InstallError, ResolutionError
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.resolve import moved_pins
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.torch_build.candidates import find_candidates
from gpu_setup.selection.constraints import Pin, without_flavour
from gpu_setup.selection.nearest import Release, nearest, pinned_release
from gpu_setup.selection.rank import best_of_each_release, broken_pin, rank
from gpu_setup.text import numbers


def _without_pins(requirements: Requirements) -> Requirements:
    hashed = {name: line for name, line in requirements.hashed.items() if name not in TORCH_AND_COMPANIONS}
    return replace(requirements, pins=(), hashed=hashed)


def _candidates(request: Request, inputs: ResolverInput, solver: Solver) -> dict[Build, Candidate | None]:
    """The builds that run here, best first. Without a source they have no file."""
    free = replace(inputs, requirements=_without_pins(inputs.requirements))
    if request.has_no_source:
        return dict.fromkeys(fit.build for fit in rank(free.catalog, free.constraints()).fits)
    found = find_candidates(request, free, solver.index)
    return {fit.build: found.by_name[fit.build.name] for fit in found.ranking.fits}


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


def _allowed(builds: Iterable[Build], pins: Sequence[Pin]) -> list[Build]:
    return [build for build in builds if not broken_pin(build, pins)]


def applied(request: Request, inputs: ResolverInput, solver: Solver) -> Request:
    candidates, pins = _candidates(request, inputs, solver), inputs.constraints().pins
    if not candidates:  # the pins are not at fault, and the refusal will say what is
        return request
    any_flavour = tuple(replace(pin, specifier=without_flavour(pin.specifier)) for pin in pins)
    allowed = _allowed(candidates, pins) or _allowed(candidates, any_flavour)
    if (
        not allowed
        and solver.index.failures
        and rank(inputs.catalog, replace(inputs.constraints(), pins=any_flavour)).fits
    ):
        return replace(request, requirements=replace(request.requirements, pins=any_flavour))  # an index is at fault
    release: Release | None = pinned_release(any_flavour, inputs.catalog)
    if _allowed(candidates, pins):
        release = None if request.has_no_source else _release_of_dependencies(allowed, solver)
    if release is None:
        return request
    build = nearest(release, allowed or list(candidates))
    pin = Pin("torch", SpecifierSet("=={}.{}.*".format(*numbers(build.version))), "the nearest that runs here")
    lifted = tuple(old for old in pins if broken_pin(build, [old]))
    asked = replace(_without_pins(request.requirements), pins=(pin, *(any_flavour if allowed else ())), lifted=lifted)
    torch = candidates[build]
    return replace(request, requirements=moved_pins.beside(torch, asked, solver) if torch else asked)
