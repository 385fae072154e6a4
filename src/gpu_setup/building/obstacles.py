"""What this machine lacks for a source build, found before anything is downloaded."""

from collections.abc import Iterable, Iterator, Sequence

from gpu_setup.building.compilers import Compilers
from gpu_setup.building.source_builds import SourcePackage
from gpu_setup.catalog import stack
from gpu_setup.compat import wording
from gpu_setup.compat.model import Conflict
from gpu_setup.model import Build, Finding, Machine
from gpu_setup.selection import remedies


def _of_gpu_compiler(source: SourcePackage, build: Build, compilers: Compilers) -> Finding | None:
    entry = stack.entry(source.name)
    if build.backend == "cuda":
        tool, toolkit, variable = "nvcc", f"NVIDIA's CUDA Toolkit {build.toolkit[0]}", "CUDA_HOME"
    else:
        tool, toolkit, variable = "hipcc", f"the ROCm {build.toolkit[0]} SDK", "ROCM_PATH"
    fix = f"Install {toolkit}, and set {variable} to its folder."
    if elsewhere := entry.elsewhere.format(flavour=build.flavour):
        fix += f" A third party has ready wheels at {elsewhere}."
    if not compilers.can_compile_for(build.backend):
        if entry.backends:
            message = f"{source.name} has no ready wheel for torch {build.name}, and compiling it needs {tool}."
            return Finding("compiler-missing", "error", message, fix=fix, packages=(source.name,))
        message = f"There is no {tool}, so {source.name} is compiled without its GPU code, if it can be."
        return Finding("compiler-missing", "warning", message, fix=fix, packages=(source.name,))
    if build.backend == "cuda" and source.tree.uses_torch and compilers.nvcc != build.toolkit[0]:
        message = f"{source.name} must be compiled for torch {build.name}, and nvcc is of CUDA {compilers.nvcc}."
        return Finding("compiler-missing", "error", message, fix=fix, packages=(source.name,))
    return None


def obstacles(
    sources: Iterable[SourcePackage],
    build: Build,
    conflicts: Sequence[Conflict],
    machine: Machine,
    compilers: Compilers,
) -> Iterator[Finding]:
    """An error means that the source build could only fail, perhaps after a long time."""
    for source in sources:
        name, entry = source.name, stack.entry(source.name)
        conflict = next((conflict for conflict in conflicts if conflict.package.name == name), None)
        if conflict and conflict.kind == "other-backend":
            message = f"{wording.conflict(conflict)}, and cannot be compiled for torch {build.name}."
            yield Finding("package-incompatible", "error", message, fix=f"Leave out {name}.", packages=(name,))
        elif (source.tree.compiles or entry.builds_for_gpu) and not compilers.has_cxx:
            fix = remedies.install(machine, "compiler", "a C++ compiler")
            message = f"{name} must be compiled, and there is no C++ compiler."
            yield Finding("compiler-missing", "error", message, fix=fix, packages=(name,))
        elif (source.tree.compiles_for_gpu or entry.builds_for_gpu) and build.backend in ("cuda", "rocm"):
            yield from filter(None, [_of_gpu_compiler(source, build, compilers)])
