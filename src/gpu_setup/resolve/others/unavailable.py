"""Names every requirement that no source can meet. An engine stops at the first, and no other torch would cure it."""

import contextlib
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.engines.base import SourceBuildFailure
from gpu_setup.index.index import Index
from gpu_setup.index.wheel_pythons import having_wheel
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model import Python
from gpu_setup.model.errors import ResolutionError
from gpu_setup.net.failures import Outage, forbidden, host_of
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.others.source_packages import named_in
from gpu_setup.resolve.torch_build import vendor_names
from gpu_setup.system.tasks import parallel
from gpu_setup.text import some

_OFTEN_MISTYPED = ("numpy", "transformers", "diffusers", "accelerate", "lightning", "datasets", "matplotlib", "scipy")


@dataclass(frozen=True)
class _Unmet:
    line: RequirementLine
    name: str
    newest: Version | None
    """None where the sources have no version at all."""
    pythons: tuple[str, ...]
    """The other versions of Python for which it has a wheel."""

    def __str__(self) -> str:
        found = f"no such version; the newest is {self.newest}" if self.newest else "no such package"
        found = f"it has wheels only for Python {_span(self.pythons)}" if self.pythons else found
        return f"{self.line.origin}: {self.line.text}: {found}"


def _unmet(line: RequirementLine, solver: Solver) -> _Unmet | None:
    name, wanted = line.name or "", line.requirement.specifier if line.requirement else SpecifierSet()
    sources = solver.index.user_sources()
    versions = {link.version for source in sources for link in solver.index.links(source, name, solver.python, wanted)}
    if any(wanted.filter(versions, prereleases=True)) or solver.finds(line.text):
        return None
    pythons = tuple(having_wheel(solver.index, name, wanted, solver.python))
    return _Unmet(line, name, max(SpecifierSet().filter(versions), default=None), pythons)


def _span(pythons: Sequence[str]) -> str:
    return pythons[0] if len(pythons) == 1 else f"{pythons[0]} to {pythons[-1]}"


def _with_python(version: str) -> str:
    return f"Make the environment with that Python, by adding: --python {version} --venv DIR"


def _fix(unmet: list[_Unmet]) -> str:
    if shared := [version for version in unmet[0].pythons if all(version in one.pythons for one in unmet)]:
        return f"There are wheels for Python {_span(shared)}. {_with_python(shared[-1])}"
    if len(unmet) > 1:
        return "Correct or remove those lines. A frozen file may hold packages that only its own machine had."
    if unmet[0].newest:
        return "Ask for a version that exists, or use a Python that this one was made for."
    known = [*TORCH_AND_COMPANIONS, *_OFTEN_MISTYPED, *(entry.names for entry in stack.entries())]
    near = difflib.get_close_matches(unmet[0].name, [name for name in known if name.replace("-", "").isalnum()], 1, 0.8)
    guess = f"Did you mean {near[0]}?" if near and near[0] != unmet[0].name else "Check the spelling."
    return f"{guess} If it is on another index, add --extra-index-url URL."


def _if_a_source_is_down(index: Index) -> str | None:
    for source in index.user_sources():
        if error := index.listings.down.get(host_of(source.url)):
            cure = "Check the address and the network." if isinstance(error, Outage) else str(error)
            return f"{source.url} could not be reached, and may have it. {cure}"
    return None


def _name_lines(conflict: ResolutionError, asked: Requirements) -> None:
    """An engine speaks of the requirements, and does not know in which file and line they stand."""
    words = set(map(canonicalize_name, re.findall(r"[\w.-]+", conflict.evidence)))
    lines = (line for line in (*asked.others, *asked.constraints) if line.origin.line and line.name in words)
    places = [f"{line.text} ({line.origin})" for line in lines if line.requirement and line.requirement.specifier]
    if places and conflict.code == "requirements-conflict":
        conflict.fix = f"Loosen one of these: {some(places)}."


def check(conflict: ResolutionError, solver: Solver) -> None:
    """Raises if a requirement that the conflict speaks of cannot be met even by itself."""
    sources = solver.source_packages
    lines = [line for line in solver.requirements.others if line.name and not line.is_direct]
    lines = [line for line in lines if not vendor_names.is_reserved(line)]
    lines = [line for line in lines if line.name not in sources.by_name and line.name not in sources.from_makers_alone]
    mentioned = canonicalize_name(conflict.evidence)  # only to spare a request for each line of a long file
    if not any(_unmet(line, solver) for line in lines if (line.name or "") in mentioned):
        _name_lines(conflict, solver.requirements)
        return
    if refusing := solver.index.listings.refusing():
        raise forbidden(refusing[0], conflict.evidence) from None
    unmet = list(filter(None, parallel(lambda line: _unmet(line, solver), lines)))
    names = some([one.line.text if one.newest or one.pythons else one.name for one in unmet])
    message = f"No source has {names} for Python {solver.python.abi} on {solver.python.platform}."
    message += f" It is asked for in {unmet[0].line.origin}." if len(unmet) == 1 and unmet[0].line.origin.file else ""
    fix = _if_a_source_is_down(solver.index) or _fix(unmet)
    raise ResolutionError("requirements-conflict", message, fix, "\n".join(map(str, unmet))) from None


@contextlib.contextmanager
def naming_other_pythons(index: Index, asked: Requirements, python: Python) -> Iterator[None]:
    """A release is mostly compiled only because it is older than this Python."""
    try:
        yield
    except SourceBuildFailure as failure:
        named = named_in(failure.subject)
        pythons = having_wheel(index, *named, python) if named else []
        if named and pythons and python.abi not in pythons:
            lines = (line for line in (*asked.others, *asked.constraints) if line.name == named[0] and line.origin.file)
            origin = next((f" ({line.origin})" for line in lines), "")
            fix = f"{named[0]}{named[1]}{origin} has no wheel for Python {python.abi}, only for {_span(pythons)}."
            failure.advice.append(f"{fix} {_with_python(pythons[-1])}")
        raise
