"""The libraries that a package would not find although they are installed.

torch loads those of its own build, and others then share them. Nothing loads one that was added beside it.
"""

from collections.abc import Collection, Iterable

from gpu_setup.binaries import sonames
from gpu_setup.compat import judge
from gpu_setup.compat.model import GpuPackage, Surroundings


def finds_its_own(package: GpuPackage) -> bool:
    """One that asks for NVIDIA's wheels knows where they put their files."""
    asks = any(name.startswith("cuda-") or sonames.cuda_major_of_package(name) for name in package.requires)
    return asks and not package.entry.needs_preload


def _module(package: GpuPackage) -> str:
    folders = (library.path.partition("/")[0].partition(".")[0] for library in package.contents.libraries)
    return package.entry.module.partition(".")[0] or next(folders, package.name.replace("-", "_"))


def _added(name: str, around: Surroundings, of_build: Collection[str]) -> bool:
    present = [provider.package for provider in sonames.providers(name) if provider.package in around.packages]
    return bool(present) and not any(package in of_build for package in present)


def needed(packages: Iterable[GpuPackage], around: Surroundings, of_build: Collection[str]) -> dict[str, list[str]]:
    """By the module whose import is to load them."""
    if around.backend != "cuda" or not around.build.platform.startswith("linux"):
        return {}
    found = {}
    for package in (package for package in packages if not finds_its_own(package)):
        groups = (*judge.groups(package, around), [judge.opened(package, around)])
        # Of alternatives for several CUDA majors, torch's own needs no help.
        usable = [judge.loadable(package, group, around) for group in groups]
        options = [[[name for name in lib.needs if _added(name, around, of_build)] for lib in libs] for libs in usable]
        if names := sorted({name for alternatives in options for name in min(alternatives, key=len, default=[])}):
            found[_module(package)] = names
        elif package.is_source and package.entry.builds_for_gpu:
            # It does not import torch, and a fetched toolkit is not on the loader's path.
            found[_module(package)] = [f"lib{name}.so.{around.build.toolkit[0]}" for name in ("cudart", "cublas")]
    return dict(sorted(found.items()))
