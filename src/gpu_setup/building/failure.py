"""Says why a source build failed: its first error, the likely cause, and where the whole log is."""

import re
import tempfile
from pathlib import Path

from gpu_setup import text
from gpu_setup.engines.base import SourceBuildFailure
from gpu_setup.model import Machine, Python
from gpu_setup.model.errors import InstallError
from gpu_setup.model.fix import Fix, command
from gpu_setup.selection import remedies

_OF_COMPILER = re.compile(
    r"[:)] ?(fatal |catastrophic )?error( [A-Z]+\d+| #[\w-]+)? ?: |\b(nvcc|ptxas|nvlink) (fatal|error)\b"
    r"|cannot find -l|undefined reference to|Killed signal|^Killed$"
)
_OF_PYTHON = re.compile(
    r"^(\w+\.)*(\w*(Error|Exception)|error|SystemExit): |^CMake Error|^fatal: (?!not a git|No names found)"
)
_OF_ENGINE = re.compile(r"Failed to |subprocess-exited-with-error|metadata-generation-failed|failed-wheel-build")
"""An engine's last words, which only say that the build failed."""
_SOURCE_LINE = re.compile(r"\s*(\d+ )?\||\s{2,}")
_SUBMODULES = r"glm|cutlass|cute|Eigen|pybind11|tiny-cuda-nn|third_party|3rdparty|composable_kernel|ck_tile|fmt"


def first_error(log: str) -> str:
    """The compiler's first, with the code that it quotes. Failing that, the exception that ended the build."""
    lines = [line.removeprefix("DEBUG ")[:1000] for line in log.splitlines()]
    for number, line in enumerate(lines):
        if _OF_COMPILER.search(line.strip()):
            quoted = [after for after in lines[number + 1 : number + 2] if _SOURCE_LINE.match(after)]
            return text.excerpt("\n".join([line.strip(), *quoted]))
    raised = [line.strip() for line in lines if _OF_PYTHON.match(line.strip()) and not _OF_ENGINE.search(line)]
    raised = [line for line in raised if line.startswith("fatal: ")] or raised
    return text.excerpt(raised[-1]) if raised else ""


def _of_tools(error: str, machine: Machine, python: Python) -> str | None:
    if re.search(
        r"fatal: (unable to access|could not read Username|Could not read from remote|repository .* not found)", error
    ):
        return "git cannot fetch it. Check its address, your login, and the network and proxy."
    if "Python.h" in error:
        return f"This Python lacks its headers: {remedies.python_headers(machine, python)}"
    if re.search(r"Killed|out of (heap )?memory|Cannot allocate memory", error):
        return "The compiler ran out of memory. Run the command again with MAX_JOBS=1 set."
    if re.search(
        r"Microsoft Visual C\+\+ 14|No such file or directory: '(g?cc|[gc]\+\+|clang)|gcc' failed: No such", error
    ):
        return f"There is no compiler: {remedies.compiler(machine)}"
    if limit := re.search(r"gcc versions later than (\d+)", error):
        return f"The C++ compiler is too new for nvcc: {remedies.older_compiler(machine, limit[1])}"
    if re.search(r"unrecognized command.line option .-std=", error):
        return "The C++ compiler is too old for this torch. Install a newer one, and name it in CXX and CC."
    if re.search(r"Rust compiler|Cargo, the Rust", error):
        return "It needs Rust. Install that from https://rustup.rs, or ask for a release that has a wheel."
    if re.search(r"CUDA_HOME|nvcc was not found", error):
        return "It wants nvcc, which only a CUDA build of torch can get: " + command("install", "--toolkit")
    return None


def _of_source(error: str, *, is_against_torch: bool) -> str | None:
    if arch := re.search(r"Unsupported gpu architecture '(\w+)'|Unknown CUDA arch \((\S+)\)", error):
        cause = f"It asks for code for {arch[1] or arch[2]}, which this release of CUDA or torch does not know."
        return f"{cause} Check TORCH_CUDA_ARCH_LIST. CUDA 12 still knows the old cards: add --backend cu128."
    if header := re.search(
        r"error(?: C1083)?: (?:Cannot open include file: )?'?([^\s:']+\.(?:h|hh|hpp|cuh|inl)|[\w/]+)'?: No such file",
        error,
    ):
        if re.match(f"({_SUBMODULES})/", header[1]):
            return (
                f"{header[1]} is likely from a submodule. In its folder, run: git submodule update --init --recursive"
            )
        if not re.match(r"(ATen|c10|torch|THC?)/", header[1]):
            return f"It needs {header[1]}. Install the development package of your system that has it."
    if library := re.search(r"cannot find -l([\w.+-]+)", error):
        return f"It needs lib{library[1]}.so. Install the development package of your system that has it."
    if module := re.search(r"No module named '(\w+)", error):
        flag = "" if is_against_torch else ", and add --no-build-isolation"
        return f"Its build imports {module[1]} without declaring it. Install the package that has it first{flag}."
    if is_against_torch and re.search(r"\b(at|c10|torch)(::|/)|\bTHC|ATen", error):
        return (
            "It was written for an older torch. Ask for a newer release of it, or for an older torch, as 'torch<2.8'."
        )
    if is_against_torch and re.search(r"\b(cub|thrust)\b|\bcuda[A-Z]\w+", error):
        return "It was likely written for an older CUDA. For a torch with CUDA 12, add --backend cu128."
    return None


def _saved(log: Path, subject: str) -> str:
    """Where it outlasts the run. Only this user can read it, and logins in addresses are taken out."""
    name = re.split(r"[^\w.-]", subject)[0][:40] or "build"
    with (
        open(log, encoding="utf-8", errors="replace") as lines,
        tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix=f"gpu-setup-{name}-", suffix=".log", delete=False
        ) as saved,
    ):
        saved.writelines(map(text.clean, lines))
    return saved.name


def explained(failure: SourceBuildFailure, machine: Machine, python: Python) -> InstallError:
    error = first_error(failure.output) or failure.evidence
    cause = _of_tools(error, machine, python) or _of_source(error, is_against_torch=failure.is_against_torch)
    if not (cause or failure.advice):
        other = "Try another release of it, or of torch," if failure.is_against_torch else "Try another release of it,"
        cause = f"gpu-setup does not know that error. {other} or look for the error among its makers' issues."
    fix = Fix(*(part for line in (*failure.advice, cause) if line for part in (line, "\n")))
    return InstallError(
        "build-failed", failure.message, fix + f"The whole log is in {_saved(failure.log, failure.subject)}", error
    )
