"""Orders the builds that suit a machine, a Python and a request."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from gpu_setup.catalog import known
from gpu_setup.hardware import nvidia
from gpu_setup.model import Backend, Build
from gpu_setup.selection import fit
from gpu_setup.selection.constraints import BuildConstraints, Pin
from gpu_setup.selection.drivers import last_driver, oldest_driver
from gpu_setup.selection.fit import Fit
from gpu_setup.selection.reasons import Rejection
from gpu_setup.text import numbers


@dataclass(frozen=True)
class Ranking:
    fits: tuple[Fit, ...] = ()
    """Best first."""
    rejected: tuple[Rejection, ...] = ()
    """Newest first."""


@dataclass(frozen=True)
class DriverUpgrade:
    driver: str
    unlocks: Build


def serves(build: Build, backend: Backend) -> bool:
    return build.backend == backend or (backend, build.backend) == ("cpu", "mps")


def is_flavour(build: Build, flavour: str) -> bool:
    """`rocm10.2` also takes AMD's `rocm10.2.0`."""
    return f"{build.flavour}.".startswith(f"{flavour}.")


def _allows(pin: Pin, build: Build) -> bool:
    if pin.project == "torch":
        return pin.specifier.contains(build.label, prereleases=True)
    versions = known.companion_versions(pin.project, build)
    if any(pin.specifier.contains(version + build.suffix, prereleases=True) for version in versions):
        return True
    # The catalog cannot speak for AMD's four-part versions, or for companions newer than itself. The index will.
    release_is_unknown = not known.find(build.version, "cpu", build.platform)
    for named in (numbers(clause.version) for clause in pin.specifier):
        if len(named) > 3 and named[:3] in map(numbers, versions):
            return True
        if release_is_unknown and not known.is_known_companion(pin.project, named[:3]):
            return True
    return False


def broken_pin(build: Build, pins: Iterable[Pin]) -> Pin | None:
    return next((pin for pin in pins if not _allows(pin, build)), None)


def judge(build: Build, constraints: BuildConstraints) -> Fit | Rejection:
    selection = constraints.selection
    verdict = fit.check(build, selection.gpus, selection.driver, constraints.machine, constraints.python)
    if isinstance(verdict, Rejection):
        return verdict
    if constraints.flavour and not is_flavour(build, constraints.flavour):
        return Rejection(build, "other-flavour", constraints.flavour)
    if pin := broken_pin(build, constraints.pins):
        return Rejection(build, "ruled-out-by-pin", str(pin))
    return verdict


def _driver_supports_whole_toolkit(build: Build, constraints: BuildConstraints) -> bool:
    driver = constraints.selection.driver
    if build.backend != "cuda" or driver is None:
        return True
    return not fit.is_older(driver, nvidia.own_driver(build.toolkit, constraints.machine.driver_system))


def _merit(candidate: Fit, constraints: BuildConstraints) -> tuple[object, ...]:
    """The whole policy for choosing among builds that fit: higher is better, and an earlier entry beats the rest."""
    build = candidate.build
    is_fully_supported = _driver_supports_whole_toolkit(build, constraints)
    return (
        build.basis != "unconfirmed",
        numbers(build.version)[:2],
        not candidate.doubts,
        not candidate.override,
        build.per_device and constraints.machine.wsl,
        Version(build.version),
        is_fully_supported,
        build.per_device,
        # The newest toolkit that the driver supports in full, else the one nearest to the driver.
        build.toolkit if is_fully_supported else tuple(-number for number in build.toolkit),
    )


def best_of_each_release(builds: Sequence[Build]) -> list[Build]:
    """`builds` are best first."""
    return list({build.version: build for build in reversed(builds)}.values())


def newest_first(rejected: Iterable[Rejection]) -> tuple[Rejection, ...]:
    return tuple(sorted(rejected, key=lambda r: (Version(r.build.version), r.build.toolkit), reverse=True))


def rank(builds: Sequence[Build], constraints: BuildConstraints) -> Ranking:
    verdicts = [judge(build, constraints) for build in builds if serves(build, constraints.selection.backend)]
    fits = [verdict for verdict in verdicts if isinstance(verdict, Fit)]
    fits.sort(key=lambda candidate: _merit(candidate, constraints), reverse=True)
    return Ranking(tuple(fits), newest_first(verdict for verdict in verdicts if isinstance(verdict, Rejection)))


def driver_upgrade(builds: Sequence[Build], constraints: BuildConstraints) -> DriverUpgrade | None:
    """What the newest driver for these cards would allow, if that is a newer torch than today's does."""
    selection, machine = constraints.selection, constraints.machine
    if selection.backend != "cuda":
        return None
    upgraded = replace(constraints, selection=replace(selection, driver=last_driver(selection.gpus, machine)))
    now, then = rank(builds, constraints).fits, rank(builds, upgraded).fits
    if not then or (now and numbers(then[0].build.version) <= numbers(now[0].build.version)):
        return None
    return DriverUpgrade(oldest_driver(then[0].build, selection.gpus, machine), then[0].build)
