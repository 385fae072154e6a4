"""What a machine offers beyond torch: OpenCL, and what compiling needs."""

import re
from dataclasses import dataclass

from gpu_setup.building.compilers import Compilers
from gpu_setup.machine.host import Host
from gpu_setup.machine.tools import Tools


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
