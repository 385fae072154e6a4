"""Errors of the process that runs torch: its Python packages, its processor and its limits."""

import re

from gpu_setup import text
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.known import Cause, KnownError
from gpu_setup.model.fix import command


def _illegal_instruction(facts: Facts, _: re.Match[str]) -> Cause:
    message = "This torch uses an instruction that the processor lacks."
    fix = "In a virtual machine, pass the host's processor type through."
    if facts.build:
        fix += " Another release may run: " + command("install", f"torch!={facts.build.version}")
    return Cause("cpu-unsupported", message, fix)


def _bad_bytecode(facts: Facts, _: re.Match[str]) -> Cause:
    site = facts.installed.site if facts.installed and facts.installed.site else "."
    compiling = text.command(["python", "-m", "compileall", "-qf", site])
    return Cause("files-damaged", "A bytecode file is cut short.", f"With this environment's Python: {compiling}")


ERRORS: tuple[KnownError, ...] = (
    (
        r"torchvision::nms|compiled with different CUDA",
        Cause("companion-mismatch", "A companion was built for another torch.", command("install"), fixable=True),
    ),
    (
        r"Numpy is not available|_ARRAY_API",
        Cause("numpy-mismatch", "torch cannot use the installed NumPy.", command("install", "numpy<2")),
    ),
    (r"SIGILL|STATUS_ILLEGAL_INSTRUCTION", _illegal_instruction),
    (
        r"killed by SIGKILL|MemoryError|std::bad_alloc|Cannot allocate memory|Memory allocation (still )?failed",
        Cause(
            "resources-low",
            "torch ran out of system memory, or was killed at a limit on it.",
            "Close programs, or give the container or job 4 GB or more. For a limit of the shell's, see: ulimit -v",
        ),
    ),
    (
        r"pthread_create failed|Thread creation failed|can't start new thread",
        Cause(
            "resources-low",
            "torch may not start its threads: a limit on processes, or a Docker older than 20.10.10, forbids it.",
            "Lift the limit or update Docker. Until then: export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1",
        ),
    ),
    (
        r"OMP: Error #15",
        Cause(
            "library-shadowed",
            "Two copies of the OpenMP runtime are loaded, usually torch's and that of conda's NumPy.",
            "Use a venv, or take NumPy and torch both from pip.",
        ),
    ),
    (r"marshal data too short|bad marshal data|EOF read where (not|object) expected", _bad_bytecode),
)
