"""The GitHub Action and the setup scripts, which start in a folder that is the user's."""

import os
import re
import shutil
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
from support import wheels
from support.venvs import Venv, not_on_windows, run

ROOT = Path(__file__).parents[2]
TEMP_ON_HOST = "/runner/work/_temp"
NAMESAKES = ("venv.py", "ensurepip.py", "pip.py", "gpu_setup.py", "packaging/__init__.py")
LAUNCHER = f"""
import os, sys
own = sys.path.index(os.path.dirname(__file__))
sys.path[own : own + 1] = {[str(ROOT / "src"), str(ROOT / "tests/support"), sysconfig.get_path("purelib")]!r}
import catalog
catalog.command_line()
"""
"""Stands for the installed gpu_setup, whose dependencies are on no index here. It runs the real command line."""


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


@pytest.fixture
def clone(tmp_path):
    """This repository, as far as the Action and the scripts can tell."""
    folder = wheels.project(tmp_path / "clone")
    name, body = wheels.wheel("clone", "1.0", {"gpu_setup.py": LAUNCHER})
    (folder / "maker.py").write_text(
        "def build_wheel(folder, *args, **kwargs):\n"
        f"    open(folder + '/{name}', 'wb').write({body!r})\n    return {name!r}\n"
    )
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    return folder


@pytest.fixture
def checkout(index, tmp_path, monkeypatch):
    """A working folder with namesakes of the modules that we run, and a torch whose check needs PYTHONPATH."""
    Path("packaging").mkdir()
    for name in NAMESAKES:
        Path(name).write_text(f"raise SystemExit('{name} in the working folder was run')")
    Path("needs.txt").write_text("plain\n")
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/only_on_pythonpath.py").touch()
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", behaviour="import only_on_pythonpath"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "extra"))
    monkeypatch.setenv("STANDIN_COMPUTE", "1")


@not_on_windows("the bash on its PATH may be WSL's")
def test_the_action_runs_no_module_of_the_working_folder(clone, checkout, index, venv, tmp_path):
    temp, outputs = tmp_path / "runner temp", tmp_path / "outputs"
    job = os.environ | {
        "PATH": f"{venv.bin}{os.pathsep}{os.environ['PATH']}",
        "RUNNER_TEMP": str(temp),
        "GITHUB_ACTION_PATH": str(clone),
        "GITHUB_OUTPUT": str(outputs),
    }
    context = {
        "inputs.packages": "torchvision",
        "inputs.requirements": "needs.txt",
        "inputs.python": os.path.relpath(venv),
        "inputs.mirror": f"{index.url}/whl",
    }
    for step in (step for step in action_steps() if "shell: bash" in step):
        variables = re.findall(r"(\w+): (.*)", setting(step, "env"))
        own = {name: in_container(value, context, temp) for name, value in variables}
        run("bash", "-eo", "pipefail", "-c", setting(step, "run"), env=job | own)
        for name, value in re.findall(r"(\w+)=(.*)", outputs.read_text()):
            context[f"steps.key.outputs.{name}"] = value
    assert "torch2.16.0-cpu" in context["steps.key.outputs.key"]
    assert venv.torch() == "2.16.0+cpu" and {"torchvision", "plain"} <= set(venv.packages())


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        pytest.param("sh", "setup-pytorch.sh", marks=not_on_windows("it has its own script")),
        pytest.param("pwsh", "setup-pytorch.ps1", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("environment", ["new", pytest.param("active, without pip", marks=pytest.mark.slow)])
def test_nor_does_a_setup_script(clone, checkout, monkeypatch, shell, script, environment):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    if environment != "new":
        monkeypatch.setenv("VIRTUAL_ENV", str(Venv(Path(".venv").absolute())))
    run(shell, clone / "scripts" / script, "--cpu", "-r", "needs.txt")
    venv = Venv(Path(".venv").absolute())
    assert venv.torch() == "2.16.0+cpu" and {"clone", "plain"} <= set(venv.packages())
