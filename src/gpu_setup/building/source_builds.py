"""How a source package is to be built for one torch and its GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpu_setup.building.source_tree import SourceTree
from gpu_setup.building.toolkits.toolkit import ToolkitChoice
from gpu_setup.cache import cache
from gpu_setup.catalog import publishers, stack
from gpu_setup.engines.base import ExactRequirement
from gpu_setup.hardware import amd, nvidia
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model import Backend, Build, Gpu
from gpu_setup.net.links import Link
from gpu_setup.selection.fit import Fit
from gpu_setup.text import numbers

_GGML: dict[Backend, str] = {"cuda": "-DGGML_CUDA=on", "rocm": "-DGGML_HIP=on"}


@dataclass(frozen=True)
class SourcePackage:
    tree: SourceTree
    line: RequirementLine | None = None
    """The path or URL that it comes from, or else `link`, an sdist on an index."""
    link: Link | None = None

    @property
    def name(self) -> str:
        return self.tree.name

    @property
    def needs_toolkit(self) -> bool:
        return self.tree.compiles_for_gpu or stack.entry(self.name).builds_for_gpu


@dataclass(frozen=True, kw_only=True)
class SourceBuild:
    """A source package to build against the torch that the environment is to have."""

    name: str
    requirement: ExactRequirement
    extras: frozenset[str]
    needs_dependencies: bool
    build_requires: tuple[str, ...]
    variables: Mapping[str, str]
    """They name the target's GPUs. The user's own values win."""
    targets: tuple[str, ...]
    """The compute capabilities or gfx names of those GPUs."""
    needs_toolkit: bool
    without_toolkit: Mapping[str, str] | None
    """The `variables` for one more try without its GPU code; None if that is not to be tried."""
    offer: str
    """Where a ready wheel of it can be had, as a sentence; or empty."""
    compiles: bool
    is_long: bool
    cache_key: str | None
    """Stands for the source and that torch together; None where a build must never be reused."""


def is_ours_to_build(tree: SourceTree) -> bool:
    """An engine builds the others by itself."""
    entry = stack.entry(tree.name)
    return (tree.uses_torch or entry.builds_on_torch or entry.builds_for_gpu) and not entry.builds_without_torch


def capabilities(build: Build, gpus: Sequence[Gpu]) -> list[str]:
    """The cards' own, unless the toolkit predates one. With no card named, all that torch has."""
    of_build = ["{}.{}".format(*divmod(int(sm), 10)) for sm in build.targets]
    found = set()
    for arch in (gpu.arch for gpu in gpus if gpu.arch):
        runs = [other for other in of_build if nvidia.runs_code(arch, other.replace(".", ""), build.toolkit)]
        is_too_new = build.toolkit < numbers(nvidia.generation(arch).get("first_cuda", "0"))
        found.add(runs[-1] if runs and is_too_new else arch)
    return sorted(found or of_build, key=numbers)


def _gfx_targets(fit: Fit, gpus: Sequence[Gpu]) -> list[str]:
    posing_as = amd.from_override(fit.override or "")
    own = {posing_as or gpu.arch for gpu in gpus}
    return sorted(filter(None, own)) or list(fit.build.targets)


def targets(fit: Fit, gpus: Sequence[Gpu]) -> list[str]:
    """The compute capabilities or gfx names to compile for."""
    if fit.build.backend == "cuda":
        return capabilities(fit.build, gpus)
    return _gfx_targets(fit, gpus) if fit.build.backend == "rocm" else []


def _variables(source: SourcePackage, fit: Fit, gpus: Sequence[Gpu], *, can_compile: bool) -> dict[str, str]:
    """The placeholders of an entry's `build_variables` are the keys of `values`."""
    backend = fit.build.backend
    cuda = capabilities(fit.build, gpus) if backend == "cuda" else []
    gfx = ";".join(_gfx_targets(fit, gpus)) if backend == "rocm" else ""
    values = {
        "cuda_generations": ";".join(dict.fromkeys(f"{numbers(arch)[0]}0" for arch in cuda)),
        "gfx": gfx,
        "ggml": _GGML[backend] if can_compile else "",
    }
    variables = {
        "TORCH_CUDA_ARCH_LIST": ";".join(cuda),
        "CUDAARCHS": ";".join(arch.replace(".", "") for arch in cuda),
        "PYTORCH_ROCM_ARCH": gfx,
        "FORCE_CUDA": "1" if can_compile else "",  # many look for a GPU instead, which a declared target lacks
        **{name: value.format(**values) for name, value in stack.entry(source.name).build_variables.items()},
    }
    return {name: value for name, value in variables.items() if value}


def source_build(
    source: SourcePackage, fit: Fit, gpus: Sequence[Gpu], asked: Requirements, choice: ToolkitChoice
) -> SourceBuild:
    tree, build, entry = source.tree, fit.build, stack.entry(source.name)
    has_toolkit = source.needs_toolkit and choice.for_builds is not None
    may_do_without = has_toolkit and choice.is_only_one and not entry.backends
    if source.line:
        requirement = ExactRequirement(source.line.text, source.line.hashes, source.line.config_settings)
    else:
        hashes = asked.hashed[source.name].hashes if source.name in asked.hashed else ()
        requirement = ExactRequirement(f"{source.name}=={tree.version}", hashes, asked.config_settings(source.name))
    lines = [line for line in asked.others if line == source.line or line.name == source.name]
    build_requires = tree.build_requires
    if numbers(build.version) < (2, 3):  # its cpp_extension imports what setuptools 70 dropped
        build_requires += ("setuptools<70",)
    return SourceBuild(
        name=source.name,
        requirement=requirement,
        extras=frozenset(extra for line in lines for extra in line.extras),
        needs_dependencies=not asked.no_deps,
        build_requires=build_requires,
        variables=_variables(source, fit, gpus, can_compile=has_toolkit),
        targets=tuple(targets(fit, gpus)),
        needs_toolkit=has_toolkit,
        without_toolkit=_variables(source, fit, gpus, can_compile=False) if may_do_without else None,
        offer=publishers.offer(source.name, build) if source.link else "",
        compiles=tree.compiles,
        is_long=entry.long_build,
        # A nightly or self-built torch may change under one name, and a folder's files may too.
        cache_key=cache.key(build.name, source.link) if source.link and build.basis != "unconfirmed" else None,
    )
