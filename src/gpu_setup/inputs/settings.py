"""Merges pip's settings, uv's, and the source options of requirements files."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from gpu_setup.index.sources import Policy, Setting, SourceSettings
from gpu_setup.index.vendors import is_vendor_index, mirrored
from gpu_setup.inputs import pip_config, uv_config
from gpu_setup.inputs.pip_config import is_on
from gpu_setup.model.errors import InputError
from gpu_setup.net.client import Access
from gpu_setup.net.links import local_path

_NAMING_SOURCES = ("index-url", "extra-index-url", "find-links")
_PIP_ONLY = ("keyring-provider", "build-constraint", "config-settings", "uploaded-prior-to", "ignore-requires-python")
_CERTIFICATE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_POLICIES: dict[str, Policy] = {"pre": "pre", "no-binary": "no-binary", "only-binary": "only-binary"}


@dataclass(frozen=True)
class Configuration:
    sources: SourceSettings
    constraint_files: tuple[str, ...]


def is_vendor_listing(url: str) -> bool:
    """PyTorch's old page of every build, which install commands from before 2.4 give as --find-links."""
    return is_vendor_index(url) and url.endswith(".html")


def check_url(url: str, what: str) -> str:
    """The URL, or a local path made absolute. `what` names the setting, for the error."""
    try:
        parts, path = urlsplit(url), local_path(url)
        if path:
            return url if "://" in url else str(path.absolute())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url):
            return url
    except ValueError:
        pass
    fix = "Give an http, https or file URL; percent-encode / @ # and ? in a password."
    raise InputError("url-invalid", f"{what} {url} is not a usable address.", fix)


def _checked(urls: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(check_url(url, "The configured source") for url in urls))


def _seconds(value: str | None) -> float | None:
    if value and re.fullmatch(r"\d{1,6}(\.\d*)?", value):
        return float(value) or None
    return None


def _access(pip: Mapping[str, str], uv: uv_config.UvSettings, variables: Mapping[str, str]) -> Access:
    cert = pip.get("cert") or next(filter(None, map(variables.get, _CERTIFICATE_VARIABLES)), None)
    return Access(
        cert=os.path.expanduser(cert) if cert else None,
        client_cert=pip.get("client-cert") or variables.get("SSL_CLIENT_CERT"),
        proxy=pip.get("proxy"),
        trusted_hosts=(*pip.get("trusted-host", "").split(), *uv.trusted_hosts),
        timeout=_seconds(pip.get("timeout") or pip.get("default-timeout") or variables.get("UV_HTTP_TIMEOUT")),
    )


def _policies(pip: Mapping[str, str]) -> tuple[tuple[Policy, str], ...]:
    policies: list[tuple[Policy, str]] = []
    if is_on(pip.get("pre")):
        policies.append(("pre", ""))
    for name in ("no-binary", "only-binary"):
        if name in pip:
            policies.append((_POLICIES[name], ",".join(pip[name].split())))
    return tuple(policies)


def read(prefix: Path | None, variables: Mapping[str, str], project: Path | None = None) -> Configuration:
    """`prefix` is the environment's, which may have a pip.conf of its own. A `project` stands for the cwd."""
    of_pip, uv = pip_config.values(prefix, variables), uv_config.read(variables, project)
    pip = {key: value for key, (value, _) in of_pip.items()}
    naming = (of_pip[key] for key in _NAMING_SOURCES if key in of_pip)
    named_by = {url: setting for urls, setting in naming for url in urls.split()} | uv.named_by
    index_url = uv.default_indexes[0] if uv.default_indexes else pip.get("index-url")
    sources = SourceSettings(
        index_url=_checked([index_url])[0] if index_url else None,
        extra_index_urls=_checked(pip.get("extra-index-url", "").split()),
        uv_indexes=_checked(uv.extra_indexes),
        index_is_uvs=bool(uv.default_indexes),
        find_links=_checked([*uv.find_links, *pip.get("find-links", "").split()]),
        no_index=is_on(pip.get("no-index")) or uv.no_index,
        access=_access(pip, uv, variables),
        no_cache="no-cache-dir" in pip or is_on(variables.get("UV_NO_CACHE")),
        requires_hashes=is_on(pip.get("require-hashes")) or uv.requires_hashes,
        hash_requires_hashes=not is_on(pip.get("no-require-hashes")),
        link_mode=uv.link_mode,
        index_strategy=uv.index_strategy,
        uv_overridden=frozenset(uv.overridden),
        may_answer_403=frozenset(uv.may_answer_403),
        named_by=named_by,
        uv_config=uv.for_engine,
        policies=_policies(pip),
        pip_only=tuple(name for name in _PIP_ONLY if pip.get(name, "auto") not in ("auto", "disabled", "false", "0")),
    )
    constraint_files = [*pip.get("constraint", "").split(), *variables.get("UV_CONSTRAINT", "").split()]
    return Configuration(sources, tuple(dict.fromkeys(constraint_files)))


def with_option(sources: SourceSettings, name: str, value: str, origin: object = None) -> SourceSettings:
    """Applies one source option, as a requirements file or a flag gives it."""
    if name in _NAMING_SOURCES:
        setting = (
            Setting(f"--{name} in {origin}", "remove that line")
            if origin
            else Setting(f"--{name}", "leave that option out")
        )
        sources = replace(sources, named_by={**sources.named_by, check_url(value, f"--{name}"): setting})
    if name == "index-url":
        return replace(sources, index_url=check_url(value, f"--{name}"), index_is_uvs=False)
    if name == "extra-index-url":
        return replace(sources, extra_index_urls=(*sources.extra_index_urls, check_url(value, f"--{name}")))
    if name == "find-links":
        return replace(sources, find_links=(check_url(value, f"--{name}"), *sources.find_links))
    if name == "no-index":
        return replace(sources, no_index=True)
    if name in ("require-hashes", "no-require-hashes"):
        return replace(sources, requires_hashes=name == "require-hashes", hash_requires_hashes=False)
    if name == "trusted-host":
        hosts = (*sources.access.trusted_hosts, value)
        return replace(sources, access=replace(sources.access, trusted_hosts=hosts))
    if name in _POLICIES:
        return replace(sources, policies=(*sources.policies, (_POLICIES[name], value)))
    return sources


def through_mirror(sources: SourceSettings, mirror: str | None) -> SourceSettings:
    """With the mirror in place of PyTorch's index, wherever pip's or uv's settings name that."""
    moved = {url: mirrored(url, mirror) for url in sources.urls if mirrored(url, mirror) != url}
    if not moved:
        return sources
    extra = (*sources.extra_index_urls, *(url for url in sources.uv_indexes if url in moved))
    return replace(
        sources,
        index_url=moved.get(sources.index_url or "", sources.index_url),
        index_is_uvs=sources.index_is_uvs and sources.index_url not in moved,
        extra_index_urls=tuple(moved.get(url, url) for url in extra),
        uv_indexes=tuple(url for url in sources.uv_indexes if url not in moved),
        find_links=tuple(moved.get(url, url) for url in sources.find_links),
        passed_over=tuple(moved),
    )
