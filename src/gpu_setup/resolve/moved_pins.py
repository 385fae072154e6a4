"""The pins that must move: with a lifted torch, or because a locked release has been deleted. Every other stays."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpu_setup.binaries.metadata import Metadata, with_extras
from gpu_setup.catalog import stack
from gpu_setup.catalog.live import Candidate
from gpu_setup.catalog.packages import FLAVOUR, constraints_of, name_of
from gpu_setup.environment.interpreter import markers
from gpu_setup.index.sources import Source
from gpu_setup.index.wheel_pythons import having_wheel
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


def _changed(line: RequirementLine, specifier: str) -> RequirementLine:
    text = with_extras(line.name or "", line.extras) + specifier
    return replace(line, text=text, requirement=Requirement(text), hashes=())


def _with_specifiers(requirements: Requirements, specifiers: Mapping[str | None, str]) -> Requirements:
    def updated(lines: Sequence[RequirementLine]) -> tuple[RequirementLine, ...]:
        return tuple(_changed(line, specifiers[line.name]) if line.name in specifiers else line for line in lines)

    return replace(
        requirements,
        others=updated(requirements.others),
        constraints=updated(requirements.constraints),
        hashed={name: line for name, line in requirements.hashed.items() if name not in specifiers},
    )


def beside(torch: Candidate, requirements: Requirements, solver: Solver) -> Requirements:
    metadata = _metadata(torch.link, solver)
    of_torch = [*(metadata.requirements(markers(solver.python)) if metadata else ())]
    mover = _Mover(torch.build, [*of_torch, *map(Requirement, constraints_of(torch.build))], solver)
    lines = [*requirements.others, *requirements.constraints]
    verdicts = zip(lines, parallel(mover.new_specifier, lines, _AT_ONCE), strict=True)
    moved = {line.name: (line, specifier) for line, specifier in verdicts if specifier is not None}
    result = _with_specifiers(requirements, {name: specifier for name, (_, specifier) in moved.items()})
    return replace(result, moved=tuple((line, _changed(line, specifier).text) for line, specifier in moved.values()))


def _in_place_of_deleted(line: RequirementLine, solver: Solver) -> Version | None:
    """Only on the public index, and only if it was locked from there: elsewhere a namesake may be a stranger's."""
    index, pinned, name = solver.index, _pinned_version(line), line.name or ""
    is_public = line.locked_from == "" or (line.locked_from and not index.is_users_own(Source(line.locked_from)))
    if not is_public or pinned is None or solver.installed.get(name) == str(pinned):
        return None
    exactly = SpecifierSet(f"=={pinned}")
    listed = index.listed(name, solver.python, exactly)
    if any(link.version == pinned for link in listed) or index.faults:
        return None
    if having_wheel(index, name, exactly, solver.python):  # then the Python is at fault
        return None
    versions = (link.version for link in listed if pinned.is_prerelease or not link.version.is_prerelease)
    return min((version for version in versions if version > pinned), default=None)


def without_deleted(requirements: Requirements, solver: Solver) -> Requirements:
    """Nightly builds, above all, are deleted after a while. The next release that is left takes the place of each."""
    lines = [line for line in (*requirements.others, *requirements.constraints) if line.is_locked and line.hashes]
    verdicts = zip(lines, parallel(lambda line: _in_place_of_deleted(line, solver), lines, _AT_ONCE), strict=True)
    deleted = {line: version for line, version in verdicts if version}
    result = _with_specifiers(requirements, {line.name: f"=={version}" for line, version in deleted.items()})
    return replace(result, deleted=tuple(deleted))
