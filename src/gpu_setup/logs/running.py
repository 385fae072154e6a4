"""Runs the user's command once, for its log."""

import os
import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_setup import text
from gpu_setup.logs.reading import Tail
from gpu_setup.machine.host import user_variables
from gpu_setup.model.errors import UsageError
from gpu_setup.system import passing_through, process

_IS_PYTHON = re.compile(r"(?i)python[\d.]*[tw]?(\.exe)?")
_SHELL_ADDS = 128
"""A script ends with the number of the signal that killed its program, plus this."""
_CRASHES = ("SIGILL", "SIGABRT", "SIGBUS", "SIGFPE", "SIGKILL", "SIGSEGV")


def _ending(done: process.Completed) -> str:
    names = {getattr(signal, name) + _SHELL_ADDS: name for name in _CRASHES if os.name != "nt"}
    return f"{done.ending}, as when killed by {names[done.code]}" if done.code in names else done.ending


def run(argv: Sequence[str], *, keep_stdout_clear: bool) -> tuple[str | None, str]:
    """Its output, or None if it succeeds; and how it ended."""
    out, err = Tail(), Tail()
    for tail in (out, err):
        tail.add(b"    \n")  # so that no output is taken for the mark of another encoding
    try:
        done = passing_through.run(argv, user_variables(), out.add, err.add, out=2 if keep_stdout_clear else 1)
    except (OSError, ValueError) as error:
        fix = "Give the whole command, as in: doctor -- python train.py. For a saved log, use --error FILE."
        raise UsageError("usage", f"Cannot run {argv[0][:200]}: {getattr(error, 'strerror', error)}.", fix) from None
    ending = _ending(done)
    if done.code == 0:
        return None, ending
    # The order between two pipes is lost, so what was printed counts as earlier than what was complained of.
    log = f"{out.text}\n{err.text}"
    is_telling = "SIG" in ending or done.has_crashed or not log.strip()
    return f"{log}\n{ending}" if is_telling else log, ending


def python_of(argv: Sequence[str], variables: Mapping[str, str]) -> Path | None:
    """The one that a command runs: itself, or that of its first line, as for torchrun. None if that does not show."""
    program = process.which(argv[0], variables.get("PATH")) if argv else None
    if program is None or _IS_PYTHON.fullmatch(os.path.basename(program)):
        return Path(program).absolute() if program else None
    try:
        with open(program, "rb") as file:
            first = text.clean(os.fsdecode(file.readline(1000))).strip()
    except OSError:
        return None
    named = re.match(r"#!\s*(?:\S*/env\s+)?(\S+)", first)
    is_python = named is not None and _IS_PYTHON.fullmatch(os.path.basename(named[1]))
    found = process.which(named[1], variables.get("PATH")) if named and is_python else None
    return Path(found).absolute() if found else None
