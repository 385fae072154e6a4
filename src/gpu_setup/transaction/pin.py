"""Keeps a later `pip install` from swapping torch, by a constraint in the venv's own pip configuration."""

import html
import os
from collections.abc import Sequence
from pathlib import Path

from gpu_setup import files
from gpu_setup.environment.interpreter import Environment
from gpu_setup.inputs import pip_config

CONSTRAINTS = "pin.txt"
LINKS = "wheels.html"


def _paths(environment: Environment) -> tuple[Path, Path, Path]:
    return environment.prefix / pip_config.PIP_FILE, environment.home / CONSTRAINTS, environment.home / LINKS


def lifted(environment: Environment) -> dict[Path, str | None]:
    """The files as they are without a pin. None stands for no such file."""
    config, constraints, links = _paths(environment)
    contents: dict[Path, str | None] = {constraints: None, links: None}
    if config.exists():
        before = files.read_text(config, "config")
        after = pip_config.without_pin(before)
        if after != before:
            contents[config] = after or None
    return contents


def holding(environment: Environment, pins: Sequence[str], urls: Sequence[str]) -> dict[Path, str | None]:
    """The files that hold these pins. `urls` are those of the pinned wheels."""
    config, constraints, links = _paths(environment)
    before = files.read_text(config, "config") if config.exists() else ""
    # Our setting replaces the user's, so it repeats them. PIP_CONSTRAINT is not theirs to keep: it beats any file.
    variables = {name: value for name, value in environment.variables.items() if name != "PIP_CONSTRAINT"}
    users_constraints = pip_config.values(environment.prefix, variables).get("constraint", "").split()
    # pip applies the constraint to build environments too, which must therefore be able to find this very torch.
    page = "".join(f'<a href="{html.escape(url)}">wheel</a>\n' for url in urls)
    lines = [
        "# Written by gpu-setup. To change torch, run `gpu-setup install`.",
        f"--find-links {links.as_uri()}",
        *pins,
    ]
    return {
        config: pip_config.with_pin(before, [*users_constraints, constraints.as_uri()]),
        constraints: "\n".join(lines) + "\n",
        links: f"<!DOCTYPE html>\n<html><body>\n{page}</body></html>\n",
    }


def is_overridden(environment: Environment) -> bool:
    """Whether the user's variables make pip pass the pin by."""
    return "PIP_CONSTRAINT" in environment.variables or environment.variables.get("PIP_CONFIG_FILE") == os.devnull
