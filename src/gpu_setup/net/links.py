"""A file that an index offers."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version


def local_path(location: str) -> Path | None:
    """The path behind a file: URL or a plain path; None for a remote URL."""
    if location.startswith("file:"):
        from urllib.request import url2pathname

        parts = urlsplit(location)
        share = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
        return Path(url2pathname(share + parts.path))
    return None if "://" in location else Path(os.path.expanduser(location))


def as_url(location: str) -> str:
    """A URL as it is, and an absolute path as a file: URL."""
    return location if "://" in location else Path(location).as_uri()


@dataclass(frozen=True)
class Link:
    filename: str
    urls: tuple[str, ...]
    """Places that hold the same bytes, best first."""
    sha256: str | None = None
    has_metadata: bool = False
    requires_python: str | None = None
    page: str = ""
    """The listing that it was found on."""
    is_yanked: bool = False
    uploaded: str = ""
    """In ISO form, if its index tells."""

    @property
    def path(self) -> Path | None:
        return local_path(self.urls[0])

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @cached_property
    def parts(self) -> tuple[str, Version, frozenset[Tag]]:
        """Project, version and tags. Raises ValueError for a name that is no wheel's or sdist's."""
        if self.is_wheel:
            project, version, _, tags = parse_wheel_filename(self.filename)
            return project, version, tags
        return (*parse_sdist_filename(self.filename), frozenset())

    @property
    def build_tag(self) -> BuildTag:
        return parse_wheel_filename(self.filename)[2] if self.is_wheel and self.filename.count("-") > 4 else ()

    @property
    def project(self) -> str:
        return self.parts[0]

    @property
    def version(self) -> Version:
        return self.parts[1]


def from_path(path: Path, sha256: str | None = None) -> Link:
    return Link(path.name, (path.absolute().as_uri(),), sha256, page=str(path.absolute().parent))
