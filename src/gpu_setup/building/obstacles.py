"""The source builds that could only fail, found before anything is downloaded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpu_setup import text
from gpu_setup.building.compilers import Compilers
from gpu_setup.building.source_builds import SourcePackage
from gpu_setup.catalog import publishers, stack
from gpu_setup.compat import wording
from gpu_setup.compat.model import Conflict
from gpu_setup.environment.interpreter import Environment
from gpu_setup.model import Build, Finding, Machine
from gpu_setup.selection import remedies


def of_host(
    sources: Iterable[SourcePackage], environment: Environment, machine: Machine, compilers: Compilers
) -> Iterator[Finding]:
    for source in sources:
        if (source.tree.compiles or source.needs_toolkit) and compilers.cxx is None:
            message = f"{source.name} must be compiled, and there is no C++ compiler."
            yield Finding("compiler-missing", "error", message, fix=remedies.compiler(machine), packages=(source.name,))
        elif source.tree.compiles and not (environment.include / "Python.h").exists():
            message = f"{source.name} must be compiled, and this Python lacks Python.h."
            fix = remedies.python_headers(machine, environment.python)
            yield Finding("compiler-missing", "error", message, fix=fix, packages=(source.name,))


def _of_conflict(conflict: Conflict, source: SourcePackage, build: Build) -> Finding:
    fix = f"Leave out {source.name}."
    if conflict.kind == "torch-release":
        fix = f"Let torch be older: name 'torch{conflict.detail}' too, and remove any other pin on it."
        fix += f"\n{publishers.offer(source.name, build)}".rstrip()
    message = f"{wording.conflict(conflict)}, and cannot be compiled for torch {build.name}."
    return Finding("package-incompatible", "error", message, fix=fix, packages=(source.name,))


def _of_radeon(source: SourcePackage, targets: Sequence[str], variables: Mapping[str, str]) -> Iterator[Finding]:
    only = stack.entry(source.name).only_for_gfx
    if only and variables.get(only.unless) != "TRUE" and (others := [t for t in targets if t not in only.targets]):
        message = f"{source.name} compiles only for {text.series(only.targets)}, and not for {text.series(others)}."
        fix = f"Leave it out. Or take its Triton kernels: set {only.unless}=TRUE, for this command and your program."
        yield Finding("package-incompatible", "error", message, fix=fix, packages=(source.name,))


def of_target(
    sources: Iterable[SourcePackage],
    build: Build,
    targets: Sequence[str],
    conflicts: Sequence[Conflict],
    variables: Mapping[str, str],
) -> Iterator[Finding]:
    """The table's word on a release holds for its file on an index. A folder or repository may have been mended."""
    for source in sources:
        conflict = next((conflict for conflict in conflicts if conflict.package.name == source.name), None)
        if conflict and (conflict.kind == "other-backend" or (conflict.kind == "torch-release" and source.link)):
            yield _of_conflict(conflict, source, build)
        elif build.backend == "rocm" and source.link:
            yield from _of_radeon(source, targets, variables)
