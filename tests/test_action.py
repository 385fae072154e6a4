"""The GitHub Action and the setup scripts, which start in a folder that is the user's."""

import os
import re
import shutil
import textwrap
from pathlib import Path

from support.venvs import Venv

ROOT = Path(__file__).parents[1]
TEMP_ON_HOST = "/runner/work/_temp"


def action_steps():
    return re.split(r"(?m)^    - ", (ROOT / "action.yml").read_text("utf-8"))[1:]


def setting(step, key):
    """The value on the key's line, or the block below it."""
    found = re.search(rf"(?m)^( +){key}:(?: \|)?(.*\n(?:\1 .*\n)*)", step)
    return textwrap.dedent(found[2]).strip()


def in_container(value, context, temp):
    """What a step of a `container:` job receives: the runner translates a path only at the start of a value."""
    context = context | {"runner.temp": TEMP_ON_HOST}
    value = re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], value)
    return f"{temp}{value.removeprefix(TEMP_ON_HOST)}" if value.startswith(TEMP_ON_HOST) else value


def test_what_the_action_saves_in_a_container_spares_the_next_download(install, index, tmp_path, monkeypatch):
    _, caching, installing = action_steps()
    first, second = tmp_path / "first job", tmp_path / "second job"
    cache = setting(installing, "GPU_SETUP_CACHE_DIR")
    monkeypatch.setenv("GPU_SETUP_CACHE_DIR", in_container(cache, {}, first))
    install("bare-server")
    for saved in filter(os.path.exists, in_container(setting(caching, "path"), {}, first).splitlines()):
        # An archive keeps neither hard links nor exact times.
        shutil.copytree(saved, second / Path(saved).relative_to(first), copy_function=shutil.copy)

    monkeypatch.setenv("GPU_SETUP_CACHE_DIR", in_container(cache, {}, second))
    index.log.clear()
    assert install("bare-server", python=Venv(tmp_path / "second")).verification.ok
    assert [path for _, path, _ in index.log if "/torch-2" in path and path.endswith(".whl")] == []
