"""The same file on another source, for a link whose own host is ruled out by --mirror, or may be blocked."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpu_setup.index import vendors
from gpu_setup.index.sources import Locked, Source
from gpu_setup.net.failures import host_of
from gpu_setup.net.links import Link


def _copy_among(offered: Iterable[Link], link: Link) -> Link | None:
    for other in offered:
        if other.filename == link.filename and (None in (link.sha256, other.sha256) or other.sha256 == link.sha256):
            return replace(link, urls=other.urls, sha256=link.sha256 or other.sha256, has_metadata=other.has_metadata)
    return None


def _leads_away(link: Link, source: Source) -> bool:
    """PyTorch's pages link to other hosts for Intel's and NVIDIA's packages, and so do copies of those pages."""
    is_pytorchs = not source.mirror and vendors.is_vendor_index(link.urls[0])
    return link.path is None and host_of(link.urls[0]) != host_of(source.url) and not is_pytorchs


def of_page(links: Sequence[Link], source: Source, on_users_sources: Callable[[], list[Link]]) -> list[Link]:
    """The links of a vendor's or mirror's page. The user's own copy is taken in place of one that leads away."""
    found = []
    for link in links:
        if not _leads_away(link, source):
            found.append(link)
        elif copy := _copy_among(on_users_sources(), link):
            found.append(copy)
        elif not (source.mirror and vendors.is_vendors(link.urls[0])):
            found.append(link)
    return found


def of_lock(
    link: Link, lock: Locked, mirror: str, users: Sequence[Source], listed: Callable[[Source], list[Link]]
) -> Link:
    """A lock's file, from anywhere but a vendor's host. Its hash vouches for the copy."""
    address = link.urls[0]
    if not vendors.is_vendors(address) or address.startswith(mirror):
        return link
    path = vendors.path_below_pytorch(address)
    flavours = [posixpath.dirname(path or "").strip("/"), *(other.version.local for other in lock.links)]
    on_mirror = [
        Source(f"{mirror}/{name}", publisher="pytorch", mirror=mirror) for name in dict.fromkeys(flavours) if name
    ]
    for source in (*on_mirror, *users):
        if copy := _copy_among(listed(source), link):
            return copy
    if path is None:
        raise vendors.ruled_out_by_mirror(lock.name, address)
    return replace(link, urls=(vendors.mirrored(address, mirror),))
