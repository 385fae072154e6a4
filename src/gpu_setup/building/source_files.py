"""Looks into source packages: folders, archives and git repositories."""

import re
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from gpu_setup.building import source_tree
from gpu_setup.building.source_tree import SourceTree
from gpu_setup.cache.store import MAX_MEMBER, Store
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.download import BAD_ZIP
from gpu_setup.net.links import Link, from_path, local_path
from gpu_setup.system import files, process

_TELLTALE = re.compile(r"(^|/)(pyproject\.toml|PKG-INFO|CMakeLists\.txt|requires\.txt|[^/]+\.py)$")
_DEEPEST = 3
_UNREADABLE = (ValueError, OSError, NetworkError, tarfile.TarError, *BAD_ZIP)


def _is_telltale(name: str, size: int) -> bool:
    return name.count("/") <= _DEEPEST and size < MAX_MEMBER and bool(_TELLTALE.search(name))


def _archive_files(path: Path) -> dict[str, bytes]:
    """The files that may tell, without the top folder in their names. Nothing is written to disk."""
    found = {}
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = [info for info in archive.infolist() if _is_telltale(info.filename, info.file_size)]
            found = {info.filename: archive.read(info) for info in members}
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and _is_telltale(member.name, member.size) and (file := tar.extractfile(member)):
                    found[member.name] = file.read()
    return {name.partition("/")[2]: content for name, content in found.items()}


def of_sdist(store: Store, link: Link, subfolder: str = "") -> SourceTree | None:
    """None where it cannot be read; the engine then says what is wrong with it."""

    def read() -> SourceTree:
        found = _archive_files(store.get(link))
        return source_tree.read(lambda name: found.get(subfolder + name, b"").decode("utf-8-sig", "replace"), found)

    try:
        return read() if subfolder else store.remembered(link, "source2", SourceTree, read)
    except _UNREADABLE:
        return None


def _of_git(url: str, subfolder: str, work: Path, variables: Mapping[str, str]) -> SourceTree | None:
    """Fetches one commit's list of files, and then only those that are read."""
    parts = urlsplit(url)
    path, _, revision = parts.path.partition("@")
    folder = str(files.private_folder(work))
    # As a setting, the address and its password do not show in `ps`.
    address = {"GIT_CONFIG_KEY_0": "remote.origin.url", "GIT_CONFIG_VALUE_0": url.partition(parts.path)[0] + path}
    variables = {**variables, **address, "GIT_CONFIG_COUNT": "1", "GIT_TERMINAL_PROMPT": "0"}

    def git(*words: str) -> process.Completed:
        return process.run(["git", "-C", folder, *words], 120, variables)

    git("init", "-q")
    if git("fetch", "-q", "--depth=1", "--filter=blob:none", "--", "origin", unquote(revision) or "HEAD").code != 0:
        return None
    return source_tree.read(lambda name: git("show", f"FETCH_HEAD:{subfolder}{name}").out.lstrip("\ufeff"))


def of_location(store: Store, location: str, work: Path, variables: Mapping[str, str]) -> SourceTree | None:
    """For the path or URL of a requirement. None for a wheel, and where it cannot be read."""
    address, _, fragment = location.partition("#")
    subfolder = "".join(f"{name.strip('/')}/" for name in parse_qs(fragment).get("subdirectory", [])[:1])
    try:
        if address.startswith("git+"):
            return _of_git(address.removeprefix("git+"), subfolder, work, variables)
        path = local_path(address)
        if path and path.is_dir():
            return source_tree.read(lambda name: files.read_or_empty(path / subfolder / name).lstrip("\ufeff"))
    except _UNREADABLE:
        return None
    filename = path.name if path else unquote(urlsplit(address).path).rpartition("/")[2]
    if not re.fullmatch(r"[\w.+!-]+\.(tar\.\w+|tgz|zip)", filename):
        return None
    return of_sdist(store, from_path(path) if path else Link(filename, (address,)), subfolder)
