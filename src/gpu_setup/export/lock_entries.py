"""A resolution as the entries of a lock: one file, folder or commit for each package."""

import re
from dataclasses import replace
from urllib.parse import parse_qs, unquote, urlsplit

from gpu_setup import text
from gpu_setup.engines.base import Checkout, ResolvedPackage
from gpu_setup.index.index import Index
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.inputs.requirements_file import local_source
from gpu_setup.model.errors import ResolutionError
from gpu_setup.net import hashes
from gpu_setup.net.links import Link, from_path
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.system import files, process
from gpu_setup.system.tasks import parallel


def _commit(url: str, revision: str) -> str:
    if re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    answer = process.run(["git", "ls-remote", "--", url, revision, f"{revision}^{{}}"], 120)
    if commits := re.findall(r"(?m)^[0-9a-f]{40}", answer.out):
        return str(commits[-1])  # a tag's commit follows the tag
    message = f"{url} has no branch or tag {revision}."
    raise ResolutionError("no-wheel", message, "Give the commit's full hash.", text.excerpt(answer.err))


def _of_line(line: RequirementLine, version: str | None) -> ResolvedPackage:
    """For a source package that the engine has met only as a stand-in."""
    address, _, fragment = line.location.partition("#")
    if path := local_source(line):
        folder = Checkout(str(path.resolve()), is_editable=line.is_editable)
        return ResolvedPackage(version, None, folder) if path.is_dir() else ResolvedPackage(version, from_path(path))
    parts = urlsplit(address.removeprefix("git+"))
    if not address.startswith("git+"):
        return ResolvedPackage(version, Link(unquote(parts.path).rpartition("/")[2], (address,)))
    repository, _, revision = parts.path.partition("@")
    url, subfolder = parts._replace(path=repository).geturl(), parse_qs(fragment).get("subdirectory", [None])[0]
    return ResolvedPackage(version, None, Checkout(url, _commit(url, unquote(revision) or "HEAD"), subfolder))


def _check_unnamed_archives(asked: Requirements, index: Index) -> None:
    """The name of an sdist's file need not say which package it holds."""
    for line in asked.others:
        if line.all_hashes and line.project is None and (link := _of_line(line, None).link):
            hashes.check(index.store.get(link), line.all_hashes)


def packages(resolution: Resolution, asked: Requirements, index: Index) -> dict[str, ResolvedPackage]:
    """A file is downloaded if its index lists no hash, or not the kind that the user gives."""
    found = {name: ResolvedPackage(own.version, own.origin) for name, own in resolution.own_packages.items()}
    for name, package in resolution.other_packages.items():
        source = resolution.source_packages.get(name)
        found[name] = _of_line(source.line, package.version) if source and source.line else package
    if lacking := [name for name, package in found.items() if not (package.link or package.checkout)]:
        message = f"There is no file of {text.some(lacking)} for {resolution.target.python.platform} to lock."
        raise ResolutionError(
            "no-wheel", message, "Build it with `pip wheel`, and ask for it by name with --find-links."
        )

    def hashed(name: str) -> ResolvedPackage:
        package, link = found[name], found[name].link
        if link is None:
            return package
        link = replace(link, urls=tuple(map(index.store.client.with_login, link.urls)))  # for its ${VARIABLE}, if any
        package = replace(package, link=link)
        source = resolution.source_packages.get(name)
        pinned = source.line.all_hashes if source and source.line else asked.hashes_for(name, package.version or "0")
        if link.sha256 and not hashes.needs_file(pinned, link.sha256):
            return package
        path = index.store.get(link)
        hashes.check(path, pinned)
        return replace(package, link=replace(link, sha256=files.sha256(path)))

    _check_unnamed_archives(asked, index)
    return dict(zip(found, parallel(hashed, found, 4), strict=True))
