"""A distribution's METADATA."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from packaging.markers import Marker
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name


class MeaninglessMarker(ValueError):
    pass


def holds(marker: Marker, markers: Mapping[str, str]) -> bool:
    """Raises MeaninglessMarker for one that parses and cannot be evaluated, such as `python_version ~= "3"`."""
    try:
        return marker.evaluate(dict(markers))
    except (ValueError, KeyError):
        raise MeaninglessMarker(f"the marker `{marker}` cannot be evaluated") from None


def applies(requirement: Requirement, markers: Mapping[str, str], extras: Collection[str] = ()) -> bool:
    """Whether the requirement's marker holds on this platform, with these extras. A meaningless one does not."""
    marker = requirement.marker
    if marker is None:
        return True
    # Evaluating is slow, and cuda-toolkit has dozens of requirements for a dozen extras.
    words = canonicalize_name(str(marker)) if extras else ""
    named = [extra for extra in extras if canonicalize_name(extra) in words]
    try:
        return any(holds(marker, {**markers, "extra": extra}) for extra in ("", *named))
    except MeaninglessMarker:
        return False


def with_extras(name: str, extras: Collection[str]) -> str:
    return f"{name}[{','.join(sorted(extras))}]" if extras else name


def without_marker(requirement: Requirement) -> str:
    source = f" @ {requirement.url}" if requirement.url else str(requirement.specifier)
    return with_extras(requirement.name, requirement.extras) + source


@dataclass(frozen=True)
class Metadata:
    name: str | None
    requires_python: str | None
    requires: tuple[Requirement, ...]
    extras: tuple[str, ...]

    def requirements(self, markers: Mapping[str, str], extras: Collection[str] = ()) -> list[Requirement]:
        """Those that apply on this platform, with these extras."""
        return [found for found in self.requires if applies(found, markers, extras)]

    def has_extra(self, extra: str, markers: Mapping[str, str]) -> bool:
        """Whether asking for the extra adds anything on this platform."""
        return self.requirements(markers, [extra]) != self.requirements(markers)

    @property
    def of_extras(self) -> list[str]:
        """The requirements that depend on an extra, with their markers."""
        return [str(found) for found in self.requires if "extra" in str(found.marker)]


def parse(text: str) -> Metadata:
    fields, _ = parse_email(text.partition("\n\n")[0])  # the description is most of it
    requires = []
    for line in fields.get("requires_dist", ()):
        with contextlib.suppress(InvalidRequirement):  # installers reject or skip these too
            requires.append(Requirement(line))
    extras = tuple(fields.get("provides_extra", ()))
    return Metadata(fields.get("name"), fields.get("requires_python"), tuple(requires), extras)
