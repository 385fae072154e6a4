"""The file behind each package that an engine has resolved. uv's dry run does not tell."""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from gpu_setup.engines.base import ResolvedPackage
from gpu_setup.index.sources import Source
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.net.links import Link, from_path, local_path
from gpu_setup.resolve.others.solver import Solver, fallback_index


def _of_direct_wheel(location: str) -> Link:
    address = location.partition("#")[0]
    path = local_path(address)
    return from_path(path) if path else Link(unquote(urlsplit(address).path).rpartition("/")[2], (address,))


class Files:
    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        self._found: dict[tuple[str, str], Link | None] = {}

    def _locate(self, versions: dict[str, str], torch_source: Source | None) -> None:
        solver = self._solver
        try:
            located = solver.engine.locate(versions, solver.index.engine_settings(fallback_index(torch_source)))
        except GpuSetupError:  # they are judged once they are installed
            located = {}
        for name, version in versions.items():
            link = located[name].link if name in located else None
            if link and link.path:  # it may be replaced under the same name, so its size and time stand for it
                link = replace(link, sha256=None)
            self._found[name, version] = link

    def of(self, packages: Mapping[str, ResolvedPackage], torch_source: Source | None = None) -> dict[str, Link]:
        """For those that come as a file."""
        direct = {line.project: line for line in self._solver.requirements.others if line.is_direct}
        sources, links, versions = self._solver.source_packages, {}, {}
        for name, package in packages.items():
            if package.link:
                links[name] = package.link
            elif name in direct and ".whl" in direct[name].location:
                links[name] = _of_direct_wheel(direct[name].location)
            elif (
                package.version
                and name not in direct
                and name not in sources.named_directly
                and name not in sources.by_name
            ):
                versions[name] = package.version
        if unknown := dict(versions.items() - self._found.keys()):
            self._locate(unknown, torch_source)
        return links | {name: link for name, version in versions.items() if (link := self._found[name, version])}
