"""One lock serves every machine."""

import hashlib
import sys
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from support import wheels
from support.index import LEGACY, MODERN
from support.venvs import codes, linux_only, run, uv_variables

from gpu_setup.engines import uv
from gpu_setup.inputs.project import poetry

pytestmark = linux_only("uv goes by the real system's markers")
HEAD = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.10'\n"


def uv_lock(pyproject):
    Path("pyproject.toml").write_text(pyproject)
    run(uv.find_uv(), "lock", env=uv_variables() | {"UV_PYTHON": sys.executable})


def advice(result):
    return [finding for finding in result.findings if finding.code in ("uv-project", "uv-extra", "project-sync")]


@pytest.fixture
def locked(index):
    """torch 2.14.1+cu130 of the default index, and an older numpy than the project allows."""
    index.add("whl/cu130", wheels.torch("2.14.1+cu130", MODERN, ["nvidia-cudnn-cu13==9.1", "triton==3.8"]))
    for numpy in ("numpy<2", "numpy"):
        uv_lock(f"{HEAD}dependencies = ['torch', '{numpy}']\n[dependency-groups]\ndev = ['plain']\n")
    return Path("uv.lock").read_text()


@pytest.mark.parametrize(
    ("machine", "build", "runtime"),
    [
        ("rtx-4080", "2.14.1+cu130", {"nvidia-cudnn-cu13"}),
        ("gtx-1070", "2.14.1+cu126", {"nvidia-cudnn-cu12"}),
        ("bare-server", "2.14.1+cpu", set()),
    ],
)
def test_uvs_lock_gives_its_versions_and_this_machines_flavour(install, locked, venv, machine, build, runtime):
    result = install(machine, project=".")
    assert (venv.torch(), venv.packages()["numpy"]) == (build, "1.26.4") and "plain" not in venv.packages()
    assert {name for name in venv.packages() if name.startswith("nvidia")} == runtime
    assert Path("uv.lock").read_text() == locked
    expected = [] if build == "2.14.1+cu130" else ["`uv sync` would install torch 2.14.1+cu130 instead."]
    assert [finding.message for finding in advice(result)] == expected
    assert not install(machine, project=".").changed


def test_a_lock_can_be_named_and_takes_groups(install, locked, venv):
    install("bare-server", requirements=["uv.lock"], group=["dev"])
    assert (venv.packages()["numpy"], venv.packages()["plain"]) == ("1.26.4", "1.0")


def test_an_install_that_passes_the_lock_by_says_so(plan, locked):
    (finding,) = [
        found for found in plan("rtx-4080", requirements=["pyproject.toml"]).findings if found.code == "lock-unused"
    ]
    assert "--project" in finding.fix and "lock-unused" not in codes(plan("rtx-4080", project="."))


def test_only_what_must_follow_moves_with_torch(install, index, venv):
    index.publish("algebra", "1")
    index.add("simple", wheels.torch("2.8.0+cu128", ("75", "80"), ["algebra==1"], suffix=False))
    uv_lock(f"{HEAD}dependencies = ['torch==2.8.0', 'capped', 'numpy<2']\n")
    index.publish("algebra", "2")
    index.add("whl/cu126", wheels.torch("2.14.1+cu126", LEGACY, ["algebra>=2"]))
    index.shelves["whl/cu128"].clear()
    result = install("gtx-1070", project=".")
    assert venv.torch() == "2.14.1+cu126" and "pins-lifted" in codes(result)
    assert [venv.packages()[name] for name in ("algebra", "capped", "numpy")] == ["2", "2.0", "1.26.4"]


@pytest.mark.parametrize(
    "swapped", [wheels.wheel("numpy", "1.26.4"), wheels.torch("2.14.1+cu130", ("80",), suffix=False)]
)
def test_the_locks_hashes_are_checked(refused, locked, index, swapped):
    index.add("simple", swapped)
    index.intercept = lambda handler: handler.path.startswith("/whl") and handler.reply(503)
    refused("hash-mismatch", "rtx-4080", project=".")


def test_a_package_of_another_index_comes_from_there(install, index, other, venv):
    other.publish("plain", "1.0", "origin = 'private'")
    sources = (
        f"[tool.uv.sources]\nplain = {{ index = 'own' }}\n[[tool.uv.index]]\nname = 'own'\nurl = '{other.url}/simple'\n"
    )
    uv_lock(f"{HEAD}dependencies = ['torch', 'plain']\n{sources}explicit = true\n")
    install("bare-server", project=".")
    assert venv.say("import plain; print(plain.origin)") == "private"


def test_a_repository_keeps_its_locked_commit(install, index, venv, tmp_path):
    git = ["git", "-C", wheels.project(tmp_path / "tool"), "-c", "user.name=a", "-c", "user.email=a@b"]
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        run(*git, *words)
    wheels.project("app", ["torch", f"tool @ git+{(tmp_path / 'tool').as_uri()}"])
    run(uv.find_uv(), "lock", "--project", "app", env=uv_variables() | {"UV_PYTHON": sys.executable})
    locked = run(*git, "rev-parse", "HEAD").stdout.strip()
    run(*git, "commit", "--allow-empty", "-m", "second")
    install("bare-server", project="app")
    assert locked in next(venv.site.glob("tool-*/direct_url.json")).read_text() and "app" in venv.packages()


def test_a_pylock_serves_another_flavour_with_project(install, locked, venv):
    run(uv.find_uv(), "export", "--frozen", "-o", "pylock.toml")
    Path("uv.lock").unlink()
    install("gtx-1070", project=".")
    assert (venv.torch(), venv.packages()["numpy"]) == ("2.14.1+cu126", "1.26.4")


def entry(index, name, version, more=""):
    filename = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
    digest = hashlib.sha256(index.shelves["simple"][filename]).hexdigest()
    files = f"files = [{{file = '{filename}', hash = 'sha256:{digest}'}}]"
    return f"[[package]]\nname = '{name}'\nversion = '{version}'\n{files}\n{more}\n"


OF_POETRY = """
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.10"
torch = "^2.3"
numpy = "*"
plain = { version = "*", optional = true }
speech = { version = "^1", platform = "sunos5" }
"""


@pytest.mark.parametrize(
    ("lock", "pyproject", "marker"),
    [("poetry.lock", OF_POETRY, "markers"), ("pdm.lock", f"{HEAD}dependencies = ['torch', 'numpy']", "marker")],
)
def test_the_locks_of_poetry_and_pdm(install, index, venv, lock, pyproject, marker):
    Path("pyproject.toml").write_text(pyproject)
    names = (
        ("torch", "2.14.1"),
        ("nvidia-cudnn-cu13", "9.1"),
        ("plain", "1.0"),
        ("speech", "1.0"),
        ("numpy", "1.26.4"),
    )
    entries = [entry(index, *package) for package in names]
    Path(lock).write_text("".join([*entries, entry(index, "numpy", "2.3.0", f"{marker} = 'python_version > \"4\"'")]))
    result = install("bare-server", project=".")
    assert venv.packages() == {"torch": "2.14.1+cpu", "basics": "2.0", "numpy": "1.26.4"}
    assert f"`{lock.removesuffix('.lock')} install` would install torch 2.14.1+cu130" in advice(result)[0].message


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0", ">=0.0,<0.1"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        ("1.2.*", "==1.2.*"),
        ("2.1.0+cu118", "==2.1.0+cu118"),
        (">= 1.2 < 2, != 1.5", ">=1.2,<2,!=1.5"),
        ("^1.2 || ^2", ">=1.2,<3"),
        ("*", ""),
    ],
)
def test_poetrys_constraints(constraint, expected):
    assert SpecifierSet(poetry.specifier(constraint)) == SpecifierSet(expected)


def test_a_deleted_release_gives_way_to_the_next_unless_it_came_from_another_index(install, refused, index, venv):
    for release in ("1.dev1", "1.dev5", "1.dev9"):
        index.publish("weekly", release)
    Path("pyproject.toml").write_text(f"{HEAD}dependencies = ['weekly']")
    locked = entry(index, "weekly", "1.dev1")
    del index.shelves["simple"]["weekly-1.dev1-py3-none-any.whl"]
    Path("poetry.lock").write_text(f"{locked}[package.source]\ntype = 'legacy'\nurl = 'http://private.invalid/simple'")
    assert "poetry.lock, line 2" in refused("requirements-conflict", "bare-server", project=".").message
    Path("poetry.lock").write_text(locked)
    assert "pins-lifted" in codes(install("bare-server", project="."), "warning")
    assert venv.packages()["weekly"] == "1.dev5"
