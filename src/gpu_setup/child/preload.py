"""Written by gpu-setup: loads NVIDIA's libraries for the packages that need them and do not look in site-packages.

Nothing is loaded until such a package is imported. `pip uninstall gpu-setup-preload` removes this.
"""

from __future__ import annotations

import os
import sys

LIBRARIES: dict[str, list[str]] = {}


class Preloader:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        """Finds nothing, so the import goes on as usual."""
        if name not in LIBRARIES:
            return
        import contextlib
        import ctypes
        import glob

        site = glob.escape(os.path.dirname(__file__))
        for library in LIBRARIES.pop(name):
            for file in glob.glob(f"{site}/nvidia/*/lib/{library}")[:1]:
                with contextlib.suppress(OSError):  # the package then says what it lacks
                    ctypes.CDLL(file)


def apply() -> None:
    if Preloader not in sys.meta_path:
        sys.meta_path.insert(0, Preloader)
