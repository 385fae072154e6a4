"""Keeps a later `pip install` from swapping torch, by a constraint in the venv's own pip configuration."""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_setup import files
from gpu_setup.environment import pip_config
from gpu_setup.environment.interpreter import Environment

CONSTRAINTS = "pin.txt"
LINKS = "wheels.html"


def contents(
    environment: Environment, pins: Sequence[str], urls: Sequence[str], variables: Mapping[str, str]
) -> dict[Path, str | None]:
    """The files that hold these pins, or lift them when there are none. None stands for no such file."""
    config, constraints, links = (
        environment.prefix / pip_config.PIP_FILE,
        environment.home / CONSTRAINTS,
        environment.home / LINKS,
    )
    before = files.read_text(config, "config") if config.exists() else None
    if not pins:
        after = before and pip_config.without_pin(before)
        return {constraints: None, links: None} | ({} if after == before else {config: after or None})
    # Our setting replaces the user's, so it repeats them. PIP_CONSTRAINT is not theirs to keep: it beats any file.
    own = pip_config.values(environment.prefix, {k: v for k, v in variables.items() if k != "PIP_CONSTRAINT"})
    # pip applies the constraint to build environments too, which must therefore be able to find this very torch.
    page = "".join(f'<a href="{html.escape(url)}">wheel</a>\n' for url in urls)
    lines = [
        "# Written by gpu-setup. To change torch, run `gpu-setup install`.",
        f"--find-links {links.as_uri()}",
        *pins,
    ]
    return {
        config: pip_config.with_pin(before or "", [*own.get("constraint", "").split(), constraints.as_uri()]),
        constraints: "\n".join(lines) + "\n",
        links: f"<!DOCTYPE html>\n<html><body>\n{page}</body></html>\n",
    }
