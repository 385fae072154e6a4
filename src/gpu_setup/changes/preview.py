"""What an install is going to change, and how much it must fetch, told before anything is staged."""

import contextlib
from dataclasses import dataclass

from gpu_setup.building.toolkits.choice import kept_version
from gpu_setup.cache.store import Store
from gpu_setup.catalog.packages import TOOLKIT_PROJECT, name_of
from gpu_setup.environment.inventory import Inventory
from gpu_setup.history.package_set import kind_of_change
from gpu_setup.model.errors import NetworkError
from gpu_setup.model.report import PackageChange
from gpu_setup.net.links import Link
from gpu_setup.net.remote_zip import NoRange
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.system.tasks import parallel

_AT_ONCE = 16


@dataclass(frozen=True)
class Preview:
    changes: tuple[PackageChange, ...] = ()
    download_bytes: int | None = None
    toolkit_bytes: int = 0
    """The part of that which is for a toolkit."""


def _required_by_arrivals(resolution: Resolution, store: Store) -> set[str]:
    def requires(wheel: Link) -> list[str]:
        with contextlib.suppress(NetworkError, NoRange):
            return list(map(name_of, store.metadata(wheel, may_download=False).requires))
        return []

    wheels = [link for link in resolution.files.values() if link.is_wheel]
    return {name for names in parallel(requires, wheels, _AT_ONCE) for name in names}


def _removed(resolution: Resolution, inputs: ResolverInput, store: Store) -> set[str]:
    """changes/leaving.py has the last word, from the staged files."""
    if inputs.survey is None or resolution.keeps_torch:
        return set(resolution.displaced)
    inventory = inputs.survey.inventory
    obsolete = inventory.build_packages.keys() - inputs.requirements.other_names
    spare = obsolete - resolution.versions.keys() - inventory.needed_by_others({*obsolete, *resolution.versions})
    if spare:
        spare -= inputs.survey.loaded_runtimes | _required_by_arrivals(resolution, store)
    return {name for name in spare if inventory.is_own(inventory.by_name[name])} | resolution.displaced


def _download_bytes(resolution: Resolution, store: Store) -> int:
    """The engine may have some of its files already, which only it knows."""

    def size(link: Link) -> int:
        with contextlib.suppress(NetworkError):
            return store.size(link)
        return 0

    of_engine = [link for link in resolution.files.values() if not link.path]
    wheels = [package.link for package in resolution.to_fetch.values()]
    return sum(parallel(store.bytes_to_install, wheels, _AT_ONCE)) + sum(parallel(size, of_engine, _AT_ONCE))


def of(resolution: Resolution, inputs: ResolverInput, store: Store) -> Preview:
    inventory: Inventory | None = inputs.survey.inventory if inputs.survey else None
    installed = {name: package.version for name, package in inventory.by_name.items()} if inventory else {}
    of_wheels = {name: str(link.version) for name, link in resolution.files.items() if link.is_wheel}
    arriving = {name: version or of_wheels.get(name) for name, version in resolution.versions.items()}
    if resolution.toolkit.to_keep:
        arriving[TOOLKIT_PROJECT] = kept_version(resolution.toolkit.to_keep, resolution.build)
    removed = _removed(resolution, inputs, store) | resolution.toolkit.removed
    changes = [
        PackageChange(name, kind_of_change(installed.get(name), version), installed.get(name), version)
        for name, version in arriving.items()
        if name not in resolution.reused
    ]
    changes += [PackageChange(name, "remove", installed[name], None) for name in removed]
    changes.sort(key=lambda change: (change.name != "torch", change.name))
    of_toolkit = sum(parallel(store.bytes_to_fetch, resolution.toolkit.files))
    return Preview(tuple(changes), _download_bytes(resolution, store) + of_toolkit, of_toolkit)
