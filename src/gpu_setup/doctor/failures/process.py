"""Errors of the process that runs torch: its Python packages, its processor and its limits."""

import re

from gpu_setup import text
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.model.fix import command


def illegal_instruction(facts: Facts, _: re.Match[str]) -> Cause:
    fix = "In a virtual machine, pass the host's processor type through."
    message = f"{facts.subject} uses an instruction that the processor lacks."
    if facts.build and facts.culprit == "torch":
        fix += " Another release may run: " + command("install", f"torch!={facts.build.version}")
    return Cause("cpu-unsupported", message, fix)


def bad_bytecode(facts: Facts, _: re.Match[str]) -> Cause:
    site = facts.installed.site if facts.installed and facts.installed.site else "."
    compiling = text.command(["python", "-m", "compileall", "-qf", site])
    return Cause("files-damaged", "A bytecode file is cut short.", f"With this environment's Python: {compiling}")


def no_numpy(facts: Facts, _: re.Match[str]) -> Cause:
    if facts.installed and not facts.installed.has_numpy:
        return Cause(
            "numpy-mismatch", "torch needs NumPy for that, and none is installed.", command("install", "numpy")
        )
    return Cause("numpy-mismatch", "torch cannot use the installed NumPy.", command("install", "numpy<2"))


def killed(facts: Facts, _: re.Match[str]) -> Cause:
    message = "The program was killed from outside. Unless someone did that, the system ran out of memory."
    fix = "Use fewer DataLoader workers, a smaller batch or a smaller model, or give it more memory or swap."
    if facts.machine.os == "linux" and not facts.machine.container:
        fix += " To make sure: sudo dmesg | grep -i 'out of memory'"
    return Cause("resources-low", message, fix)
