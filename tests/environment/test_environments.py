"""Which environment a command serves, and making one."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.venvs import WINDOWS, Venv, cli, not_on_windows

from gpu_setup import GpuSetupError
from gpu_setup.environment import interpreter

OWN_VERSION = "{}.{}".format(*sys.version_info)


def python_in(folder, script=""):
    path = Path(folder).absolute() / "bin/python"
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def tool(monkeypatch, tmp_path):
    """The Python that gpu-setup runs under."""
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "tool"))
    monkeypatch.setattr(sys, "executable", str(python_in(tmp_path / "tool")))
    return Path(sys.executable)


def test_which_environment(tool, tmp_path):
    active, conda, local = (python_in(tmp_path / name) for name in ("active", "conda", "project/.venv"))
    variables = {"VIRTUAL_ENV": str(tmp_path / "active"), "CONDA_PREFIX": str(tmp_path / "conda")}
    assert interpreter.locate(tmp_path / "conda", variables) == conda
    assert interpreter.locate(None, variables) == tool
    (tmp_path / "tool/uv-receipt.toml").touch()
    assert interpreter.locate(None, variables) == active
    assert interpreter.locate(None, variables | {"VIRTUAL_ENV": ""}) == conda
    (tmp_path / "conda/condabin").mkdir()
    assert interpreter.locate(None, variables | {"VIRTUAL_ENV": ""}) == local
    local.unlink()
    (tmp_path / "tool/pyvenv.cfg").touch()
    with pytest.raises(GpuSetupError, match="No Python environment"):
        interpreter.locate(None, {"PATH": str(tool.parent)})


def test_a_tool_in_a_conda_environment_serves_that_one(tool, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    (tmp_path / "tool/conda-meta").mkdir()
    python_in(tmp_path / "base")
    python_in(".venv")
    assert interpreter.locate(None, {"CONDA_PREFIX": str(tmp_path / "base")}) == tool


@not_on_windows("its programs are shell scripts")
def test_system_and_versions(tool, tmp_path):
    system, newer = python_in(tmp_path / "usr", "echo 3.9.2 0"), python_in(tmp_path / "opt", "echo 3.77.1 0")
    newer = newer.rename(newer.with_name("python3.77"))
    (tmp_path / "tool/pyvenv.cfg").touch()
    variables = {"PATH": os.pathsep.join(str(python.parent) for python in (tool, system, newer))}
    assert interpreter.locate(None, variables, system=True) == system
    assert interpreter.locate("3.77", variables) == newer
    with pytest.raises(GpuSetupError, match=r"uv python install 3\.77t"):
        interpreter.locate("3.77t", variables)


@not_on_windows("its programs are shell scripts")
def test_the_environment_of_a_poetry_or_pdm_project(tool, monkeypatch, tmp_path):
    (tmp_path / "tool/pipx_metadata.json").touch()
    of_poetry, of_pdm = python_in(tmp_path / "poetry's"), Venv(tmp_path / "pdm's").python
    poetry = python_in(tmp_path / "usr", f'echo "{of_poetry.parents[1]}"')
    variables = {"PATH": str(poetry.rename(poetry.with_name("poetry")).parent)}
    Path("pyproject.toml").write_text("[tool.poetry]")
    Path("src").mkdir()
    monkeypatch.chdir("src")
    assert interpreter.locate(None, variables) == of_poetry
    Path("../pyproject.toml").write_text("")
    Path("../.pdm-python").write_text(f"{of_pdm}\n")
    assert interpreter.locate(None, variables) == of_pdm


def test_venv_is_made_only_by_an_install_that_succeeds(call, plan, install, monkeypatch):
    activate = r'"new env\Scripts\activate"' if WINDOWS else "source 'new env/bin/activate'"
    options = {"venv": "new env", "python": OWN_VERSION, "no_verify": True}
    plan("bare-server", **options)
    assert str(Path("new env").absolute()) in call.said() and not os.listdir()
    with pytest.raises(GpuSetupError, match="No Python"):
        install("bare-server", **options | {"python": "3.77"})
    with pytest.raises(GpuSetupError, match="torch"):
        install("bare-server", "torch==9", **options)
    assert not os.listdir()
    assert install("bare-server", **options).changed and activate in call.said()
    assert not install("bare-server", **options).changed and any(Path("new env").glob("*/pip*"))


@pytest.mark.parametrize(
    ("word", "folder", "is_noted"), [("torchvision", ".venv", False), ("six", "six", True), ("./six", "six", False)]
)
def test_the_word_after_venv(word, folder, is_noted):
    done = cli("install", "--dry-run", "--offline", "--cpu", "--venv", word)
    assert f"in {Path(folder).absolute()}\n" in done.stdout and ("put it before --venv" in done.stderr) == is_noted


def test_a_projects_python_counts(call, plan):
    Path("pyproject.toml").write_text("[project]\nrequires-python = '>=3.77'")
    plan("bare-server", requirements="pyproject.toml")
    assert "asks for Python >=3.77" in call.said()
    Path(".python-version").write_text("3.77\n")
    with pytest.raises(GpuSetupError, match="uv python install"):
        plan("bare-server", venv=".venv", python=None)


def test_venv_leaves_another_folder_alone(install):
    Path("data").mkdir()
    Path("data/notes").touch()
    with pytest.raises(GpuSetupError, match="no working venv"):
        install("bare-server", venv="data", python=None)
    assert os.listdir("data") == ["notes"]


def test_a_dry_run_on_a_managed_python(call, plan, monkeypatch):
    describe = interpreter.describe
    monkeypatch.setattr(interpreter, "describe", lambda *given: replace(describe(*given), managed=True))
    assert plan("bare-server").build.torch == "2.16.0+cpu" and "add --venv" in call.said()
