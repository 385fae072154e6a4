"""A distribution's METADATA."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement


def applies(requirement: Requirement, markers: Mapping[str, str], extras: Iterable[str] = ()) -> bool:
    """Whether the requirement's marker holds on this platform, with these extras."""
    marker = requirement.marker
    return marker is None or any(marker.evaluate({**markers, "extra": extra}) for extra in ("", *extras))


def without_marker(requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}" + (f" @ {requirement.url}" if requirement.url else str(requirement.specifier))


@dataclass(frozen=True)
class Metadata:
    name: str | None
    requires_python: str | None
    requires: tuple[Requirement, ...]
    extras: tuple[str, ...]

    def requirements(self, markers: Mapping[str, str], extras: Iterable[str] = ()) -> list[Requirement]:
        """Those that apply on this platform, with these extras."""
        extras = tuple(extras)
        return [requirement for requirement in self.requires if applies(requirement, markers, extras)]

    def has_extra(self, extra: str, markers: Mapping[str, str]) -> bool:
        """Whether asking for the extra adds anything on this platform."""
        return len(self.requirements(markers, [extra])) > len(self.requirements(markers))


def parse(text: str) -> Metadata:
    fields, _ = parse_email(text)
    requires = []
    for line in fields.get("requires_dist", ()):
        with contextlib.suppress(InvalidRequirement):  # installers reject or skip these too
            requires.append(Requirement(line))
    extras = tuple(fields.get("provides_extra", ()))
    return Metadata(fields.get("name"), fields.get("requires_python"), tuple(requires), extras)
