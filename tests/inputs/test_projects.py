"""A pyproject.toml as requirements, and the settings that uv, Poetry and PDM keep in one."""

from pathlib import Path

import pytest
from support import wheels
from support.venvs import changes, codes, pip_is_slow

from gpu_setup import GpuSetupError
from gpu_setup.inputs import pyproject

PROJECT = """
[project]
name = "Mine"
dependencies = ["plain"]
[project.optional-dependencies]
see = ["viewer"]
All_Of-it = ["mine[see]; os_name == 'posix'", "mine[all-of-it]"]
[dependency-groups]
test = ["numpy<2"]
dev = [{include-group = "test"}, "speech"]
circle = [{include-group = "circle"}]
"""


def saved(content, encoding="utf-8", name="pyproject.toml"):
    Path(name).write_text(content, encoding)
    return Path(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_extras_and_groups(encoding):
    project = pyproject.read(saved(PROJECT, encoding))
    assert list(map(str, project.dependencies(["all-of-it"]))) == ["plain", 'viewer; os_name == "posix"']
    assert list(map(str, project.group("Dev"))) == ["numpy<2", "speech"]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (PROJECT, {"extra": "sea"}, "Did you mean see?"),
        (PROJECT, {"group": "circle"}, "includes itself"),
        ("[project]\ndynamic = ['dependencies']", {}, "gpu-setup install -e ."),
        ("[project]\ndependencies = 'plain'", {}, "is not a list"),
        ("[project]\ndependencies = ['a b']", {}, "is not a requirement"),
        ("[project]\ndependencies = ['a']\n[tool.uv.sources]\na = {index = 'none'}", {}, "leads nowhere"),
        ("lock-version = '1.0'", {}, "Rename it pylock.toml"),
        ("[project]\n[tool.poetry.group.dev]", {"group": "dev"}, "poetry install --only dev"),
        ("[project\n", {}, "line 1"),
    ],
)
def test_a_faulty_project(plan, content, options, words):
    with pytest.raises(GpuSetupError) as caught:
        plan("bare-server", requirements=saved(content), **options)
    assert words in str(caught.value)


def test_a_project_as_requirements(plan):
    found = changes(plan("bare-server", requirements=saved(PROJECT, name="PYPROJECT.TOML"), extra="see", group="test"))
    assert found.keys() == {"torch", "basics", "plain", "viewer", "torchvision", "numpy"} and found["numpy"] == "1.26.4"


@pip_is_slow
def test_uv_sources_count_for_all_but_torch(index, plan, installer):
    index.add("private", wheels.wheel("plain", "0.5"))
    wheels.project("helper")
    sources = f"""
        [tool.uv.sources]
        torch = {{ index = "pt" }}
        plain = [{{ index = "pt", marker = "os_name == 'nt'" }}, {{ index = "ours", marker = "os_name != 'nt'" }}]
        helper = {{ path = "../helper" }}
        [[tool.uv.index]]
        name = "pt"
        url = "{index.url}/whl/cu126"
        [[tool.uv.index]]
        name = "ours"
        url = "{index.url}/private"
        explicit = true
    """
    folder = wheels.project("mine", ["torch", "plain", "helper"], sources)
    found = changes(plan("rtx-4080", editable=folder, installer=installer))
    assert (found["torch"], found["plain"]) == ("2.16.0+cu132", "0.5") and {"mine", "helper"} <= found.keys()


def test_uv_settings_neither_cap_torch_nor_break_the_run(index, venv, install, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    saved(f"""
        [tool.uv]
        required-version = "==0.1"
        constraint-dependencies = ["torch<2.9", "numpy<2"]
        [tool.uv.pip]
        index-url = "{index.url}/simple"
        target = "elsewhere"
        python-platform = "windows"
        torch-backend = "cu118"
    """)
    install("bare-server", "numpy", no_verify=True)
    assert venv.packages() == {"torch": "2.16.0+cpu", "basics": "2.0", "numpy": "1.26.4"}


@pytest.mark.parametrize(
    ("lock", "torch", "words"),
    [
        ("poetry.lock", "2.8.0", "`poetry install`"),
        ("pdm.lock", None, "`pdm sync --clean`"),
        ("pdm.lock", "2.16.0+cpu", None),
    ],
)
def test_what_a_sync_will_undo(plan, lock, torch, words):
    saved(PROJECT)
    Path(lock).write_text(f"[[package]]\nname = 'torch'\nversion = '{torch}'" if torch else "")
    found = plan("bare-server")
    assert codes(found, "warning") == ["project-sync"] * bool(words)
    assert not words or words in found.findings[-1].message
