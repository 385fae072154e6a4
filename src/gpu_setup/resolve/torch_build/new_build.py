"""Resolves for a torch that is yet to be installed: the best build that can be had whole and meets the requirements."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpu_setup.catalog import known
from gpu_setup.catalog.live import Candidate
from gpu_setup.catalog.packages import COMPANIONS, constraints_of
from gpu_setup.engines.base import ResolvedPackage
from gpu_setup.hardware import amd
from gpu_setup.inputs.request import Request
from gpu_setup.model import Build
from gpu_setup.model.errors import GpuSetupError, InputError, ResolutionError
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.resolve.others import unavailable
from gpu_setup.resolve.others.solver import Preresolution, Solver
from gpu_setup.resolve.resolution import BuildPackage, EngineInput, Reason, Resolution
from gpu_setup.resolve.torch_build import loose_parts, source_order, vendor_names
from gpu_setup.resolve.torch_build.candidates import find_candidates
from gpu_setup.resolve.torch_build.vendor_resolver import Unavailable, VendorResolver
from gpu_setup.selection import pin_refusal, wording
from gpu_setup.selection.constraints import BuildConstraints, Pin
from gpu_setup.selection.fit import Fit
from gpu_setup.selection.rank import Ranking, best_of_each_release, newest_first, rank
from gpu_setup.selection.reasons import Rejection
from gpu_setup.selection.refusal import check_companions, refusal
from gpu_setup.text import numbers, series

_MAX_CONFLICTS = 3
"""Releases to try when torch's own dependencies conflict, which an older torch rarely cures."""


def _reason(build: Build, inputs: ResolverInput) -> Reason:
    if build.name == inputs.preferred:
        return "restored"
    return "same-release" if numbers(build.version)[:2] == numbers(inputs.release or "")[:2] else "newest"


def _with_flavour_first(fits: Sequence[Fit], flavour: str | None) -> list[Fit]:
    """Within each release. The project was tried with that one, and its own tool would put it back."""
    of_flavour = {fit.build.version: fit for fit in fits if fit.build.flavour == flavour and not fit.doubts}
    ordered = (one for fit in fits for one in (of_flavour.get(fit.build.version, fit), fit))
    return list({fit.build.name: fit for fit in ordered}.values())


def _in_order(fits: Sequence[Fit], inputs: ResolverInput) -> list[Fit]:
    """The environment's own build, then its release, then another patch of that, and then the best."""
    release, has_sound = numbers(inputs.release or ""), any(not fit.doubts for fit in fits)

    def nearness(fit: Fit) -> tuple[bool, bool, bool]:
        version, is_sound = numbers(fit.build.version), not (fit.doubts and has_sound)
        return (
            fit.build.name == inputs.preferred,
            is_sound and version == release,
            is_sound and version[:2] == release[:2],
        )

    return sorted(_with_flavour_first(fits, inputs.requirements.flavour), key=nearness, reverse=True)


def from_catalog(request: Request, inputs: ResolverInput) -> Resolution:
    """The build alone, without asking any source whether it is there."""
    if request.channel == "nightly":
        raise ResolutionError("no-source", "The catalog holds no nightly builds.", "Leave out --offline.")
    constraints = inputs.constraints()
    builds = [build for build in inputs.catalog if build.is_from_pytorch or not inputs.mirror]
    ranking = rank(builds, constraints)
    if not ranking.fits:
        raise refusal(ranking.rejected, constraints)
    best = _in_order(ranking.fits, inputs)[0]
    check_companions(best.build, inputs.companions)
    return Resolution(
        target=inputs.target,
        constraints=constraints,
        mirror=inputs.mirror,
        fit=best,
        reason=_reason(best.build, inputs),
        ranking=ranking,
        overridden=inputs.requirements.lifted or (),
        companions=inputs.companions,
    )


def _needs_another_release(
    unhindered: Preresolution, available: Sequence[Build], constraints: BuildConstraints, conflict: ResolutionError
) -> ResolutionError:
    """The other requirements resolve beside a torch that is not among the `available`."""
    release = unhindered.torch_release
    if release:
        pin = Pin("torch", SpecifierSet(f"=={release}"), pin_refusal.OF_DEPENDENCIES)
        pinned = replace(constraints, pins=(*constraints.pins, pin))
        ranking = rank(known.builds(constraints.python.platform), pinned)
        if not ranking.fits:
            error = pin_refusal.explain(ranking.rejected, pinned)
            return ResolutionError("pin-conflict", error.message, error.fix, conflict.evidence)
    releases = sorted((build.version for build in available), key=numbers)
    message = (
        f"The requirements need {f'torch {release}' if release else 'another torch'}, and the builds that the sources "
        f"have for {wording.subject(constraints)} are of {releases[0]} to {releases[-1]}."
    )
    fix = "Add --unpin, which takes the nearest of those, or give a source that has that release with --mirror."
    return ResolutionError("pin-conflict", message, fix, conflict.evidence)


def _preresolve_among(
    builds: Sequence[Build], unhindered: Preresolution | None, constraints: BuildConstraints, solver: Solver
) -> Preresolution:
    try:
        return solver.preresolve(builds)
    except ResolutionError as conflict:
        unhindered = unhindered or solver.preresolve_with_any_torch(builds)
        if unhindered is None:
            unavailable.check(conflict, solver)
            if solver.is_cured_by_unpinning(builds):
                message = "The requirements pin torch or a companion to what no build from 2.0 on can meet."
                fix = "Add --unpin, which takes the nearest release that runs here, or install them with pip."
                raise ResolutionError("pin-conflict", message, fix, conflict.evidence) from None
            raise
        raise _needs_another_release(unhindered, builds, constraints, conflict) from None


def _preresolve(
    fits: Sequence[Fit], constraints: BuildConstraints, inputs: ResolverInput, solver: Solver
) -> Preresolution:
    """What any torch would allow is needed anyway, to tell what is held back, and mostly it can be had as it is."""
    if _reason(fits[0].build, inputs) != "newest":
        with contextlib.suppress(ResolutionError):
            return solver.preresolve([fits[0].build])
    builds = best_of_each_release([fit.build for fit in fits])
    unhindered = None
    if solver.requirements.lifted is None:
        unhindered = solver.preresolve_with_any_torch(builds)
    has_torch = inputs.survey is not None and inputs.survey.inventory.torch is not None
    if unhindered and not has_torch and any(map(unhindered.allows, builds)):
        return unhindered
    return _preresolve_among(builds, unhindered, constraints, solver)


def _with_override_kernels(fit: Fit, constraints: BuildConstraints) -> Fit:
    """A sound override in the user's shell would ask for kernels that were not installed, so add them."""
    posing_as = amd.from_override(constraints.machine.variables.get(amd.OVERRIDE, ""))
    if posing_as is None or not fit.devices or posing_as not in fit.build.targets:
        return fit
    if not any(amd.stand_in(gpu.arch) == posing_as for gpu in constraints.selection.gpus):
        return fit
    return replace(fit, devices=tuple(sorted({*fit.devices, posing_as})))


def _versions_to_hold(build: Build, preresolution: Preresolution, inputs: ResolverInput) -> list[str]:
    """A preresolution that was content with the installed torch names no release.

    A newer one must then not win by pushing the user's packages back to versions that set no cap on torch. An older
    one may need them to give way.
    """
    installed = inputs.installed
    if installed is None or preresolution.torch_release or constraints_of(build):
        return []
    if numbers(build.version) <= numbers(installed.version):
        return []
    asked = {line.name for line in inputs.requirements.others if not line.is_direct}
    packages = preresolution.packages.items()
    return [f"{name}=={package.version}" for name, package in packages if name in asked and package.version]


def _with_numpy(
    build_packages: Mapping[str, BuildPackage], given: EngineInput, inputs: ResolverInput, solver: Solver
) -> tuple[EngineInput, dict[str, ResolvedPackage]]:
    """torch warns at each import without it, so a bare first install brings it, if the sources have it."""
    if inputs.adds_numpy:
        with contextlib.suppress(ResolutionError):
            wider = replace(given, requirements=(*given.requirements, "numpy"))
            return wider, solver.resolve(build_packages, wider, {})
    return given, solver.resolve(build_packages, given, {})


def _with_packages(
    outline: Resolution,
    candidate: Candidate,
    preresolution: Preresolution,
    request: Request,
    inputs: ResolverInput,
    solver: Solver,
) -> Resolution:
    """Fills in one build's files and the other packages. Raises Unavailable, or ResolutionError on a conflict."""
    build = outline.build
    solver = replace(solver, torch_source=candidate.source)
    sources = source_order.for_build(build, candidate.source, request, inputs.mirror, solver.index)
    present = inputs.survey.inventory.by_name if inputs.survey else {}
    installed = {name: package.version for name, package in present.items()}
    vendor_resolver = VendorResolver(
        outline.fit, inputs.target.python, sources, solver, preresolution.companions, installed=installed
    )
    companions = {*inputs.companions, *preresolution.companions}
    build_packages = vendor_resolver.resolve(candidate, companions)
    if build.backend == "rocm":  # some of its builds come with AMD's SDK, and others bundle their libraries
        for name in vendor_names.named(inputs.requirements) - build_packages.keys():
            vendor_resolver.find_beside(name, inputs.requirements.specifier(name))
    given = EngineInput(constraints_of(build), tuple(_versions_to_hold(build, preresolution, inputs)))
    limits: dict[str, SpecifierSet] = {}
    try:
        given, others = _with_numpy(build_packages, given, inputs, solver)
    except ResolutionError:
        limits = loose_parts.other_versions(build_packages, given, solver)
        if not limits:
            raise
    else:
        if loose_parts.may_hold_back(others, preresolution):
            limits = loose_parts.other_versions(build_packages, given, solver)
    if limits:
        build_packages = replace(vendor_resolver, limits=limits).resolve(candidate, companions)
        others = solver.resolve(build_packages, given, {})
    return replace(
        outline,
        companions=frozenset(build_packages) & frozenset(COMPANIONS),
        build_packages=build_packages,
        other_packages=others,
        engine_input=given,
    )


def _no_build(
    rejected: Sequence[Rejection], constraints: BuildConstraints, request: Request, solver: Solver
) -> GpuSetupError:
    error = refusal(rejected, constraints, solver.index.failures)
    if error.code != "no-source":
        return error
    if line := request.requirements.hashed.get("torch"):
        message = f"{line.origin} pins torch by hash, and no file with that hash is a build for this machine."
        fix = "Take torch, triton and the nvidia-* lines out of that file, or use `gpu-setup export pylock`."
        return ResolutionError("pin-hash", message, fix, error.message)
    if request.bundles and request.sources.offline:
        folder, manifest = next(iter(request.bundles.items()))
        made_for = series(manifest.gpus) or "the CPU"
        message = f"The bundle in {folder} holds torch {manifest.torch} for {made_for}, which does not fit here."
        fix = (
            "Make one with `gpu-setup download DIR --machine FILE`, or declare the bundle's target with --gpu or --cpu."
        )
        return InputError("bundle-mismatch", message, fix, error.message)
    return error


def _ranking(remaining: Sequence[Fit], rejected: Sequence[Rejection], preresolution: Preresolution) -> Ranking:
    passed_over = [preresolution.rejection(fit.build) for fit in remaining if not preresolution.allows(fit.build)]
    return Ranking(tuple(remaining), newest_first([*rejected, *passed_over]))


def _within_compromises(ranking: Ranking, inputs: ResolverInput) -> tuple[list[Fit], list[Rejection]]:
    """The builds to try, in order, and those not to."""
    remaining, rejected = [], list(ranking.rejected)
    for fit in _in_order(ranking.fits, inputs):
        if package := inputs.ruled_out_by(fit.build):
            rejected.append(Rejection(fit.build, "ruled-out-by-package", package=package))
        else:
            remaining.append(fit)
    return remaining, rejected


def from_sources(request: Request, inputs: ResolverInput, solver: Solver) -> Resolution:
    """The user's packages pick the release, and then its builds are tried best first."""
    candidates = find_candidates(request, inputs, solver.index)
    constraints = candidates.constraints
    remaining, rejected = _within_compromises(candidates.ranking, inputs)
    conflicts: list[ResolutionError] = []
    allowed: list[Fit] = []
    while remaining:
        if not allowed:
            preresolution = _preresolve(remaining, constraints, inputs, solver)
            allowed = [fit for fit in remaining if preresolution.allows(fit.build)]
        if not allowed:
            break
        fit = allowed[0]
        outline = Resolution(
            target=inputs.target,
            constraints=constraints,
            mirror=inputs.mirror,
            fit=_with_override_kernels(fit, constraints),
            reason=_reason(fit.build, inputs),
            ranking=_ranking(remaining, rejected, preresolution),
            companions=inputs.companions,
        )
        try:
            return _with_packages(outline, candidates.by_name[fit.build.name], preresolution, request, inputs, solver)
        except Unavailable as lacking:
            failed = [fit]
            rejected.append(lacking.rejection)
        except ResolutionError as conflict:
            failed = [other for other in remaining if other.build.version == fit.build.version]
            rejected += [Rejection(other.build, "requirements-conflict") for other in failed]
            conflicts.append(conflict)
        if len(conflicts) >= _MAX_CONFLICTS and (inputs.requirements.no_deps or not inputs.requirements.others):
            break
        remaining = [other for other in remaining if other not in failed]
        allowed = [other for other in allowed if other not in failed]
    if conflicts and inputs.requirements.no_deps:  # no preresolution has looked at the names
        unavailable.check(conflicts[0], solver)
    raise conflicts[0] if conflicts else _no_build(rejected, constraints, request, solver)
