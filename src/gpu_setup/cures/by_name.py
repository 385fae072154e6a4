"""Finds the nearest release of a package that has a missing module or name."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from packaging.version import Version

from gpu_setup.cache.store import Store
from gpu_setup.cures.releases import Release, current_on, ever_further
from gpu_setup.cures.signs import signs

_MOST_PROBES = 12
"""Wheels to read in search of one that has it. Finding the edge then takes a few more."""


@dataclass(frozen=True)
class Edge:
    """Two neighbouring releases, of which one has it."""

    having: Release
    lacking: Version

    @property
    def was_dropped(self) -> bool:
        return self.having.version < self.lacking

    @property
    def specifier(self) -> str:
        return f"<{self.lacking}" if self.was_dropped else f">={self.having.version}"


def _probes(failing: int, count: int, anchor: int | None) -> list[int]:
    """The importer's own day is likeliest. Then the neighbour below, the newest, and ever further both ways."""
    below = [failing - step for step in ever_further(failing)]
    above = [failing + step for step in ever_further(max(count - 1 - failing, 0))]
    likeliest = [] if anchor is None else [anchor]
    return [place for place in dict.fromkeys([*likeliest, *below[:1], *above[-1:], *below, *above]) if place != failing]


def _narrowed(having: int, lacking: int, has: Callable[[int], bool]) -> tuple[int, int]:
    while abs(having - lacking) > 1:
        middle = (having + lacking) // 2
        having, lacking = (middle, lacking) if has(middle) else (having, middle)
    return having, lacking


def find_edge(
    store: Store, releases: Sequence[Release], failing: Version, module: str, name: str, importers_day: str
) -> Edge | None:
    """`releases` have wheels, and `failing` need not be among them."""
    versions = [release.version for release in releases]
    place = bisect_left(versions, failing)
    listed: list[Release | None] = list(releases)
    if failing not in versions:
        listed.insert(place, None)

    @cache
    def signs_at(number: int) -> frozenset[str]:
        release = listed[number]
        return signs(store, release.wheel, module, name) if release and release.wheel else frozenset()

    def has(number: int) -> bool:
        """A sign that the failing release shows too means nothing."""
        return bool(signs_at(number) - signs_at(place))

    anchor = current_on(importers_day, releases)
    probes = _probes(place, len(listed), listed.index(anchor) if anchor else None)
    found = next(filter(has, islice(probes, _MOST_PROBES)), None)
    if found is None:
        return None
    having, lacking = (listed[number] for number in _narrowed(found, place, has))
    return Edge(having, lacking.version if lacking else failing) if having else None
