"""Fetches index pages and flat listings, and lists folders."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpu_setup.index import tags
from gpu_setup.index.page import FILE_NAME, Page, links_on, links_to_vendor
from gpu_setup.index.sources import Source
from gpu_setup.model import Python
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.client import Client
from gpu_setup.net.failures import host_of, http_error
from gpu_setup.net.links import Link, from_path, local_path
from gpu_setup.text import without_userinfo

MAX_PAGE = 32 << 20
PAGE_PATIENCE = 8.0
_LOGIN = re.compile(r"(?i)type=[\"']?password|\b(log|sign)[ -]?(in|on)\b|\bsso\b|authenticat")
_HTML_FIRST = "text/html, application/vnd.pypi.simple.v1+html, application/vnd.pypi.simple.v1+json;q=0.5"
_JSON_FIRST = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.1, text/html;q=0.01"
"""As pip asks for a project's page. Only that form has dates on most indexes."""


def _is_pinned_exactly(link: Link, wanted: SpecifierSet | None) -> bool:
    exact = [clause for clause in wanted or () if clause.operator in ("==", "===") and "*" not in clause.version]
    return any(clause.contains(link.version, prereleases=True) for clause in exact)


def _belongs(link: Link, project: str) -> bool:
    if not re.sub(r"[-_.]+", "-", link.filename.lower()).startswith(f"{project}-"):
        return False
    try:
        return link.project == project
    except ValueError:
        return False


class Listings:
    """Fetches each page once a run, and does not wait twice for a host that is down."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.down: dict[str, NetworkError] = {}
        self.login_pages: set[str] = set()
        self.mirror_links_to_vendor = False
        self._provided: dict[str, Callable[[], list[Link]]] = {}
        self._outcomes: dict[tuple[str, bool], list[Link] | NetworkError] = {}
        self._locks: dict[tuple[str, bool], threading.Lock] = {}
        self._statuses: dict[str, int] = {}
        self._roots: set[str] = set()

    def page(self, url: str, accept: str = _HTML_FIRST) -> Page | None:
        """None when there is no such page; PyTorch's index says that with 403."""
        if path := local_path(url):
            path = path / "index.html" if path.is_dir() else path
            if not path.is_file() or path.stat().st_size > MAX_PAGE:
                return None
            return Page(path.absolute().as_uri(), path.read_text("utf-8", "replace"))
        if host_of(url) in self.down:
            raise self.down[host_of(url)]
        try:
            return self._fetch(url, accept)
        except NetworkError as error:
            if error.code == "unreachable":
                self.down[host_of(url)] = error
            raise

    def _fetch(self, url: str, accept: str) -> Page | None:
        response = self.client.open(url, {"Accept": accept}, patience=PAGE_PATIENCE)
        self._statuses[url] = response.status_code
        if response.status_code != 200:
            response.close()
            if response.status_code in (403, 404, 410):
                return None
            raise http_error(url, response.status_code, had_login="Authorization" in response.request.headers)
        text = self.client.read(response, MAX_PAGE).decode("utf-8", "replace")
        if not re.search(r'\.whl|\.tar\.gz|"files"', text) and _LOGIN.search(text):
            self.login_pages.add(url)
            message = f"{host_of(url)} answered with a login page, not a package listing."
            fix = "Sign in to the network, or put user:password@ in the URL or the host in ~/.netrc."
            raise NetworkError("login-required", message, fix)
        return Page(response.url, text, "json" in response.headers.get("Content-Type", ""))

    def _read(self, listing: Source) -> list[Link]:
        """`listing.url` is one page, folder or file."""
        path = local_path(listing.url)
        if path and path.is_dir() and (listing.flat or not (path / "index.html").exists()):
            return [from_path(file) for file in sorted(path.iterdir()) if FILE_NAME.fullmatch(file.name)]
        if path and FILE_NAME.fullmatch(path.name):
            return [from_path(path)] if path.is_file() else []
        page = self.page(listing.url, _HTML_FIRST if listing.flat else _JSON_FIRST)
        if page is None:
            return []
        if listing.mirror and links_to_vendor(page):
            self.mirror_links_to_vendor = True
        return links_on(page, without_userinfo(listing.url), listing.mirror)

    def provide(self, source: Source, links: Callable[[], list[Link]]) -> None:
        """Gives a flat source these files, in place of whatever lies at its address. They are asked for once."""
        self._provided[source.url] = links

    def _read_once(self, listing: Source) -> list[Link]:
        """A failure is remembered too."""
        key = (listing.url, listing.flat)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._outcomes:
                try:
                    provide = self._provided.get(listing.url)
                    self._outcomes[key] = provide() if provide else self._read(listing)
                except NetworkError as error:
                    self._outcomes[key] = error
        outcome = self._outcomes[key]
        if isinstance(outcome, NetworkError):
            raise outcome
        return outcome

    def links(self, source: Source, project: str, python: Python, wanted: SpecifierSet | None = None) -> list[Link]:
        """The files of a project that this Python can install, best first.

        As in pip, a yanked file is among them only if `wanted` pins its version exactly.
        """
        base = source.url.rstrip("/")
        self._roots.add(base.removesuffix(f"/{source.flavour}") if source.flavour else base)
        found = self._read_once(source if source.flat else replace(source, url=f"{base}/{project}/"))
        if not found and source.mirror:  # some mirrors keep one flat listing for each flavour
            found = self._read_once(replace(source, url=f"{base}/", flat=True))
        own = (link for link in found if _belongs(link, project))
        allowed = (link for link in own if not link.is_yanked or _is_pinned_exactly(link, wanted))
        return tags.installable(allowed, python)

    def refusing(self) -> list[str]:
        """The sources that have answered nothing but 403."""
        statuses = dict(self._statuses)
        answers = {root: {statuses[url] for url in statuses if url.startswith(root)} for root in list(self._roots)}
        return sorted(without_userinfo(root) for root, found in answers.items() if found == {403})
