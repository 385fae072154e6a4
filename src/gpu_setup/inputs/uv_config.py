"""uv's configuration files and variables, as far as they say where packages come from and how they are put in place."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpu_setup.index.sources import Setting
from gpu_setup.inputs import pip_config, uv_passed_on
from gpu_setup.model.errors import InputError
from gpu_setup.system import files

_NAMING_SOURCES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")


@dataclass
class UvSettings:
    """Each list has the strongest setting first."""

    default_indexes: list[str] = field(default_factory=list)
    extra_indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    no_index: bool = False
    requires_hashes: bool = False
    link_mode: str | None = None
    index_strategy: str | None = None
    overridden: set[str] = field(default_factory=set)
    may_answer_403: set[str] = field(default_factory=set)
    named_by: dict[str, Setting] = field(default_factory=dict)
    for_engine: str | None = None
    """The files' settings as one file, without those that would upset an install of ours."""

    @property
    def locations(self) -> list[str]:
        return [*self.extra_indexes, *self.default_indexes, *self.find_links]


def _table_of_project(start: Path) -> list[tuple[Path, dict[str, Any]]]:
    """The nearest one from that folder up, if there is any, with its folder."""
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "uv.toml"):
            return [(folder, files.read_toml(folder / "uv.toml"))]
        project = folder / "pyproject.toml"
        if os.path.isfile(project) and files.mentions(project, "tool.uv"):
            return [(folder, files.read_toml(project).get("tool", {}).get("uv", {}))]
    return []


def _finds_its_files(variables: Mapping[str, str]) -> bool:
    return not (variables.get("UV_CONFIG_FILE") or pip_config.is_on(variables.get("UV_NO_CONFIG")))


def _tables(variables: Mapping[str, str], start: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each table with its file's folder, strongest first."""
    if named := variables.get("UV_CONFIG_FILE"):
        yield Path(named).parent, files.read_toml(Path(named))
    if not _finds_its_files(variables):
        return
    yield from _table_of_project(start)
    system, user = pip_config.folders(variables)
    for folder in (*user, *system, Path("/etc")):
        if os.path.isfile(folder / "uv/uv.toml"):
            yield folder / "uv", files.read_toml(folder / "uv/uv.toml")


def with_login(url: str, name: str, variables: Mapping[str, str]) -> str:
    """The URL of a named index, with the user and password of UV_INDEX_<NAME>_*."""
    stem = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
    user = quote(variables.get(f"{stem}_USERNAME", ""), safe="")
    password = quote(variables.get(f"{stem}_PASSWORD", ""), safe="")
    if not name or not (user or password) or "@" in url:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)


def _overridden_by_files(variables: Mapping[str, str]) -> set[str]:
    paths = [*variables.get("UV_OVERRIDE", "").split(), *variables.get("UV_EXCLUDE", "").split()]
    return {uv_passed_on.name_in(line) for path in paths for line in files.read_or_empty(Path(path)).splitlines()}


def _from_variables(variables: Mapping[str, str]) -> UvSettings:
    def url_of(entry: str) -> str:
        named = re.fullmatch(r"([\w.-]+)=(.*)", entry)
        return with_login(named[2], named[1], variables) if named else entry

    defaults = [variables.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")]
    extras = [*variables.get("UV_INDEX", "").split(), *variables.get("UV_EXTRA_INDEX_URL", "").split()]
    named_by = {url_of(entry): Setting(name) for name in _NAMING_SOURCES for entry in variables.get(name, "").split()}
    return UvSettings(
        named_by=named_by,
        index_strategy=variables.get("UV_INDEX_STRATEGY"),
        overridden=_overridden_by_files(variables),
        default_indexes=[url_of(entry) for entry in defaults if entry],
        extra_indexes=[url_of(entry) for entry in extras],
        find_links=[entry for entry in variables.get("UV_FIND_LINKS", "").split(",") if entry],
        trusted_hosts=variables.get("UV_INSECURE_HOST", "").split(),
        requires_hashes=pip_config.is_on(variables.get("UV_REQUIRE_HASHES")),
        link_mode=variables.get("UV_LINK_MODE"),
    )


def _add_index(sources: UvSettings, index: dict[str, Any], variables: Mapping[str, str]) -> None:
    url = with_login(index["url"], index.get("name", ""), variables)
    if 403 in index.get("ignore-error-codes", ()):
        sources.may_answer_403.add(url)
    if index.get("format") == "flat":
        sources.find_links.append(url)
    elif index.get("default"):
        sources.default_indexes.append(url)
    else:
        sources.extra_indexes.append(url)


def _add_section(sources: UvSettings, section: dict[str, Any], folder: Path, variables: Mapping[str, str]) -> None:
    for index in section.get("index", ()):
        if not index.get("explicit"):
            _add_index(sources, index, variables)
    if section.get("index-url"):
        sources.default_indexes.append(section["index-url"])
    sources.extra_indexes += section.get("extra-index-url", [])
    sources.find_links += [link if "://" in link else str(folder / link) for link in section.get("find-links", [])]
    sources.trusted_hosts += section.get("allow-insecure-host", [])
    if section.get("no-index"):
        sources.no_index = True
    if section.get("require-hashes"):
        sources.requires_hashes = True
    sources.link_mode = sources.link_mode or section.get("link-mode")
    sources.index_strategy = sources.index_strategy or section.get("index-strategy")
    for key in ("override-dependencies", "exclude-dependencies", "dependency-metadata"):
        sources.overridden.update(map(uv_passed_on.name_in, section.get(key, ())))
    for location in sources.locations:
        sources.named_by.setdefault(location, Setting(f"uv's settings in {folder}"))


def _merged(
    sources: UvSettings, tables: Iterable[tuple[Path, dict[str, Any]]], variables: Mapping[str, str]
) -> UvSettings:
    usable = []
    for folder, table in tables:
        try:
            for section in (table.get("pip", {}), table):
                usable.append(uv_passed_on.usable(section, folder))
                _add_section(sources, section | usable[-1], folder, variables)
        except (AttributeError, KeyError, TypeError):
            raise InputError("config-invalid", f"uv's settings in {folder} are malformed.", "Correct them.") from None
    sources.for_engine = uv_passed_on.as_file(usable) if usable else None
    return sources


def read(variables: Mapping[str, str], project: Path | None = None) -> UvSettings:
    found = _merged(_from_variables(variables), _tables(variables, (project or Path()).resolve()), variables)
    if project and found.for_engine is None and _finds_its_files(variables):
        found.for_engine = ""  # or uv would look in the working folder
    return found


def sources_of_project(variables: Mapping[str, str]) -> list[str]:
    """The indexes and find-links that count only because of the working folder."""
    if not _finds_its_files(variables):
        return []
    return _merged(UvSettings(), _table_of_project(Path.cwd()), variables).locations
