"""The pins that must move when those on torch are lifted. Every other one stays."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpu_setup.binaries.metadata import Metadata, with_extras
from gpu_setup.catalog import stack
from gpu_setup.catalog.live import Candidate
from gpu_setup.catalog.packages import FLAVOUR, constraints_of, name_of
from gpu_setup.environment.interpreter import markers
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model import Build
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.links import Link
from gpu_setup.net.remote_zip import NoRange
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.torch_build.vendor_resolver import accepts_torch
from gpu_setup.system.tasks import parallel

_AT_ONCE = 16
_MOST_RELEASES = 60


def _pinned_version(line: RequirementLine) -> Version | None:
    clauses = line.requirement.specifier if line.requirement and not line.is_direct else ()
    for clause in (clause for clause in clauses if clause.operator in ("==", "===")):
        with contextlib.suppress(InvalidVersion):
            return Version(clause.version.removesuffix(".*"))
    return None


def _metadata(wheel: Link, solver: Solver) -> Metadata | None:
    with contextlib.suppress(NetworkError, NoRange):
        return solver.index.store.metadata(wheel, may_download=False)
    return None


@dataclass(frozen=True)
class _Mover:
    build: Build
    of_torch: Sequence[Requirement]
    """What that build requires of general packages."""
    solver: Solver

    def _accepts(self, wheel: Link) -> bool:
        metadata = _metadata(wheel, self.solver)
        return metadata is None or accepts_torch(metadata, self.build.name)

    def _of_extension(self, name: str, pinned: Version) -> str | None:
        """A plain Python package's cap on torch is only overridden. A compiled one's is real."""
        release, is_other_flavour = Version(pinned.public), bool(FLAVOUR.search(pinned.local or ""))
        is_other_flavour = is_other_flavour and self.build.flavour not in (pinned.local or "")
        table = stack.facts(name, pinned.public, self.build.platform)
        if not all(SpecifierSet(facts.torch).contains(self.build.version, prereleases=True) for facts in table):
            return ""
        listed = self.solver.index.listed(name, self.solver.python, SpecifierSet(f"=={pinned}"))
        wheels = {Version(link.version.public): link for link in reversed(listed) if link.is_wheel}
        own = wheels.get(release)
        is_compiled = is_other_flavour or stack.is_known(name) or (own and not own.filename.endswith("-any.whl"))
        if not is_compiled or own is None or self._accepts(own):
            return f"=={release}" if is_other_flavour and (own or not wheels) else "" if is_other_flavour else None
        later = sorted(version for version in wheels if version > release and not version.is_prerelease)
        earlier = sorted((version for version in wheels if version < release), reverse=True)
        nearest_first = [*later, *earlier][:_MOST_RELEASES]
        verdicts = parallel(lambda version: self._accepts(wheels[version]), nearest_first, _AT_ONCE)
        return next((f"=={version}" for version, accepts in zip(nearest_first, verdicts, strict=True) if accepts), "")

    def new_specifier(self, line: RequirementLine) -> str | None:
        """None if the line stays, and "" for whichever release is found to work."""
        pinned = _pinned_version(line)
        if pinned is None or line.name is None:
            return None
        for requirement in self.of_torch:
            if name_of(requirement) == line.name and not requirement.specifier.contains(pinned, prereleases=True):
                return str(requirement.specifier)
        return self._of_extension(line.name, pinned)


def beside(torch: Candidate, requirements: Requirements, solver: Solver) -> Requirements:
    metadata = _metadata(torch.link, solver)
    of_torch = [*(metadata.requirements(markers(solver.python)) if metadata else ())]
    mover = _Mover(torch.build, [*of_torch, *map(Requirement, constraints_of(torch.build))], solver)
    lines = [*requirements.others, *requirements.constraints]
    verdicts = zip(lines, parallel(mover.new_specifier, lines, _AT_ONCE), strict=True)
    moved = {line.name: (line, specifier) for line, specifier in verdicts if specifier is not None}

    def updated(line: RequirementLine) -> RequirementLine:
        if line.name is None or line.name not in moved:
            return line
        text = with_extras(line.name, line.extras) + moved[line.name][1]
        return replace(line, text=text, requirement=Requirement(text), hashes=())

    return replace(
        requirements,
        others=tuple(map(updated, requirements.others)),
        constraints=tuple(map(updated, requirements.constraints)),
        hashed={name: line for name, line in requirements.hashed.items() if name not in moved},
        moved=tuple((line, updated(line).text) for line, _ in moved.values()),
    )
