"""What a resolution means for one environment."""

from gpu_setup.engines.base import ExactRequirement
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.planning import record
from gpu_setup.planning.assess import Assessment, Replace, check_replaceable
from gpu_setup.planning.completeness import check_complete
from gpu_setup.planning.resolution import Resolution
from gpu_setup.planning.solver import fallback_index
from gpu_setup.transaction import hook
from gpu_setup.transaction.changes import Changes


def hook_source(resolution: Resolution, inventory: Inventory) -> str:
    """The start-up hook that the environment is to have."""
    gpu_is_elsewhere = resolution.build.backend != "cpu" and not resolution.constraints.selection.gpus
    if resolution.keeps_torch and gpu_is_elsewhere:
        return hook.installed(inventory.environment.site)
    return hook.wanted(resolution.fit, resolution.constraints).source


def _by_version(resolution: Resolution, requirements: Requirements) -> dict[str, ExactRequirement | None]:
    exact: dict[str, ExactRequirement | None] = dict.fromkeys(resolution.other_packages)
    for name, package in resolution.other_packages.items():
        if package.version:
            hashes = requirements.hashed[name].hashes if name in requirements.hashed else ()
            exact[name] = ExactRequirement(f"{name}=={package.version}", hashes)
    return exact


def _by_path_or_url(resolution: Resolution, requirements: Requirements) -> tuple[ExactRequirement, ...]:
    """A folder does not say which package it holds, so all of them go when any package without a version does."""
    packages = resolution.other_packages
    any_lacks_version = any(package.version is None for package in packages.values())
    direct = []
    for line in (*requirements.others, *requirements.constraints):
        if line.is_direct and (line.project in packages if line.project else any_lacks_version):
            direct.append(ExactRequirement(line.text, line.hashes))
    return tuple(direct)


def diff(resolution: Resolution, current: Assessment, inventory: Inventory, request: Request) -> Changes:
    asked = request.requirements
    check_complete(resolution, asked, inventory.environment.import_paths)
    obsolete: frozenset[str] = frozenset()
    if not resolution.keeps_torch:
        check_replaceable(inventory)
        obsolete = frozenset(inventory.build_packages) - asked.other_names
    wanted_hook = hook_source(resolution, inventory)
    return Changes(
        wheels=tuple(package.link for package in resolution.build_packages.values()),
        packages=_by_version(resolution, asked),
        direct=_by_path_or_url(resolution, asked),
        fallback_index=fallback_index(resolution.source),
        obsolete=obsolete,
        hook=wanted_hook,
        hook_differs=wanted_hook != hook.installed(inventory.environment.site),
        files=record.changed_files(resolution, inventory, request),
        cache_is_suspect=isinstance(current, Replace) and current.reason in ("damaged", "fails-to-run", "reinstall"),
        precompile=request.verify,
    )
