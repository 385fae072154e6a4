"""All that can be done for the packages of a resolution without changing torch or their releases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import COMPANIONS, is_part_of_torch, name_of
from gpu_setup.compat.judge import judge
from gpu_setup.compat.model import GpuPackage
from gpu_setup.environment.interpreter import markers
from gpu_setup.index.sources import Source
from gpu_setup.inputs.request import Request
from gpu_setup.model.errors import ResolutionError
from gpu_setup.net.links import Link
from gpu_setup.resolve.compromise.examiner import Examination, Examiner
from gpu_setup.resolve.compromise.makers import Makers
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import BuildPackage, Resolution
from gpu_setup.resolve.torch_build import beside_build
from gpu_setup.resolve.torch_build.vendor_resolver import accepts_torch
from gpu_setup.system.tasks import parallel

_ROUNDS = 3
"""A chosen wheel may require further packages that need choosing."""
_MOST_READ = 8


def public(version: str) -> str:
    try:
        return Version(version).public
    except InvalidVersion:
        return version


def _without_rivals(resolution: Resolution, examiner: Examiner) -> Resolution:
    """Of two that own the same files, the one asked for stays; else the one for the GPU, or the one installed."""
    staying, asked = examiner.staying(resolution), examiner.solver.requirements.other_names
    names = {*staying, *resolution.versions}

    def merit(name: str) -> tuple[bool, bool, bool, str]:
        return name in asked, bool(stack.entry(name).stands_for), name in staying, name

    left_out: dict[str, str] = {}
    for name in filter(lambda name: stack.entry(name).stands_for, names):
        rivals = {other for other in names if other == name or stack.are_rivals(name, other)}
        if rivals & (asked | resolution.versions.keys()):
            winner = max(rivals, key=merit)
            left_out |= dict.fromkeys(rivals - {winner}, winner)
    installed = examiner.survey.inventory.by_name if examiner.survey else {}
    return resolution.without(left_out, installed.keys())


class Completion:
    def __init__(self, request: Request, solver: Solver, examiner: Examiner, makers: Makers) -> None:
        self._request, self._solver, self._examiner, self._makers = request, solver, examiner, makers

    def _tidied(self, resolution: Resolution) -> Resolution:
        """With the sdists that turn out to need torch marked as such, and one of each two rivals left out."""
        sources = self._solver.source_packages
        sdists = [link for link in self._examiner.files(resolution).values() if not link.is_wheel]
        parallel(sources.consider, sdists)
        building = {name: source for name, source in sources.by_name.items() if name in resolution.other_packages}
        return _without_rivals(replace(resolution, source_packages=building), self._examiner)

    def _resolved_again(
        self, resolution: Resolution, wheels: Mapping[str, BuildPackage], runtimes: Sequence[str] = ()
    ) -> Resolution:
        """Unchanged if the engine finds that these conflict with the rest."""
        wheels, additions = {**resolution.chosen_wheels, **wheels}, (*resolution.additions, *runtimes)
        given = resolution.engine_input
        solver = replace(self._solver, torch_source=resolution.source)
        try:
            others = solver.resolve(
                resolution.build_packages, replace(given, requirements=(*given.requirements, *additions)), wheels
            )
            changed = replace(resolution, chosen_wheels=wheels, additions=additions, other_packages=others)
            changed = beside_build.completed(changed, self._request, solver)
        except ResolutionError:
            return resolution
        return self._tidied(changed)

    def _if_it_works(
        self, link: Link, source: Source, resolution: Resolution, found: Examination
    ) -> BuildPackage | None:
        metadata = self._examiner.metadata(link, may_download=True)
        if metadata is None or not accepts_torch(metadata, resolution.build.name):
            return None
        package = self._examiner.read(link)
        conflict = judge(package, self._examiner.with_symbols(found.around, resolution, package))
        if conflict and conflict.kind not in ("runtime-missing", "placeholder"):
            return None
        return BuildPackage(link, link, source, metadata)

    def _from_makers(self, package: GpuPackage, resolution: Resolution, found: Examination) -> BuildPackage | None:
        wheels = self._makers.in_place_of(package, resolution.build, resolution)
        tried = (self._if_it_works(link, source, resolution, found) for link, source in wheels[:_MOST_READ])
        return next(filter(None, tried), None)

    def _parts_of(self, wheel: BuildPackage) -> Iterator[BuildPackage]:
        """What it requires of its own source: packages named after it, and any that the user's sources lack."""
        sources, python = self._solver.source_packages, self._solver.python
        extras = {
            extra for line in self._solver.requirements.others if line.name == wheel.name for extra in line.extras
        }
        for requirement in wheel.metadata.requirements(markers(python), extras):
            name, wanted = name_of(requirement), requirement.specifier
            if is_part_of_torch(name) or name in COMPANIONS or requirement.url or not self._makers.is_wanted(name):
                continue
            if name.startswith(f"{wheel.name}-") or not sources.listed(name, wanted):
                links = (link for link, _ in self._makers.on(wheel.source, name) if wanted.contains(link.version, True))
                link = next(filter(self._solver.requirements.allows_hash_of, links), None)
                if link and (metadata := self._examiner.metadata(link, may_download=True)):
                    yield BuildPackage(link, link, wheel.source, metadata)

    def _with_their_parts(self, chosen: Iterable[BuildPackage]) -> dict[str, BuildPackage]:
        """The engine knows nothing of their sources."""
        found = {wheel.name: wheel for wheel in chosen}
        queue = [wheel for wheel in found.values() if not (wheel.source.is_default or wheel.source.publisher)]
        for wheel in queue:
            parts = [part for part in self._parts_of(wheel) if part.name not in found]
            found |= {part.name: part for part in parts}
            queue += parts
        return found

    def _again_from_index(self, package: GpuPackage, resolution: Resolution, found: Examination) -> BuildPackage | None:
        """The installed release anew: the index may have another file of it, or its files were overwritten."""
        links = self._solver.source_packages.listed(package.name, SpecifierSet(f"=={public(package.version)}"))
        wheels = [link for link in links if link.is_wheel][:1]
        return self._if_it_works(wheels[0], Source("", is_default=True), resolution, found) if wheels else None

    def _to_reinstall(self, resolution: Resolution, found: Examination) -> list[GpuPackage]:
        """Installed packages that the user names, and that do not work as they are."""
        overwritten = {winner for loser, winner in resolution.left_out.items() if loser in resolution.displaced}
        broken = {conflict.package.name for conflict in found.conflicts if conflict.kind != "runtime-missing"}
        names = (overwritten | (broken & self._solver.requirements.other_names)) - resolution.versions.keys()
        return [found.packages[name] for name in sorted(names & found.packages.keys())]

    def _wheels_to_choose(self, resolution: Resolution, found: Examination) -> dict[str, BuildPackage]:
        arriving = [package for name, package in found.packages.items() if name in resolution.other_packages]
        awaited = self._solver.source_packages.from_makers_alone - resolution.versions.keys()
        packages = [*arriving, *(GpuPackage(name, "", is_source=True) for name in sorted(awaited))]
        chosen = parallel(lambda package: self._from_makers(package, resolution, found), packages)
        for package in self._to_reinstall(resolution, found):
            chosen.append(
                self._from_makers(package, resolution, found) or self._again_from_index(package, resolution, found)
            )
        return self._with_their_parts(filter(None, chosen))

    def _with_rebuilds(self, resolution: Resolution, found: Examination) -> Resolution:
        """One that was compiled for another torch is compiled again, if it comes as source."""
        sources, taken_up = self._solver.source_packages, False
        for package in self._to_reinstall(resolution, found):
            links = sources.listed(package.name, SpecifierSet())
            taken_up |= bool(links) and not links[0].is_wheel and sources.consider(links[0])
        return self._resolved_again(resolution, {}) if taken_up else resolution

    def _with_runtimes(self, resolution: Resolution, found: Examination) -> Resolution:
        """A torch that stays gets none for a package that the user has not named."""
        named = self._solver.requirements.other_names
        runtimes: set[str] = set()
        for conflict in found.conflicts:
            if conflict.kind == "runtime-missing" and resolution.concerns(conflict.package.name, named):
                runtimes.update(conflict.runtimes)
        return self._resolved_again(resolution, {}, sorted(runtimes)) if runtimes else resolution

    def complete(self, resolution: Resolution) -> tuple[Resolution, Examination]:
        resolution = self._tidied(beside_build.completed(resolution, self._request, self._solver))
        found = self._examiner.examine(resolution)
        for _ in range(_ROUNDS):
            wheels = self._wheels_to_choose(resolution, found)
            if not wheels or (changed := self._resolved_again(resolution, wheels)) is resolution:
                break
            resolution, found = changed, self._examiner.examine(changed)
        for step in (self._with_rebuilds, self._with_runtimes):
            if (changed := step(resolution, found)) is not resolution:
                resolution, found = changed, self._examiner.examine(changed)
        return resolution, found
