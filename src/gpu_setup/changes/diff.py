"""What a resolution means for one environment."""

from collections.abc import Mapping

from packaging.requirements import Requirement

from gpu_setup.building.source_builds import source_build
from gpu_setup.catalog.packages import HOOK_PROJECT, PRELOAD_PROJECT, name_of
from gpu_setup.changes.changes import Changes
from gpu_setup.changes.completeness import check_complete
from gpu_setup.engines.base import ExactRequirement, ResolvedPackage
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.inputs.requirements_file import is_built_afresh
from gpu_setup.pin import hook
from gpu_setup.planning.assess import Assessment, Replace, check_replaceable
from gpu_setup.resolve.others.solver import fallback_index
from gpu_setup.resolve.resolution import BuildPackage, Resolution


def hook_source(resolution: Resolution, inventory: Inventory) -> str:
    """The start-up hook that the environment is to have."""
    gpu_is_elsewhere = resolution.build.backend != "cpu" and not resolution.constraints.selection.gpus
    if resolution.keeps_torch and (gpu_is_elsewhere or resolution.build.proven_on):
        return hook.installed(inventory.environment.site)
    return hook.wanted(resolution.fit, resolution.constraints).source


def _for_engine(resolution: Resolution) -> dict[str, ResolvedPackage]:
    building = resolution.source_packages
    return {name: package for name, package in resolution.other_packages.items() if name not in building}


def _by_version(
    packages: Mapping[str, ResolvedPackage], requirements: Requirements
) -> dict[str, ExactRequirement | None]:
    exact: dict[str, ExactRequirement | None] = dict.fromkeys(packages)
    for name, package in packages.items():
        if package.version:
            hashes = requirements.hashed[name].hashes if name in requirements.hashed else ()
            exact[name] = ExactRequirement(f"{name}=={package.version}", hashes, requirements.config_settings(name))
    return exact


def _by_path_or_url(resolution: Resolution, requirements: Requirements) -> tuple[ExactRequirement, ...]:
    """A folder does not say which package it holds, so all of them go when any package does.

    They are installed first, and so no index is asked for a package of the same name, whatever the engine reported.
    """
    packages = _for_engine(resolution)
    built = {source.line for source in resolution.source_packages.values()}
    direct = []
    for line in (*requirements.others, *requirements.constraints):
        if line.is_direct and line not in built and (line.project in packages if line.project else packages):
            direct.append(ExactRequirement(line.text, line.hashes, line.config_settings, is_built_afresh(line)))
    for source in resolution.source_packages.values():
        for given in map(Requirement, source.tree.requires):
            if given.url and name_of(given) in packages:
                direct.append(ExactRequirement(f"{given.name} @ {given.url}"))
    return tuple(direct)


def _hashes_of(own: BuildPackage, asked: Requirements) -> tuple[str, ...]:
    locked = asked.file_hashes.get((own.origin.filename, bool(own.source.publisher)))
    return asked.hashes_for(own.name, own.version) or tuple(filter(None, [locked]))


def diff(resolution: Resolution, current: Assessment, inventory: Inventory, request: Request) -> Changes:
    asked = request.requirements
    check_complete(resolution, asked, inventory.environment.import_paths)
    obsolete: frozenset[str] = frozenset()
    if not resolution.keeps_torch:
        check_replaceable(current, inventory, request)
        obsolete = frozenset(inventory.build_packages) - asked.other_names
    site = inventory.environment.site
    hooks = {HOOK_PROJECT: hook_source(resolution, inventory), PRELOAD_PROJECT: hook.preloading(resolution.preloads)}
    own_wheels = {name: package for name, package in resolution.own_packages.items() if package.origin.is_wheel}
    return Changes(
        wheels=tuple(package.link for package in resolution.to_fetch.values()),
        reused=tuple(inventory.by_name[name] for name in sorted(resolution.reused)),
        packages=_by_version(_for_engine(resolution), asked),
        direct=_by_path_or_url(resolution, asked),
        fallback_index=fallback_index(resolution.source),
        source_builds=tuple(
            source_build(source, resolution.fit, resolution.constraints.selection.gpus, asked, resolution.toolkit)
            for source in resolution.source_packages.values()
        ),
        toolkit=resolution.toolkit,
        remove=resolution.displaced | resolution.toolkit.removed,
        obsolete=obsolete,
        loaded=current.inputs.survey.loaded_runtimes if obsolete and current.inputs.survey else frozenset(),
        hooks={project: source for project, source in hooks.items() if source},
        changed_hooks=frozenset(
            project for project, source in hooks.items() if source != hook.installed(site, project)
        ),
        hashes={name: _hashes_of(own, asked) for name, own in own_wheels.items()},
        requires_hashes=request.hash_mode != "listed",
        requested=frozenset(resolution.chosen_wheels),
        # Under "symlink" too: symbolic links would break when the cache is cleared.
        may_link=request.may_link,
        cache_is_suspect=isinstance(current, Replace) and current.reason in ("damaged", "fails-to-run", "reinstall"),
        precompile=request.verify,
    )
