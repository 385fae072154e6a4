"""The releases of a package that this Python can install, with their dates where an index tells them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.index.index import Index
from gpu_setup.index.sources import Source
from gpu_setup.inputs.request import Request
from gpu_setup.model import Python
from gpu_setup.net.links import Link
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build import source_order


@dataclass(frozen=True)
class Release:
    version: Version
    """Without a flavour."""
    wheel: Link | None
    day: str
    """Such as "2023-06-29"; empty if it is not known."""


def public(version: str) -> Version:
    try:
        return Version(Version(version).public)
    except InvalidVersion:
        return Version("0")


def ever_further(count: int) -> Iterator[int]:
    """1, 2, 4 and so on, and at last `count` itself."""
    step = 1
    while step < count:
        yield step
        step *= 2
    if count:
        yield count


def current_on(day: str, releases: Sequence[Release]) -> Release | None:
    """The newest of that day. If that has no wheel for this Python, the first later one that has."""
    usable = [release for release in releases if release.wheel] or releases
    dated = [release for release in usable if release.day] if day else []
    return next((release for release in reversed(dated) if release.day <= day), dated[0] if dated else None)


@dataclass(frozen=True)
class History:
    index: Index
    python: Python
    torch_sources: Sequence[Source]

    def of(self, name: str) -> list[Release]:
        """Oldest first, and no pre-release unless it has nothing else."""
        links = self.index.listed(name, self.python)
        for source in self.torch_sources if name in TORCH_AND_COMPANIONS else ():
            links += self.index.links(source, name, self.python)
        by_version: dict[Version, list[Link]] = defaultdict(list)
        for link in [link for link in links if not link.version.is_prerelease] or links:
            by_version[Version(link.version.public)].append(link)
        return [
            Release(
                version,
                next((link for link in files if link.is_wheel), None),
                min((link.uploaded[:10] for link in files if link.uploaded), default=""),
            )
            for version, files in sorted(by_version.items())
        ]

    def wheels_of(self, name: str) -> list[Release]:
        return [release for release in self.of(name) if release.wheel]

    def day_of(self, name: str, version: str) -> str:
        return next((release.day for release in self.of(name) if release.version == public(version)), "")


def history_for(resolution: Resolution, request: Request, index: Index) -> History:
    """A flavour of torch has only the releases of a year or two. The CPU's has them all."""
    python = resolution.target.python
    of_cpu = source_order.vendor_sources("cpu", ["cpu"], request, resolution.mirror, python.platform)
    return History(index, python, list(filter(None, (resolution.source, *([] if request.sources.lock else of_cpu)))))
