"""Installs everything new into a folder beside the environment, where it can be checked before anything old goes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup import text
from gpu_setup.building.builder import SourceBuilder
from gpu_setup.catalog.packages import GENERATED_PROJECTS, name_of
from gpu_setup.changes.changes import Changes
from gpu_setup.changes.leaving import names_leaving
from gpu_setup.engines import prefix
from gpu_setup.engines.base import Engine, ExactRequirement, is_unexplained
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.interpreter import Environment, markers
from gpu_setup.environment.inventory import Inventory
from gpu_setup.index.index import Index
from gpu_setup.index.sources import SourceSettings
from gpu_setup.model import Finding
from gpu_setup.model.errors import GpuSetupError, InputError, InstallError
from gpu_setup.model.progress import Reporter
from gpu_setup.pin import hook
from gpu_setup.staging import disk_space, sharing
from gpu_setup.staging.bytecode import compile_all
from gpu_setup.staging.linked_files import LinkedFiles, link_staying_files
from gpu_setup.staging.toolkit import ToolkitStager
from gpu_setup.staging.unpack import Unpacker
from gpu_setup.system.tasks import together


@dataclass(frozen=True)
class Stage:
    prefix: Path
    packages: tuple[Distribution, ...] = ()
    linked: LinkedFiles = LinkedFiles()
    """Installed files that stay, and that the stage only shows."""
    warnings: tuple[Finding, ...] = ()
    """From the source builds."""

    @property
    def site(self) -> Path:
        return prefix.site(self.prefix)


def as_it_will_be(stage: Stage, changes: Changes, inventory: Inventory) -> Inventory:
    return Inventory(inventory.environment, stage.site, names_leaving(changes, inventory, stage.packages))


def _url_dependencies(packages: list[Distribution], platform: Mapping[str, str]) -> dict[str, ExactRequirement]:
    found = {}
    for package in packages:
        for requirement in package.metadata.requirements(platform, package.metadata.extras):
            if requirement.url:
                found[name_of(requirement)] = ExactRequirement(f"{requirement.name} @ {requirement.url}")
    return found


def _install_others(changes: Changes, environment: Environment, engine: Engine, sources: SourceSettings) -> Path:
    """Paths and URLs go first, since what they require by URL must come from there and not from an index."""
    folder = prefix.create(engine.work)
    pending = dict(changes.packages)
    direct = list(changes.direct)
    while direct:
        engine.install(direct, folder, sources)
        staged = prefix.packages(folder)
        for package in staged:
            pending.pop(package.name, None)
        by_url = _url_dependencies(staged, markers(environment.python))
        direct = [requirement for name, requirement in by_url.items() if name in pending]
        pending = {name: requirement for name, requirement in pending.items() if name not in by_url}
    if from_index := [requirement for requirement in pending.values() if requirement]:
        engine.install(from_index, folder, sources.for_locked_files())
    return folder


def _through_engines_cache(
    changes: Changes, environment: Environment, engine: Engine, sources: SourceSettings
) -> Path | None:
    """None if that cache may be at fault: it holds another environment's edit, or files that a power cut left empty."""
    try:
        folder = _install_others(changes, environment, engine, sources)
    except GpuSetupError as failure:
        if sources.no_cache or not (is_unexplained(failure) or failure.code == "hash-mismatch"):
            raise
        return None
    is_spoiled = engine.name == "uv" and any(map(sharing.is_spoiled, prefix.packages(folder)))
    return None if is_spoiled else folder


def _unshared_others(changes: Changes, environment: Environment, engine: Engine, sources: SourceSettings) -> Path:
    """The engine's own cache is not ours to mend, so a bad one is passed by."""
    folder = _through_engines_cache(changes, environment, engine, sources)
    folder = folder or _install_others(changes, environment, engine, replace(sources, no_cache=True))
    if engine.name == "uv":
        sharing.give_own_modes(folder)
    return folder


def _check_nothing_unhashed(folder: Path, changes: Changes) -> None:
    if unplanned := sorted(
        {package.name for package in prefix.packages(folder)} - {*changes.arriving, *GENERATED_PROJECTS}
    ):
        message = f"Hashes are required, and a source package turns out to need {text.series(unplanned)}."
        raise InputError("hash-missing", message, "Add those to the requirements file, each with == and --hash.")


def _check_complete(folder: Path, changes: Changes, engine: Engine) -> None:
    planned = changes.arriving - {build.name for build in changes.source_builds}
    if missing := sorted(planned - {package.name for package in prefix.packages(folder)}):
        message = f"{engine.name} did not install {text.series(missing)}, so the environment stays as it was."
        fix = "If it comes from a path or URL, give that as an argument too. Otherwise try the other --installer."
        raise InstallError("install-incomplete", message, fix)


def _fetched(changes: Changes, environment: Environment, index: Index, engine: Engine, reporter: Reporter) -> Path:
    """One prefix with our wheels and the engine's packages, which arrive side by side."""
    to_fetch = disk_space.check_for_install(index.store, changes.wheels, engine.work, may_link=changes.may_link)
    reporter.status("Fetching and unpacking" if to_fetch else "Installing", to_fetch)

    def own_wheels() -> list[Path]:
        folders = Unpacker(changes, environment, index.store, reporter).run()
        reporter.status("Installing")
        return folders

    sources = index.engine_settings(changes.fallback_index)
    own, of_engine = together(own_wheels, lambda: _unshared_others(changes, environment, engine, sources))
    folder, *rest = own or [prefix.create_with_site(environment)]
    for other in (*rest, of_engine):
        prefix.merge(other, folder)
    return folder


def stage_changes(changes: Changes, inventory: Inventory, index: Index, engine: Engine, reporter: Reporter) -> Stage:
    environment = inventory.environment
    folder = _fetched(changes, environment, index, engine, reporter)
    _check_complete(folder, changes, engine)
    if changes.wheels and environment.variables.get("UV_COMPILE_BYTECODE") in ("1", "true"):
        compile_all(prefix.site(folder), environment)
    linked = link_staying_files(changes, inventory, folder)
    for project, source in changes.hooks.items() if changes.alters_packages else ():
        hook.write(project, source, prefix.site(folder))
    sources = index.engine_settings(changes.fallback_index)
    toolkit = None
    if changes.toolkit.for_builds or changes.toolkit.to_keep:
        with_stage = Inventory(environment, prefix.site(folder))
        toolkit = ToolkitStager(changes.toolkit, with_stage, index.store, reporter).run(prefix.site(folder))
    warnings = []
    for build in changes.source_builds:
        used = toolkit if build.needs_toolkit else None
        warnings += SourceBuilder(folder, environment, engine, sources, index.store.cache, reporter, used).add(build)
    if changes.requires_hashes:
        _check_nothing_unhashed(folder, changes)
    return Stage(folder, tuple(prefix.packages(folder)), linked, tuple(warnings))
