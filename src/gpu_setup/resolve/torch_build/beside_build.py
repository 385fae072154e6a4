"""Takes from the build's own index the vendor's packages that a resolution needs besides the build."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpu_setup.catalog.packages import has_trait
from gpu_setup.inputs.request import Request
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import BuildPackage, Resolution
from gpu_setup.resolve.torch_build import source_order, vendor_names
from gpu_setup.resolve.torch_build.vendor_resolver import Unavailable, VendorResolver


def _wanted(resolution: Resolution, solver: Solver) -> dict[str, SpecifierSet]:
    """Those that the user names, and those that the engine has met as a stand-in or on another index."""
    asked, own, given = solver.requirements, resolution.own_packages, resolution.engine_input
    offers = solver.vendors_offers(own, given)
    names = {name for name in resolution.other_packages if name in offers or has_trait(name, "reserved")}
    for line in filter(vendor_names.is_reserved, asked.others):
        if line.name and not solver.source_packages.is_vendors_installed(line):
            names.add(line.name)
    if any(has_trait(name, "triton") for name in (*own, *given.staying)):
        names = {name for name in names if not has_trait(name, "triton")}
    from_elsewhere = {name for name, package in resolution.other_packages.items() if package.version is None}
    return {
        name: asked.specifier(name) & (offers[name].specifier if name in offers else SpecifierSet())
        for name in sorted(names - own.keys() - (from_elsewhere - offers.keys()))
        if not asked.is_direct(name)
    }


def completed(resolution: Resolution, request: Request, solver: Solver) -> Resolution:
    """Raises ResolutionError if that index lacks one."""
    solver = replace(solver, torch_source=resolution.source)
    sources = source_order.for_build(resolution.build, resolution.source, request, resolution.mirror, solver.index)
    # torch may have come from an index that has the stranger's package too. Only an exact pin tells them apart.
    of_vendor = replace(sources, own=sources.of_vendor)

    def find(name: str, wanted: SpecifierSet) -> BuildPackage:
        is_pinned = any(clause.operator == "==" for clause in wanted) and resolution.build.backend in ("rocm", "xpu")
        resolver = VendorResolver(resolution.fit, solver.python, sources if is_pinned else of_vendor, solver, {})
        try:
            return resolver.find_beside(name, wanted)
        except Unavailable:
            raise vendor_names.not_published(name, wanted, resolution.build) from None

    while wanted := _wanted(resolution, solver):
        wheels = {**resolution.chosen_wheels, **{name: find(name, wanted[name]) for name in wanted}}
        given = resolution.engine_input
        given = replace(given, requirements=(*given.requirements, *resolution.additions))
        others = solver.resolve(resolution.build_packages, given, wheels)
        resolution = replace(resolution, chosen_wheels=wheels, other_packages=others)
    return resolution
