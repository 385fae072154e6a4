"""Cures for a package that fails for want of something of the system's, which no reinstall brings."""

import re

from gpu_setup.catalog.stack import Entry
from gpu_setup.imports.failure import FFMPEG
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.verifier import ptxas


def _of_table(detail: str, entry: Entry, constraints: BuildConstraints) -> str | None:
    needs = (need.name for need in entry.system_needs if re.search(need.sign, detail))
    name = next(needs, None)
    if name == "nvcc":
        return command("install", "--toolkit")
    return remedies.install(constraints.machine, name, name) if name else None


def for_library(filename: str, entry: Entry, constraints: BuildConstraints) -> str:
    if filename == FFMPEG:
        return remedies.install(constraints.machine, "ffmpeg", FFMPEG)
    if filename.startswith("libpython"):
        return remedies.shared_python(constraints.machine, constraints.python)
    return _of_table(filename, entry, constraints) or remedies.library(constraints.machine, filename)


def for_error(detail: str, entry: Entry, constraints: BuildConstraints) -> str | None:
    """None if the error shows no such want."""
    machine = constraints.machine
    if re.search(r"Python\.h\b", detail):
        return remedies.python_headers(machine, constraints.python)
    if re.search(r"Failed to find C compiler|No working C\+\+ compiler|InvalidCxxCompiler", detail):
        return remedies.compiler(machine)
    if ptxas.UNKNOWN_CARD in detail:
        return remedies.newer_ptxas()
    if missing := re.search(r"([\w+.-]+): cannot open shared object", detail):
        return for_library(missing[1], entry, constraints)
    return _of_table(detail, entry, constraints)
