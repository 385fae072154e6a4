"""What an engine is shown in place of torch's build: wheels that hold metadata alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from gpu_setup.binaries.metadata import without_marker
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import COMPANIONS
from gpu_setup.engines import stubs
from gpu_setup.model import Build
from gpu_setup.resolve.resolution import BuildPackage, EngineInput
from gpu_setup.system import files


def between(releases: Iterable[str]) -> str:
    ordered = sorted(releases, key=Version)
    return f">={ordered[0]},<={ordered[-1]}"


def of_releases(builds: Sequence[Build], work: Path) -> Path:
    """A folder to choose a release from: each torch, which requires nothing, and the companions made for it."""
    folder = files.new_folder(work)
    torch_releases: dict[tuple[str, str], list[str]] = defaultdict(list)
    for build in builds:
        stubs.write(folder, "torch", build.label)
        for project in COMPANIONS:
            for version in known.companion_versions(project, build):
                torch_releases[project, version].append(build.version)
    for (project, version), releases in torch_releases.items():
        stubs.write(folder, project, f"{version}+offered", [f"torch{between(releases)}"])
    return folder


def of_build(build_packages: Mapping[str, BuildPackage], given: EngineInput, work: Path) -> dict[str, str]:
    """A requirement for each. They carry their extras, which any other package may ask for."""
    found = {}
    for name, package in build_packages.items():
        requires = [*map(without_marker, package.general_requirements), *package.metadata.of_extras]
        found[name] = stubs.requirement(work, name, package.version, requires)
    for name, version in given.as_given.items():
        found[name] = stubs.requirement(work, name, version, given.staying[name].of_extras)
    return found


def of_chosen(chosen: Mapping[str, BuildPackage], work: Path, *, no_deps: bool) -> dict[str, str]:
    """Likewise, for the other packages whose file gpu-setup has chosen."""
    return {
        name: stubs.requirement(work, name, package.version, () if no_deps else map(str, package.metadata.requires))
        for name, package in chosen.items()
    }


def _some_version(requirement: Requirement) -> str:
    named = (clause.version.removesuffix(".*") for clause in requirement.specifier)
    return next((version for version in named if requirement.specifier.contains(version, prereleases=True)), "0")


def of_offers(offers: Mapping[str, Requirement], work: Path) -> list[str]:
    """Constraints. Each shows in the answer if anything needs it, and keeps the engine from looking for the name."""
    return [stubs.requirement(work, name, _some_version(requirement)) for name, requirement in offers.items()]
