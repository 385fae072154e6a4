"""The compilers that building an extension, or torch.compile, would use."""

import os
import re
from functools import cached_property

from gpu_setup.machine.host import Host
from gpu_setup.model import Backend


class Compilers:
    """Each is looked for as torch looks for it, and only when it is asked about."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def _is_there(self, variable: str, *names: str) -> bool:
        if self._host.os == "windows":  # Visual Studio's is found through the registry, not on PATH
            return True
        chosen = self._host.variables.get(variable, "").split()[:1]
        return any(self._host.which(name) for name in chosen or names)

    @cached_property
    def has_c(self) -> bool:
        return self._is_there("CC", "gcc", "clang", "cc")

    @cached_property
    def has_cxx(self) -> bool:
        return self._is_there("CXX", "g++", "clang++", "c++")

    def _in_toolkit(self, program: str, variables: tuple[str, ...], usual_folder: str) -> str | None:
        host = self._host
        filename = f"{program}.exe" if host.os == "windows" else program
        if home := next(filter(None, map(host.variables.get, variables)), None):
            path = os.path.join(home, "bin", filename)
            return path if host.exists(path) else None
        return host.tool(program) if host.os == "windows" else host.tool(program, f"{usual_folder}/bin/{program}")

    @cached_property
    def nvcc(self) -> int | None:
        """Its CUDA major."""
        path = self._in_toolkit("nvcc", ("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda")
        found = re.search(r"release (\d+)\.", self._host.run([path, "--version"]).out) if path else None
        return int(found[1]) if found else None

    @cached_property
    def has_hipcc(self) -> bool:
        return self._in_toolkit("hipcc", ("ROCM_HOME", "ROCM_PATH"), "/opt/rocm") is not None

    def can_compile_for(self, backend: Backend) -> bool:
        """Whether there is a compiler for that kind of GPU."""
        if backend == "cuda":
            return self.nvcc is not None
        return backend == "rocm" and self.has_hipcc
