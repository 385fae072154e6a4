"""Keeps a later `pip install` from swapping torch, by a start-up hook that hands pip a constraints file.

pip.conf cannot carry it: pip takes only an absolute path there, fails once that is gone, and lets one setting
replace another. The hook is no package either, or `pip freeze` would list a name that no index has.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_setup import child, text
from gpu_setup.environment import old_pin
from gpu_setup.environment.interpreter import Environment
from gpu_setup.index.page import page_of
from gpu_setup.net.links import local_path
from gpu_setup.pin import hook

CONSTRAINTS = "pin.txt"
LINKS = "wheels.html"
LIMITS = "for-{}.txt"


def _files(environment: Environment, pins: Sequence[str], urls: Sequence[str]) -> dict[Path, str]:
    lines = ["# Written by gpu-setup. To change torch, run `gpu-setup install`."]
    # The constraint binds build environments too, but only while they can find this very torch.
    if torch := next((url for url in urls if re.search(r"/torch-\d[^/]*$", url)), None):
        lines.append(f"# wheel: {local_path(torch) or torch}".replace("\n", " "))
    # pip passes over a find-links file that has gone, but fails on a page's link to one.
    remote = [url for url in urls if local_path(url) is None]
    lines += [f"--find-links {location}" for location in (LINKS, *urls) if location not in remote]
    lines += pins
    at_start = hook.start_up_files("_gpu_setup_pin", Path(child.script("pin")).read_text("utf-8"))
    return {
        **{environment.site / name: content for name, content in at_start.items()},
        environment.home / CONSTRAINTS: text.declared_utf8("\n".join(lines) + "\n"),
        environment.home / LINKS: page_of(remote),
    }


def _old_limits(environment: Environment) -> dict[Path, bytes | None]:
    return dict.fromkeys(environment.home.glob(LIMITS.format("*")))


def lifted(environment: Environment) -> dict[Path, bytes | None]:
    """The files as they are without a pin. None stands for no such file."""
    return {
        **dict.fromkeys(_files(environment, (), ())),
        **_old_limits(environment),
        **old_pin.removal(environment.prefix),
    }


def holding(
    environment: Environment, pins: Sequence[str], urls: Sequence[str], limits: Mapping[str, Sequence[str]]
) -> dict[Path, bytes | None]:
    """The files that hold these pins. `urls` are those of the pinned wheels.

    `limits` has constraints by the stem of a metadata folder. Each holds only while that folder is there.
    """
    texts = _files(environment, pins, urls)
    texts |= {environment.home / LIMITS.format(stem): "\n".join([*lines, ""]) for stem, lines in limits.items()}
    contents = {path: content.encode() for path, content in texts.items()}
    return {**_old_limits(environment), **contents, **old_pin.removal(environment.prefix)}
