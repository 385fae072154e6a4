"""The error for when no build fits."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_setup.catalog import known
from gpu_setup.catalog.packages import COMPANIONS
from gpu_setup.errors import ResolutionError
from gpu_setup.model import Build
from gpu_setup.selection import wording
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.rank import driver_upgrade, rank
from gpu_setup.selection.reasons import Rejection, RejectionCategory
from gpu_setup.selection.target import Target
from gpu_setup.text import numbers, series


def check_platform(target: Target) -> None:
    """Refuses a Python that no torch wheel has ever been made for."""
    python = target.python
    if python.bits != 64:
        raise ResolutionError("python-32-bit", "This Python is 32-bit, and torch is not.", "Install a 64-bit Python.")
    if python.musl:
        fix = "Use a glibc system or image, such as python:3.12-slim."
        raise ResolutionError("platform-unsupported", "This Python uses musl (Alpine), and torch needs glibc.", fix)
    if python.implementation != "cpython":
        message = f"torch has no wheel for {python.implementation}."
        raise ResolutionError("python-unsupported", message, "Make the environment with CPython.")
    if python.platform not in known.platforms():
        if python.platform == "win_arm64":
            fix = "Use an x86_64 Python, which Windows emulates."
        else:
            fix = f"Wheels exist for {series(sorted(known.platforms()))}; elsewhere, build torch from source."
        raise ResolutionError("platform-unsupported", f"torch has no wheel for {python.platform}.", fix)
    if (python.platform, target.machine.platform) == ("macos_x86_64", "macos_arm64") and target.backend != "cpu":
        raise ResolutionError(
            "python-rosetta",
            "This is an x86_64 Python under Rosetta, which gets neither the Apple GPU nor any torch after 2.2.",
            "Make the environment again with an arm64 Python, from python.org or Homebrew in /opt/homebrew.",
        )


def _subject(constraints: BuildConstraints) -> str:
    python = constraints.python
    return series(gpu.label for gpu in constraints.selection.gpus) or f"Python {python.abi} on {python.platform}"


def _no_source(
    rejected: Sequence[Rejection], constraints: BuildConstraints, failures: Sequence[str]
) -> ResolutionError:
    # A build that was found but lacks a file says more than the many that were not found at all.
    nearest = next((rejection for rejection in rejected if rejection.kind != "not-listed"), rejected[0])
    fix = "Check the network and proxy, or give --mirror URL, or --find-links with a bundle from `gpu-setup download`"
    fix += "." if constraints.selection.backend == "cpu" else "; --cpu takes the CPU build."
    if nearest.package in COMPANIONS:
        fix += f" If you do not need {nearest.package}, uninstall it and leave it out."
    message = (
        f"No source has a build for {_subject(constraints)}: "
        f"torch {nearest.build.name} fits, but {wording.rejection(nearest)}."
    )
    return ResolutionError("no-source", message, fix, "\n".join(failures))


def _pinned_flavour(unpinned: Sequence[Build], constraints: BuildConstraints) -> ResolutionError | None:
    pin = next((pin for pin in constraints.pins if pin.flavour), None)
    if pin is None or any(f"+{pin.flavour}" in build.name for build in unpinned):
        return None
    flag = "--cpu" if pin.flavour == "cpu" else f"--backend {pin.flavour}"
    message = f"{pin} fixes the {pin.flavour} build, which does not serve {_subject(constraints)}."
    return ResolutionError(
        "pin-flavour", message, f"Remove +{pin.flavour} from it, or pass {flag} to install that build."
    )


def _ruled_out(nearest: Rejection, builds: Sequence[Build], constraints: BuildConstraints) -> ResolutionError:
    unpinned = [fit.build for fit in rank(builds, replace(constraints, pins=())).fits]
    if error := _pinned_flavour(unpinned, constraints):
        return error
    fix = "Loosen or remove that requirement"
    if releases := sorted((build.version for build in unpinned), key=numbers):
        fix += f" (torch {releases[0]} to {releases[-1]} have builds that fit)"
    if upgrade := driver_upgrade(builds, constraints):
        fix += f", update the NVIDIA driver to {upgrade.driver} or later"
    if len({gpu.arch for gpu in constraints.selection.gpus}) > 1:
        fix += ", name fewer cards with --gpu"
    fix += "." if constraints.selection.backend == "cpu" else ", or pass --cpu."
    message = (
        f"No build satisfies the request and runs on {_subject(constraints)}: "
        f"torch {nearest.build.name} {wording.rejection(nearest)}."
    )
    return ResolutionError("pin-conflict", message, fix)


def _no_wheel_for_python(rejected: Sequence[Rejection], constraints: BuildConstraints) -> ResolutionError:
    pythons = sorted({abi for rejection in rejected for abi in rejection.build.pythons if "t" not in abi}, key=numbers)
    if constraints.selection.gpus:
        message = f"No torch build for {_subject(constraints)} has a wheel for Python {constraints.python.abi}."
    else:
        message = f"torch has no wheel for {_subject(constraints)}."
    return ResolutionError(
        "python-unsupported", message, f"Make the environment with Python {pythons[0]} to {pythons[-1]}."
    )


def refusal(
    rejected: Sequence[Rejection], constraints: BuildConstraints, failures: Sequence[str] = ()
) -> ResolutionError:
    """Built on the build that came nearest. `failures` are those of the sources."""

    def of(category: RejectionCategory) -> list[Rejection]:
        return [rejection for rejection in rejected if rejection.category == category]

    if of("source"):
        return _no_source(of("source"), constraints, failures)
    if of("request"):
        return _ruled_out(of("request")[0], [rejection.build for rejection in rejected], constraints)
    only_system_is_in_the_way = any(constraints.python.abi in rejection.build.pythons for rejection in of("os"))
    if of("python") and not only_system_is_in_the_way:
        return _no_wheel_for_python(of("python"), constraints)
    if too_new := of("os") or of("driver"):
        oldest = too_new[-1]
        message = f"No build suits this system: even torch {oldest.build.name} {wording.rejection(oldest)}."
        return ResolutionError("platform-unsupported", message, "Upgrade the system, or use a newer container image.")
    message = f"No {constraints.flavour or constraints.selection.backend} build runs on {_subject(constraints)}."
    return ResolutionError("no-build", message, "Name the card with --gpu, leave out --backend, or pass --cpu.")
