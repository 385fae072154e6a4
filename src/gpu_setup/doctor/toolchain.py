"""What a machine offers beyond torch: OpenCL, and what compiling needs."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup.building import source_builds
from gpu_setup.building.compilers import Compilers
from gpu_setup.building.toolkits import installed, nvidia
from gpu_setup.building.toolkits.probe import fault_of
from gpu_setup.building.toolkits.toolkit import HOME_VARIABLES, PROGRAMS
from gpu_setup.catalog import stack
from gpu_setup.compat.survey import Survey
from gpu_setup.machine.host import Host
from gpu_setup.machine.tools import Tools
from gpu_setup.selection.constraints import BuildConstraints


@dataclass(frozen=True)
class OpenClPlatform:
    name: str
    gpus: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    """Devices that are not GPUs, such as PoCL's CPU, whose name may well say Radeon."""


@dataclass(frozen=True)
class Toolchain:
    opencl: tuple[OpenClPlatform, ...] | None = None
    """None when clinfo is missing or gave no answer."""
    cuda_headers: str | None = None
    hip_headers: str | None = None
    has_c_compiler: bool = True
    has_cxx_compiler: bool = True


@dataclass(frozen=True)
class ToolkitLack:
    packages: tuple[str, ...]
    """Those that compile at run time."""
    problem: str
    evidence: str = ""
    variable: str = ""
    """The user's, if it would beat a toolkit in the environment."""


def _compiling_at_run_time(survey: Survey) -> tuple[str, ...]:
    names = [name for name in survey.inventory.by_name if stack.entry(name).compiles_at_run_time]
    unready = (name for name in names if stack.entry(name).precompiled_in not in survey.inventory.by_name)
    return tuple(name for name in sorted(unready) if not survey.packages[name].links_torch)


def lack_at_run_time(survey: Survey, constraints: BuildConstraints, host: Host) -> ToolkitLack | None:
    inventory, build = survey.inventory, survey.inventory.build
    if build is None or build.backend not in PROGRAMS or not (names := _compiling_at_run_time(survey)):
        return None
    variable = HOME_VARIABLES[build.backend][0]
    lack = ToolkitLack(
        names, f"there is no {PROGRAMS[build.backend]}", variable=variable if host.variables.get(variable) else ""
    )
    toolkit = installed.at_run_time(build, inventory, host)
    if toolkit is None:
        return lack
    if installed.is_of_other_major(toolkit, build):
        return replace(lack, problem=f"the {toolkit.label} in {toolkit.home} does not suit torch {build.name}")
    if toolkit == installed.kept(inventory, build.backend):  # its hook names the host compiler
        toolkit = nvidia.with_host_compiler(toolkit, Compilers(host))
    targets = source_builds.capabilities(build, constraints.selection.gpus) if build.backend == "cuda" else []
    with tempfile.TemporaryDirectory() as work:
        fault = fault_of(toolkit, targets[-1:], host.variables, Path(work))
    return replace(lack, problem=f"the toolkit in {toolkit.home} fails a test", evidence=fault) if fault else None


def parse_clinfo(text: str) -> tuple[OpenClPlatform, ...]:
    """Reads both Debian's clinfo and AMD's program of the same name."""
    platforms: list[OpenClPlatform] = []
    text = text.partition("NULL platform behavior")[0]
    heads = list(re.finditer(r"^ +Platform Name:?[ \t]+(.*)\nNumber of devices:?\s+\d+", text, re.M))
    for head, end in zip(heads, [later.start() for later in heads[1:]] + [len(text)], strict=False):
        body = text[head.end() : end]
        kinds = re.findall(r"^ {2}Device Type:?[ \t]+(.*)", body, re.M)
        names = re.findall(r"^ {2}(?:Device Name|Board name):?[ \t]+(.*)", body, re.M)
        devices = [(name.strip() or "unnamed", "GPU" in kind) for name, kind in zip(names, kinds, strict=False)]
        gpus, others = (tuple(name for name, gpu in devices if gpu is wanted) for wanted in (True, False))
        platforms.append(OpenClPlatform(head[1].strip(), gpus, others))
    return tuple(platforms)


def _header(host: Host, variables: tuple[str, ...], roots: tuple[str, ...], name: str) -> str | None:
    folders = [*(host.variables[v] for v in variables if v in host.variables), *(() if host.os == "windows" else roots)]
    return next((f"{folder}/include" for folder in folders if host.exists(f"{folder}/include/{name}")), None)


def probe(host: Host) -> Toolchain:
    opencl, compilers = None, Compilers(host)
    if clinfo := host.tool("clinfo"):
        done = Tools(host).run("clinfo", [clinfo])
        opencl = parse_clinfo(done.out) if "Number of platforms" in done.out else None
    return Toolchain(
        opencl,
        _header(host, ("CUDA_HOME", "CUDA_PATH"), ("/usr/local/cuda", "/opt/cuda", "/usr"), "cuda_runtime.h"),
        _header(host, ("ROCM_PATH", "HIP_PATH"), ("/opt/rocm", "/usr"), "hip/hip_runtime.h"),
        compilers.has_c,
        compilers.has_cxx,
    )
