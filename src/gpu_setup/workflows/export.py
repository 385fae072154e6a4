"""`export`: the choice as text for another tool."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup.catalog import known
from gpu_setup.errors import GpuSetupError, NetworkError, ResolutionError, UsageError
from gpu_setup.export import docker, pip, uv
from gpu_setup.export.recipe import Recipe
from gpu_setup.host import Host
from gpu_setup.model import Progress
from gpu_setup.net import cache
from gpu_setup.probe import machine_file
from gpu_setup.text import numbers
from gpu_setup.workflows import plans, target
from gpu_setup.workflows.choose import Choice, Chooser
from gpu_setup.workflows.options import Options
from gpu_setup.workflows.plans import ChosenBuild
from gpu_setup.workflows.session import Session, running

FORMATS = ("requirements", "uv", "dockerfile", "docker-run", "cache-key")
_USUAL = {"nvidia": "cuda", "amd": "rocm"}


@dataclass(frozen=True)
class Export:
    format: str
    text: str
    builds: tuple[ChosenBuild, ...]


def _choose(session: Session, form: str) -> Choice:
    session.fresh = True
    chooser = Chooser(session)
    plans.announce_target(session, chooser.wish())
    if session.options.offline and not session.options.find_links:
        return chooser.from_catalog()
    try:
        return chooser.from_sources(portable=form in ("uv", "dockerfile"))
    except (NetworkError, ResolutionError):
        # The text is for another machine, whose network may be better. A cache key has to be true of this one.
        if form == "cache-key" or not session.listings.down:
            raise
        session.notice("No index could confirm this; it comes from the catalog alone.")
        return chooser.from_catalog()


def _describe(session: Session, choice: Choice) -> tuple[Recipe, ChosenBuild]:
    plan = plans.plan_of(session, choice)
    session.step("Build", f"torch {plan.build.torch}")
    for line in plan.reasons:
        session.step("", line)
    return plans.recipe_of(session, choice), plan.build


def _cache_key(choice: Choice, recipe: Recipe) -> str:
    wheels = sorted((package.origin.filename, package.origin.sha256) for package in choice.stack.values())
    digest = cache.key(
        wheels or [part.requirement for part in recipe.parts], sorted((n, p.version) for n, p in choice.picks.items())
    )
    python = choice.wish.python
    return f"gpu-setup-{python.platform}-py{python.abi}-torch{recipe.build.name.replace('+', '-')}-{digest[:16]}\n"


def _members(options: Options, host: Host) -> Iterator[tuple[Options, bool]]:
    """The options for each kind of machine in a team, and whether that kind was asked for or is only usual."""
    base = replace(options, gpu=(), machine=(), backend=None, cpu=False, driver=None)
    yield replace(base, cpu=True), True
    if options.gpu or options.machine:
        yield from ((replace(base, gpu=(spec,), driver=options.driver), True) for spec in options.gpu)
        for path in options.machine:
            if target.used_gpus(machine_file.read(Path(path))):
                yield replace(base, machine=(path,), platform=None), True
    elif options.declared:
        yield options, True
    else:
        own = target.used_gpus(target.find(base, host).machine)
        yield from [(base, True)] * bool(own)
        usual = [backend for vendor, backend in _USUAL.items() if vendor not in {gpu.vendor for gpu in own}]
        yield from ((replace(base, backend=backend, platform="linux"), False) for backend in usual)


def _uv_tables(options: Options, progress: Progress | None, host: Host) -> Export:
    recipes: dict[tuple[str, str, tuple[str, ...]], tuple[Recipe, ChosenBuild]] = {}
    for member, asked in _members(options, host):
        with running(member, progress, host, changes=False) as session:
            try:
                recipe, build = _describe(session, _choose(session, "uv"))
            except GpuSetupError as error:
                if asked:
                    raise
                session.notice(f"No extra for {member.backend}: {error.message}")
                continue
        recipes.setdefault((build.torch, recipe.python.platform, recipe.parts[0].extras), (recipe, build))
    chosen = [recipe for recipe, _ in recipes.values()]
    oldest = [min(known.release(r.build.version, r.build.platform)["pythons"].split(), key=numbers) for r in chosen]
    return Export("uv", uv.tables(chosen, oldest), tuple(build for _, build in recipes.values()))


def export(
    format: str, options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> Export:
    """The build for this or a declared machine as one of FORMATS. What is installed here plays no part."""
    options, host = options or Options(), host or Host()
    if format not in FORMATS:
        raise UsageError("usage", f"{format!r} is not an export format.", f"Give one of {', '.join(FORMATS)}.")
    if format == "uv":
        return _uv_tables(options, progress, host)
    if format.startswith("docker") and host.os != "linux" and not (options.platform or options.machine):
        options = replace(options, platform=f"linux_{host.arch}")
        if not options.declared:  # Docker Desktop passes on NVIDIA cards alone
            gpus = [gpu for gpu in target.used_gpus(target.find(Options(), host).machine) if gpu.vendor == "nvidia"]
            options = replace(options, gpu=tuple(map(target.spec_of, gpus)), cpu=not gpus)
    with running(options, progress, host, changes=False) as session:
        if format.startswith("docker") and session.target.machine.os != "linux":
            raise UsageError(
                "usage", "Containers with a GPU run Linux.", "Pass --platform linux, and --gpu for the card."
            )
        if format == "docker-run":
            wish = session.target.wish(known.builds(session.python.platform), session.python)
            return Export(format, docker.docker_run(wish.selection.backend, wish.machine), ())
        choice = _choose(session, format)
        recipe, build = _describe(session, choice)
    if format == "cache-key":
        return Export(format, _cache_key(choice, recipe), (build,))
    return Export(format, (docker.dockerfile if format == "dockerfile" else pip.requirements)(recipe), (build,))
