"""Which versions of Python a requirement has a wheel for."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpu_setup.index.index import Index
from gpu_setup.model import Python

MINORS = tuple(f"3.{minor}" for minor in range(8, 16))
"""Those that any torch from 2.0 on is made for."""


def with_minor(python: Python, minor: str) -> Python:
    return python if python.abi == minor else replace(python, version=f"{minor}.99", free_threaded=False)


def having_wheel(index: Index, name: str, specifier: SpecifierSet, python: Python) -> list[str]:
    """On the platform of `python`."""

    def has_wheel(minor: str) -> bool:
        links = index.listed(name, with_minor(python, minor), specifier)
        return any(link.is_wheel and specifier.contains(link.version, prereleases=True) for link in links)

    return list(filter(has_wheel, MINORS))
