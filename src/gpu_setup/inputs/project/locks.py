"""A project's lock, as the versions and hashes that it holds for one Python.

The packages still come from the user's sources, so that a mirror serves them and torch can change its flavour.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpu_setup import text
from gpu_setup.binaries.metadata import applies, holds
from gpu_setup.catalog.packages import name_of
from gpu_setup.environment.interpreter import markers
from gpu_setup.environment.pythons import find_uv
from gpu_setup.index import tags
from gpu_setup.index.vendors import is_vendors
from gpu_setup.inputs import pylock
from gpu_setup.inputs.project.layout import Project
from gpu_setup.inputs.project.poetry import git_address
from gpu_setup.inputs.uv_config import with_login
from gpu_setup.model import Python
from gpu_setup.model.errors import InputError, InstallError
from gpu_setup.net.failures import host_of
from gpu_setup.net.hashes import ALGORITHMS
from gpu_setup.system import files, process

Table = Mapping[str, Any]


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: Version | None
    files: Mapping[str, str] = field(default_factory=dict)
    """The hash of each, such as "sha256:DIGEST", by its name."""
    direct: str = ""
    """Its requirement, if no general index has it."""
    is_from_vendor: bool = False
    index: str | None = None
    """The one that it was locked from: "" for the public one, and None where the lock does not say."""
    is_needed: bool = True
    """False where the lock does not say so, and only holds its version for when something requires it."""


def _exported_by_uv(project: Project, lock: Path, variables: Mapping[str, str]) -> str:
    """In the standard form, for these extras and groups. It resolves nothing, and writes nothing."""
    uv = find_uv()
    if uv is None:
        raise InstallError("engine-missing", f"Reading {lock} takes uv.", "pip install uv")
    words = ["--frozen", "--offline", "--no-cache", "--no-config", "--no-python-downloads", "--no-default-groups"]
    words += [*(f"--extra={name}" for name in project.extras), *(f"--group={name}" for name in project.groups)]
    words += [f"--directory={lock.parent.absolute()}"]  # which its paths then count from
    plain = {name: value for name, value in variables.items() if not name.startswith("UV_")}
    argv = [uv, "export", "--format=pylock.toml", "--color=never", f"--project={project.root.absolute()}", *words]
    done = process.run(argv, 60, plain)
    if done.code != 0:
        fix = "Act on uv's message. `uv lock` writes the lock again."
        raise InputError("requirements-invalid", f"uv cannot read {lock}.", fix, text.excerpt(done.err) or done.ending)
    return done.out


def _files_of(entry: Table) -> list[Table]:
    return [*entry.get("wheels", ()), *filter(None, [entry.get("sdist")])]


def _with_login(url: str, project: Project, variables: Mapping[str, str]) -> str:
    indexes = project.pyproject.table("tool", "uv").get("index", ()) if project.pyproject else ()
    names = [index.get("name", "") for index in indexes if host_of(index["url"]) == host_of(url)]
    return with_login(url, names[0], variables) if names else url


def _of_standard(
    content: Table, project: Project, lock: Path, python: Python, variables: Mapping[str, str]
) -> list[LockedPackage]:
    """The place that most packages come from is the general index. One from anywhere else keeps its address."""
    is_exported = lock.name == "uv.lock"
    chosen = pylock.chosen(content, lock, *(((), ()) if is_exported else (project.extras, project.groups)))
    entries = pylock.selected(pylock.with_variables(content, variables), lock, python, chosen)
    links = [{pylock.link_of(file, lock): file for file in _files_of(entry)} for entry in entries]
    addresses = [next((link.urls[0] for link in own), "") for own in links]
    places = [entry.get("index") or host_of(address) for entry, address in zip(entries, addresses, strict=True)]
    counts = Counter(place for place, url in zip(places, addresses, strict=True) if url and not is_vendors(url))
    general = counts.most_common(1)[0][0] if counts else None
    found = []
    for entry, own, address, place in zip(entries, links, addresses, places, strict=True):
        hashes = {link.filename: _hash_of(file.get("hashes", {}).items()) for link, file in own.items()}
        direct = "" if own else pylock.source_line(entry, lock) or ""
        is_elsewhere = own and not is_vendors(address) and (place != general or address.startswith("file:"))
        if is_elsewhere and (usable := tags.installable(own, python)):
            direct = f"{entry['name']} @ {_with_login(usable[0].urls[0], project, variables)}"
            direct += f" --hash={digest}" if (digest := hashes[usable[0].filename]) else ""
        version = Version(entry["version"]) if "version" in entry else None
        found.append(
            LockedPackage(
                canonicalize_name(entry["name"]), version, hashes, direct, is_vendors(address), entry.get("index")
            )
        )
    return found


def _hash_of(hashes: Iterable[Iterable[str]]) -> str:
    return next((f"{algorithm}:{digest}" for algorithm, digest in hashes if algorithm in ALGORITHMS), "")


def _direct_of_poetry_or_pdm(entry: Table, folder: Path) -> str:
    source, name = entry.get("source", {}), entry["name"]
    kind = source.get("type")
    if kind == "git" or "git" in entry:
        url, commit = (source["url"], source["resolved_reference"]) if kind else (entry["git"], entry["revision"])
        return f"{name} @ {git_address(url, commit, (source or entry).get('subdirectory'))}"
    if kind in ("directory", "file") or "path" in entry:
        path = (folder / (source["url"] if kind else entry["path"])).resolve()
        return (
            f"-e {shlex.quote(str(path))}"
            if entry.get("develop") or entry.get("editable")
            else f"{name} @ {path.as_uri()}"
        )
    url = source["url"] if kind == "url" else entry.get("url")
    return f"{name} @ {url}" if url else ""


def _applies(entry: Table, python: Python, extras: Iterable[str]) -> bool:
    """Poetry may give a marker for each group."""
    given = entry.get("markers") or entry.get("marker") or {}
    conditions = [Marker(marker) for marker in (given.values() if isinstance(given, dict) else [given])]
    settings = [markers(python) | {"extra": extra} for extra in extras or [""]]
    is_for_some_groups = isinstance(given, dict) and len(given) < len(entry.get("groups", ()))
    is_met = not conditions or is_for_some_groups or any(holds(one, each) for one in conditions for each in settings)
    return is_met and tags.allows(entry.get("python-versions") or entry.get("requires_python"), python)


def _of_poetry_or_pdm(content: Table, project: Project, lock: Path, python: Python) -> list[LockedPackage]:
    """Older locks do not say which package is for which platform or extra, so the project's own list decides."""
    own = project.pyproject
    is_listed = own is not None and own.is_static
    declared = own.dependencies(project.extras) if own and is_listed else ()
    named = {name_of(requirement) for requirement in declared if applies(requirement, markers(python))}
    files_apart = content.get("metadata", {}).get("files", {})
    found = {}
    for entry in sorted(content.get("package", ()), key=lambda entry: Version(entry.get("version", "0"))):
        if not _applies(entry, python, project.extras):
            continue
        name = canonicalize_name(entry["name"])
        listed = entry.get("files") or files_apart.get(entry["name"], ())
        hashes = {
            file.get("file") or file["url"].rpartition("/")[2]: _hash_of([file["hash"].split(":")]) for file in listed
        }
        groups = entry.get("groups") or [entry.get("category", "main")]
        is_main = not entry.get("optional") and not {"main", "default", *project.groups}.isdisjoint(groups)
        found[name] = LockedPackage(
            name,
            Version(entry["version"]) if "version" in entry else None,
            hashes,
            _direct_of_poetry_or_pdm(entry, lock.parent),
            is_vendors(entry.get("source", {}).get("url", "")),
            entry.get("source", {}).get("url", "") if lock.name == "poetry.lock" else None,
            is_needed=name in named if is_listed else is_main,
        )
    return list(found.values())


def read(project: Project, lock: Path, python: Python, variables: Mapping[str, str]) -> list[LockedPackage]:
    written = files.read_text(lock, "requirements")
    try:
        if lock.name in ("poetry.lock", "pdm.lock"):
            return _of_poetry_or_pdm(files.parse_toml(written), project, lock, python)
        content = files.parse_toml(_exported_by_uv(project, lock, variables) if lock.name == "uv.lock" else written)
        pylock.check_format(content, lock)
        return _of_standard(content, project, lock, python, variables)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise pylock.invalid(lock, error) from None


def line_numbers(lock: Path) -> dict[str, int]:
    """Where each package's first entry begins."""
    lines = enumerate(files.read_or_empty(lock).split("\n"), 1)
    named = [(found[1], number) for number, line in lines if (found := re.fullmatch(r"name = .(.+).", line))]
    return {canonicalize_name(name): number for name, number in reversed(named)}
