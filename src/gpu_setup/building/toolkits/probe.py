"""Compiles and links a tiny extension as torch would. It takes seconds, where a real build may fail after an hour."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_setup import text
from gpu_setup.building.failure import first_error
from gpu_setup.building.toolkits.toolkit import Toolkit, program_in
from gpu_setup.model import Backend
from gpu_setup.system import files, process

_TIME_LIMIT = 300.0
_HEADERS: dict[Backend, tuple[str, ...]] = {
    "cuda": ("cuda_runtime.h", "cublas_v2.h", "cusparse.h", "cusolverDn.h"),
    "rocm": ("hip/hip_runtime.h", "hipblas/hipblas.h", "hipsparse/hipsparse.h"),
}
"""Those that torch's own include."""
_KERNEL = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>
#else
#include <cuda_fp16.h>
#endif
#include <thrust/version.h>
__global__ void fill(__half *values) { values[0] = __float2half(7); }
void launch(__half *values) { fill<<<1, 1>>>(values); }
"""


def _commands(toolkit: Toolkit, targets: Sequence[str], variables: Mapping[str, str], folder: Path) -> list[list[str]]:
    home, backend = toolkit.home, toolkit.backend
    kernel, host_code = folder / ("kernel.cu" if backend == "cuda" else "kernel.hip"), folder / "module.cpp"
    kernel.write_text(_KERNEL)
    host_code.write_text("".join(f"#include <{header}>\n" for header in _HEADERS[backend]))
    if backend == "cuda":
        codes = (target.replace(".", "") for target in targets)
        for_gpu = ["-Xcompiler", "-fPIC", *(f"-gencode=arch=compute_{code},code=sm_{code}" for code in codes)]
        for_gpu += ["-ccbin", variables["CC"]] if variables.get("CC") else []
        for_host = ["-lcudart", "-lcublas", "-lcuda"]
    else:
        for_gpu = ["-fPIC", *(f"--offload-arch={target}" for target in targets)]
        for_host = ["-D__HIP_PLATFORM_AMD__=1", "-lamdhip64"]
    # Naming the system's own folder would spoil the order in which C++'s headers find C's.
    include = [] if home == "/usr" else [f"-I{home}/include"]
    compiled, cxx = str(folder / "kernel.o"), variables.get("CXX", "").split() or ["c++"]
    linking = ["-shared", "-fPIC", f"-L{home}/lib64", f"-L{home}/lib", "-o", str(folder / "module.so")]
    return [
        [program_in(home, backend), *include, *for_gpu, "-c", str(kernel), "-o", compiled],
        [*cxx, *include, str(host_code), compiled, *linking, *for_host],
    ]


def _lacking_header(toolkit: Toolkit) -> str:
    """Visual Studio's compiler runs only among variables that the build sets up, so the files must do."""
    lacking = (name for name in _HEADERS[toolkit.backend] if not Path(toolkit.home, "include", name).exists())
    return next((f"it lacks {name}" for name in lacking), "")


def fault_of(toolkit: Toolkit, targets: Sequence[str], users: Mapping[str, str], work: Path) -> str:
    """The first error, or "" if it works. `targets` are compute capabilities or gfx names."""
    if os.name == "nt":
        return _lacking_header(toolkit)
    with files.scratch(work) as folder:
        variables = {**users, **toolkit.variables(users), "LC_ALL": "C", "TMPDIR": str(folder)}
        for command in _commands(toolkit, targets, variables, folder):
            done = process.run(command, _TIME_LIMIT, variables)
            if done.code != 0:
                error = first_error(done.text) or text.excerpt(done.text, 1) or done.ending
                return error.splitlines()[0].replace(f"{folder}{os.sep}", "")
    return ""
