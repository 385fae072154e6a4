"""Which package keeps torch from a newer release. An engine gives the outcome, and not whose doing it is."""

from dataclasses import replace

from packaging.requirements import Requirement

from gpu_setup.binaries.metadata import applies
from gpu_setup.catalog.packages import name_of
from gpu_setup.environment.interpreter import markers
from gpu_setup.resolve.compromise.examiner import Examiner
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection.constraints import Pin
from gpu_setup.selection.rank import broken_pin
from gpu_setup.selection.reasons import Rejection
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers


def _pins(resolution: Resolution, examiner: Examiner) -> list[Pin]:
    wheels = [link for link in resolution.files.values() if link.is_wheel]
    requires = {
        f"{link.project} {link.version}": metadata.requires
        for link, metadata in zip(wheels, parallel(examiner.metadata, wheels, 16), strict=True)
        if metadata
    }
    requires |= {tree.name: tuple(map(Requirement, tree.requires)) for tree in examiner.solver.source_packages.trees}
    platform = markers(resolution.target.python)
    return [
        Pin(name_of(requirement), requirement.specifier, f"required by {package}")
        for package, requirements in requires.items()
        for requirement in requirements
        if name_of(requirement) in ("torch", *resolution.companions) and applies(requirement, platform)
    ]


def named(resolution: Resolution, examiner: Examiner) -> Resolution:
    """The same, with the requirement in each rejection that one is found for, and the pins that were overridden."""
    ranking, release = resolution.ranking, numbers(resolution.build.version)
    if (lifted := examiner.solver.requirements.lifted) is not None:
        broken = (pin for pin in _pins(resolution, examiner) if broken_pin(resolution.build, [pin]))
        return replace(resolution, overridden=(*lifted, *broken))
    if not any(r.kind == "other-release" and numbers(r.build.version) > release for r in ranking.rejected):
        return resolution
    pins = _pins(resolution, examiner)

    def with_name(rejection: Rejection) -> Rejection:
        pin = broken_pin(rejection.build, pins) if rejection.kind == "other-release" else None
        return replace(rejection, detail=str(pin)) if pin else rejection

    return replace(resolution, ranking=replace(ranking, rejected=tuple(map(with_name, ranking.rejected))))
