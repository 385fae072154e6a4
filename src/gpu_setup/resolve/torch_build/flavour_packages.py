"""The other projects on torch's index, so that a later plain `pip install` takes them in torch's flavour."""

import re
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import COMPANIONS, is_part_of_torch
from gpu_setup.compat.judge import judge
from gpu_setup.compat.model import GpuPackage, Surroundings
from gpu_setup.index.sources import Source
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.net.links import Link
from gpu_setup.resolve.compromise.makers import is_of_flavour
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build.source_order import SourceOrder
from gpu_setup.resolve.torch_build.vendor_resolver import VendorResolver
from gpu_setup.system.tasks import parallel

_LISTED_PROJECT = re.compile(r">\s*([\w.-]*(?:torch|fbgemm|flash)[\w.-]*?)/?\s*</a>", re.I)
"""The index also has copies of a hundred general packages, whose pages are not worth fetching."""


@dataclass(frozen=True)
class FlavourPackages:
    limits: tuple[str, ...] = ()
    """A ceiling for each that the table knows. Up to it, pip prefers the flavour's file, whose version has a suffix."""
    urls: tuple[str, ...] = ()


def _fitting(name: str, resolution: Resolution, source: Source, solver: Solver) -> list[Link]:
    build, index = resolution.build, solver.index
    if name in COMPANIONS:
        resolver = VendorResolver(resolution.fit, solver.python, SourceOrder(build, (source,), index), solver, {})
        return resolver.fitting_companions(name, source, resolution.build_packages["torch"])
    around = Surroundings(build, resolution.constraints, is_outline=True)
    links = index.read(source, name, solver.python)
    links = [
        link for link in links if is_of_flavour(link, build) and SpecifierSet().contains(link.version, build.nightly)
    ]
    return [link for link in links if link.is_wheel and not judge(GpuPackage(name, link.version.public), around)]


def _listed_projects(source: Source, solver: Solver) -> set[str]:
    try:
        page = solver.index.listings.page(f"{source.url.rstrip('/')}/")
    except GpuSetupError:
        return set()
    names = _LISTED_PROJECT.findall(page.text) if page else []
    projects = {canonicalize_name(name) for name in names if not name.endswith((".whl", ".gz"))}
    return {name for name in projects if not is_part_of_torch(name)}


def find(resolution: Resolution, solver: Solver) -> FlavourPackages:
    """Nothing for a torch that stays or is not from a vendor's index. A failure costs only this convenience."""
    source = resolution.source
    if source is None or source.publisher is None:
        return FlavourPackages()

    def fitting(name: str) -> list[Link]:
        try:
            return _fitting(name, resolution, source, solver)
        except GpuSetupError as error:
            solver.index.notice(f"{error.message} The pin may lack limits on the other projects of torch's index.")
            return []

    names = [entry.names for entry in stack.entries() if any(maker.kind == "torch" for maker in entry.makers)]
    found = list(filter(None, parallel(fitting, names)))
    # Others may have moved on to pure releases on the default index, so they get no ceiling.
    others = parallel(fitting, sorted(_listed_projects(source, solver) - set(names)))
    return FlavourPackages(
        tuple(f"{links[0].project}<={links[0].version.public}" for links in found),
        tuple(link.urls[-1] for links in (*found, *others) for link in links),
    )
