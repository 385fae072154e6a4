"""Reads data/errors.toml, and finds an error in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures import cuda, gpu, hip, host, loader, package, process
from gpu_setup.doctor.failures.known import Cause, Explainer
from gpu_setup.model.codes import Code
from gpu_setup.model.fix import Fix, command
from gpu_setup.system import files
from gpu_setup.text import serial

Setting = Literal["check", "program"]
"""Where an error was met: in our own small check of torch, or in a program of the user's."""
_MODULES = {module.__name__.rpartition(".")[2]: module for module in (cuda, gpu, hip, host, loader, package, process)}


@dataclass(frozen=True)
class KnownError:
    pattern: str
    """A regular expression, in which "." matches a newline too."""
    explainer: str = ""
    """A function of this folder, for an error whose meaning depends on the machine. It replaces the next five."""
    code: Code = "error-unknown"
    message: str = ""
    """{1} is the pattern's first group, and {who} the package in which the error arose."""
    fix: str = ""
    run: tuple[str, ...] = ()
    """The words of a gpu-setup command, which ends the fix."""
    fixable: bool = False
    only: Setting | None = None
    """Running out of memory means another thing after a 64 x 64 matmul than in the middle of training."""
    stops: Literal["torch", "gpu"] | None = None
    """What its cause keeps from working at all, so that our own check would meet it too."""
    findings: tuple[Code, ...] = ()
    """Those of doctor's that are its cause, if doctor has found one."""

    @property
    def function(self) -> Explainer:
        module, _, name = self.explainer.partition(".")
        explainer: Explainer = getattr(_MODULES[module], name)
        return explainer

    def cause(self, facts: Facts, found: re.Match[str]) -> Cause | None:
        if self.explainer:
            return self.function(facts, found)
        message = self.message.format(found[0], *found.groups(), who=facts.subject)
        return Cause(self.code, message, Fix(self.fix, command(*self.run) if self.run else ""), self.fixable)


@dataclass(frozen=True)
class _Table:
    error: tuple[KnownError, ...]


@cache
def entries() -> tuple[KnownError, ...]:
    return serial.load(_Table, files.data_table("errors")).error


def matching(error: str, setting: Setting) -> Iterator[tuple[KnownError, re.Match[str]]]:
    for entry in entries():
        if entry.only in (None, setting) and (found := re.search(entry.pattern, error, re.S)):
            yield entry, found


def explain(error: str, facts: Facts, setting: Setting) -> tuple[KnownError, Cause] | None:
    causes = ((entry, entry.cause(facts, found)) for entry, found in matching(error, setting))
    return next(((entry, cause) for entry, cause in causes if cause), None)
