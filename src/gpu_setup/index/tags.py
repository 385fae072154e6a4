"""Which wheel files a Python can install, for any platform."""

from collections.abc import Iterable
from functools import cache

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpu_setup.model import Python
from gpu_setup.net.links import Link
from gpu_setup.text import numbers

_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def _platforms(python: Python) -> list[str]:
    system, _, arch = python.platform.partition("_")
    if system == "macos":
        major, minor, *_ = (*numbers(python.os_version or "99"), 0)
        return list(tags.mac_platforms((major, minor), arch))
    if system != "linux":
        return [python.platform]
    names = []
    for minor in range((*numbers(python.os_version or "2.50"), 0)[1], 4, -1):
        names += [f"manylinux_2_{minor}", *filter(None, [_OLD_MANYLINUX.get(minor)])]
    return [f"{name}_{arch}" for name in (*names, "linux")]


@cache
def _preference(python: Python) -> dict[tags.Tag, int]:
    version, platforms = numbers(python.minor), _platforms(python)
    interpreter = "cp" + python.minor.replace(".", "")
    ordered = [
        *tags.cpython_tags(version, ["cp" + python.abi.replace(".", "")], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: place for place, tag in enumerate(ordered) if not (python.free_threaded and tag.abi == "abi3")}


@cache
def allows(requires_python: str | None, python: Python) -> bool:
    try:
        return SpecifierSet(requires_python or "").contains(python.version, prereleases=True)
    except InvalidSpecifier:
        return True


def installable(links: Iterable[Link], python: Python) -> list[Link]:
    """Newest version first; within one, the most specific wheel first and an sdist last."""
    preference = _preference(python)
    placed = []
    for link in links:
        places = [preference[tag] for tag in link.parts[2] if tag in preference] if link.is_wheel else [len(preference)]
        if places and allows(link.requires_python, python):
            placed.append((link.version, -min(places), link.build_tag, link))
    return [link for *_, link in sorted(placed, key=lambda entry: entry[:3], reverse=True)]
