"""Solves the user's requirements together with the builds that fit."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from gpu_setup.catalog import known
from gpu_setup.environment import packages
from gpu_setup.errors import GpuSetupError, ResolutionError
from gpu_setup.installer import stubs
from gpu_setup.installer.demand import Demand
from gpu_setup.installer.engine import Engine, Pick
from gpu_setup.installer.stack import Package
from gpu_setup.model import COMPANIONS, FAMILY, Build


@dataclass(frozen=True)
class Survey:
    """What the other requirements come to when torch may be any of the releases offered."""

    picks: Mapping[str, Pick] = field(default_factory=dict)

    @property
    def release(self) -> str | None:
        """None when they need no torch, or are content with the installed one."""
        version = self.picks.get("torch", Pick(None)).version
        return version and Version(version).public

    @property
    def companions(self) -> dict[str, str]:
        return {name: pick.version or "" for name, pick in self.picks.items() if name in COMPANIONS}


def _offer(folder: Path, builds: Sequence[Build]) -> None:
    served: dict[tuple[str, str], list[str]] = defaultdict(list)
    for build in builds:
        stubs.write(folder, "torch", build.name)
        for project in COMPANIONS:
            for version in known.companion_versions(project, build):
                served[project, version].append(build.version)
    for (project, version), releases in served.items():
        stubs.write(folder, project, f"{version}+offered", [f"torch{_between(releases)}"])


def _between(releases: Iterable[str]) -> str:
    ordered = sorted(releases, key=Version)
    return f">={ordered[0]},<={ordered[-1]}"


def survey(engine: Engine, demand: Demand, builds: Sequence[Build]) -> Survey:
    """torch is only constrained here, not required, so the user's packages get their newest versions first."""
    folder = Path(tempfile.mkdtemp(dir=engine.setup.work))
    _offer(folder, builds)
    releases = {build.version for build in builds}
    gaps = {build.version for build in known.every_build(builds[0].platform)} - releases
    while True:
        limit = ",".join([f"torch{_between(releases)}", *(f"!={gap}" for gap in sorted(gaps))])
        found = Survey(engine.solve([line.text for line in demand.others], [*_texts(demand), limit], folder))
        if found.release is None or found.release in releases or found.release in gaps:
            return found
        gaps.add(found.release)  # a release that only the user's index has


def _texts(demand: Demand) -> list[str]:
    return [line.text for line in demand.limits]


def unbound(engine: Engine, demand: Demand, builds: Sequence[Build]) -> Survey | None:
    """The survey as if every release ran on this machine; None when the requirements fail even then."""
    every = {build.version: build for build in (*known.builds(builds[0].platform), *builds)}
    try:
        return survey(engine, demand, list(every.values()))
    except GpuSetupError:
        return None


def newest_asked(demand: Demand, surveyed: Survey) -> list[str]:
    """Pins that keep the user's packages at the survey's versions while one torch after another is tried."""
    asked = {line.name for line in demand.others if not line.is_direct}
    return [f"{name}=={pick.version}" for name, pick in surveyed.picks.items() if name in asked and pick.version]


def held_back(picks: Mapping[str, Pick], free: Survey | None) -> list[str]:
    """Packages that the choice of build keeps below the version they would otherwise get."""
    found = []
    for name, pick in picks.items():
        other = free.picks.get(name) if free and name not in (*FAMILY, "numpy") else None
        if other and other.version and pick.version and Version(other.version) > Version(pick.version):
            found.append(f"{name} {pick.version} instead of {other.version}")
    return found


def solve(
    engine: Engine,
    demand: Demand,
    stack: Mapping[str, Package],
    kept: Mapping[str, str],
    also: Sequence[str],
    held: Sequence[str] = (),
) -> dict[str, Pick]:
    """What changes besides `stack`. `kept` gives the versions of installed packages of the build that stay."""
    folder = Path(tempfile.mkdtemp(dir=engine.setup.work))
    # By URL, so that neither an installed copy nor one on the user's index can stand in.
    wanted = [f"{p.name} @ {stubs.write(folder, p.name, p.version, p.everyday).as_uri()}" for p in stack.values()]
    wanted += [*(line.text for line in demand.others), *also]
    if not wanted:
        return {}
    limits = [f"{name}=={version}" for name, version in kept.items() if name in FAMILY]
    picks = engine.solve(wanted, [*_texts(demand), *limits, *held])
    if stray := [name for name in picks if name in FAMILY and name not in stack]:
        message = f"The requirements need another {stray[0]} than this build's."
        raise ResolutionError("requirements-conflict", message, f"Name {stray[0]} on the command line too.")
    # A package that asks for `triton` gets the module from the build's own, which the other would overwrite.
    has_triton = any(map(packages.is_triton, [*stack, *kept]))
    return {n: pick for n, pick in picks.items() if n not in stack and not (has_triton and packages.is_triton(n))}


def lines(demand: Demand, picks: Mapping[str, Pick]) -> list[str]:
    """The picks as requirements that install exactly them, under the hashes that the user gave."""

    def hashed(text: str, hashes: Iterable[str]) -> str:
        return " ".join([text, *(f"--hash={digest}" for digest in hashes)])

    found = [
        hashed(f"{name}=={pick.version}", demand.hashed[name].hashes if name in demand.hashed else ())
        for name, pick in picks.items()
        if pick.version
    ]
    direct = {name for name, pick in picks.items() if not pick.version}
    given = [line for line in demand.others if line.is_direct and (line.name in direct or (direct and not line.name))]
    return found + [hashed(line.text, line.hashes) for line in given]
