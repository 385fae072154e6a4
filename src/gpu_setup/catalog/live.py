"""What the indexes offer today, matched with the catalog or, where that is silent, read from the wheel."""

import json
import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace

from gpu_setup import serial
from gpu_setup.catalog import contents, known, tags
from gpu_setup.errors import NetworkError
from gpu_setup.model import Build, Python
from gpu_setup.net import store
from gpu_setup.net.links import Link
from gpu_setup.net.listing import Listings, Source
from gpu_setup.net.remote_zip import NoRange
from gpu_setup.tables import table
from gpu_setup.tasks import parallel
from gpu_setup.text import numbers

FLAVOUR = re.compile(r"cpu|xpu|cu\d{3,4}|rocm\d+(?:\.\d+)+")
MAX_NEW_FLAVOURS = 12


@dataclass(frozen=True)
class Offer:
    build: Build
    link: Link
    source: Source


def flavour_of(link: Link, source: Source, torch_version: str, platform: str) -> str | None:
    """The flavour of a torch or companion file; None where only its contents can tell."""
    if link.version.local:
        # AMD's nightlies append a date; variants such as cpu.cxx11.abi are not ours to choose.
        found = re.fullmatch(rf"({FLAVOUR.pattern})((a|rc|\.dev)\d+)?", link.version.local)
        return link.version.local if found else "other"
    if source.flavour and source.flavour.startswith("cu") and link.filename.endswith("-linux_aarch64.whl"):
        return source.flavour  # before 2.6 the Arm CUDA files had no suffix
    return known.default_flavour(torch_version, platform)


def _guess(version: str, flavour: str, platform: str, index: str) -> Build:
    """A build that the catalog lacks, with the targets of its nearest relative until it has been read."""
    build = known.new_build(version, flavour, platform, index, "unconfirmed")
    kin = [b for b in known.builds(platform) if (b.backend, b.per_device) == (build.backend, build.per_device)]
    older = [b for b in kin if numbers(b.version) <= numbers(version)] or kin
    nearest = max(older, key=lambda b: (b.flavour == flavour, numbers(b.version), b.toolkit), default=None)
    needs_reading = build.backend in ("cuda", "rocm")
    return replace(
        build, targets=nearest.targets if nearest else (), basis=build.basis if needs_reading else "inferred"
    )


def _offer(link: Link, source: Source, platform: str) -> Offer | None:
    version = link.version.public
    flavour = flavour_of(link, source, version, platform)
    if flavour == "other" or link.version.release < (2,) or (source.flavour and flavour != source.flavour):
        return None  # a page also lists the files that lie directly in /whl
    if flavour is None:  # a Linux wheel without a suffix, newer than the catalog: CUDA, as all have been
        flavour = min(recent_flavours("cuda", platform), key=lambda name: (len(name), name))
    elif listed := known.find(version, flavour, platform):
        return Offer(replace(listed, pythons=(), basis=listed.basis.replace("unseen", "inferred")), link, source)
    amd_numbering = flavour.startswith("rocm") and flavour.count(".") > 1 and numbers(flavour[4:]) >= (7, 9)
    index = source.publisher or ("amd" if amd_numbering else "pytorch")
    return Offer(_guess(version, flavour, platform, index), link, source)


def read_wheel(archive: zipfile.ZipFile) -> contents.Contents | None:
    names = archive.namelist()
    version_py = store.member_text(archive, contents.VERSION_FILE)
    rocm = (contents.flavour(version_py) or "").startswith("rocm")
    return contents.read(
        lambda name: version_py if name == contents.VERSION_FILE else store.member_text(archive, name),
        (name for name in names if name.startswith(contents.ROCBLAS)),
        re.findall(r"^Provides-Extra: (device-\S+)", store.metadata_of(archive) if rocm else "", re.M),
    )


class Live:
    def __init__(self, listings: Listings, wheels: store.Store, python: Python, mirror: str | None) -> None:
        self._listings, self._store, self._python, self._mirror = listings, wheels, python, mirror
        self.troubles: list[str] = []
        """Why a source could not be read, once each."""

    def _pytorch(self, publisher: str, flavour: str) -> Source:
        url = known.index_url(publisher, flavour, self._mirror) or ""
        return Source(url, publisher=publisher, flavour=flavour, mirror=self._mirror)

    def new_flavours(self, backend: str, channel: str) -> list[str]:
        """Flavours that the catalog lacks, from the index's top page and its page of every torch file."""
        root = known.index_url(_pytorch_name(channel), "", self._mirror)

        def names(url: str) -> list[str]:
            try:
                page = self._listings.page(url)
            except NetworkError:
                return []  # the flavours' own pages report it
            return FLAVOUR.findall(" ".join(set(re.findall(r"(?:cu|rocm)[\d.]+", page.text)))) if page else []

        platform = self._python.platform
        listed = [b for b in known.every_build(platform) if b.backend == backend and not b.per_device]
        floor = min((b.toolkit for b in listed if b.flavour in recent_flavours(backend, platform)), default=())
        seen = {name for found in parallel(names, [f"{root}/torch/", f"{root}/"]) for name in found}
        new = [Build("", name, platform) for name in seen - {build.flavour for build in listed}]
        new = sorted((b for b in new if b.backend == backend and b.toolkit > floor), key=lambda b: b.toolkit)
        return [build.flavour for build in new[-MAX_NEW_FLAVOURS:]]

    def vendor_sources(self, backend: str, flavours: Iterable[str], channel: str) -> list[Source]:
        sources = [self._pytorch(_pytorch_name(channel), flavour) for flavour in sorted(set(flavours))]
        if backend == "rocm" and not self._mirror:
            rows = [row for row in table("indexes") if row["name"].startswith("amd") and row["channel"] == channel]
            sources += [Source(row["url"], publisher=row["name"]) for row in rows]
        return sources

    def links(self, source: Source, project: str) -> list[Link]:
        """The files of a project that this Python can install. A source that fails is noted and counts as empty."""
        try:
            return tags.installable(self._listings.links(source, project), self._python)
        except NetworkError as error:
            if source.mirror and error.code in ("login-required", "page-too-large"):
                raise  # the user named this source, and only the user can cure that
            if error.message not in self.troubles:
                self.troubles.append(error.message)
            return []

    def offers(self, sources: Sequence[Source], prereleases: bool = False) -> list[Offer]:
        """One offer for each build, from the first source that has it."""
        found: dict[str, Offer] = {}
        for source, links in zip(sources, parallel(lambda s: self.links(s, "torch"), sources, 16), strict=True):
            for link in links:
                wanted = link.is_wheel and (prereleases or not link.version.is_prerelease)
                if wanted and (offer := _offer(link, source, self._python.platform)):
                    found.setdefault(offer.build.name, offer)
        return list(found.values())

    def read(self, link: Link) -> contents.Contents | None:
        """What a torch wheel says of itself, by Range and cached; None where it cannot be read that way."""
        try:
            note = f"{self._store.identity(link)}.contents"
            if remembered := self._store.cache.recall(note):
                return serial.load(contents.Contents, serial.loads(remembered))
            with self._store.peek(link) as archive:
                found = read_wheel(archive)
        except (NoRange, NetworkError, ValueError, *store.BAD_ZIP):
            return None
        if found:
            self._store.cache.remember(note, json.dumps(asdict(found)))
        return found

    def confirm(self, offer: Offer) -> Offer:
        found = self.read(offer.link)
        if not found:
            return offer
        build = offer.build if offer.link.version.local else replace(offer.build, flavour=found.flavour)
        if found.targets or build.backend not in ("cuda", "rocm"):
            build = replace(build, targets=found.targets, ptx=found.ptx, basis="read")
        return replace(offer, build=build)


def _pytorch_name(channel: str) -> str:
    return "pytorch-nightly" if channel == "nightly" else "pytorch"


def recent_flavours(backend: str, platform: str) -> set[str]:
    """The flavours of the catalog's last three releases, under which a new release is likeliest to appear."""
    builds = [b for b in known.every_build(platform) if b.backend == backend and not b.per_device]
    last = sorted({numbers(build.version)[:2] for build in builds})[-3:]
    return {build.flavour for build in builds if numbers(build.version)[:2] in last}
