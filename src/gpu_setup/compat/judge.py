"""The verdict on one package, from its files and from what the table adds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from packaging.specifiers import SpecifierSet

from gpu_setup.binaries import sonames
from gpu_setup.binaries.library import Library, group_of
from gpu_setup.catalog import stack
from gpu_setup.catalog.stack import Releases
from gpu_setup.compat import kernels, labels, libraries
from gpu_setup.compat.model import Conflict, ConflictKind, GpuPackage, Surroundings
from gpu_setup.hardware import nvidia
from gpu_setup.model import Backend
from gpu_setup.text import numbers

GPU_BACKENDS: tuple[Backend, ...] = ("cuda", "rocm", "xpu")
"""Those whose packages link a runtime. Apple's GPU comes with the system."""
_PYTHON_MODULE = re.compile(r"\.(cpython-[^/]+|abi3)\.so$|\.pyd$")


def _gravity(conflict: Conflict) -> int:
    """Lower is graver: the kinds are listed from the hardest to cure to the easiest."""
    return get_args(ConflictKind).index(conflict.kind)


def _facts(package: GpuPackage, around: Surroundings) -> list[Releases]:
    found = stack.facts(package.name, package.version, around.build.platform)
    return [facts for facts in found if around.backend in (facts.backends or [around.backend])]


def _backends_of(library: Library) -> set[Backend]:
    linked = {backend for backend in map(sonames.backend_of, library.needs) if backend}
    return linked | set(map(kernels.backend_of, library.kernels or ()))


def _has_optional_torch_part(package: GpuPackage) -> bool:
    """One that does not require torch, and has compiled modules that do without it, only offers a plug-in for it."""
    contents = package.contents
    doubtful = {*contents.unread, *(library.path for library in contents.libraries if library.links_torch)}
    has_own_module = any(_PYTHON_MODULE.search(path) for path in contents.paths if path not in doubtful)
    return has_own_module and "torch" not in package.requires and not package.entry.names


def groups(package: GpuPackage, around: Surroundings) -> list[list[Library]]:
    """The libraries that must load, one of each list. Without a GPU, only those that extend torch count."""
    optional, unread = package.entry.optional, set(map(group_of, package.contents.unread))
    by_group: dict[str, list[Library]] = defaultdict(list)
    is_plug_in = _has_optional_torch_part(package)
    for library in package.contents.libraries:
        is_optional = (optional and re.search(optional, library.path, re.I)) or (is_plug_in and library.links_torch)
        if not is_optional and (library.links_torch or around.backend in GPU_BACKENDS):
            by_group[group_of(library.path)].append(library)
    found = []
    for name, members in by_group.items():
        for_gpus = [library for library in members if _backends_of(library)]
        for_backend = [library for library in for_gpus if around.backend in _backends_of(library)]
        if name not in unread:  # otherwise that one may be the one that loads
            found.append((for_backend or for_gpus or members) if around.backend in GPU_BACKENDS else members)
    return found


def opened(package: GpuPackage, around: Surroundings) -> Library:
    """What the package loads by name, as if a library linked it. A build for another backend opens other names."""
    names = [name for facts in _facts(package, around) for name in facts.opens]
    is_own_build = any(around.backend in _backends_of(library) for library in package.contents.libraries)
    if around.backend not in GPU_BACKENDS or (around.backend != "cuda" and is_own_build):
        names = []
    return Library(package.name, tuple(names))


def _of_library(package: GpuPackage, library: Library, around: Surroundings) -> list[Conflict]:
    found = libraries.conflicts(package, library, around)
    backends = _backends_of(library)
    if backends and around.backend not in backends and around.backend in GPU_BACKENDS:
        found.append(Conflict(package, "other-backend", min(backends), f"{library.path} holds its GPU code"))
    return found


def _mildest(options: Sequence[list[Conflict]]) -> list[Conflict]:
    """Of alternatives, the one that is nearest to loading; the last of equals, which is for the newest toolkit."""
    return max(reversed(options), key=lambda found: min(map(_gravity, found), default=len(get_args(ConflictKind))))


def loadable(package: GpuPackage, group: Sequence[Library], around: Surroundings) -> list[Library]:
    return [library for library in group if not _of_library(package, library, around)]


def _of_kernels(package: GpuPackage, around: Surroundings) -> Iterator[Conflict]:
    """One library with code for the card is enough: a large package picks its targets file by file."""
    usable = [library for group in groups(package, around) for library in loadable(package, group, around)]
    if package.entry.works_uncompiled or package.contents.unread or any(lib.kernels is None for lib in usable):
        return
    code = sorted({kernel for library in usable for kernel in library.kernels or ()}, key=lambda k: (len(k), k))
    for gpu in around.constraints.selection.gpus:
        if code and around.backend in ("cuda", "rocm") and not kernels.serve(code, gpu):
            yield Conflict(package, "no-kernels", gpu.label, f"it has code for {', '.join(code)}")


def _of_ptx(package: GpuPackage, around: Surroundings) -> Iterator[Conflict]:
    """Where a library has no machine code for the card, the driver must compile its PTX."""
    selection, machine = around.constraints.selection, around.constraints.machine
    if around.backend != "cuda" or selection.driver is None or package.entry.works_uncompiled:
        return
    for group in groups(package, around):
        usable = loadable(package, group, around)
        relying = [library for library in usable if library.ptx and kernels.rely_on_ptx(library, selection.gpus)]
        if relying and relying == usable:
            library = min(relying, key=lambda library: numbers(library.ptx))
            branch = nvidia.branch_for_ptx(library.ptx, machine.driver_system)
            if numbers(selection.driver)[0] < branch:
                yield Conflict(package, "ptx-too-new", str(branch), f"{library.path} has PTX of ISA {library.ptx}")


def _of_files(package: GpuPackage, around: Surroundings) -> Iterator[Conflict]:
    for group in (*groups(package, around), [opened(package, around)]):
        yield from _mildest([_of_library(package, library, around) for library in group])
    yield from _of_kernels(package, around)
    yield from _of_ptx(package, around)


def _is_placeholder(name: str, version: str | None, platform: str) -> bool:
    return version is not None and any(facts.is_placeholder for facts in stack.facts(name, version, platform))


def _of_releases(package: GpuPackage, facts: Releases, around: Surroundings) -> Iterator[Conflict]:
    build = around.build
    if facts.needs and _is_placeholder(facts.needs, around.packages.get(facts.needs), build.platform):
        yield Conflict(package, "placeholder", facts.needs)
    if facts.is_placeholder and not around.packages.keys() & stack.dependents(package.name):
        yield Conflict(package, "placeholder", package.name)
    if facts.file_for_cuda and build.backend == "cuda":
        offered = re.findall(rf"{facts.file_for_cuda}(\d+)", " ".join(package.contents.paths))
        if offered and "{}{}".format(*build.toolkit) not in offered:
            evidence = f"it has {facts.file_for_cuda}{', '.join(sorted(set(offered)))}"
            yield Conflict(package, "cuda-minor", "{}.{}".format(*build.toolkit), evidence)
    symbols_have_told = package.symbols and around.symbols.names and not around.symbols.is_stable_only
    is_vouched_for = symbols_have_told or labels.names_this_torch(package.version, build)
    if not is_vouched_for and not SpecifierSet(facts.torch).contains(build.version, prereleases=True):
        yield Conflict(package, "torch-release", facts.torch)
    for gpu in around.constraints.selection.gpus:
        if gpu.vendor == "nvidia" and gpu.arch and numbers(gpu.arch) < numbers(facts.gpu):
            yield Conflict(package, "gpu-too-old", facts.gpu, f"the card is {gpu.label}")


def _of_table(package: GpuPackage, around: Surroundings) -> Iterator[Conflict]:
    backends = package.entry.backends
    if backends and around.backend not in backends and (around.backend in GPU_BACKENDS or package.is_source):
        yield Conflict(package, "other-backend", backends[0])
    for facts in _facts(package, around):
        yield from _of_releases(package, facts, around)


def _of_origin(package: GpuPackage, around: Surroundings) -> Iterator[Conflict]:
    """What it was compiled with."""
    build = around.build
    if package.built_for and numbers(package.built_for) != numbers(build.version)[:2]:
        yield Conflict(package, "torch-release", f"=={package.built_for}.*")
    if build.backend != "cuda":
        return
    named = re.search(r"\+.*cu\.?(1\d)", package.version)
    if named and "torch" in package.requires and int(named[1]) != build.toolkit[0]:
        yield Conflict(package, "cuda-major", named[1], f"its version is {package.version}")


def _of_runtimes(package: GpuPackage, around: Surroundings) -> Iterator[Conflict]:
    for runtime, ours in around.clashes.items():
        if runtime in package.requires or runtime == package.name:
            yield Conflict(package, "runtime-clash", runtime, f"{runtime} and torch's {ours} own the same files")


def is_meant_for_gpu(package: GpuPackage, around: Surroundings) -> bool:
    return not package.entry.only_beside or package.entry.only_beside in around.packages


def judge(package: GpuPackage, around: Surroundings) -> Conflict | None:
    """The gravest reason why it cannot work; None when nothing is known against it."""
    if not is_meant_for_gpu(package, around):
        return None
    checks = (_of_table, _of_origin, _of_files, _of_runtimes)
    found = [conflict for check in checks for conflict in check(package, around)]
    if not found:
        return None
    runtimes = sorted({runtime for conflict in found for runtime in conflict.runtimes})
    return replace(min(found, key=_gravity), runtimes=tuple(runtimes))
