"""The resolving stage: from a request and an assessment to every package and file."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from gpu_setup.catalog import known
from gpu_setup.compat.model import Compromise
from gpu_setup.engines.base import Engine
from gpu_setup.environment.inventory import Inventory
from gpu_setup.index.index import Index
from gpu_setup.inputs.request import Request
from gpu_setup.machine.host import Host
from gpu_setup.model.errors import GpuSetupError, ResolutionError
from gpu_setup.model.limit import Limit
from gpu_setup.model.progress import Reporter
from gpu_setup.planning import resolver_input
from gpu_setup.planning.assess import Assessment, Keep, check_replaceable
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.resolve import (
    compiling,
    hash_mode,
    installed_packages,
    limits,
    lock_refusal,
    moved_pins,
    reuse,
    unpin,
    upgrading,
)
from gpu_setup.resolve.compromise import held_back
from gpu_setup.resolve.compromise.examiner import Examiner
from gpu_setup.resolve.compromise.makers import Makers
from gpu_setup.resolve.compromise.search import AllowedChanges, Search
from gpu_setup.resolve.others import unavailable
from gpu_setup.resolve.others.index_guard import IndexGuard, is_folder_of_links
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.others.source_packages import SourcePackages
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build import flavour_packages, kept_build, new_build
from gpu_setup.resolve.torch_build.flavour_packages import FlavourPackages
from gpu_setup.resolve.torch_build.vendor_resolver import Unavailable
from gpu_setup.selection.rank import rank
from gpu_setup.selection.target import Target


def _kept_unless_outdone(kept: Resolution, newest: Resolution) -> Resolution:
    if newest.build.name != kept.build.name and Version(newest.build.version) >= Version(kept.build.version):
        return newest
    return replace(kept, reason="installed-and-newest")


def _wants_newer(kept: Resolution, request: Request) -> bool:
    """On a card that the tables give up on, no other build can be chosen."""
    is_irreplaceable = kept.build.proven_on and not rank(known.builds(kept.build.platform), kept.constraints).fits
    return request.upgrades_torch and not kept.keeps_torch_untested and not is_irreplaceable


def _in_place_of_installed(request: Request, current: Keep, solver: Solver) -> Resolution:
    if current.fit.build.is_foreign:
        check_replaceable(current, current.inventory, request)
    return new_build.from_sources(request, current.inputs, solver)


def _starting_from_installed(request: Request, current: Keep, solver: Solver) -> Resolution:
    try:
        kept = kept_build.with_additions(request, current, solver)
    except ResolutionError as conflict:
        unavailable.check(conflict, solver)
        kept_build.check_parts_asked_for(current, conflict)
        try:
            return _in_place_of_installed(request, current, solver)
        except ResolutionError:
            kept_build.check_dependencies_asked_for(current, conflict)
            raise
    except Unavailable:
        return _in_place_of_installed(request, current, solver)
    if _wants_newer(kept, request):
        return _kept_unless_outdone(kept, new_build.from_sources(request, current.inputs, solver))
    if request.requirements.upgrade and _may_give_way(current):
        return upgrading.with_torch_if_needed(kept, request, current, solver)
    return kept


def _solver(inputs: ResolverInput, index: Index, engine: Engine, guard: IndexGuard | None = None) -> Solver:
    sources = SourcePackages(inputs, index, engine.work)
    python = inputs.target.python
    guard = guard or IndexGuard(index, engine, python)
    return Solver(engine, index, inputs.requirements, python, sources, guard, inputs.whole_packages, inputs.emptied)


def _with_torch(request: Request, current: Assessment, solver: Solver) -> Resolution:
    """By metadata alone, within the compromises made so far."""
    if isinstance(current, Keep) and not current.inputs.ruled_out_by(current.fit.build):
        return _starting_from_installed(request, current, solver)
    return new_build.from_sources(request, current.inputs, solver)


def _may_give_way(current: Keep) -> bool:
    """Not a build that we could not put back, nor one for a GPU that is not here to choose another by."""
    build, inventory = current.fit.build, current.inventory
    is_published = known.find(build.version, build.flavour, build.platform) or inventory.state
    is_editable = inventory.torch is not None and inventory.torch.is_editable
    is_untested = kept_build.as_it_is(current).keeps_torch_untested
    return bool(is_published) and not (build.is_foreign or inventory.conda_package or is_editable or is_untested)


def _allowed_changes(current: Assessment) -> AllowedChanges:
    inputs, survey = current.inputs, current.inputs.survey
    constraints = inputs.constraints()
    builds = [fit.build for fit in rank(inputs.catalog, constraints).fits]
    if isinstance(current, Keep) and not _may_give_way(current):
        builds = []
    if survey and (isinstance(current, Keep) or inputs.preferred):
        broken = [conflict for conflict in survey.conflicts(constraints) if conflict.kind != "runtime-clash"]
        return AllowedChanges(builds, frozenset(conflict.package.name for conflict in broken))
    return AllowedChanges(builds, frozenset())


def _takes_from_users_indexes(resolution: Resolution) -> bool:
    """Of the files that gpu-setup chooses itself. The engine's are seen to before it runs."""
    sources = [package.source for package in resolution.to_fetch.values()]
    sdists = [source.link for source in resolution.source_packages.values() if source.link]
    return any(not (source.publisher or is_folder_of_links(source)) for source in sources) or bool(sdists)


def _note_ignored_pins(resolution: Resolution, inputs: ResolverInput, reporter: Reporter) -> None:
    versions = {**inputs.whole_packages, **resolution.versions}
    ignored = [
        line
        for line in inputs.requirements.ignored
        if line.requirement and not line.requirement.specifier.contains(versions.get(line.name or "") or "0", True)
    ]
    if ignored:
        reason = f"torch {resolution.build.name} uses other packages or versions"
        reporter.notice(f"Ignoring {len(ignored)} pin(s) such as {ignored[0].text}: {reason}.")


def _resolve_once(request: Request, current: Assessment, index: Index, engine: Engine, guard: IndexGuard) -> Resolution:
    plain = _solver(current.inputs, index, engine, guard)
    examiner = Examiner(plain, current.inputs.survey)

    def resolve_with(compromises: Sequence[Compromise]) -> tuple[Resolution, Solver]:
        inputs = current.inputs.making(compromises)
        solver = replace(plain, requirements=inputs.requirements)
        return _with_torch(request, replace(current, inputs=inputs), solver), solver

    try:
        resolution = Search(
            request, resolve_with, examiner, Makers(request, plain), lambda: _allowed_changes(current)
        ).best()
    except GpuSetupError as error:
        if error.code == "no-source":
            plain.guard.raise_if_stopped()
        lock_refusal.check_fits(error, request, current.inputs)
        raise
    resolution = hash_mode.with_vouched_files(replace(resolution, files=examiner.files(resolution)), plain)
    hash_mode.check(resolution, request, plain)
    return held_back.named(resolution, examiner)


def _check_keeps_backend(resolution: Resolution, current: Assessment) -> None:
    """As on a login node, where any torch that we chose would be the CPU's."""
    if isinstance(current, Keep) and resolution.build.backend != current.fit.build.backend:
        message = f"torch {current.fit.build.name} is for a GPU that is not here. Name that with --gpu, to let it move."
        raise ResolutionError("no-build", message, "Add --gpu NAME.")


def resolve(
    request: Request,
    current: Assessment,
    index: Index,
    engine: Engine,
    host: Host,
    reporter: Reporter,
    cures: Sequence[Limit] = (),
) -> Resolution:
    """`cures` are limits that must hold, besides those that the request has kept from earlier installs."""
    reporter.status("Resolving")
    hash_mode.check_before_resolving(request)
    guard = IndexGuard(index, engine, current.inputs.target.python)

    def once(given: Assessment) -> Resolution:
        return _resolve_once(request, given, index, engine, guard)

    resolution = limits.within(
        request.kept_limits, cures, current, lambda given: installed_packages.sparing(request, given, once)
    )
    if cures:
        _check_keeps_backend(resolution, current)
    if current.inputs.survey:
        resolution = reuse.marked(resolution, current.inputs.survey.inventory, request, index.store, reporter)
        resolution = compiling.settled(resolution, request, current.inputs.survey.inventory, index, host, engine.work)
    if _takes_from_users_indexes(resolution):
        guard.raise_if_stopped()
    _note_ignored_pins(resolution, current.inputs, reporter)
    if index.stop:
        reporter.notice(f"{index.stop.message} This run needs no index.")
    return resolution


def unpinned(request: Request, target: Target, inventory: Inventory | None, index: Index, engine: Engine) -> Request:
    """The request as --unpin or a project leaves it. `inventory` is None for an empty environment."""
    if not request.unpin:
        return request

    def inputs_of(given: Request) -> ResolverInput:
        if inventory:
            return resolver_input.for_environment(given, target, inventory, None)
        return resolver_input.for_empty_environment(given, target)

    if request.project and request.project.lock and not request.sources.offline:
        solver = _solver(inputs_of(request), index, engine)
        request = replace(request, requirements=moved_pins.without_deleted(request.requirements, solver))
    inputs = inputs_of(request)
    return unpin.applied(request, inputs, _solver(inputs, index, engine))


def find_flavour_packages(resolution: Resolution, current: Assessment, index: Index, engine: Engine) -> FlavourPackages:
    return flavour_packages.find(resolution, _solver(current.inputs, index, engine))


def resolve_from_catalog(request: Request, current: Assessment) -> Resolution:
    """The build alone, for when no source can be asked."""
    if not isinstance(current, Keep):
        return new_build.from_catalog(request, current.inputs)
    kept = kept_build.as_it_is(current)
    if _wants_newer(kept, request):
        return _kept_unless_outdone(kept, new_build.from_catalog(request, current.inputs))
    return kept
