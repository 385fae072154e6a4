"""A distribution's METADATA."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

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
    _applying: dict[object, list[Requirement]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def requirements(self, markers: Mapping[str, str], extras: Iterable[str] = ()) -> list[Requirement]:
        """Those that apply on this platform, with these extras."""
        extras = frozenset(extras)
        key = (extras, *markers.items())
        if key not in self._applying:
            self._applying[key] = [found for found in self.requires if applies(found, markers, extras)]
        return list(self._applying[key])

    def has_extra(self, extra: str, markers: Mapping[str, str]) -> bool:
        """Whether asking for the extra adds anything on this platform."""
        name = canonicalize_name(extra)
        named = (requirement for requirement, words in self._marked if name in words)
        return any(applies(found, markers, [extra]) and not applies(found, markers) for found in named)

    @property
    def of_extras(self) -> list[str]:
        """The requirements that depend on an extra, with their markers."""
        return [str(found) for found, words in self._marked if "extra" in words]

    @cached_property
    def _marked(self) -> list[tuple[Requirement, str]]:
        return [(found, canonicalize_name(str(found.marker))) for found in self.requires if found.marker]


def parse(text: str) -> Metadata:
    fields, _ = parse_email(text.partition("\n\n")[0])  # the description is most of it
    requires = []
    for line in fields.get("requires_dist", ()):
        with contextlib.suppress(InvalidRequirement):  # installers reject or skip these too
            requires.append(Requirement(line))
    extras = tuple(fields.get("provides_extra", ()))
    return Metadata(fields.get("name"), fields.get("requires_python"), tuple(requires), extras)
