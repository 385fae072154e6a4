"""Stand-ins with real libraries on the test index, and changes to the table of GPU packages."""

from dataclasses import replace

import pytest

from gpu_setup.catalog import stack
from support import binaries
from support.binaries import ERROR_OF_2_8, ERROR_OF_2_14
from support.index import LEGACY, MODERN

NEW_STABLE = ("aoti_torch_sum", "torch_exception_get_what")


@pytest.fixture
def shelves(index):
    """The index, with builds whose symbols differ from release to release."""
    for major in (12, 13):
        index.add("simple", binaries.runtime(f"nvidia-cudnn-cu{major}", "9.1", "nvidia/cudnn/lib/libcudnn.so.9"))
    for name, targets, major, symbol, stable in (
        ("2.8.0+cu128", ("70", *MODERN), 12, ERROR_OF_2_8, NEW_STABLE[:1]),
        ("2.14.1+cu126", LEGACY, 12, ERROR_OF_2_14, NEW_STABLE),
        ("2.16.0+cu132", MODERN, 13, ERROR_OF_2_14, NEW_STABLE),
        ("2.8.0+cpu", (), None, ERROR_OF_2_8, NEW_STABLE[:1]),
        ("2.16.0+cpu", (), None, ERROR_OF_2_14, NEW_STABLE),
    ):
        requires = [f"nvidia-cudnn-cu{major}==9.1"] if major else []
        links = ("libtorch_cuda.so", f"libcudart.so.{major}", f"libcublas.so.{major}") if major else ()
        index.add(f"whl/{name.partition('+')[2]}", binaries.torch(name, targets, requires, (symbol,), stable, links))
    return index


@pytest.fixture
def table(monkeypatch):
    """Adds an entry, or changes the one that a package has."""

    def change(name, **fields):
        changed = replace(stack.entry(name), names=name, **fields)
        others = stack.entries()
        monkeypatch.setattr(stack, "entries", lambda: (changed, *others))
        stack.entry.cache_clear()

    yield change
    stack.entry.cache_clear()
