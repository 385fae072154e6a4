"""The torch builds that the indexes list today, matched with the catalog or, where that is silent, read by Range."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from gpu_setup.binaries import metadata, torch_build
from gpu_setup.binaries.torch_build import TorchBuildInfo
from gpu_setup.cache.store import Store, member_text, metadata_of
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import COMPANIONS, FLAVOUR
from gpu_setup.index.index import Index
from gpu_setup.index.sources import Source
from gpu_setup.model import Backend, Build, Channel, Python
from gpu_setup.model.build import backend_of
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.links import Link
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers
from gpu_setup.text.tables import table

OTHER_VARIANT = "other"
"""The flavour of files such as +cpu.cxx11.abi, which are not ours to choose."""
MAX_NEW_FLAVOURS = 12
_PYTORCH_INDEX: dict[Channel, str] = {"stable": "pytorch", "nightly": "pytorch-nightly"}


@dataclass(frozen=True)
class Candidate:
    """A build, and the torch wheel that a source has of it."""

    build: Build
    link: Link
    source: Source


def _is_named_for_commit(link: Link) -> bool:
    """Before 0.28, torchvision for Windows on Arm could get a suffix such as +df56172 in place of +cpu."""
    is_commit = re.fullmatch(r"[0-9a-f]{7}", link.version.local or "") is not None
    return is_commit and link.project in COMPANIONS and link.filename.endswith("-win_arm64.whl")


def flavour_of(link: Link, source: Source, torch_version: str, platform: str) -> str | None:
    """The flavour of a torch or companion file; None where only its contents can tell."""
    if _is_named_for_commit(link) and source.flavour == "cpu":
        return "cpu"
    if link.version.local:
        # AMD's nightlies append a date.
        is_ours = re.fullmatch(rf"({FLAVOUR.pattern})((a|rc|\.dev)\d+)?", link.version.local)
        return link.version.local if is_ours else OTHER_VARIANT
    if source.flavour and backend_of(source.flavour) == "cuda" and link.filename.endswith("-linux_aarch64.whl"):
        return source.flavour  # before 2.6 the Arm CUDA files had no suffix
    return known.default_flavour(torch_version, platform)


def _guess(version: str, flavour: str, platform: str, publisher: str) -> Build:
    """A build that the catalog lacks, with the targets of its nearest relative until it has been read."""
    build = known.new_build(version, flavour, platform, publisher, "unconfirmed")
    relatives = [b for b in known.builds(platform) if (b.backend, b.per_device) == (build.backend, build.per_device)]
    older = [b for b in relatives if numbers(b.version) <= numbers(version)] or relatives
    if older:
        nearest = max(older, key=lambda b: (b.flavour == flavour, numbers(b.version), b.toolkit))
        build = replace(build, targets=nearest.targets)
    return build if build.backend in ("cuda", "rocm") else replace(build, basis="inferred")


def _candidate(link: Link, source: Source, platform: str) -> Candidate | None:
    version = link.version.public
    flavour = flavour_of(link, source, version, platform)
    if flavour == OTHER_VARIANT or link.version.release < (2,):
        return None
    if source.flavour and flavour != source.flavour:
        return None  # a page also lists the files that lie directly in /whl
    if flavour is None:  # a Linux wheel without a suffix, newer than the catalog: CUDA, as all have been
        flavour = min(recent_flavours("cuda", platform), key=lambda name: (len(name), name))
    elif listed := known.find(version, flavour, platform):
        basis = "inferred" if listed.basis == "unseen" else listed.basis
        return Candidate(replace(listed, pythons=(), basis=basis), link, source)
    has_amds_numbering = flavour.startswith("rocm") and flavour.count(".") > 1 and numbers(flavour[4:]) >= (7, 9)
    publisher = source.publisher or ("amd" if has_amds_numbering else "pytorch")
    return Candidate(_guess(version, flavour, platform, publisher), link, source)


def candidates(
    index: Index, sources: Sequence[Source], python: Python, channel: Channel, wanted: SpecifierSet | None = None
) -> list[Candidate]:
    """One for each build, from the first source that has it. The stable channel leaves out pre-releases."""
    found: dict[str, Candidate] = {}
    listings = parallel(lambda source: index.links(source, "torch", python, wanted), sources, 16)
    for source, links in zip(sources, listings, strict=True):
        for link in links:
            if not link.is_wheel or (link.version.is_prerelease and channel == "stable"):
                continue
            if candidate := _candidate(link, source, python.platform):
                found.setdefault(candidate.build.name, candidate)
    return list(found.values())


def _gpu_maker(backend: Backend, platform: str) -> str | None:
    """The maker who publishes such builds on an index of its own."""
    if backend == "rocm":
        return "amd"
    return "nvidia" if (backend, platform) == ("cuda", "win_arm64") else None


def vendor_sources(
    backend: Backend, flavours: Iterable[str], channel: Channel, mirror: str | None, platform: str
) -> list[Source]:
    """PyTorch's index of each flavour, then the GPU maker's own, which a mirror rules out."""
    publisher = _PYTORCH_INDEX[channel]
    sources = [
        Source(known.index_url(publisher, flavour, mirror) or "", publisher=publisher, flavour=flavour, mirror=mirror)
        for flavour in sorted(set(flavours))
    ]
    if not mirror and (maker := _gpu_maker(backend, platform)):
        rows = [row for row in table("indexes") if row["name"].startswith(maker) and row["channel"] == channel]
        sources += [Source(row["url"], publisher=row["name"]) for row in rows]
    return sources


def pytorch_builds(backend: Backend, platform: str) -> list[Build]:
    """The catalog's builds in flavours that PyTorch's index has or may get, as opposed to AMD's."""
    return [build for build in known.every_build(platform) if build.backend == backend and not build.per_device]


def recent_flavours(backend: Backend, platform: str) -> set[str]:
    """The flavours of the catalog's last three releases, under which a new release is likeliest to appear."""
    builds = pytorch_builds(backend, platform)
    last = sorted({numbers(build.version)[:2] for build in builds})[-3:]
    return {build.flavour for build in builds if numbers(build.version)[:2] in last}


def _flavours_on_page(index: Index, url: str) -> list[str]:
    try:
        page = index.listings.page(url)
    except NetworkError:
        return []  # the flavours' own pages report it
    if page is None:
        return []
    return FLAVOUR.findall(" ".join(set(re.findall(r"(?:cu|rocm)[\d.]+", page.text))))


def new_flavours(index: Index, backend: Backend, platform: str, channel: Channel, mirror: str | None) -> list[str]:
    """Flavours that the catalog lacks, from the index's top page and its page of every torch file."""
    root = known.index_url(_PYTORCH_INDEX[channel], "", mirror)
    pages = parallel(lambda url: _flavours_on_page(index, url), [f"{root}/torch/", f"{root}/"])
    unknown = set().union(*pages) - {build.flavour for build in pytorch_builds(backend, platform)}
    toolkits = {name: Build("", name, platform).toolkit for name in unknown if backend_of(name) == backend}
    oldest = min((Build("", name, platform).toolkit for name in recent_flavours(backend, platform)), default=())
    newer = sorted((name for name, toolkit in toolkits.items() if toolkit > oldest), key=toolkits.__getitem__)
    return newer[-MAX_NEW_FLAVOURS:]


def _read_archive(archive: zipfile.ZipFile) -> TorchBuildInfo | None:
    version_py = member_text(archive, torch_build.VERSION_FILE)
    devices: list[str] = []
    if backend_of(torch_build.flavour(version_py) or "") == "rocm":
        devices = [extra for extra in metadata.parse(metadata_of(archive)).extras if extra.startswith("device-")]
    return torch_build.read(
        lambda name: version_py if name == torch_build.VERSION_FILE else member_text(archive, name),
        (name for name in archive.namelist() if name.startswith(torch_build.ROCBLAS)),
        devices,
    )


def read_wheel(store: Store, link: Link) -> TorchBuildInfo | None:
    """What a torch wheel says of itself, by Range and cached; None where it cannot be read that way."""

    def read() -> TorchBuildInfo | None:
        with store.peek(link) as archive:
            return _read_archive(archive)

    return store.remembered(link, "contents", TorchBuildInfo, read)


def confirm(store: Store, candidate: Candidate) -> Candidate:
    """The candidate with what its wheel says in place of our guess."""
    info = read_wheel(store, candidate.link)
    if not info:
        return candidate
    build = candidate.build
    if not candidate.link.version.local:
        build = replace(build, flavour=info.flavour)
    # PyTorch's wheels for ROCm 7.14 and later do not tell their targets, so those stay a guess.
    if info.targets or build.backend not in ("cuda", "rocm"):
        build = replace(build, targets=info.targets, ptx=info.ptx, basis="read")
    return replace(candidate, build=build)
