"""The changes that turn an environment into a recorded set of packages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup.building import source_builds
from gpu_setup.building.source_builds import SourcePackage
from gpu_setup.building.source_tree import SourceTree
from gpu_setup.building.toolkits.choice import Chooser
from gpu_setup.building.toolkits.toolkit import ToolkitChoice
from gpu_setup.catalog.packages import TOOLKIT_PROJECT, name_of
from gpu_setup.changes.changes import Changes
from gpu_setup.engines.base import Engine, ExactRequirement
from gpu_setup.environment.inventory import Inventory
from gpu_setup.history.package_set import HOOKS, Package, PackageSet
from gpu_setup.index.index import Index
from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirement_line import Origin, RequirementLine
from gpu_setup.machine.host import Host
from gpu_setup.model import Build, PackageChange
from gpu_setup.net.links import Link, from_path
from gpu_setup.pin import hook
from gpu_setup.resolve.torch_build import source_order
from gpu_setup.restoring.finding import Found
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.fit import Fit
from gpu_setup.system import files


def _needed_by_us(inventory: Inventory) -> set[str]:
    """gpu-setup may have come into the environment since, and must go on working."""
    queue = ["gpu-setup"]
    for name in queue:
        requirements = (
            inventory.by_name[name].metadata.requirements(inventory.markers) if name in inventory.by_name else ()
        )
        queue += [needed for needed in map(name_of, requirements) if needed not in queue]
    return set(queue)


def _overwritten(inventory: Inventory, leaving: Collection[str]) -> set[str]:
    """The packages that stay, and whose files one that is leaving has replaced, as two OpenCVs do to each other."""
    paths = {path for name in leaving for path in inventory.by_name[name].paths}
    found = set()
    for name, package in inventory.by_name.items():
        if name not in leaving and (shared := package.paths & paths):
            pairs = ((entry, Path(package.absolute(entry.path))) for entry in package.record)
            if any(str(path) in shared and path.is_file() and entry.has_changed(path) for entry, path in pairs):
                found.add(name)
    return found


def package_changes(current: PackageSet, wanted: PackageSet, inventory: Inventory) -> tuple[PackageChange, ...]:
    spared = _needed_by_us(inventory)
    changes = [one for one in current.changes_to(wanted) if not (one.kind == "remove" and one.name in spared)]
    overwritten = _overwritten(inventory, {change.name for change in changes if change.old})
    again = (package for package in wanted.packages if package.name in overwritten)
    return (*changes, *(PackageChange(one.name, "replace", one.version, one.version) for one in again))


def _requirement(package: Package) -> str:
    if package.is_editable:
        return f"-e {package.location}"
    if not package.location:
        return f"{package.name}=={package.version}"
    sha256 = package.file.sha256 if package.file and "#" not in package.location else None
    return f"{package.name} @ {package.location}" + (f"#sha256={sha256}" if sha256 else "")


def _exact(found: Found) -> ExactRequirement:
    file = found.package.file
    hashes = (f"sha256:{file.sha256}",) if file and file.sha256 and not found.package.location else ()
    return ExactRequirement(_requirement(found.package), hashes)


def _source_package(found: Found, variables: dict[str, str]) -> SourcePackage | None:
    """None unless it is to be built against torch."""
    package = found.package
    tree = replace((found.tree or SourceTree()).under(variables), name=package.name, version=package.version)
    if found.tree is None or not source_builds.is_ours_to_build(tree):
        return None
    return SourcePackage(
        tree, RequirementLine(_requirement(package), Origin()) if package.location else None, found.link
    )


@dataclass(frozen=True, kw_only=True)
class Restorer:
    wanted: PackageSet
    build: Build | None
    """That of the wanted set."""
    inventory: Inventory
    constraints: BuildConstraints
    request: Request
    index: Index
    engine: Engine
    host: Host

    def _wheel(self, link: Link) -> Link:
        """AMD publishes `rocm` as an sdist alone."""
        if link.is_wheel:
            return link
        folder = files.new_folder(self.engine.work)
        self.engine.build_wheel(self.index.store.get(link), folder, self.index.engine_settings())
        return from_path(next(folder.glob("*.whl")))

    def _toolkit(self, sources: Sequence[SourcePackage], changing: Collection[str]) -> ToolkitChoice:
        build, has_one = self.build, TOOLKIT_PROJECT in self.wanted.by_name
        if build is None or not (sources or (has_one and TOOLKIT_PROJECT in changing)):
            return ToolkitChoice()
        order = source_order.for_build(build, None, self.request, self.request.mirror, self.index)
        chooser = Chooser(
            build=build,
            build_packages={package.name: package.version for package in self.wanted.packages if package.is_of_build},
            keeps_torch="torch" not in changing,
            targets=source_builds.targets(Fit(build), self.constraints.selection.gpus),
            inventory=self.inventory,
            machine=self.constraints.machine,
            host=self.host,
            index=self.index,
            vendor_sources=order.of_vendor,
            may_ask_nvidia=not (self.request.mirror or self.request.sources.offline),
            work=self.engine.work,
        )
        choice = chooser.choose(sources, is_asked_for=has_one and TOOLKIT_PROJECT in changing)
        choice.raise_if_stopped()
        return choice if has_one else replace(choice, to_keep=None, ninja=None)

    def changes(self, planned: Sequence[PackageChange], found: Sequence[Found]) -> Changes:
        """gpu-setup fetches torch's build itself, and any wheel that the engine's sources lack."""
        inventory, request, changing = self.inventory, self.request, {change.name for change in planned}
        own = [
            one for one in found if one.link and (one.package.is_of_build or (one.link.is_wheel and not one.is_listed))
        ]
        others = {one.package.name: one for one in found if one not in own}
        candidates = (_source_package(one, self.host.variables) for one in others.values() if self.build)
        sources = {source.name: source for source in candidates if source}
        for_engine = [one for name, one in others.items() if name not in sources]
        self.index.offer(one.link for one in others.values() if one.link and not one.is_listed)
        toolkit, gpus = self._toolkit(list(sources.values()), changing), self.constraints.selection.gpus
        staying = (one.name for one in self.wanted.packages if one.is_of_build and one.name not in changing)
        site = inventory.environment.site
        return Changes(
            wheels=tuple(self._wheel(one.link) for one in own if one.link),
            reused=tuple(inventory.by_name[name] for name in staying) if "torch" in changing else (),
            packages={one.package.name: None if one.package.location else _exact(one) for one in for_engine},
            direct=tuple(_exact(one) for one in for_engine if one.package.location),
            source_builds=tuple(
                source_builds.source_build(source, Fit(self.build), gpus, request.requirements, toolkit)
                for source in sources.values()
                if self.build
            ),
            toolkit=toolkit,
            remove=frozenset(change.name for change in planned if change.kind == "remove"),
            hooks={name: source for name, source in self.wanted.hooks.items() if name in HOOKS},
            changed_hooks=frozenset(
                name for name in HOOKS if self.wanted.hooks.get(name, "") != hook.installed(site, name)
            ),
            requested=frozenset(one.package.name for one in own if not one.package.is_of_build),
            may_link=request.may_link,
            precompile=request.verify,
        )
