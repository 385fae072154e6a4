"""Orders the builds that suit a machine, a Python and a request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpu_setup.catalog import known
from gpu_setup.hardware import nvidia
from gpu_setup.model import Build, Machine, Python
from gpu_setup.resolver import fit
from gpu_setup.resolver.fit import Fit, Rejection
from gpu_setup.resolver.select import Selection
from gpu_setup.text import numbers


@dataclass(frozen=True)
class Pin:
    """A limit on torch or a companion, and who set it."""

    project: str
    specifier: SpecifierSet
    origin: str

    def __str__(self) -> str:
        return f"{self.project}{self.specifier} ({self.origin})"


@dataclass(frozen=True)
class Wish:
    """Everything that decides which builds fit."""

    machine: Machine
    selection: Selection
    python: Python
    pins: tuple[Pin, ...] = ()
    flavour: str | None = None


@dataclass(frozen=True)
class Ranking:
    fits: tuple[Fit, ...]
    """Best first."""
    rejected: tuple[Rejection, ...]
    """Newest first."""


def serves(build: Build, backend: str) -> bool:
    return build.backend == backend or (backend, build.backend) == ("cpu", "mps")


def is_flavour(build: Build, flavour: str) -> bool:
    """`rocm10.2` also takes AMD's `rocm10.2.0`."""
    return f"{build.flavour}.".startswith(f"{flavour}.")


def broken_pin(build: Build, pins: Sequence[Pin]) -> Pin | None:
    suffix = build.name.removeprefix(build.version)
    for pin in pins:
        versions = [build.version] if pin.project == "torch" else known.companion_versions(pin.project, build)
        if any(pin.specifier.contains(version + suffix, prereleases=True) for version in versions):
            continue
        # The catalog cannot speak for companions newer than itself, or for AMD's own numbering. The index will.
        wanted = [numbers(version) for version in re.findall(r"\d[\d.]*", str(pin.specifier).partition("+")[0])]
        if pin.project != "torch" and any(
            (len(v) > 3 and v[:3] in map(numbers, versions))
            or (
                not known.is_known_companion(pin.project, v[:3])
                and not known.find(build.version, "cpu", build.platform)
            )
            for v in wanted
        ):
            continue
        return pin
    return None


def judge(build: Build, wish: Wish) -> Fit | Rejection:
    verdict = fit.check(build, wish.selection.gpus, wish.selection.driver, wish.machine, wish.python)
    if isinstance(verdict, Rejection):
        return verdict
    if wish.flavour and not is_flavour(build, wish.flavour):
        return Rejection(build, "request", f"is not the {wish.flavour} build that --backend asks for")
    if pin := broken_pin(build, wish.pins):
        return Rejection(build, "request", f"is ruled out by {pin}")
    return verdict


def _merit(found: Fit, wish: Wish) -> tuple[object, ...]:
    build, driver, machine = found.build, wish.selection.driver, wish.machine
    supported = (
        build.backend != "cuda"
        or driver is None
        or numbers(driver)
        >= numbers(nvidia.own_driver(build.toolkit, machine.has_windows_drivers))[: len(numbers(driver))]
    )
    return (
        build.basis != "unconfirmed",
        numbers(build.version)[:2],
        not found.doubts,
        not found.override,
        build.per_device and machine.wsl,
        Version(build.version),
        supported,
        build.per_device,
        build.toolkit,
    )


def rank(builds: Sequence[Build], wish: Wish) -> Ranking:
    verdicts = [judge(build, wish) for build in builds if serves(build, wish.selection.backend)]
    fits = sorted((v for v in verdicts if isinstance(v, Fit)), key=lambda found: _merit(found, wish), reverse=True)
    return Ranking(tuple(fits), newest_first([v for v in verdicts if isinstance(v, Rejection)]))


def newest_first(rejected: Sequence[Rejection]) -> tuple[Rejection, ...]:
    return tuple(sorted(rejected, key=lambda r: (Version(r.build.version), r.build.toolkit), reverse=True))
