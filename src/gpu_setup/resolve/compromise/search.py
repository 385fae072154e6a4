"""Resolves again with one compromise after another, for as long as more of the packages then work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from gpu_setup.catalog import publishers, stack
from gpu_setup.compat import preloads
from gpu_setup.compat.model import Compromise, Conflict, GpuPackage
from gpu_setup.inputs.request import Request
from gpu_setup.model import Build
from gpu_setup.model.errors import ResolutionError
from gpu_setup.resolve import namesakes
from gpu_setup.resolve.compromise.completion import Completion
from gpu_setup.resolve.compromise.compromises import Choices
from gpu_setup.resolve.compromise.examiner import Examination, Examiner
from gpu_setup.resolve.compromise.makers import Makers
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build.vendor_resolver import Unavailable
from gpu_setup.text import series

_MOST_ATTEMPTS = 12
_MOST_FOR_ONE_CONFLICT = 3


@dataclass(frozen=True)
class _Attempt:
    resolution: Resolution
    found: Examination
    conflicts: tuple[Conflict, ...]
    solver: Solver

    @property
    def weight(self) -> int:
        return sum(conflict.weight for conflict in self.conflicts)


@dataclass(frozen=True)
class AllowedChanges:
    """What may change for a package's sake."""

    builds: Sequence[Build]
    """Those of the catalog that an installed torch may give way to; empty if it may not."""
    ignored: frozenset[str]
    """Installed packages that did not work before either, and so hold nothing back."""


class Search:
    def __init__(
        self,
        request: Request,
        resolve_with: Callable[[Sequence[Compromise]], tuple[Resolution, Solver]],
        examiner: Examiner,
        makers: Makers,
        allowed_changes: Callable[[], AllowedChanges],
    ) -> None:
        """`allowed_changes` is asked only once there is a conflict."""
        self._resolve_with, self._examiner, self._makers = resolve_with, examiner, makers
        self._request = request
        self._allowed_changes = cache(allowed_changes)
        self._solver = examiner.solver
        self._attempts = 0
        self._available: dict[str, Build] = {}
        """The fitting builds that the sources have; empty until they have been asked."""

    def _lacking_ready_wheel(self, resolution: Resolution, found: Examination) -> list[GpuPackage]:
        """Those worth an older torch: the user's sources lack them, or they are slow to compile."""
        awaited = self._solver.source_packages.from_makers_alone - resolution.versions.keys()
        awaited |= {
            name for name in namesakes.arriving(resolution, self._solver.requirements) if stack.entry(name).makers
        }
        packages = [GpuPackage(name, "", is_source=True) for name in sorted(awaited)]
        for name, source in resolution.source_packages.items():
            package = found.packages[name]
            has_kernels = resolution.build.backend == "cuda" and source.tree.compiles_for_gpu
            is_slow = source.tree.uses_torch and (package.entry.long_build or has_kernels)
            if is_slow and self._makers.may_have(package) and not resolution.keeps_torch:
                packages.append(package)
        return packages

    def _attempt(self, compromises: Sequence[Compromise]) -> _Attempt:
        self._attempts += 1
        resolution, solver = self._resolve_with(compromises)
        self._available |= {fit.build.name: fit.build for fit in resolution.ranking.fits}
        resolution, found = Completion(self._request, solver, self._examiner, self._makers).complete(resolution)
        conflicts = {
            package.name: Conflict(package, "no-ready-wheel")
            for package in self._lacking_ready_wheel(resolution, found)
        }
        conflicts |= {conflict.package.name: conflict for conflict in found.conflicts}
        return _Attempt(replace(resolution, compromises=tuple(compromises)), found, tuple(conflicts.values()), solver)

    def _choices(self, conflict: Conflict, attempt: _Attempt) -> Choices:
        resolution, name, requirements = attempt.resolution, conflict.package.name, self._solver.requirements
        is_named = name in requirements.other_names
        is_in_play = is_named or name in resolution.versions
        builds = dict(self._available) or {build.name: build for build in self._allowed_changes().builds}
        for made in resolution.compromises:
            if made.name != name and made.builds is not None:
                builds = {key: build for key, build in builds.items() if key in made.builds}
        if not is_in_play and (resolution.keeps_torch or name in self._allowed_changes().ignored):
            builds = {}
        return Choices(
            conflict,
            resolution,
            attempt.found,
            list(builds.values()),
            is_in_play and not requirements.is_direct(name),
            self._solver,
            self._examiner,
            self._makers,
        )

    def _improved(self, attempt: _Attempt, conflict: Conflict, hopeless: frozenset[str]) -> _Attempt | None:
        """A compromise counts with all that follows from it, since it may trouble another package."""
        name = conflict.package.name
        others = [made for made in attempt.resolution.compromises if made.name != name]
        for compromise in islice(self._choices(conflict, attempt).best_first(), _MOST_FOR_ONE_CONFLICT):
            if self._attempts >= _MOST_ATTEMPTS:
                break
            try:
                tried = self._attempt([*others, compromise])
            except (ResolutionError, Unavailable):
                continue
            if all(left.weight < conflict.weight for left in tried.conflicts if left.package.name == name):
                tried = self._settled(tried, hopeless)
                if tried.weight < attempt.weight:
                    return tried
        return None

    def _settled(self, attempt: _Attempt, hopeless: frozenset[str]) -> _Attempt:
        for conflict in attempt.conflicts:
            name = conflict.package.name
            if name not in hopeless:
                if better := self._improved(attempt, conflict, hopeless):
                    return better
                hopeless |= {name}
        return attempt

    def _not_found(self, names: Sequence[str], build: Build) -> ResolutionError:
        if stack.entry(names[0]).makers:
            message = f"Only its makers publish {series(names)}, and no wheel of theirs was found to fit."
            fix = (
                "Leave out --mirror and --offline, which keep to your own sources, or give its wheel with --find-links."
            )
        else:
            asked = series(f"{name}{self._solver.requirements.specifier(name)}" for name in names)
            message = f"No source has {asked} for Python {self._solver.python.abi} on {build.platform}."
            fix = "Check its name and version. To build it, give its repository as git+URL."
        if allowed := [publisher.name for publisher in self._request.publishers]:
            message += f" No wheel from {series(allowed)} fits a torch that runs here."
        elif offer := publishers.offer(names[0], build):
            fix += f"\n{offer}"
        return ResolutionError("no-wheel", message, fix)

    def best(self) -> Resolution:
        attempt = self._settled(self._attempt(()), frozenset())
        resolution, survey = attempt.resolution, self._examiner.survey
        if absent := sorted(self._solver.source_packages.from_makers_alone - resolution.versions.keys()):
            raise self._not_found(absent, resolution.build)
        # torch's own runtime wins a path that two claim.
        resolution = resolution.without(attempt.found.around.clashes, survey.inventory.by_name.keys() if survey else ())
        to_load = preloads.needed(attempt.found.packages.values(), attempt.found.around, attempt.found.of_build)
        held_back = attempt.solver.held_back(resolution.other_packages, resolution.build)
        return replace(resolution, conflicts=attempt.found.conflicts, preloads=to_load, held_back=held_back)
