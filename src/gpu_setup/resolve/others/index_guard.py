"""Keeps a public package from taking a private one's place while an index of the user's own cannot be read.

pip and uv both pass over such an index. So each is tried before the engine runs, which may already run a package's
setup.py, and after a failure the engine gets no index at all. A public source that fails is only left out.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from packaging.specifiers import SpecifierSet

from gpu_setup.engines.base import Engine
from gpu_setup.index.index import Fault, Index
from gpu_setup.index.sources import Setting, Source
from gpu_setup.model import Python
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.failures import forbidden
from gpu_setup.net.links import local_path
from gpu_setup.system.tasks import parallel
from gpu_setup.text import without_userinfo

_ON_EVERY_INDEX = "filelock"
"""A dependency of torch with a short page, asked for only to see whether a source answers."""
_AT_ONCE = 16
InPlay = Callable[[], Collection[str]]
"""Gives every package that may be wanted. It is slow, and called only for an index that has refused each page."""


def _stop(fault: Fault, setting: Setting) -> NetworkError:
    message = (
        f"{fault.error.message} That is {fault.source.url}, from {setting.name}. Nothing is taken from another index "
        "meanwhile, since a public package may have the name of a private one."
    )
    way_out = setting.way_out or f"take it out of {setting.name}"
    return NetworkError(fault.error.code, message, f"{fault.error.fix}\nTo go on without it, {way_out}.")


def is_folder_of_links(source: Source) -> bool:
    return source.flat and local_path(source.url) is not None


class IndexGuard:
    def __init__(self, index: Index, engine: Engine, python: Python) -> None:
        self._index, self._engine, self._python = index, engine, python
        self._is_examined = False
        self._judged: set[str] = set()

    @property
    def _indexes(self) -> list[Source]:
        lock = self._index.settings.lock
        if lock and not lock.needs_builds:
            return []
        return [source for source in self._index.configured_sources() if not is_folder_of_links(source)]

    def _ask(self, sources: Iterable[Source], projects: Collection[str]) -> None:
        def ask(source: Source, project: str) -> None:
            if source.url not in self._index.faults:
                self._index.links(source, project, self._python)

        parallel(lambda pair: ask(*pair), [(source, name) for source in sources for name in projects], _AT_ONCE)

    def _is_refusing(self, source: Source) -> bool:
        return without_userinfo(source.url).rstrip("/") in self._index.listings.refusing()

    def _find_refusal(self, source: Source, in_play: InPlay) -> None:
        """An index on S3 answers 403 for what it lacks, so that is a refusal only if no page of it can be found."""
        if source.url in self._index.faults or source.url in self._index.settings.may_answer_403:
            return
        if self._is_refusing(source) and not source.flat:
            with contextlib.suppress(NetworkError):
                self._index.listings.page(f"{source.url.rstrip('/')}/")
        if self._is_refusing(source) and not source.flat:
            self._ask([source], in_play())
        if self._is_refusing(source):
            error = forbidden(without_userinfo(source.url))
            error.fix += (
                " If it only lacks these packages, have it serve its top page, or list it in uv's settings with "
                "ignore-error-codes = [403]."
            )
            self._index.faults.setdefault(source.url, Fault(source, _ON_EVERY_INDEX, error))

    def _find_missing_folder(self, source: Source) -> None:
        """As on a share that is not mounted."""
        if (path := local_path(source.url)) and not os.path.isdir(path):
            error = NetworkError("unreachable", f"There is no folder {path}.", "Check the path, or mount its disk.")
            self._index.faults.setdefault(source.url, Fault(source, _ON_EVERY_INDEX, error))

    def _is_ours_alone(self, fault: Fault) -> bool:
        """The engine may have a login, a proxy or the patience that we lack. It takes a login page for an empty one."""
        address = fault.source.url
        if local_path(address) or any(
            page.startswith(address.rstrip("/")) for page in self._index.listings.login_pages
        ):
            return False
        return self._engine.can_read(fault.source, fault.project, self._index.engine_settings())

    def judge(self) -> bool:
        """Acts on the failures so far. Returns whether the engine's sources have changed."""
        index, has_changed = self._index, False
        for source in self._indexes:
            fault = index.faults.get(source.url)
            if fault is None or source.url in self._judged or index.stop:
                continue
            self._judged.add(source.url)
            if self._is_ours_alone(fault):
                continue
            has_changed = True
            if index.is_users_own(source):
                index.stop = _stop(fault, index.settings.setting_of(source.url))
            else:
                index.passed_over.add(source.url)
                index.notice(f"{fault.error.message} Going on without it.")
        return has_changed

    def raise_if_stopped(self) -> None:
        self.judge()
        if self._index.stop:
            raise self._index.stop

    def _examine(self, sources: Sequence[Source], named: Collection[str], in_play: InPlay) -> bool:
        self._ask(sources, [_ON_EVERY_INDEX])
        own = list(filter(self._index.is_users_own, sources))
        self._ask([source for source in own if not source.is_default], named)
        for source in own:
            self._find_missing_folder(source)
            self._find_refusal(source, in_play)
        return self.judge()

    @property
    def _has_several_indexes(self) -> bool:
        settings = self._index.settings
        has_more = settings.extra_index_urls or settings.uv_indexes or not all(map(local_path, settings.find_links))
        return bool(has_more) and len(self._indexes) > 1

    def before_resolving(self, named: Collection[str], in_play: InPlay) -> None:
        """With only one index, the engine has nowhere else to go, and its failure is soon enough to look."""
        if not self._is_examined and self._has_several_indexes:
            self._is_examined = True
            configured = [source for source in self._indexes if self._index.settings.index_url or not source.is_default]
            self._examine(configured, named, in_play)

    def after_failure(self, named: Collection[str], in_play: InPlay) -> bool:
        """pip tells of a source that is down as of a package that is not there. Returns as `judge` does."""
        return not self._index.stop and self._examine(self._indexes, named, in_play)

    def read_pages_of(self, versions: Mapping[str, str]) -> bool:
        """An index may refuse just some pages. Returns as `judge` does."""
        if self._index.stop or self._index.settings.lock or not self._has_several_indexes:
            return False
        extra = [source for source in self._indexes if not source.is_default]

        def read(name: str) -> None:
            exact = SpecifierSet(f"=={versions[name]}")
            links = [link for source in extra for link in self._index.links(source, name, self._python, exact)]
            if any(exact.contains(link.version, prereleases=True) for link in links):
                self._index.listed(name, self._python, exact)

        parallel(read, versions, _AT_ONCE)
        return self.judge()
