"""What a package's dependencies were on the day that it was released."""

import contextlib
from collections.abc import Collection, Iterable

from gpu_setup.catalog.packages import has_trait, is_part_of_torch, name_of
from gpu_setup.cures.releases import History, Release, current_on, ever_further, public
from gpu_setup.cures.signs import signs
from gpu_setup.environment.inventory import Inventory
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.remote_zip import NoRange
from gpu_setup.system.tasks import parallel

_AT_ONCE = 16
_MOST_PACKAGES = 200


def dependencies(name: str, inventory: Inventory) -> list[str]:
    """Those that are installed, however indirect, the nearest first. torch's own are left out."""
    found = [name]
    for current in found:
        if current in inventory.build_packages:
            continue
        required = map(name_of, inventory.by_name[current].metadata.requirements(inventory.markers))
        found += [other for other in dict.fromkeys(required) if other in inventory.by_name and other not in found]
    return found[1:]


def older_on(day: str, names: Collection[str], inventory: Inventory, history: History) -> dict[str, Release]:
    """The release of that day, for each package that is newer now."""
    dated = parallel(lambda name: current_on(day, history.of(name)), names, _AT_ONCE)
    return {
        name: release
        for name, release in zip(names, dated, strict=True)
        if release and release.version < public(inventory.by_name[name].version)
    }


def _earlier_releases(name: str, day: str, inventory: Inventory, history: History) -> list[Release]:
    """That of the day. Where no index tells dates, a sample of those before the installed one."""
    releases, installed = history.wheels_of(name), inventory.by_name.get(name)
    if dated := current_on(day, releases):
        return [] if installed and dated.version >= public(installed.version) else [dated]
    if installed is None:
        return releases[-1:]
    older = [release for release in releases if release.version < public(installed.version)]
    return [older[-step] for step in ever_further(len(older))]


def _required_by(releases: Iterable[Release], inventory: Inventory, history: History) -> list[str]:
    names: list[str] = []
    for wheel in filter(None, (release.wheel for release in releases)):
        with contextlib.suppress(NetworkError, NoRange):
            names += map(
                name_of, history.index.store.metadata(wheel, may_download=False).requirements(inventory.markers)
            )
    return names


def former_owner(module: str, importer: str, day: str, inventory: Inventory, history: History) -> str | None:
    """A dependency of the importer that used to have this top-level module."""

    def had_module(name: str) -> bool:
        wheels = filter(None, (release.wheel for release in _earlier_releases(name, day, inventory, history)))
        return any(signs(history.index.store, wheel, module) for wheel in wheels)

    names = [name for name in dependencies(importer, inventory) if name not in inventory.build_packages]
    names = names[:_MOST_PACKAGES]
    return next((name for name, had in zip(names, parallel(had_module, names, _AT_ONCE), strict=True) if had), None)


def former_supplier(
    module: str, importer: str, day: str, inventory: Inventory, history: History
) -> tuple[str, str] | None:
    """A package that has the module, with the dependency of the importer that used to bring it.

    Its name comes from that dependency's metadata and never from the module's, which may be a stranger's on an index.
    """

    def brought_by(name: str) -> list[str]:
        return _required_by(_earlier_releases(name, day, inventory, history), inventory, history)

    def has_module(name: str) -> bool:
        wheel = next((release.wheel for release in reversed(history.wheels_of(name))), None)
        return wheel is not None and bool(signs(history.index.store, wheel, module))

    level = {name: name for name in dependencies(importer, inventory) if name not in inventory.build_packages}
    seen = {*inventory.by_name}
    while level and len(seen) < len(inventory.by_name) + _MOST_PACKAGES:
        dropped: dict[str, str] = {}
        for origin, names in zip(level.values(), parallel(brought_by, level, _AT_ONCE), strict=True):
            for name in names:
                if name not in seen and not (is_part_of_torch(name) or has_trait(name, "reserved")):
                    dropped.setdefault(name, origin)
        for name, has in zip(dropped, parallel(has_module, dropped, _AT_ONCE), strict=True):
            if has:
                return name, dropped[name]
        seen.update(dropped)
        level = dropped
    return None
