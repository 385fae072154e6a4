"""Ways round the failures of old sources. They work from outside, and edit nothing."""

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_setup.engines.base import LACKS_PKG_RESOURCES, WITH_PKG_RESOURCES
from gpu_setup.system import files, process
from gpu_setup.text import tables

_HEADERS = Path(tables.DATA, "include")


@dataclass(frozen=True)
class Workaround:
    sign: str
    """A regular expression that finds the failure in a build's output."""
    words: str
    """Completes "Trying again with"."""
    requires: tuple[str, ...] = ()
    header: str = ""
    """One of data/include, to include before every file."""
    standard: str = ""


WORKAROUNDS = (
    Workaround(
        LACKS_PKG_RESOURCES, "an older setuptools, which still has pkg_resources", requires=(WITH_PKG_RESOURCES,)
    ),
    # A backend asks for these only when it runs, and a build without isolation gets no such request.
    Workaround(
        r"CMakeNotFoundError|(?i:cmake must be installed|cannot find cmake)|No such file or directory: 'cmake'"
        r"|CMake [\d.]+ or higher is required",
        "a current CMake",
        requires=("cmake",),
    ),
    Workaround(r"NinjaNotFoundError|Could not find ninja|Ninja is required", "ninja", requires=("ninja",)),
    Workaround(r"C\+\+20 or later compatible compiler is required", "C++20, which torch needs", standard="c++20"),
    Workaround(
        r"C\+\+17 or later compatible compiler is required|You need C\+\+17",
        "C++17, which torch needs",
        standard="c++17",
    ),
    Workaround(
        r"error.{0,200}\W(u?int(8|16|32|64|ptr)_t|(FLT|DBL|INT)_(MAX|MIN|EPSILON))\W{0,9}"
        r"(is undefined|was not declared|does not name|is not a member|has not been declared|in namespace|$)",
        "the standard headers that older compilers included by themselves",
        header="standard.h",
    ),
    Workaround(
        r"error.{0,200}(DeprecatedTypeProperties.{0,200}ScalarType|\WAT_CHECK\W|THC/THC\.h)",
        "a header that restores what torch has dropped",
        header="old_torch.h",
    ),
)


def for_failure(output: str, tried: Collection[Workaround]) -> list[Workaround]:
    return [found for found in WORKAROUNDS if found not in tried and re.search(found.sign, output, re.M)]


def _flags(workarounds: Sequence[Workaround], folder: Path, *, for_msvc: bool = False) -> list[str]:
    flags = []
    for workaround in workarounds:
        if workaround.header:
            header = str(folder / workaround.header)
            flags += [f"-I{folder}", *([f"/FI{header}"] if for_msvc else ["-include", header])]
        if workaround.standard:
            flags.append(f"/std:{workaround.standard}" if for_msvc else f"-std={workaround.standard}")
    return flags


def _wrapper(flags: Sequence[str], variables: Mapping[str, str], tools: Path) -> str:
    """A C++ compiler that adds the flags last. CXXFLAGS would come before the package's own, and lose."""
    real = variables.get("CXX") or shlex.quote(process.which("c++", variables.get("PATH")) or "c++")
    script = files.new_folder(tools) / "c++"
    script.write_text(
        f'#!/bin/sh\ncase " $* " in *" -c "*) exec {real} "$@" {shlex.join(flags)};; esac\nexec {real} "$@"\n', "utf-8"
    )
    script.chmod(0o755)
    return str(script)


def variables_for(workarounds: Sequence[Workaround], variables: Mapping[str, str], tools: Path) -> dict[str, str]:
    """Those to change among a build's `variables`. `tools` is a scratch folder."""
    flags = _flags(workarounds, _HEADERS)
    if not flags:
        return {}

    def appended(name: str, words: Sequence[str]) -> dict[str, str]:
        quoted = (f'"{word}"' if " " in word else word for word in words)
        return {name: " ".join([variables.get(name, ""), *quoted]).strip()}

    found = appended("NVCC_APPEND_FLAGS", flags) | appended("HIPCC_COMPILE_FLAGS_APPEND", flags)
    if os.name == "nt":
        return found | appended("_CL_", _flags(workarounds, _HEADERS, for_msvc=True))
    return found | {"CXX": _wrapper(flags, variables, tools)}
