"""The wheels that a package's own makers build for one torch."""

from dataclasses import replace
from urllib.parse import quote, unquote

from gpu_setup.catalog import stack
from gpu_setup.catalog.stack import Maker
from gpu_setup.index import tags
from gpu_setup.index.sources import Source
from gpu_setup.inputs.request import Request
from gpu_setup.model import Build, Python
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.failures import host_of
from gpu_setup.net.links import Link
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build import source_order
from gpu_setup.text import numbers

_ON_TORCHS_INDEX = Maker("torch")
"""Where to look for a package that the table lacks."""


def is_of_flavour(link: Link, build: Build) -> bool:
    return link.version.local == build.flavour


def _variant(maker: Maker, build: Build) -> str | None:
    if build.backend in ("cpu", "mps"):
        return maker.variants.get(build.backend)
    builds = [replace(build, flavour=flavour) for flavour in maker.variants]
    of_major = [other for other in builds if (other.backend, other.toolkit[:1]) == (build.backend, build.toolkit[:1])]
    not_newer = [other for other in of_major if other.toolkit <= build.toolkit] or of_major[:1]
    return maker.variants[max(not_newer, key=lambda other: other.toolkit).flavour] if not_newer else None


def _urls(maker: Maker, version: str, build: Build, python: Python) -> list[str]:
    """Best first. The placeholders of an entry's `url` are the keys below."""
    variant = _variant(maker, build)
    if (maker.variants and not variant) or ("{version}" in maker.url and not version):
        return []
    release = numbers(build.version)[:2]
    minor = "{}.{}".format(*release)
    has_new_abi = release >= (2, 7) or (release == (2, 6) and build.flavour == "cu126")
    values = {
        "version": version,
        "flavour": build.flavour,
        "variant": variant,
        "torch": build.version,
        "cuda_major": build.toolkit[0] if build.backend == "cuda" else "",
        "cxx11": "TRUE" if has_new_abi else "FALSE",
        "python": "cp" + python.abi.replace(".", ""),
        "machine": python.platform.partition("_")[2],
    }
    minors = filter(None, (minor, maker.also_runs_on.get(minor)))
    return [quote(maker.url.format(**values, torch_minor=each), safe=":/") for each in minors]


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

    def _listed(self, source: Source, maker: Maker, name: str) -> list[Link]:
        """A makers' host that is down is no reason to distrust the other sources, so it is not among the failures."""
        if host_of(source.url) in self._down:
            return []
        try:
            if maker.kind != "file":
                wanted = self._solver.requirements.specifier(name)
                return self._index.read(source, name, self._solver.python, wanted)
            if source.url not in self._files:
                self._files[source.url] = self._file(source.url)
            return self._files[source.url]
        except NetworkError as error:
            self._down.add(host_of(source.url))
            if maker.kind != "torch":
                self._index.notice(f"{error.message} Doing without the wheels that {name}'s makers keep there.")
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

    def _is_wanted(self, name: str) -> bool:
        """A path, a URL or --no-binary is the user's own choice of where it comes from."""
        requirements, source = self._solver.requirements, self._solver.source_packages.by_name.get(name)
        is_direct = requirements.is_direct(name) or (source and source.line)
        return not (is_direct or self._request.sources.forbids_wheel(name))

    def _for_build(self, source: Source, maker: Maker, name: str, build: Build) -> list[Link]:
        wheels = [link for link in self._listed(source, maker, name) if link.is_wheel]
        # torch's index also has copies of general packages, and files of other flavours.
        if maker.kind == "torch" and not (maker.hides_flavour and source.publisher):
            wheels = [link for link in wheels if is_of_flavour(link, build)]
        return wheels

    def wheels(self, name: str, version: str, build: Build, resolution: Resolution) -> list[tuple[Link, Source]]:
        """Newest first. Where the address holds the version, there is only `version`."""
        if not self._is_wanted(name):
            return []
        requirements, found = self._solver.requirements, []
        for maker in stack.entry(name).makers or (_ON_TORCHS_INDEX,):
            for source in self._sources(maker, version, build, resolution):
                links = filter(requirements.allows_hash_of, self._for_build(source, maker, name, build))
                found += [(link, source) for link in links]
        specifier = requirements.specifier(name)
        allowed = set(specifier.filter((link.version for link, _ in found), prereleases=build.nightly or None))
        found = [(link, source) for link, source in found if link.version in allowed]
        return sorted(found, key=lambda pair: pair[0].version.release, reverse=True)
