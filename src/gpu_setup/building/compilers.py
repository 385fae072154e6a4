"""The host's C and C++ compilers, which are always the user's own."""

import ntpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from gpu_setup.machine.host import Host
from gpu_setup.text import numbers

Kind = Literal["gcc", "clang", "msvc"]
_OLDEST_GCC = 9
"""Older ones cannot compile torch 2's headers."""
_VSWHERE = r"Microsoft Visual Studio\Installer\vswhere.exe"
_WITH_CXX = ("-products", "*", "-requires", "Microsoft.VisualStudio.Component.VC.Tools.*")


@dataclass(frozen=True)
class CxxCompiler:
    kind: Kind
    version: tuple[int, ...]
    """Empty if it does not tell. For MSVC it is Visual Studio's."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those that make a build and nvcc use it, if they would not by themselves."""

    def is_at_most(self, limit: str) -> bool:
        """An empty limit allows any."""
        return self.version[: len(numbers(limit))] <= numbers(limit)


class Compilers:
    """Each is looked for as torch looks for it, and only when it is asked about."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def _command(self, variable: str, *names: str) -> list[str]:
        """Empty if there is none. The variable may hold several words, as in "ccache g++"."""
        program, *arguments = self._host.variables.get(variable, "").split() or [""]
        path = next(filter(None, map(self._host.which, [program] if program else names)), None)
        return [path, *arguments] if path else []

    @cached_property
    def has_c(self) -> bool:
        """For torch.compile. On Windows, Triton brings its own."""
        return self._host.os == "windows" or bool(self._command("CC", "gcc", "clang", "cc"))

    @cached_property
    def has_cxx(self) -> bool:
        """Likewise."""
        return self._host.os == "windows" or self.cxx is not None

    def _visual_studio(self) -> CxxCompiler | None:
        """setuptools takes the newest, which need not be on PATH."""
        host = self._host
        if host.which("cl"):
            return CxxCompiler("msvc", numbers(host.variables.get("VSCMD_VER", "")))
        vswhere = ntpath.join(host.variables.get("PROGRAMFILES(X86)", r"C:\Program Files (x86)"), _VSWHERE)
        if not host.exists(vswhere):
            return None
        answer = host.run([vswhere, "-latest", "-prerelease", *_WITH_CXX, "-property", "installationVersion"])
        return CxxCompiler("msvc", numbers(answer.out)) if answer.out.strip() else None

    def _naming(self, program: str) -> dict[str, str]:
        flags = f"-ccbin={program} {self._host.variables.get('NVCC_PREPEND_FLAGS', '')}"
        return {"CXX": program, "CUDAHOSTCXX": program, "NVCC_PREPEND_FLAGS": flags.strip()}

    @cached_property
    def cxx(self) -> CxxCompiler | None:
        """The one that a build takes."""
        if self._host.os == "windows":
            return self._visual_studio()
        command = self._command("CXX", "g++", "c++", "clang++")
        if not command:
            return None
        kind: Kind = "clang" if "clang" in self._host.run([*command, "--version"]).out else "gcc"
        version = numbers(self._host.run([*command, "-dumpversion"]).out)
        is_nvccs_own = len(command) > 1 or re.search(r"/[gc]\+\+$", command[0])  # left alone, nvcc takes gcc
        return CxxCompiler(kind, version, {} if is_nvccs_own else self._naming(command[0]))

    def cxx_within(self, limits: Mapping[str, str]) -> CxxCompiler | None:
        """`limits` has the newest version of each kind. Distributions keep older ones beside their own, as g++-13."""
        if self.cxx is None or self.cxx.is_at_most(limits.get(self.cxx.kind, "")):
            return self.cxx
        if self.cxx.kind == "msvc" or self._host.variables.get("CXX"):
            return None
        for major in range(int(limits["gcc"]), _OLDEST_GCC - 1, -1):
            if program := self._host.which(f"g++-{major}"):
                return CxxCompiler("gcc", (major,), self._naming(program))
        return None
