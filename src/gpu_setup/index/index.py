"""The package sources as one run finds them: their files, and which of them are down."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from packaging.specifiers import SpecifierSet

from gpu_setup import files
from gpu_setup.errors import NetworkError
from gpu_setup.index.failures import CHECK_NETWORK, forbidden, host_of
from gpu_setup.index.links import Link
from gpu_setup.index.listing import Listings
from gpu_setup.index.page import page_of
from gpu_setup.index.sources import Source, SourceSettings
from gpu_setup.index.store import Store
from gpu_setup.model import Python
from gpu_setup.tasks import parallel

_ON_EVERY_INDEX = "filelock"
"""A dependency of torch with a short page, asked for only to see whether a source answers."""


class Index:
    def __init__(self, settings: SourceSettings, store: Store, find_default: Callable[[], str | None]) -> None:
        """`find_default` gives the engine's default index. It runs a command, so it is called only when needed."""
        self.settings = settings
        self.store = store
        self.listings = Listings(store.client)
        self.failures: list[str] = []
        """Why a source could not be read, once each."""
        self._find_default = find_default
        if settings.lock:
            self.listings.provide(self.user_sources()[0], settings.lock.links)

    @cached_property
    def default_url(self) -> str | None:
        return self.settings.index_url or self._find_default()

    def notice(self, message: str) -> None:
        self.store.reporter.notice(message)

    def user_sources(self) -> list[Source]:
        """Those of the user's pip and uv, find-links first."""
        if self.settings.lock:
            return [Source(self.settings.lock.name, flat=True)]
        sources = [Source(url, flat=True) for url in self.settings.find_links]
        if not self.settings.no_index:
            urls = (*self.settings.uv_indexes, *self.settings.extra_index_urls, self.default_url)
            sources += [Source(url, is_default=url == self.default_url) for url in urls if url]
        return sources

    def links(self, source: Source, project: str, python: Python, wanted: SpecifierSet | None = None) -> list[Link]:
        """Like `Listings.links`, but a source that fails is noted and counts as empty."""
        try:
            return self.listings.links(source, project, python, wanted)
        except NetworkError as error:
            if source.mirror and error.code in ("login-required", "page-too-large"):
                raise  # the user named this source, and only the user can cure that
            self._note(error.message if error.fix == CHECK_NETWORK else str(error))
            return []

    def _note(self, failure: str) -> None:
        if failure not in self.failures:
            self.failures.append(failure)

    def note_refusals(self) -> None:
        """PyTorch's index says 403 for a page that it lacks, so one means nothing. Nothing but 403 does."""
        for address in self.listings.refusing():
            self._note(forbidden(address).message)

    def find_down_sources(self, python: Python) -> bool:
        """Asks each of the user's sources for a page. Returns whether one is down that was not known to be."""
        known_down = len(self.listings.down)
        parallel(lambda source: self.links(source, _ON_EVERY_INDEX, python), self.user_sources())
        return len(self.listings.down) > known_down

    @cached_property
    def _page_of_lock(self) -> str:
        links = self.settings.lock.links if self.settings.lock else ()
        urls = (
            self.store.client.with_login(link.urls[0]) + (f"#sha256={link.sha256}" if link.sha256 else "")
            for link in links
        )
        path = self.store.cache.spare / "lock.html"
        files.write_text(path, page_of(urls))
        return str(path)

    def _is_up(self, url: str) -> bool:
        return host_of(url) not in self.listings.down

    def engine_settings(self, fallback_url: str | None = None) -> SourceSettings:
        """The settings without the sources that are down: uv gives up on those, and pip waits for them.

        `fallback_url` is a vendor's index, which serves torch's general dependencies if the default index is down.
        """
        access = replace(self.settings.access, system_trust=self.store.client.system_trust)
        settings = replace(self.settings, access=access)
        if settings.lock:
            settings = replace(settings, find_links=(self._page_of_lock, *settings.find_links))
            return settings if settings.lock and settings.lock.needs_builds else settings.for_locked_files()
        if not self.listings.down:
            return settings
        if not self._is_up(self.default_url or ""):
            if fallback_url and not settings.no_index:
                settings = replace(settings, extra_index_urls=(*settings.extra_index_urls, fallback_url))
            return settings.keeping(self._is_up).without_default_index()
        # uv consults its indexes in order, so skipping a private one would send its names to a public one.
        if not all(map(self._is_up, settings.uv_indexes)):
            return settings
        return settings.keeping(self._is_up)
