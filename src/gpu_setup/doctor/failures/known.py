"""The shape of a known error."""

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


Explainer = Callable[[Facts, re.Match[str]], Cause | None]
"""For an error whose meaning depends on the machine. With None, the search goes on."""
KnownError = tuple[str, Cause | Explainer]
"""A pattern for the error's text, and its cause."""
