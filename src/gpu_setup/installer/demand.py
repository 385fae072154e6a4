"""Sorts a request into what decides the torch build and what is left to the engine."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from gpu_setup import files
from gpu_setup.environment import packages
from gpu_setup.environment.requirements import Line, Request
from gpu_setup.errors import ResolutionError
from gpu_setup.model import COMPANIONS, FAMILY
from gpu_setup.net.links import Link
from gpu_setup.resolver.rank import Pin

_FAMILY_FILE = re.compile(r"(^|[/\\])torch(vision|audio)?-\d[^/\\]*\.whl")


@dataclass
class Demand:
    pins: list[Pin] = field(default_factory=list)
    extras: dict[str, set[str]] = field(default_factory=lambda: {"torch": set()})
    """torch and each companion asked for, with its extras."""
    others: list[Line] = field(default_factory=list)
    limits: list[Line] = field(default_factory=list)
    """Constraints on everything but torch and its companions."""
    hashed: dict[str, Line] = field(default_factory=dict)
    set_aside: list[Line] = field(default_factory=list)
    """Pins of the vendor packages of whichever build the file was frozen from."""

    @property
    def companions(self) -> set[str]:
        return set(self.extras) & set(COMPANIONS)

    def specifier(self, project: str) -> SpecifierSet:
        parts = [pin.specifier for pin in self.pins if pin.project == project]
        parts += [
            line.requirement.specifier
            for line in self.others + self.limits
            if line.requirement and line.name == project
        ]
        return SpecifierSet(",".join(filter(None, map(str, parts))))

    def admits(self, link: Link) -> bool:
        """Whether the file has a hash that the request pins for its version, if it pins any."""
        line = self.hashed.get(link.project)
        if not (line and line.requirement and line.requirement.specifier.contains(link.version, prereleases=True)):
            return True
        return f"sha256:{link.sha256 or (link.path and files.sha256(link.path))}" in line.hashes


def _is_exact(line: Line) -> bool:
    return bool(line.requirement) and "==" in line.text.partition(";")[0]


def _comes_with_torch(name: str) -> bool:
    return packages.is_gpu_runtime(name) or (packages.is_vendor_name(name) and not re.match("nvidia-|intel-", name))


def sort(request: Request, markers: Mapping[str, str]) -> Demand:
    demand = Demand()
    lines = [(line, True) for line in request.wanted] + [(line, False) for line in request.constraints]
    lines = [
        (line, wanted) for line, wanted in lines if not line.requirement or packages.active([line.requirement], markers)
    ]
    frozen = {line.origin.rpartition(", line ")[0] for line, _ in lines if line.name == "torch" and _is_exact(line)} - {
        ""
    }
    for line, wanted in lines:
        name = line.name or ""
        if line.is_direct and (name in FAMILY or _FAMILY_FILE.search(line.text)):
            message = (
                f"{line.origin} names one particular file of torch or a companion, so there is no build to choose."
            )
            raise ResolutionError("pin-flavour", message, "Give a version instead, and its folder with --find-links.")
        if line.hashes and name:
            demand.hashed[name] = line
        if name in FAMILY and line.requirement:
            if line.requirement.specifier:
                demand.pins.append(Pin(name, line.requirement.specifier, line.origin))
            if wanted:
                demand.extras.setdefault(name, set()).update(line.requirement.extras)
        elif line.origin.rpartition(", line ")[0] in frozen and _is_exact(line) and _comes_with_torch(name):
            demand.set_aside.append(line)
        elif name != "gpu-setup-env":  # `pip freeze` lists our generated package, which no index has
            (demand.others if wanted else demand.limits).append(line)
    return demand
