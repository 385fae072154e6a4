"""Finds the file, folder or repository of each recorded package, or says why it cannot be had again."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from gpu_setup import text
from gpu_setup.building import source_files
from gpu_setup.building.source_tree import SourceTree
from gpu_setup.history.package_set import File, Package
from gpu_setup.index.index import Index
from gpu_setup.inputs.request import Request
from gpu_setup.machine.host import user_variables
from gpu_setup.model import Build, Python
from gpu_setup.model.errors import NetworkError, ResolutionError
from gpu_setup.model.fix import command
from gpu_setup.net.links import Link, local_path
from gpu_setup.resolve.torch_build import source_order
from gpu_setup.system.tasks import parallel

_AT_ONCE = 16


@dataclass(frozen=True)
class Found:
    package: Package
    link: Link | None = None
    """None for one that comes from its `location`."""
    is_listed: bool = False
    """Whether the engine's own sources have the link."""
    tree: SourceTree | None = None
    """For one that must be built."""
    problem: str = ""
    """Why it cannot be had. It follows the package's name and version."""


def _is_it(link: Link, file: File | None) -> bool:
    """A public package may have taken a private one's name and version, but not its hash."""
    if file is None:
        return True
    return link.sha256 == file.sha256 if link.sha256 and file.sha256 else link.filename == file.name


@dataclass(frozen=True)
class Finder:
    request: Request
    index: Index
    python: Python
    build: Build | None
    """The recorded one."""
    may_leave_sources: bool
    """Whether a recorded address on another host may be asked."""
    work: Path

    def _listed(self, package: Package) -> Iterator[Found]:
        version, wanted = Version(package.version), SpecifierSet(f"=={package.version}")
        sources = users = self.index.user_sources()
        if self.build and (package.is_of_build or version.local):
            order = source_order.for_build(self.build, None, self.request, self.request.mirror, self.index)
            sources = order.of(package.name)
        for source in sources:
            links = self.index.links(source, package.name, self.python, wanted)
            for link in sorted(links, key=lambda link: not link.is_wheel):
                if link.version == version and _is_it(link, package.file):
                    sha256 = link.sha256 or (package.file.sha256 if package.file else None)
                    yield Found(package, replace(link, sha256=sha256), source in users)

    def _answers(self, link: Link) -> bool:
        if link.path:
            return link.path.is_file()
        with contextlib.suppress(NetworkError):
            store = self.index.store
            if store.unpacked(link) or store.local_copy(link):
                return True
            return self.may_leave_sources and bool(store.remote(link))
        return False

    def _from_index(self, package: Package) -> Found:
        with contextlib.suppress(InvalidVersion, InvalidSpecifier):
            if found := next(self._listed(package), None):
                return found
        file = package.file
        if file and file.url:
            link = Link(file.name, (file.url,), file.sha256)
            return Found(package, link) if self._answers(link) else Found(package, problem=f"is not at {file.url}")
        return Found(package, problem="is on none of your sources")

    def _from_location(self, package: Package) -> Found:
        address = package.location.partition("#")[0]
        path = local_path(address) if address.startswith("file:") else None
        if path and not path.exists():
            return Found(package, problem=f"came from {path}, which is gone")
        if not path and self.request.sources.offline:
            return Found(package, problem=f"came from {address}, which --offline rules out")
        if address.startswith("http"):
            try:
                self.index.store.remote(Link(package.name, (address,)))
            except NetworkError:
                return Found(package, problem=f"is not at {address}")
        tree = source_files.of_location(self.index.store, package.location, self.work, user_variables())
        is_other = tree and tree.version and tree.version.partition("+")[0] != package.version.partition("+")[0]
        if tree and is_other and not package.is_editable:
            return Found(package, problem=f"came from {path or address}, which now holds {tree.version}")
        return Found(package, tree=tree)

    def _moved(self, package: Package) -> Found | None:
        """The very wheel that it came from may be on a source now."""
        is_wheel = package.file is not None and package.file.name.endswith(".whl")
        link = self._from_index(package).link if is_wheel else None
        return Found(replace(package, location=text.without_secrets(link.urls[0]))) if link else None

    def _find(self, package: Package) -> Found:
        if package.is_condas:
            return Found(package, problem="came from conda")
        if package.location:
            found = self._from_location(package)
            if found.problem and (moved := self._moved(package)):
                return moved
            return found
        found = self._from_index(package)
        if found.link and not found.link.is_wheel:
            return replace(found, tree=source_files.of_sdist(self.index.store, found.link))
        return found

    def all(self, packages: Sequence[Package]) -> list[Found]:
        return parallel(self._find, packages, _AT_ONCE)


def check_all_can_be_had(found: Sequence[Found], failures: Sequence[str]) -> None:
    """`failures` are those of the sources."""
    lost = [one for one in found if one.problem]
    if not lost:
        return
    names = text.series(f"{one.package.name} {one.package.version}" for one in lost)
    reasons = [f"{one.package.name} {one.package.version} {one.problem}" for one in lost]
    fix = "Give a source that has it, with --find-links, --extra-index-url or --mirror."
    if any(one.package.is_condas for one in lost):
        fix = "conda can put its own packages back. To see its history: conda list --revisions"
    if rest := [one.package for one in found if not (one.problem or one.package.location or one.package.is_of_build)]:
        pins = (f"{package.name}=={package.version}" for package in rest)
        fix += "\nTo put the others back without it: " + command("install", "--no-deps", *pins)
    message = f"{names} cannot be fetched again, so nothing was changed."
    raise ResolutionError("undo-unavailable", message, fix, "\n".join([*reasons, *failures]))
