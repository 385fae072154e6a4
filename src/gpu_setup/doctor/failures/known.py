"""The shape of an error's cause."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gpu_setup.doctor.facts import Facts
from gpu_setup.model.codes import Code


class Cause(NamedTuple):
    code: Code
    message: str
    fix: str
    fixable: bool = False
    packages: tuple[str, ...] = ()


Explainer = Callable[[Facts, re.Match[str]], Cause | None]
"""For an error whose meaning depends on the machine. With None, the search goes on."""
