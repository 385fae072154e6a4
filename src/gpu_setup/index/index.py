"""The package sources as one run finds them: their files, and which of them fail."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property

from packaging.specifiers import SpecifierSet

from gpu_setup.cache.store import Store
from gpu_setup.index import copies
from gpu_setup.index.listing import Listings
from gpu_setup.index.page import page_of
from gpu_setup.index.sources import Source, SourceSettings
from gpu_setup.index.vendors import is_vendors
from gpu_setup.model import Python
from gpu_setup.model.errors import NetworkError
from gpu_setup.model.progress import Reporter
from gpu_setup.net.failures import Outage, forbidden
from gpu_setup.net.links import Link
from gpu_setup.system import files


@dataclass(frozen=True)
class Fault:
    """A page of one of the user's sources that could not be read."""

    source: Source
    project: str
    error: NetworkError


class Index:
    def __init__(
        self,
        settings: SourceSettings,
        store: Store,
        reporter: Reporter,
        find_default: Callable[[], str | None],
        mirror: str | None = None,
    ) -> None:
        """`find_default` gives the engine's default index. It runs a command, so it is called only when needed."""
        self.settings = settings
        self.store, self._reporter = store, reporter
        self.listings = Listings(store.client)
        self.failures: list[str] = []
        """Why a source could not be read, once each."""
        self.faults: dict[str, Fault] = {}
        """The first of each of the user's sources, by its address. IndexGuard decides what follows."""
        self.passed_over: set[str] = set()
        self.stop: NetworkError | None = None
        """Set once an index of the user's own has failed. Nothing may come from another index then."""
        self._find_default, self._mirror = cache(find_default), mirror
        self._finding_default = threading.Lock()
        self._offered: dict[Link, None] = {}
        self._page_of = cache(self._write_page)
        if settings.lock:
            self.listings.provide(self.user_sources()[0], lambda: list(self._links_of_lock))

    @property
    def default_url(self) -> str | None:
        return self.settings.index_url or self._public_default()

    def _public_default(self) -> str | None:
        with self._finding_default:
            return self._find_default()

    def notice(self, message: str) -> None:
        self._reporter.notice(message)

    def configured_sources(self) -> list[Source]:
        """Those of the user's pip and uv, find-links first."""
        sources = [Source(url, flat=True) for url in self.settings.find_links]
        if not self.settings.no_index:
            urls = (*self.settings.uv_indexes, *self.settings.extra_index_urls, self.default_url)
            sources += [Source(url, is_default=url == self.default_url) for url in dict.fromkeys(urls) if url]
        return sources

    def user_sources(self) -> list[Source]:
        """Those that packages come from: the lock, if there is one."""
        return [Source(self.settings.lock.name, flat=True)] if self.settings.lock else self.configured_sources()

    def is_users_own(self, source: Source) -> bool:
        """Whether it may hold private packages, as opposed to the engine's default, a vendor's, or --mirror."""
        if is_vendors(source.url) or (self._mirror and f"{source.url}/".startswith(f"{self._mirror}/")):
            return False
        return source.url.rstrip("/") != (self._public_default() or "").rstrip("/")

    def read(self, source: Source, project: str, python: Python, wanted: SpecifierSet | None = None) -> list[Link]:
        """Like `Listings.links`, with the user's own copy of a file that a vendor's page links elsewhere for."""

        def on_users_sources() -> list[Link]:
            return [link for other in self.configured_sources() for link in self.links(other, project, python, wanted)]

        links = self.listings.links(source, project, python, wanted)
        return copies.of_page(links, source, cache(on_users_sources)) if source.publisher else links

    def links(self, source: Source, project: str, python: Python, wanted: SpecifierSet | None = None) -> list[Link]:
        """Like `read`, but a source that fails is noted and counts as empty."""
        try:
            return self.read(source, project, python, wanted)
        except NetworkError as error:
            if source.mirror and error.code in ("login-required", "page-too-large"):
                raise  # the user named this source, and only the user can cure that
            if not source.publisher:
                self.faults.setdefault(source.url, Fault(source, project, error))
            self._note(error.message if isinstance(error, Outage) else str(error))
            return []

    def listed(self, project: str, python: Python, wanted: SpecifierSet | None = None) -> list[Link]:
        """The files that the engine may choose from, source by source."""
        found: list[Link] = []
        for source in self.user_sources():
            links = self.links(source, project, python, wanted)
            found += links
            if links and self.settings.keeps_order and not source.flat:
                break
        return found

    def _note(self, failure: str) -> None:
        if failure not in self.failures:
            self.failures.append(failure)

    def note_refusals(self) -> None:
        """PyTorch's index says 403 for a page that it lacks, so one means nothing. Nothing but 403 does."""
        for address in self.listings.refusing():
            self._note(forbidden(address).message)

    def offer(self, links: Iterable[Link]) -> bool:
        """Shows the engine these files beside every index's. Returns whether any is new to it."""
        before = len(self._offered)
        self._offered |= dict.fromkeys(links)
        return len(self._offered) > before

    @cached_property
    def _links_of_lock(self) -> tuple[Link, ...]:
        lock, mirror = self.settings.lock, self._mirror
        if not (lock and mirror) or self.settings.offline:
            return lock.links if lock else ()

        def away_from_vendors(link: Link) -> Link:
            exact = SpecifierSet(f"=={link.version}")
            users = self.configured_sources() if is_vendors(link.urls[0]) else []
            return copies.of_lock(
                link, lock, mirror, users, lambda source: self.links(source, link.project, lock.python, exact)
            )

        return tuple(map(away_from_vendors, lock.links))

    def _write_page(self, links: tuple[Link, ...]) -> str:
        urls = (
            self.store.client.with_login(link.urls[0]) + (f"#sha256={link.sha256}" if link.sha256 else "")
            for link in links
        )
        return files.write_private(files.folder(self.store.cache.spare), ".html", page_of(urls))

    def _without_public_failures(self, settings: SourceSettings, fallback_url: str | None) -> SourceSettings:
        settings = settings.keeping(lambda url: url not in self.passed_over)
        if self.default_url not in self.passed_over or settings.no_index:
            return settings
        # The engine would follow a mirror's links as they stand.
        if fallback_url and not self.listings.mirror_links_to_vendor:
            settings = replace(settings, extra_index_urls=(*settings.extra_index_urls, fallback_url))
        return settings.without_default_index()

    def engine_settings(self, fallback_url: str | None = None) -> SourceSettings:
        """The settings without the public sources that are down: uv gives up on those, and pip waits for them.

        `fallback_url` is a vendor's index, which serves torch's general dependencies if the public default is down.
        """
        access = replace(self.settings.access, system_trust=self.store.client.system_trust)
        settings = replace(self.settings, access=access)
        if self.stop:
            settings = settings.withholding_indexes(self.stop)
        elif self.passed_over:
            settings = self._without_public_failures(settings, fallback_url)
        if settings.lock:
            settings = replace(settings, find_links=(self._page_of(self._links_of_lock), *settings.find_links))
            return settings if settings.lock and settings.lock.needs_builds else settings.for_locked_files()
        if self._offered and not self.stop:
            return replace(settings, find_links=(*settings.find_links, self._page_of(tuple(self._offered))))
        return settings
