"""Reads uv's two machine-readable answers: a dry run's report, and a lock file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from gpu_setup.engines.base import Checkout, ResolvedPackage
from gpu_setup.index import tags
from gpu_setup.model import Python
from gpu_setup.net.links import Link, from_path
from gpu_setup.text import serial


@dataclass(frozen=True)
class _Change:
    name: str
    action: str
    version: str | None = None


@dataclass(frozen=True)
class _Report:
    changes: tuple[_Change, ...]


def parse_report(output: str, log: str = "") -> dict[str, ResolvedPackage]:
    """uv calls this format a preview, so anything unexpected in it raises ValueError instead of being skipped.

    It gives a version to a path or URL that uv has cached. Only the `log` tells those from an index's packages.
    """
    direct = set(re.findall(r"(?m)^ [+~] ([\w.-]+)==\S+ \(from ", log))
    packages: dict[str, ResolvedPackage] = {}
    for change in serial.load(_Report, serial.loads(output)).changes:
        if change.action in ("installed", "reinstalled"):
            packages[canonicalize_name(change.name)] = ResolvedPackage(
                None if change.name in direct else change.version
            )
        elif change.action != "uninstalled" and not change.action.startswith("requested_marker_"):
            raise ValueError(f"{change.action!r} is not a known action")
    return packages


def locked_package(entry: dict[str, Any], lock_folder: Path, python: Python) -> ResolvedPackage:
    """One entry of a pylock.toml."""
    if folder := entry.get("directory"):
        path = (lock_folder / folder["path"]).resolve()
        return ResolvedPackage(
            entry.get("version"), None, Checkout(str(path), is_editable=bool(folder.get("editable")))
        )
    if git := entry.get("vcs"):
        return ResolvedPackage(
            entry.get("version"), None, Checkout(git["url"], git["commit-id"], git.get("subdirectory"))
        )
    links = []
    for file in filter(None, (*entry.get("wheels", ()), entry.get("sdist"), entry.get("archive"))):
        digest = file.get("hashes", {}).get("sha256")
        if "url" in file:
            filename = file.get("name") or unquote(file["url"].split("?")[0].rpartition("/")[2])
            links.append(Link(filename, (file["url"],), digest))
        else:
            links.append(from_path((lock_folder / file["path"]).resolve(), digest))
    usable = tags.installable([link for link in links if link.filename.endswith((".whl", ".tar.gz"))], python)
    return ResolvedPackage(entry.get("version"), usable[0] if usable else None)
