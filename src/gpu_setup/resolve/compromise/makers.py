"""Ready wheels for one torch: those of a package's own makers, and those of the publishers that the user allows."""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote, unquote

from packaging.version import Version

from gpu_setup.catalog import stack
from gpu_setup.catalog.publishers import Publisher
from gpu_setup.catalog.stack import Maker
from gpu_setup.compat import labels
from gpu_setup.compat.model import GpuPackage
from gpu_setup.index import github, tags
from gpu_setup.index.sources import Source
from gpu_setup.inputs.request import Request
from gpu_setup.model import Build, Python
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.failures import host_of
from gpu_setup.net.links import Link, local_path
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build import source_order
from gpu_setup.text import numbers

Wheels = list[tuple[Link, Source]]
_ON_TORCHS_INDEX = Maker("torch")
"""Where to look for a package that the table lacks."""


def is_of_flavour(link: Link, build: Build) -> bool:
    return link.version.local == build.flavour


def _variant(variants: Mapping[str, str], build: Build) -> str | None:
    if build.backend in ("cpu", "mps"):
        return variants.get(build.backend)
    builds = [replace(build, flavour=flavour) for flavour in variants]
    of_major = [other for other in builds if (other.backend, other.toolkit[:1]) == (build.backend, build.toolkit[:1])]
    not_newer = [other for other in of_major if other.toolkit <= build.toolkit] or of_major[:1]
    return variants[max(not_newer, key=lambda other: other.toolkit).flavour] if not_newer else None


def _urls(maker: Maker, version: str, build: Build, python: Python) -> list[str]:
    """Best first. The placeholders of an entry's `url` are the keys below."""
    variant = _variant(maker.variants, build)
    if (maker.variants and not variant) or ("{version}" in maker.url and not version):
        return []
    minor = "{}.{}".format(*numbers(build.version))
    values = {
        "version": version,
        "flavour": build.flavour,
        "variant": variant,
        "cuda_major": build.toolkit[0] if build.backend == "cuda" else "",
        "cxx11": "TRUE" if labels.has_new_abi(build) else "FALSE",
        "python": "cp" + python.abi.replace(".", ""),
        "machine": python.platform.partition("_")[2],
    }
    minors = list(filter(None, (minor, maker.also_runs_on.get(minor))))
    releases = (build.version, f"{minor}.0")  # a patch release keeps the interface, and may get no page of its own
    urls = (maker.url.format(**values, torch=release, torch_minor=each) for release in releases for each in minors)
    return [quote(url, safe=":/") for url in dict.fromkeys(urls)]


def _labelled_for(wheels: Wheels, build: Build) -> Wheels:
    """Of one release, those for torch's own CUDA come first, and those for a later one last."""

    def distance(wheel: tuple[Link, Source]) -> tuple[bool, bool]:
        cuda = labels.cuda_of(str(wheel[0].version))
        return cuda > build.toolkit, cuda != build.toolkit

    return sorted((wheel for wheel in wheels if labels.allow(str(wheel[0].version), build)), key=distance)


class Makers:
    def __init__(self, request: Request, solver: Solver) -> None:
        self._request, self._solver, self._index = request, solver, solver.index
        self._files: dict[str, list[Link]] = {}
        self._down: set[str] = set()

    def _file(self, url: str) -> list[Link]:
        link = Link(unquote(url.rpartition("/")[2]), (url,), page=url)
        try:
            self._index.store.remote(link)
        except NetworkError as error:
            if error.code == "unreachable":
                raise
            return []
        return tags.installable([link], self._solver.python) if link.is_wheel else []

    def _links(self, source: Source, name: str) -> list[Link]:
        if source.url.endswith(".whl") and not local_path(source.url):
            if source.url not in self._files:
                self._files[source.url] = self._file(source.url)
            return [link for link in self._files[source.url] if link.project == name]
        listings = self._index.listings
        if repository := github.repository_of(source.url):
            listings.provide(source, lambda: github.wheels(listings, repository))
        return self._index.read(source, name, self._solver.python, self._solver.requirements.specifier(name))

    def on(self, source: Source, name: str, *, is_torchs: bool = False) -> Wheels:
        """A host that is down here is no reason to distrust the other sources, so it is not among the failures."""
        if host_of(source.url) in self._down:
            return []
        try:
            return [(link, source) for link in self._links(source, name) if link.is_wheel]
        except NetworkError as error:
            self._down.add(host_of(source.url))
            if not is_torchs:
                keeper = source.third_party or f"{name}'s makers"
                self._index.notice(f"{error.message} Doing without the wheels of {keeper}.")
            return []

    def _sources(self, maker: Maker, version: str, build: Build, resolution: Resolution) -> list[Source]:
        if maker.backends and build.backend not in maker.backends:
            return []
        if maker.kind == "torch":
            own = resolution.source if build.name == resolution.build.name else None
            order = source_order.for_build(build, own, self._request, resolution.mirror, self._index)
            return [source for source in order.own if not source.is_default]
        if resolution.mirror or self._request.sources.offline or self._request.sources.lock:
            return []
        return [Source(url, flat=maker.kind != "index") for url in _urls(maker, version, build, self._solver.python)]

    def is_wanted(self, name: str) -> bool:
        """A path, a URL or --no-binary is the user's own choice of where it comes from."""
        requirements, source = self._solver.requirements, self._solver.source_packages.by_name.get(name)
        is_direct = requirements.is_direct(name) or (source and source.line)
        return not (is_direct or self._request.sources.forbids_wheel(name))

    def _of_maker(self, source: Source, maker: Maker, name: str, build: Build) -> Wheels:
        wheels = self.on(source, name, is_torchs=maker.kind == "torch")
        # torch's index also has copies of general packages, and files of other flavours.
        if maker.kind == "torch" and not (maker.hides_flavour and source.publisher):
            return [wheel for wheel in wheels if is_of_flavour(wheel[0], build)]
        return _labelled_for(wheels, build) if maker.kind == "releases" else wheels

    def _allowed(self, name: str, wheels: Wheels, build: Build) -> Wheels:
        """Newest first."""
        requirements = self._solver.requirements
        versions = (link.version for link, _ in wheels)
        allowed = set(requirements.specifier(name).filter(versions, prereleases=build.nightly or None))
        found = [
            (link, source) for link, source in wheels if link.version in allowed and requirements.allows_hash_of(link)
        ]
        return sorted(found, key=lambda wheel: wheel[0].version.release, reverse=True)

    def wheels(self, name: str, version: str, build: Build, resolution: Resolution) -> Wheels:
        """The makers' own, newest first. Where the address holds the version, there is only `version`."""
        found: Wheels = []
        for maker in (stack.entry(name).makers or (_ON_TORCHS_INDEX,)) if self.is_wanted(name) else ():
            for source in self._sources(maker, version, build, resolution):
                found += self._of_maker(source, maker, name, build)
        return self._allowed(name, found, build)

    def _publishers(self, package: GpuPackage) -> list[Publisher]:
        """A known one is not asked for a package that has a wheel on the user's sources, unless it is known for it."""
        sources, name = self._request.sources, package.name
        if sources.lock or not self.is_wanted(name):
            return []
        allowed = (found for found in self._request.publishers if not sources.offline or local_path(found.url))
        return [found for found in allowed if package.is_source or name in found.packages or not found.who]

    def _of_publisher(self, publisher: Publisher, name: str, build: Build) -> Wheels:
        """Nothing says whether an address of the user's is an index or a page of links."""
        variant = _variant(publisher.variants, build)
        if publisher.variants and not variant:
            return []
        source = Source(publisher.url.replace("{variant}", variant or ""), flat=True, third_party=publisher.name)
        is_flat = github.repository_of(source.url) or source.url.endswith((".whl", ".html"))
        wheels = [] if is_flat else self.on(replace(source, flat=False), name)
        wheels = wheels or ([] if publisher.variants else self.on(source, name))
        if not (wheels or publisher.who) and stack.entry(name).builds_on_torch:
            self._index.notice(f"{publisher.name} lists no wheel of {name} for this Python. Check that address.")
        return self._allowed(name, _labelled_for(wheels, build), build)

    def may_have(self, package: GpuPackage) -> bool:
        return bool(package.entry.makers or self._publishers(package))

    def in_place_of(self, package: GpuPackage, build: Build, resolution: Resolution) -> Wheels:
        """Best first. They are of the same release, unless that is none worth having, or only others have it ready."""
        name, release = package.name, Version(package.version).public if numbers(package.version) else ""
        facts = stack.facts(name, release, build.platform)
        is_named = name in self._solver.requirements.other_names
        is_any_better = not release or any(fact.is_placeholder or (fact.is_namesake and is_named) for fact in facts)
        if any(fact.is_namesake for fact in facts) and not is_named:
            return []
        found = self.wheels(name, release, build, resolution)
        found = [wheel for wheel in found if is_any_better or wheel[0].version.public == release]
        for publisher in self._publishers(package):
            wheels = self._of_publisher(publisher, name, build)
            may_differ = is_any_better or package.is_source or name in publisher.packages
            found += [wheel for wheel in wheels if may_differ or wheel[0].version.public == release]
        return found
