"""The error for when no build fits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpu_setup.catalog import known
from gpu_setup.catalog.packages import COMPANIONS
from gpu_setup.model import Build
from gpu_setup.model.errors import ResolutionError
from gpu_setup.selection import pin_refusal, wording
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.rank import rank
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
        fix = f"Wheels exist for {series(sorted(known.platforms()))}; elsewhere, build torch from source."
        raise ResolutionError("platform-unsupported", f"torch has no wheel for {python.platform}.", fix)
    if (python.platform, target.machine.platform) == ("macos_x86_64", "macos_arm64") and target.backend != "cpu":
        raise ResolutionError(
            "python-rosetta",
            "This is an x86_64 Python under Rosetta, which gets neither the Apple GPU nor any torch after 2.2.",
            "Make the environment again with an arm64 Python, from python.org or Homebrew in /opt/homebrew.",
        )


def _unpublished(project: str, build: Build) -> ResolutionError:
    fix = f"Leave out {project}"
    fix += ", or use an x64 Python, which Windows emulates." if build.platform == "win_arm64" else "."
    return ResolutionError("no-wheel", f"{project} is not published for torch {build.name} on {build.platform}.", fix)


def check_companions(build: Build, companions: Iterable[str]) -> None:
    """For an answer from the catalog alone. Otherwise the sources say what exists."""
    for project in companions:
        if known.is_unpublished(project, build):
            raise _unpublished(project, build)


def _no_source(
    rejected: Sequence[Rejection], constraints: BuildConstraints, failures: Sequence[str]
) -> ResolutionError:
    # A build that was found but lacks a file says more than the many that were not found at all.
    nearest = next((rejection for rejection in rejected if rejection.kind != "not-listed"), rejected[0])
    if known.is_unpublished(nearest.package, nearest.build):
        return _unpublished(nearest.package, nearest.build)
    fix = "Check the network and proxy, or give --mirror URL, or --find-links with a bundle from `gpu-setup download`"
    fix += "." if constraints.selection.backend == "cpu" else "; --cpu takes the CPU build."
    if nearest.build.index.startswith("nvidia"):
        fix += f" NVIDIA publishes it at {known.index_url(nearest.build.index, '')}, which --mirror rules out."
    if nearest.package in COMPANIONS:
        fix += f" If you do not need {nearest.package}, leave it out, and uninstall it if it is there."
    message = (
        f"No source has a build for {wording.subject(constraints)}: "
        f"torch {nearest.build.name} fits, but {wording.rejection(nearest)}."
    )
    return ResolutionError("no-source", message, fix, "\n".join(failures))


def _no_wheel_for_python(rejected: Sequence[Rejection], constraints: BuildConstraints) -> ResolutionError:
    pythons = sorted({abi for rejection in rejected for abi in rejection.build.pythons if "t" not in abi}, key=numbers)
    if constraints.selection.gpus:
        message = f"No torch build for {wording.subject(constraints)} has a wheel for Python {constraints.python.abi}."
    else:
        message = f"torch has no wheel for {wording.subject(constraints)}."
    return ResolutionError(
        "python-unsupported", message, f"Make the environment with Python {pythons[0]} to {pythons[-1]}."
    )


def _older_python_would_do(rejected: Sequence[Rejection], constraints: BuildConstraints) -> ResolutionError | None:
    """The builds that have this Python are too new for the system, and those that run on it are too old for it."""
    builds = {rejection.build.name: rejection.build for rejection in rejected}
    fits = rank([replace(build, pythons=()) for build in builds.values()], constraints).fits
    if not fits:
        return None
    last, python = builds[fits[0].build.name], constraints.python
    pythons = sorted((abi for abi in last.pythons if "t" not in abi), key=numbers)
    system = f"{'macOS' if constraints.machine.os == 'macos' else 'glibc'} {python.os_version}"
    message = f"torch {last.version} is the last that suits {system}, and it has no wheel for Python {python.abi}."
    fix = f"Make the environment with Python {pythons[0]} to {pythons[-1]}, or upgrade the system."
    return ResolutionError("python-unsupported", message, fix)


def refusal(
    rejected: Sequence[Rejection], constraints: BuildConstraints, failures: Sequence[str] = ()
) -> ResolutionError:
    """Built on the build that came nearest. `failures` are those of the sources."""

    def of(category: RejectionCategory) -> list[Rejection]:
        return [rejection for rejection in rejected if rejection.category == category]

    if of("source"):
        return _no_source(of("source"), constraints, failures)
    if of("request"):
        return pin_refusal.explain(rejected, constraints, failures)
    only_system_is_in_the_way = any(constraints.python.abi in rejection.build.pythons for rejection in of("os"))
    if of("python") and not only_system_is_in_the_way:
        return _no_wheel_for_python(of("python"), constraints)
    if of("os") and (error := _older_python_would_do(of("python"), constraints)):
        return error
    if too_new := of("os") or of("driver"):
        oldest = too_new[-1]
        message = f"No build suits this system: even torch {oldest.build.name} {wording.rejection(oldest)}."
        return ResolutionError("platform-unsupported", message, "Upgrade the system, or use a newer container image.")
    makers_builds = [build for build in known.builds(constraints.python.platform) if not build.is_from_pytorch]
    if not rejected and (elsewhere := rank(makers_builds, constraints).fits):
        build = elsewhere[0].build
        message = f"torch {build.name} fits, but a mirror stands only for PyTorch's index."
        return ResolutionError("no-source", message, f"Leave out --mirror, to use {known.index_url(build.index, '')}")
    message = f"No {constraints.flavour or constraints.selection.backend} build runs on {wording.subject(constraints)}."
    return ResolutionError("no-build", message, "Name the card with --gpu, leave out --backend, or pass --cpu.")
