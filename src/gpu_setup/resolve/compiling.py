"""Settles how a resolution's source packages get compiled, and which toolkit the environment keeps."""

from dataclasses import replace
from pathlib import Path

from gpu_setup.building import obstacles, source_builds
from gpu_setup.building.toolkits.choice import Chooser
from gpu_setup.building.toolkits.toolkit import ToolkitChoice
from gpu_setup.catalog.packages import TOOLKIT_PROJECT
from gpu_setup.environment.inventory import Inventory
from gpu_setup.index.index import Index
from gpu_setup.inputs.request import Request
from gpu_setup.machine.host import Host
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build import source_order


def _build_packages(resolution: Resolution, inventory: Inventory) -> dict[str, str]:
    staying = inventory.build_packages if resolution.keeps_torch else {}
    versions = {name: package.version for name, package in staying.items()}
    return versions | {name: package.version for name, package in resolution.build_packages.items()}


def settled(
    resolution: Resolution, request: Request, inventory: Inventory, index: Index, host: Host, work: Path
) -> Resolution:
    sources, build = list(resolution.source_packages.values()), resolution.build
    if not (sources or request.toolkit or TOOLKIT_PROJECT in inventory.by_name):
        return resolution
    targets = source_builds.targets(resolution.fit, resolution.constraints.selection.gpus)
    if found := tuple(obstacles.of_target(sources, build, targets, resolution.conflicts, host.variables)):
        return replace(resolution, toolkit=ToolkitChoice(findings=found))
    order = source_order.for_build(build, resolution.source, request, resolution.mirror, index)
    chooser = Chooser(
        build=build,
        build_packages=_build_packages(resolution, inventory),
        keeps_torch=resolution.keeps_torch,
        targets=targets,
        inventory=inventory,
        machine=resolution.target.machine,
        host=host,
        index=index,
        vendor_sources=order.of_vendor,
        may_ask_nvidia=not (resolution.mirror or request.sources.offline),
        work=work,
    )
    choice = chooser.choose(sources, is_asked_for=request.toolkit)
    return replace(resolution, toolkit=replace(choice, is_only_one=choice.is_only_one and not request.strict))
