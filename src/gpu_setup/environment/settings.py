"""The user's pip and uv settings, as one value that either engine and our own downloads can follow."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from gpu_setup import files
from gpu_setup.environment import pip_config
from gpu_setup.errors import InputError
from gpu_setup.net.client import Access
from gpu_setup.net.links import local_path

_VENDOR_INDEX = re.compile(r"https?://(download(-r2)?\.pytorch\.org|[\w.]*repo\.(amd|radeon)\.com)/")
_PIP_ONLY = ("keyring-provider", "build-constraint", "config-settings", "uploaded-prior-to", "ignore-requires-python")
_PASSED_ON = ("pre", "no-binary", "only-binary")


@dataclass(frozen=True)
class Settings:
    index_url: str | None = None
    """None stands for the engine's default index."""
    extra_index_urls: tuple[str, ...] = ()
    uv_indexes: tuple[str, ...] = ()
    """Indexes from uv's own configuration, which uv finds by itself."""
    index_is_uvs: bool = False
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    constraints: tuple[str, ...] = ()
    access: Access = Access()
    no_cache: bool = False
    options: tuple[tuple[str, str], ...] = ()
    """Those that both engines take under one name."""
    pip_only: tuple[str, ...] = ()
    """Settings that uv has no equal for."""


def is_vendor_index(url: str) -> bool:
    return bool(_VENDOR_INDEX.match(url))


def _is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on", "y", "t")


def _uv_tables(variables: Mapping[str, str]) -> Iterable[tuple[Path, dict[str, Any]]]:
    """Strongest first."""
    if named := variables.get("UV_CONFIG_FILE"):
        yield Path(named).parent, files.read_toml(Path(named))
    if named or _is_on(variables.get("UV_NO_CONFIG")):
        return
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(folder / "uv.toml"):
            yield folder, files.read_toml(folder / "uv.toml")
            break
        project = folder / "pyproject.toml"
        if os.path.isfile(project) and "tool.uv" in files.read_text(project, "config"):
            yield folder, files.read_toml(project).get("tool", {}).get("uv", {})
            break
    system, user = pip_config.folders(variables)
    for folder in (*user, *system, Path("/etc")):
        if os.path.isfile(folder / "uv/uv.toml"):
            yield folder / "uv", files.read_toml(folder / "uv/uv.toml")


def _uv_index(url: str, name: str, variables: Mapping[str, str]) -> str:
    stem = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
    user, password = (quote(variables.get(f"{stem}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    return url.replace("://", f"://{user}:{password}@", 1) if name and (user or password) and "@" not in url else url


def _uv_values(variables: Mapping[str, str]) -> dict[str, list[str]]:
    def named(entry: str) -> str:
        found = re.fullmatch(r"(?:([\w.-]+)=)?(.*)", entry)
        return _uv_index(found[2], found[1] or "", variables) if found else entry

    found = {
        "default": [named(variables[name]) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL") if variables.get(name)],
        "extra": [named(e) for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for e in variables.get(name, "").split()],
        "find-links": [entry for entry in variables.get("UV_FIND_LINKS", "").split(",") if entry],
        "trusted": variables.get("UV_INSECURE_HOST", "").split(),
        "no-index": [],
    }
    for folder, table in _uv_tables(variables):
        try:
            for section in (table.get("pip", {}), table):
                for index in (index for index in section.get("index", ()) if not index.get("explicit")):
                    kind = (
                        "find-links"
                        if index.get("format") == "flat"
                        else "default"
                        if index.get("default")
                        else "extra"
                    )
                    found[kind].append(_uv_index(index["url"], index.get("name", ""), variables))
                found["default"] += [section["index-url"]] if "index-url" in section else []
                found["extra"] += section.get("extra-index-url", [])
                found["find-links"] += [e if "://" in e else str(folder / e) for e in section.get("find-links", [])]
                found["trusted"] += section.get("allow-insecure-host", [])
                found["no-index"] += ["yes"] * bool(section.get("no-index"))
        except (AttributeError, KeyError, TypeError):
            raise InputError("config-invalid", f"uv's settings in {folder} are malformed.", "Correct them.") from None
    return found


def _seconds(value: str | None) -> float | None:
    return float(value) or None if value and re.fullmatch(r"\d{1,6}(\.\d*)?", value) else None


def check_url(url: str, what: str) -> str:
    """The URL, or a local path made absolute."""
    try:
        parts, path = urlsplit(url), local_path(url)
        if path or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url)
        ):
            return url if "://" in url or not path else str(path.absolute())
    except ValueError:
        pass
    fix = "Give an http, https or file URL; percent-encode / @ # and ? in a password."
    raise InputError("url-invalid", f"{what} {url} is not a usable address.", fix)


def read(prefix: Path | None, variables: Mapping[str, str]) -> Settings:
    pip, uv = pip_config.values(prefix, variables), _uv_values(variables)
    limits = [*pip.get("constraint", "").split(), *variables.get("UV_CONSTRAINT", "").split()]
    certificates = [pip.get("cert"), *(variables.get(name) for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"))]
    index = next(iter(uv["default"]), pip.get("index-url"))

    def checked(urls: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(check_url(url, "The configured source") for url in urls))

    return Settings(
        index_url=checked([index])[0] if index else None,
        extra_index_urls=checked(pip.get("extra-index-url", "").split()),
        uv_indexes=checked(uv["extra"]),
        index_is_uvs=bool(uv["default"]),
        find_links=checked([*uv["find-links"], *pip.get("find-links", "").split()]),
        no_index=_is_on(pip.get("no-index")) or bool(uv["no-index"]),
        constraints=tuple(dict.fromkeys(limits)),
        access=Access(
            next((os.path.expanduser(path) for path in certificates if path), None),
            pip.get("client-cert") or variables.get("SSL_CLIENT_CERT"),
            pip.get("proxy"),
            (*pip.get("trusted-host", "").split(), *uv["trusted"]),
            _seconds(pip.get("timeout") or pip.get("default-timeout") or variables.get("UV_HTTP_TIMEOUT")),
        ),
        no_cache="no-cache-dir" in pip or _is_on(variables.get("UV_NO_CACHE")),
        options=tuple(
            (name, "" if name == "pre" else ",".join(pip[name].split()))
            for name in _PASSED_ON
            if name in pip and (name != "pre" or _is_on(pip[name]))
        ),
        pip_only=tuple(name for name in _PIP_ONLY if pip.get(name, "auto") not in ("auto", "disabled", "false", "0")),
    )


def with_options(settings: Settings, options: Iterable[tuple[str, str]]) -> Settings:
    """Applies the source options of requirements files and flags."""
    for name, value in options:
        url = check_url(value, f"--{name}") if name in ("index-url", "extra-index-url", "find-links") else ""
        if name == "index-url":
            settings = replace(settings, index_url=url, index_is_uvs=False)
        elif name == "extra-index-url":
            settings = replace(settings, extra_index_urls=(*settings.extra_index_urls, url))
        elif name == "find-links":
            settings = replace(settings, find_links=(url, *settings.find_links))
        elif name == "no-index":
            settings = replace(settings, no_index=True)
        elif name == "trusted-host":
            hosts = (*settings.access.trusted_hosts, value)
            settings = replace(settings, access=replace(settings.access, trusted_hosts=hosts))
        elif name in _PASSED_ON:
            settings = replace(settings, options=(*settings.options, (name, value)))
    return settings
