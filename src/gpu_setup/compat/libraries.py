"""Whether one shared library would load."""

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpu_setup.binaries import sonames
from gpu_setup.binaries.library import Library
from gpu_setup.binaries.sonames import Provider
from gpu_setup.compat.model import Conflict, GpuPackage, Surroundings
from gpu_setup.hardware import nvidia
from gpu_setup.selection import fit

_LAST_ROCM_NAMED_BY_ITS_RUNTIME = 7
"""Up to here, libamdhip64's number is the ROCm major. What later releases call it is not known."""


def _is_there(provider: Provider, around: Surroundings) -> bool:
    version = around.packages.get(provider.package)
    return version is not None and Requirement(provider.requirement).specifier.contains(version, prereleases=True)


def _bundles_its_runtime(around: Surroundings) -> bool:
    """Windows wheels and the oldest Linux ones hold NVIDIA's libraries themselves, as conda and system builds do."""
    return around.build.toolkit[0] not in map(sonames.cuda_major_of_package, around.packages)


def _of_other_major(package: GpuPackage, library: Library, name: str, around: Surroundings) -> Conflict | None:
    """Two CUDA majors can live side by side, but not within one extension of torch."""
    major, evidence = sonames.cuda_majors(name)[-1], f"{library.path} needs {name}"
    is_there = name in around.libraries or any(_is_there(provider, around) for provider in sonames.providers(name))
    if library.links_torch or not is_there:
        return Conflict(package, "cuda-major", str(major), evidence)
    driver, machine = around.constraints.selection.driver, around.constraints.machine
    floor = nvidia.driver_floor(sonames.cuda_majors(name)[:1], machine.driver_system)
    if driver and fit.is_older(driver, floor):
        return Conflict(package, "driver-too-old", floor, evidence)
    return None


def _of_cuda(package: GpuPackage, library: Library, name: str, around: Surroundings) -> Conflict | None:
    build, evidence = around.build, f"{library.path} needs {name}"
    if build.toolkit[0] not in sonames.cuda_majors(name):
        return _of_other_major(package, library, name, around)
    provider = next((provider for provider in sonames.providers(name) if provider.cuda == build.toolkit[0]), None)
    if provider is None or provider.always or name in around.libraries or _is_there(provider, around):
        return None
    if not SpecifierSet(provider.torch).contains(build.version, prereleases=True):
        return Conflict(package, "library-version", name, evidence)
    if around.is_outline or provider.package in around.packages or _bundles_its_runtime(around):
        return None
    return Conflict(package, "runtime-missing", name, evidence, (provider.requirement,))


def _of_need(package: GpuPackage, library: Library, name: str, around: Surroundings) -> Conflict | None:
    backend, evidence = sonames.backend_of(name), f"{library.path} needs {name}"
    if backend is None:
        return None
    if backend != around.backend:
        return Conflict(package, "other-backend", backend, evidence)
    if sonames.cuda_majors(name):
        return _of_cuda(package, library, name, around)
    major, rocm = sonames.hip_major(name), around.build.toolkit[:1]
    if major and rocm and major != rocm[0] <= _LAST_ROCM_NAMED_BY_ITS_RUNTIME and name not in around.libraries:
        return Conflict(package, "rocm-major", str(major), evidence)
    return None


def conflicts(package: GpuPackage, library: Library, around: Surroundings) -> list[Conflict]:
    own_names = {path.rpartition("/")[2] for path in package.contents.paths}
    verdicts = [_of_need(package, library, name, around) for name in library.needs if name not in own_names]
    found = [conflict for conflict in verdicts if conflict]
    if lacking := around.symbols.lacks(library.symbols):
        evidence = f"{library.path} needs {lacking[0]}, which this torch lacks"
        found.append(Conflict(package, "symbols", evidence=evidence))
    return found
