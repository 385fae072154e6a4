"""Becomes the sitecustomize of a source build. Many a setup.py compiles its GPU code only if torch sees a GPU.

Where torch sees none, as in an image build or on a login node, it is made to report the target's.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
from types import SimpleNamespace
from typing import Any

TARGETS: list[str] = []


def properties(device: object = None) -> SimpleNamespace:
    target = TARGETS[device if isinstance(device, int) else 0]
    major, _, minor = target.partition(".")
    numbers = (int(major), int(minor)) if minor else (int(target[3:-2]), int(target[-2], 16))
    return SimpleNamespace(name=target, gcnArchName=target, major=numbers[0], minor=numbers[1])


def show_targets(cuda: Any) -> None:
    cuda.is_available = lambda: True
    cuda.device_count = lambda: len(TARGETS)
    cuda.current_device = lambda: 0
    cuda.get_device_properties = properties
    cuda.get_device_name = lambda device=None: properties(device).name
    cuda.get_device_capability = lambda device=None: (properties(device).major, properties(device).minor)


class AfterTorch:
    """torch's own import must see the machine as it is."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        if name != "torch":
            return None
        sys.meta_path.remove(AfterTorch)
        spec: Any = importlib.util.find_spec(name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_show(torch: Any) -> None:
            execute(torch)
            if hasattr(torch, "cuda") and not torch.cuda.is_available():
                show_targets(torch.cuda)

        spec.loader.exec_module = execute_and_show
        return spec


def run_the_one_that_this_hides() -> None:
    ours, here = sys.modules.pop("sitecustomize"), os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    with contextlib.suppress(ImportError):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, AfterTorch)
    run_the_one_that_this_hides()
