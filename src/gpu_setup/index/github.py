"""The wheels among the releases of a GitHub repository."""

import re
from dataclasses import dataclass

from gpu_setup.index.listing import Listings
from gpu_setup.index.page import FILE_NAME
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.links import Link
from gpu_setup.text import serial

API = "https://api.github.com"
_REPOSITORY = re.compile(r"https://github\.com/([\w.-]+/[\w.-]+?)(\.git)?(/releases)?/?")
_PER_PAGE, _MOST_PAGES = 100, 3


@dataclass(frozen=True)
class _Asset:
    name: str
    browser_download_url: str
    digest: str | None = None
    """Those from before June 2025 have none."""


@dataclass(frozen=True)
class _Release:
    assets: tuple[_Asset, ...] = ()


def repository_of(url: str) -> str | None:
    found = _REPOSITORY.fullmatch(url)
    return found[1] if found else None


def _link(asset: _Asset) -> Link:
    digest = re.fullmatch(r"sha256:([0-9a-f]{64})", asset.digest or "")
    url = asset.browser_download_url
    return Link(asset.name, (url,), digest[1] if digest else None, page=url)


def wheels(listings: Listings, repository: str) -> list[Link]:
    """Of every project. Raises NetworkError."""
    assets: list[_Asset] = []
    for number in range(1, _MOST_PAGES + 1):
        url = f"{API}/repos/{repository}/releases?per_page={_PER_PAGE}&page={number}"
        page = listings.page(url, "application/vnd.github+json")
        try:
            releases = serial.load(tuple[_Release, ...], serial.loads(page.text if page else ""))
        except ValueError:
            message = f"GitHub does not list the releases of {repository}; it answers 60 requests an hour."
            raise NetworkError("http-error", message, "Check the address, or try again later.") from None
        assets += (asset for release in releases for asset in release.assets)
        if len(releases) < _PER_PAGE:
            break
    usable = (asset for asset in assets if asset.browser_download_url.startswith(("https://", "http://")))
    return [_link(asset) for asset in usable if FILE_NAME.fullmatch(asset.name) and asset.name.endswith(".whl")]
