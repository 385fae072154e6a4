"""Which sources are asked for a build's files, and in what order."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpu_setup.catalog import live
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, is_vendor_index_only
from gpu_setup.index.index import Index
from gpu_setup.index.sources import Source
from gpu_setup.inputs.request import Request
from gpu_setup.model import Backend, Build
from gpu_setup.net.links import local_path


def vendor_sources(
    backend: Backend, flavours: Iterable[str], request: Request, mirror: str | None, platform: str
) -> list[Source]:
    sources = live.vendor_sources(backend, flavours, request.channel, mirror, platform)
    if request.sources.offline:
        return [source for source in sources if local_path(source.url)]
    return sources


def find_links_sources(request: Request) -> list[Source]:
    return [Source(url, flat=True) for url in request.find_links]


@dataclass(frozen=True)
class SourceOrder:
    build: Build
    own: tuple[Source, ...]
    """The build's own index, and the find-links locations."""
    index: Index

    @property
    def of_vendor(self) -> tuple[Source, ...]:
        """The own ones, without an index that is merely the user's."""
        return tuple(source for source in self.own if source.publisher or source.flat)

    def of(self, project: str) -> list[Source]:
        if is_vendor_index_only(project, self.build):
            return list(self.own)
        if self.build.backend == "cuda" and project not in TORCH_AND_COMPANIONS:
            return [*self.index.user_sources(), *self.own]  # the same files, and the user's mirror is nearer
        return [*self.own, *self.index.user_sources()]


def for_build(
    build: Build, torch_source: Source | None, request: Request, mirror: str | None, index: Index
) -> SourceOrder:
    """`torch_source` is where its torch comes from; None for the installed one."""
    if request.sources.lock:
        return SourceOrder(build, tuple(index.user_sources()), index)
    sources = find_links_sources(request)
    if torch_source is None or torch_source in sources:
        for source in vendor_sources(build.backend, [build.flavour], request, mirror, build.platform):
            if (source.publisher or "").startswith("amd") == build.per_device:
                sources.append(source)
    else:
        sources.append(torch_source)
    sources += [Source(url, flat=True) for url in request.sources.find_links]
    return SourceOrder(build, tuple(dict.fromkeys(sources)), index)
