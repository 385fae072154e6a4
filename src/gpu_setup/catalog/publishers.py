"""Third parties who publish ready wheels of packages that are slow to compile. None is contacted without consent."""

from dataclasses import dataclass, field
from functools import cache

from gpu_setup.model import Build
from gpu_setup.system import files
from gpu_setup.text import serial


@dataclass(frozen=True)
class Publisher:
    name: str
    url: str
    """An index, a page of links, a folder, or a GitHub repository with releases."""
    who: str = ""
    """Empty for an address of the user's."""
    packages: tuple[str, ...] = ()
    systems: tuple[str, ...] = ()
    """How the names of its platforms begin."""
    variants: dict[str, str] = field(default_factory=dict)
    """As a Maker's, for the placeholder in `url`."""
    source: str = ""


@dataclass(frozen=True)
class _Table:
    publisher: tuple[Publisher, ...]


@cache
def known() -> tuple[Publisher, ...]:
    return serial.load(_Table, files.data_table("publishers")).publisher


def named(name: str) -> Publisher | None:
    return next((publisher for publisher in known() if publisher.name == name.lower()), None)


def having(package: str, platform: str) -> list[Publisher]:
    return [found for found in known() if package in found.packages and platform.startswith(found.systems)]


def offer(package: str, build: Build) -> str:
    """A sentence on who has it ready, with the flag; empty if nobody is known to."""
    found = having(package, build.platform) if build.backend == "cuda" else []
    if not found:
        return ""
    flags = " or ".join(f"--wheels-from {publisher.name} ({publisher.who})" for publisher in found)
    return f"Others publish ready wheels of {package}. If you trust them, add {flags}."
