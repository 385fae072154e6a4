"""Says why a build was chosen, or why none was."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_setup.catalog import known
from gpu_setup.errors import ResolutionError
from gpu_setup.hardware import nvidia
from gpu_setup.model import COMPANIONS, Build, Machine, Python
from gpu_setup.resolver.fit import Fit, Rejection
from gpu_setup.resolver.rank import Ranking, Wish, rank
from gpu_setup.resolver.select import first_driver, last_driver
from gpu_setup.text import numbers, series

_NEAREST_MISS = ("request", "source", "driver", "python", "os", "gpu")


def oldest_driver(build: Build, wish: Wish) -> str:
    floor = nvidia.driver_floor(build.toolkit, wish.machine.has_windows_drivers)
    return max(floor, first_driver(wish.selection.gpus), key=numbers)


def unlocked(builds: Sequence[Build], wish: Wish) -> Build | None:
    """The build that the newest driver for these cards would allow, if it is newer than today's."""
    if wish.selection.backend != "cuda":
        return None
    newest = replace(wish.selection, driver=last_driver(wish.selection.gpus, wish.machine))
    now, then = rank(builds, wish).fits, rank(builds, replace(wish, selection=newest)).fits
    better = then and (not now or numbers(then[0].build.version) > numbers(now[0].build.version))
    return then[0].build if better else None


def _why_not_newer(chosen: Build, ranking: Ranking, wish: Wish) -> str | None:
    release = numbers(chosen.version)
    unconfirmed = [
        f.build for f in ranking.fits if numbers(f.build.version) > release and f.build.basis == "unconfirmed"
    ]
    if unconfirmed:
        build = unconfirmed[0]
        return (
            f"torch {build.name} is newer, but what it runs on could not be "
            f"read; ask for torch=={build.name} to try it."
        )
    newer = [r for r in ranking.rejected if numbers(r.build.version) > release]
    if not newer:
        return None
    miss = min(newer, key=lambda rejection: _NEAREST_MISS.index(rejection.kind))
    if miss.kind == "gpu" and wish.selection.gpus:
        helpless = "; a driver update will not change that" * (wish.selection.backend == "cuda")
        cards = {gpu.label: None for gpu in wish.selection.gpus}
        return f"No newer release has working code for {series(cards)}{' at once' * (len(cards) > 1)}{helpless}."
    if miss.kind == "driver":
        better = unlocked([rejection.build for rejection in newer], wish)
        if better:
            return f"NVIDIA driver {oldest_driver(better, wish)} or later would unlock torch {better.version}."
    return f"torch {miss.build.name} {miss.reason}."


def why(chosen: Fit, ranking: Ranking, wish: Wish) -> tuple[str, ...]:
    build, selection = chosen.build, wish.selection
    if selection.gpus:
        driver = f" on driver {selection.driver}" if selection.driver == wish.machine.nvidia.version is not None else ""
        lines = [f"The newest build that fits {series(gpu.label for gpu in selection.gpus)}{driver}."]
    elif selection.backend == "cpu":
        lines = ["The newest CPU build that fits."]
    else:
        lines = [f"The newest {wish.flavour or selection.backend} build that fits; no GPU was matched against it."]
    if other := _why_not_newer(build, ranking, wish):
        lines.append(other)
    if build.backend == "cuda" and (wish.machine.nvidia.version is None or selection.driver_too_old):
        lines.append(f"It needs NVIDIA driver {oldest_driver(build, wish)} or later.")
    if build.basis == "unconfirmed":
        lines.append("It is unconfirmed: the wheel does not say what it runs on, so verification decides.")
    lines += [f"Beware: {doubt}." for doubt in chosen.doubts]
    return tuple(lines)


def check_platform(python: Python, machine: Machine, cpu_asked: bool) -> None:
    """Refuses a Python that no torch wheel has ever been made for."""
    if python.bits != 64:
        raise ResolutionError("python-32-bit", "This Python is 32-bit, and torch is not.", "Install a 64-bit Python.")
    if python.musl:
        fix = "Use a glibc system or image, such as python:3.12-slim."
        raise ResolutionError("platform-unsupported", "This Python uses musl (Alpine), and torch needs glibc.", fix)
    if python.implementation != "cpython":
        message = f"torch has no wheel for {python.implementation}."
        raise ResolutionError("python-unsupported", message, "Make the environment with CPython.")
    if python.platform not in known.platforms():
        fix = "Use an x86_64 Python, which Windows emulates." if python.platform == "win_arm64" else ""
        fix = fix or f"Wheels exist for {series(sorted(known.platforms()))}; elsewhere, build torch from source."
        raise ResolutionError("platform-unsupported", f"torch has no wheel for {python.platform}.", fix)
    if (python.platform, machine.platform) == ("macos_x86_64", "macos_arm64") and not cpu_asked:
        raise ResolutionError(
            "python-rosetta",
            "This is an x86_64 Python under Rosetta, which gets neither the Apple GPU nor any torch after 2.2.",
            "Make the environment again with an arm64 Python, from python.org or Homebrew in /opt/homebrew.",
        )


def _pin_refusal(miss: Rejection, builds: Sequence[Build], wish: Wish, subject: str) -> ResolutionError:
    local = next((pin for pin in wish.pins if "+" in str(pin.specifier)), None)
    if local:
        flavour = str(local.specifier).partition("+")[2].partition(",")[0]
        flag = "--cpu" if flavour == "cpu" else f"--backend {flavour}"
        if not any(f"+{flavour}" in found.build.name for found in rank(builds, replace(wish, pins=())).fits):
            message = f"{local} fixes the {flavour} build, which does not serve {subject}."
            return ResolutionError("pin-flavour", message, f"Remove +{flavour} from it, or pass {flag} to mean it.")
    free = [found.build.version for found in rank(builds, replace(wish, pins=())).fits]
    fix = "Loosen or remove that requirement"
    if free:
        fix += f" (torch {min(free, key=numbers)} to {max(free, key=numbers)} have builds that fit)"
    if better := unlocked(builds, wish):
        fix += f", update the NVIDIA driver to {oldest_driver(better, wish)} or later"
    if len({gpu.arch for gpu in wish.selection.gpus}) > 1:
        fix += ", name fewer cards with --gpu"
    fix += ", or pass --cpu." if wish.selection.backend != "cpu" else "."
    message = f"No build satisfies the request and runs on {subject}: torch {miss.build.name} {miss.reason}."
    return ResolutionError("pin-conflict", message, fix)


def refusal(rejected: Sequence[Rejection], wish: Wish, troubles: Sequence[str] = ()) -> ResolutionError:
    """The error for when nothing fits, built on the build that came nearest. `troubles` are the sources'."""
    selection, python = wish.selection, wish.python
    subject = series(gpu.label for gpu in selection.gpus) or f"Python {python.abi} on {python.platform}"
    builds = [rejection.build for rejection in rejected]
    kinds = {rejection.kind: rejection for rejection in reversed(rejected)}
    if miss := kinds.get("source"):
        fix = (
            "Check the network and proxy, or give --mirror URL, or --find-links with a bundle from `gpu-setup download`"
        )
        fix += "; --cpu takes the CPU build." if selection.backend != "cpu" else "."
        if lacking := next((name for name in COMPANIONS if f"lacks {name}" in miss.reason), None):
            fix += f" If you do not need {lacking}, uninstall it and leave it out."
        message = f"No source within reach has a build for {subject}: torch {miss.build.name} fits, but {miss.reason}."
        return ResolutionError("no-source", message, fix, "\n".join(troubles))
    if miss := kinds.get("request"):
        return _pin_refusal(miss, builds, wish, subject)
    if miss := kinds.get("python"):
        abis = sorted({a for r in rejected if r.kind == "python" for a in r.build.pythons if "t" not in a}, key=numbers)
        message = f"No torch build for {subject} has a wheel for Python {python.abi}."
        if "os" not in kinds or not any(python.abi in r.build.pythons for r in rejected if r.kind == "os"):
            if not selection.gpus:
                message = f"torch has no wheel for {subject}."
            fix = f"Make the environment with Python {abis[0]} to {abis[-1]}."
            return ResolutionError("python-unsupported", message, fix)
    if miss := kinds.get("os") or kinds.get("driver"):
        oldest = [r for r in rejected if r.kind == miss.kind][-1]
        message = f"No build suits this system: even torch {oldest.build.name} {oldest.reason}."
        return ResolutionError("platform-unsupported", message, "Upgrade the system, or use a newer container image.")
    message = f"No {wish.flavour or selection.backend} build runs on {subject}."
    return ResolutionError("no-build", message, "Name the card with --gpu, leave out --backend, or pass --cpu.")
