"""An index page, in HTML or JSON, and the files that it offers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from gpu_setup.index.vendors import is_vendors
from gpu_setup.net.links import Link
from gpu_setup.text import serial, without_userinfo

FILE_NAME = re.compile(r"[\w][\w.+!-]{0,240}\.(whl|tar\.gz)")
_Anchor = dict[str, str | None]
_PYTORCH_HOSTS = ("download.pytorch.org", "download-r2.pytorch.org")


@dataclass(frozen=True)
class Page:
    url: str
    text: str
    is_json: bool = False


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[_Anchor] = []
        self.base = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append(dict(attrs))
        elif tag == "base":
            self.base = self.base or dict(attrs).get("href") or ""


def _locations(href: str, url: str, mirror: str | None) -> tuple[str, ...]:
    """Where to fetch a link from, given the quirks of PyTorch's index and of copies of its pages."""
    parts = urlsplit(url)
    url = parts._replace(path=parts.path.replace("+", "%2B"), fragment="").geturl()  # a literal + gets 403
    vendor = parts.hostname in _PYTORCH_HOSTS
    if mirror and (vendor or href.startswith("/whl/")) and parts.path.startswith("/whl/"):
        mirrored = without_userinfo(mirror).rstrip("/") + url.partition("/whl")[2]
        return (mirrored,) if vendor else tuple(dict.fromkeys((mirrored, url)))
    if parts.hostname == _PYTORCH_HOSTS[1]:  # the main host has the same bytes, and stayed up when this one did not
        return url, url.replace(_PYTORCH_HOSTS[1], _PYTORCH_HOSTS[0], 1)
    return (url,)


def _json_anchors(text: str) -> list[_Anchor]:
    """A page in PEP 691's form, as the attributes that its HTML form would have."""
    anchors = []
    try:
        for file in serial.loads(text)["files"]:
            url, digest = str(file["url"]), file.get("hashes", {}).get("sha256")
            anchor: _Anchor = {"href": url.partition("#")[0] + f"#sha256={digest}" if digest else url}
            anchor["data-requires-python"] = str(file.get("requires-python") or "") or None
            anchor["data-upload-time"] = str(file.get("upload-time") or "")
            if file.get("core-metadata") or file.get("dist-info-metadata"):
                anchor["data-core-metadata"] = "true"
            if file.get("yanked"):
                anchor["data-yanked"] = ""
            anchors.append(anchor)
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
    return anchors


def _link(anchor: _Anchor, page: Page, base: str, listed_at: str, mirror: str | None) -> Link | None:
    href = anchor.get("href") or ""
    try:
        url = urljoin(urljoin(page.url, base), href)
        parts = urlsplit(url)
    except ValueError:
        return None
    filename = unquote(parts.path.rpartition("/")[2])
    allowed = ("http", "https", "file") if page.url.startswith("file:") else ("http", "https")
    if not FILE_NAME.fullmatch(filename) or parts.scheme not in allowed:
        return None
    digest = re.fullmatch(r"sha256=([0-9a-f]{64})", parts.fragment.lower())
    return Link(
        filename,
        _locations(href, url, mirror),
        digest[1] if digest else None,
        any(anchor.get(f"data-{kind}-metadata", "false") != "false" for kind in ("core", "dist-info")),
        anchor.get("data-requires-python"),
        listed_at,
        is_yanked="data-yanked" in anchor,
        uploaded=anchor.get("data-upload-time") or "",
    )


def links_on(page: Page, listed_at: str, mirror: str | None = None) -> list[Link]:
    html = _Anchors()
    html.feed("" if page.is_json else page.text)
    anchors = _json_anchors(page.text) if page.is_json else html.found
    return list(filter(None, (_link(anchor, page, html.base, listed_at, mirror) for anchor in anchors)))


def links_to_vendor(page: Page) -> bool:
    return any(map(is_vendors, re.findall(r"https?://[^/\s\"']+/", page.text)))


def page_of(urls: Iterable[str]) -> str:
    """A listing that an installer takes as --find-links."""
    anchors = "".join(f'<a href="{escape(url)}">file</a>\n' for url in urls)
    return f"<!DOCTYPE html>\n<html><body>\n{anchors}</body></html>\n"
