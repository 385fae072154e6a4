"""`export`: a resolution as text for another tool."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from gpu_setup.api.resources import open_engine, open_index, reporting, scratch_folder
from gpu_setup.catalog import known
from gpu_setup.changes.completeness import check_complete
from gpu_setup.engines.base import Engine, ResolvedPackage
from gpu_setup.environment.interpreter import find_environment_or_own
from gpu_setup.export import docker, lock_entries, pip, pylock, uv
from gpu_setup.export.recipe import Recipe
from gpu_setup.hardware.names import spec_of
from gpu_setup.index.index import Index
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.request import Request, read_request
from gpu_setup.machine import machine_file
from gpu_setup.machine.host import Host
from gpu_setup.machine.probe import probe
from gpu_setup.model import Progress
from gpu_setup.model.build import backend_for
from gpu_setup.model.errors import GpuSetupError, NetworkError, ResolutionError, UsageError
from gpu_setup.model.progress import Reporter
from gpu_setup.planning.assess import Assessment, assess_empty
from gpu_setup.planning.target import find_described_target, find_machine
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.resolve import resolve, resolve_from_catalog, unpinned
from gpu_setup.selection.select import used_gpus
from gpu_setup.selection.target import Target
from gpu_setup.views import announce
from gpu_setup.views.plan import ChosenBuild, plan_of
from gpu_setup.views.recipe import cache_key, hashed_lines, recipe_of

Format = Literal["requirements", "uv", "dockerfile", "docker-run", "cache-key", "pylock"]
FORMATS: tuple[Format, ...] = get_args(Format)


@dataclass(frozen=True)
class Export:
    format: Format
    text: str
    builds: tuple[ChosenBuild, ...]


@dataclass(frozen=True)
class _Resolved:
    resolution: Resolution
    recipe: Recipe
    build: ChosenBuild
    locked: Mapping[str, ResolvedPackage]


def export(
    format: Format, options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> Export:
    """The build for this or a declared machine. What is installed here plays no part."""
    options, host = options or Options(), host or Host()
    if format not in FORMATS:
        raise UsageError("usage", f"{format!r} is not an export format.", f"Give one of {', '.join(FORMATS)}.")
    if format == "uv":
        return _uv_tables(options, progress, host)
    with reporting(progress) as reporter:
        if format == "docker-run":
            return _docker_run(_for_container(options, host), host)
        if format == "dockerfile":
            resolved = _resolve(format, _for_container(options, host), reporter, host)
            return Export(format, docker.dockerfile(resolved.recipe), (resolved.build,))
        resolved = _resolve(format, options, reporter, host)
        if format == "pylock":
            return Export(format, pylock.lock(resolved.recipe, resolved.locked), (resolved.build,))
        if format == "cache-key":
            return Export(format, cache_key(resolved.resolution, resolved.recipe) + "\n", (resolved.build,))
        return Export(format, pip.requirements(resolved.recipe), (resolved.build,))


def _names_files(format: Format, request: Request) -> bool:
    return format == "pylock" or (format in ("requirements", "dockerfile") and request.requirements.has_hashes)


def _from_sources_or_catalog(
    format: Format, request: Request, current: Assessment, index: Index, engine: Engine, host: Host, reporter: Reporter
) -> Resolution:
    names_files = _names_files(format, request)
    if request.has_no_source and names_files:
        message = "A lock, or a file with hashes, names files, which only the sources know."
        raise UsageError("usage", message, "Leave out --offline.")
    if request.has_no_source:
        return resolve_from_catalog(request, current)
    try:
        return resolve(request, current, index, engine, host, reporter)
    except (NetworkError, ResolutionError):
        # The text is for another machine, whose network may be better. A key or a lock has to be true of real files.
        if format == "cache-key" or names_files or not index.listings.down:
            raise
        reporter.notice("No index could confirm this; it comes from the catalog alone.")
        return resolve_from_catalog(request, current)


def _resolve(format: Format, options: Options, reporter: Reporter, host: Host) -> _Resolved:
    environment = find_environment_or_own(options.python, system=options.system)
    target = find_described_target(options, environment, host)
    if format == "dockerfile":
        _check_is_linux(target)
    request = replace(read_request(options, environment, target), portable=format in ("uv", "dockerfile"))
    announce.ignored_input(reporter, request)
    with (
        scratch_folder(reporter) as work,
        open_index(request, work, reporter) as index,
        open_engine(request, environment, target, work, reporter, as_empty=True) as engine,
    ):
        request = unpinned(request, target, None, index, engine)
        current = assess_empty(target, request)
        announce.assessment(reporter, current, environment)
        resolution = _from_sources_or_catalog(format, request, current, index, engine, host, reporter)
        locked = {}
        if _names_files(format, request):
            check_complete(resolution, request.requirements)
            locked = lock_entries.packages(resolution, request.requirements, index)
    plan, recipe = plan_of(resolution, request, environment), recipe_of(resolution, request)
    if locked and format != "pylock":
        recipe = replace(recipe, hashed=hashed_lines(locked, recipe, request))
    if format == "uv" and request.requirements.has_hashes:
        reporter.notice(
            "pyproject.toml has no place for your hashes. `export pylock` and `export requirements` keep them."
        )
    announce.build(reporter, plan)
    announce.beyond_recipe(reporter, resolution, plan, recipe, is_lock=format == "pylock")
    return _Resolved(resolution, recipe, plan.build, locked)


def _for_container(options: Options, host: Host) -> Options:
    """On Windows and macOS a container runs Linux, and Docker Desktop passes on NVIDIA cards alone."""
    if host.os == "linux" or options.platform or options.machine:
        return options
    options = replace(options, platform=f"linux_{host.arch}")
    if options.declared:
        return options
    gpus = [gpu for gpu in used_gpus(probe(host)) if gpu.vendor == "nvidia"]
    return replace(options, gpu=tuple(map(spec_of, gpus)), cpu=not gpus)


def _check_is_linux(target: Target) -> None:
    if target.machine.os != "linux":
        raise UsageError("usage", "Containers with a GPU run Linux.", "Pass --platform linux, and --gpu for the card.")


def _docker_run(options: Options, host: Host) -> Export:
    target = find_described_target(options, find_environment_or_own(options.python, system=options.system), host)
    _check_is_linux(target)
    backend = target.constraints(known.builds(target.python.platform)).selection.backend
    return Export("docker-run", docker.docker_run(backend, target.machine), ())


def _team(options: Options, host: Host) -> tuple[list[Options], list[Options]]:
    """The options for each kind of machine in a team: those asked for, and those that are only usual."""
    bare = replace(options, gpu=(), machine=(), backend=None, cpu=False, driver=None)
    asked = [replace(bare, cpu=True)]
    if options.gpu or options.machine:
        asked += [replace(bare, gpu=(spec,), driver=options.driver) for spec in options.gpu]
        for path in options.machine:
            if used_gpus(machine_file.read(Path(path))):
                asked.append(replace(bare, machine=(path,), platform=None))
        return asked, []
    if options.declared:
        return [*asked, options], []
    here = find_machine(bare, host)
    own_backends = {backend_for(gpu, here.platform) for gpu in used_gpus(here)}
    if own_backends:
        asked.append(bare)
    usual = [backend for backend in ("cuda", "rocm") if backend not in own_backends]
    return asked, [replace(bare, backend=backend, platform="linux") for backend in usual]


def _uv_tables(options: Options, progress: Progress | None, host: Host) -> Export:
    asked, usual = _team(options, host)
    extras: dict[tuple[str, str, tuple[str, ...]], _Resolved] = {}
    for member in (*asked, *usual):
        with reporting(progress) as reporter:
            try:
                resolved = _resolve("uv", member, reporter, host)
            except GpuSetupError as error:
                if member in asked:
                    raise
                reporter.notice(f"No extra for {member.backend}: {error.message}")
                continue
        recipe = resolved.recipe
        extras.setdefault((recipe.build.name, recipe.python.platform, recipe.parts[0].extras), resolved)
    recipes = [resolved.recipe for resolved in extras.values()]
    return Export("uv", uv.tables(recipes), tuple(resolved.build for resolved in extras.values()))
