"""Says why a build was chosen."""

from gpu_setup.model import Build
from gpu_setup.selection import wording
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.drivers import oldest_driver
from gpu_setup.selection.fit import Fit, doubts_under_wsl
from gpu_setup.selection.rank import Ranking, driver_upgrade
from gpu_setup.selection.reasons import RejectionCategory
from gpu_setup.selection.select import Selection
from gpu_setup.text import numbers, series

_NEAREST_MISS_FIRST: tuple[RejectionCategory, ...] = ("request", "source", "driver", "python", "os", "gpu")


def _headline(constraints: BuildConstraints) -> str:
    selection = constraints.selection
    cards = series(gpu.label for gpu in selection.gpus)
    if selection.gpus and selection.driver and selection.driver == constraints.machine.nvidia.version:
        return f"The newest build that fits {cards} on driver {selection.driver}."
    if selection.gpus:
        return f"The newest build that fits {cards}."
    if selection.backend == "cpu":
        return "The newest CPU build that fits."
    return f"The newest {constraints.flavour or selection.backend} build that fits; no GPU was matched against it."


def _no_newer_code(selection: Selection) -> str:
    cards = list(dict.fromkeys(gpu.label for gpu in selection.gpus))
    sentence = f"No newer release has working code for {series(cards)}"
    if len(cards) > 1:
        sentence += " at once"
    if selection.backend == "cuda":
        sentence += "; a driver update will not change that"
    return f"{sentence}."


def _why_not_newer(chosen: Build, ranking: Ranking, constraints: BuildConstraints) -> str | None:
    release = numbers(chosen.version)
    for build in (fit.build for fit in ranking.fits):
        if build.basis == "unconfirmed" and numbers(build.version) > release:
            name = build.name
            return f"torch {name} is newer, but what it runs on could not be read; ask for torch=={name} to try it."
    newer = [rejection for rejection in ranking.rejected if numbers(rejection.build.version) > release]
    if not newer or any(rejection.kind == "ruled-out-by-package" for rejection in newer):  # that has its own line
        return None
    nearest = min(newer, key=lambda rejection: _NEAREST_MISS_FIRST.index(rejection.category))
    if nearest.category == "gpu" and constraints.selection.gpus:
        return _no_newer_code(constraints.selection)
    if nearest.category == "driver" and (upgrade := driver_upgrade([r.build for r in newer], constraints)):
        return f"NVIDIA driver {upgrade.driver} or later would unlock torch {upgrade.unlocks.version}."
    return f"torch {nearest.build.name} {wording.rejection(nearest)}."


def why(chosen: Fit, ranking: Ranking, constraints: BuildConstraints) -> tuple[str, ...]:
    build, machine, selection = chosen.build, constraints.machine, constraints.selection
    lines = [_headline(constraints)]
    if why_not_newer := _why_not_newer(build, ranking, constraints):
        lines.append(why_not_newer)
    if build.backend == "cuda" and (machine.nvidia.version is None or selection.driver_too_old):
        lines.append(f"This build needs NVIDIA driver {oldest_driver(build, selection.gpus, machine)} or later.")
    if build.basis == "unconfirmed":
        lines.append("This build is unconfirmed: its wheel does not say what it runs on, so verification decides.")
    return tuple(lines)


def doubts(chosen: Fit, constraints: BuildConstraints) -> tuple[str, ...]:
    found = (*chosen.doubts, *doubts_under_wsl(constraints.selection.gpus, constraints.machine))
    return tuple(dict.fromkeys(f"Beware: {wording.doubt(doubt)}." for doubt in found))
