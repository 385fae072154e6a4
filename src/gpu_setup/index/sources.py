"""Where packages may come from, and how to get there."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.utils import canonicalize_name

from gpu_setup.model import Python
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.net.client import Access
from gpu_setup.net.links import Link, local_path

Policy = Literal["pre", "no-binary", "only-binary"]


@dataclass(frozen=True)
class Source:
    """One index, or one --find-links location."""

    url: str
    flat: bool = False
    """One listing for all projects, as --find-links takes, instead of a page for each."""
    publisher: str | None = None
    """The name of the vendor index that this is or mirrors; None for the user's own sources."""
    flavour: str | None = None
    mirror: str | None = None
    """The address that stands for PyTorch's /whl."""
    is_default: bool = False
    """Whether it is the index that the user's pip asks when told nothing else."""
    third_party: str = ""
    """The name under which --wheels-from allows it."""


@dataclass(frozen=True)
class Locked:
    """The files of a lock, which take the place of every source."""

    name: str
    links: tuple[Link, ...]
    needs_builds: bool
    """Whether the indexes are still wanted, for the tools that build its source packages."""
    python: Python


@dataclass(frozen=True)
class Setting:
    """Where the user names a source."""

    name: str
    """Such as "PIP_INDEX_URL", or "--index-url in requirements.txt, line 1"."""
    way_out: str = ""
    """How to do without the source, where that is not to take it out of the setting."""


@dataclass(frozen=True)
class SourceSettings:
    """The user's pip and uv settings, as one value that either engine and our own downloads can follow."""

    index_url: str | None = None
    """None stands for the engine's default index."""
    extra_index_urls: tuple[str, ...] = ()
    uv_indexes: tuple[str, ...] = ()
    """Indexes from uv's own configuration, which uv finds by itself."""
    index_is_uvs: bool = False
    """Whether `index_url` is from uv's own configuration too."""
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    offline: bool = False
    access: Access = Access()
    no_cache: bool = False
    requires_hashes: bool = False
    """Whether that is asked for, which covers torch's build too."""
    hash_requires_hashes: bool = True
    """Whether one hash in the requirements makes them required, as it does in pip."""
    link_mode: str | None = None
    """How uv gets files out of a cache."""
    uv_config: str | None = None
    """What uv is to read in place of the files that it would find; None where there are none."""
    lock: Locked | None = None
    config_settings: tuple[str, ...] = ()
    no_build_isolation: bool = False
    build_constraints: tuple[str, ...] = ()
    """For the engine's own build environments, besides the user's."""
    policies: tuple[tuple[Policy, str], ...] = ()
    """Options that both engines take, with their values."""
    pip_only: tuple[str, ...] = ()
    """The names of settings that uv has no equal for."""
    index_strategy: str | None = None
    """uv's, if the user has set one."""
    uv_overridden: frozenset[str] = frozenset()
    """The packages on which, or of which, uv's settings replace the requirements."""
    may_answer_403: frozenset[str] = frozenset()
    """The indexes of which uv's settings say that this means no refusal."""
    named_by: Mapping[str, Setting] = field(default_factory=dict)
    """For each of `urls`."""
    passed_over: tuple[str, ...] = ()
    """Indexes that are down or that a mirror stands for, which uv must not find by itself either."""
    stop: GpuSetupError | None = None
    """Why indexes are withheld from the engine. It is raised if the engine cannot do without them."""

    @property
    def keeps_order(self) -> bool:
        """Whether a package comes from the first index that has it, as in uv, or from the best of all, as in pip."""
        return self.index_strategy != "unsafe-best-match" and bool(self.index_strategy or self.uv_indexes)

    def setting_of(self, url: str) -> Setting:
        return self.named_by.get(url, Setting("your settings"))

    @property
    def urls(self) -> list[str]:
        urls = (self.index_url, *self.extra_index_urls, *self.uv_indexes, *self.find_links)
        return [url for url in urls if url]

    def _named_by(self, wanted: Policy) -> set[str]:
        values = (value for policy, value in self.policies if policy == wanted)
        return {canonicalize_name(name) for value in values for name in value.split(",") if name}

    def forbids_wheel(self, name: str) -> bool:
        return bool(self._named_by("no-binary") & {name, ":all:"}) and name not in self._named_by("only-binary")

    def allowing_wheels(self, names: Iterable[str]) -> "SourceSettings":
        """With --no-binary lifted for these."""
        freed = sorted(filter(self.forbids_wheel, set(names)))
        if not freed:
            return self
        others = [policy for policy in self.policies if policy[0] != "no-binary"]
        kept: list[tuple[Policy, str]] = [
            ("no-binary", name) for name in sorted(self._named_by("no-binary") - set(freed))
        ]
        return replace(self, policies=(*kept, *others, ("only-binary", ",".join(freed))))

    def keeping(self, is_usable: Callable[[str], bool]) -> "SourceSettings":
        """Without the find-links and extra indexes that fail the test."""
        return replace(
            self,
            passed_over=(*self.passed_over, *(url for url in self.urls if not is_usable(url))),
            find_links=tuple(filter(is_usable, self.find_links)),
            extra_index_urls=tuple(filter(is_usable, self.extra_index_urls)),
            uv_indexes=tuple(filter(is_usable, self.uv_indexes)),
        )

    def withholding_indexes(self, stop: GpuSetupError, but: str | None = None) -> "SourceSettings":
        """What is left is installed, or in a folder of find-links, or on the index `but`."""
        folders = tuple(location for location in self.find_links if local_path(location))
        alone = replace(self, index_url=but, index_is_uvs=False, extra_index_urls=(), uv_indexes=())
        return replace(alone, find_links=folders, no_index=but is None, stop=stop)

    def with_only(self, source: Source) -> "SourceSettings":
        others = tuple(url for url in self.urls if url != source.url)
        bare = replace(self, index_is_uvs=False, extra_index_urls=(), uv_indexes=(), find_links=())
        bare = replace(bare, passed_over=(*self.passed_over, *others))
        if source.flat:
            return replace(bare, find_links=(source.url,), no_index=True)
        return replace(bare, index_url=source.url, no_index=False)

    def for_locked_files(self) -> "SourceSettings":
        """An index might offer another file of the same version. A lock's own page comes first among the find-links."""
        return replace(self, no_index=True, find_links=self.find_links[:1]) if self.lock else self

    def without_default_index(self) -> "SourceSettings":
        """The last of the other indexes takes its place, since neither engine can go without one."""
        others = (*self.uv_indexes, *self.extra_index_urls)
        if not others:
            return replace(self, no_index=True)
        return replace(self, index_url=others[-1], index_is_uvs=False, extra_index_urls=self.extra_index_urls[:-1])
