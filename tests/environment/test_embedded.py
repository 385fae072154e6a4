"""An embedded Python, as in ComfyUI's portable package: no venv, and a ._pth file in charge of its import path."""

import io
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import wheels
from support.venvs import cli, cli_json, run, windows_only

pytestmark = [windows_only("only there is Python shipped this way"), pytest.mark.native]
STEM = "python{}{}".format(*sys.version_info)
LEFT_OUT = ("site-packages", "venv", "ensurepip", "test", "idlelib", "tkinter", "__pycache__")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Laid out as python.org's package is, from the Python that runs the tests."""
    base, folder = Path(sys.base_prefix), tmp_path_factory.mktemp("embedded")
    for pattern in ("python*.exe", "*.dll", "DLLs/*.pyd", "DLLs/*.dll", "Library/bin/*.dll"):
        for path in base.glob(pattern):
            shutil.copy(path, folder)
    with zipfile.ZipFile(folder / f"{STEM}.zip", "w") as archive:
        for parent, folders, names in os.walk(base / "Lib"):
            folders[:] = [name for name in folders if name not in LEFT_OUT]
            for path in (Path(parent, name) for name in names if name.endswith(".py")):
                archive.write(path, path.relative_to(base / "Lib"))
    return folder


@pytest.fixture
def portable(original, tmp_path):
    root = tmp_path / "ComfyUI portable"
    shutil.copytree(original, root / "python_embeded")
    (root / f"python_embeded/{STEM}._pth").write_text(f"../ComfyUI\n{STEM}.zip\n.\n\n#import site\nimport site\n")
    (root / "ComfyUI").mkdir()
    yield root
    shutil.rmtree(root, ignore_errors=True)


def imported(portable):
    return run(
        portable / "python_embeded/python.exe", "-s", "-c", "import torch; print(torch.__version__)"
    ).stdout.strip()


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_install_replace_and_doctor(index, portable, installer):
    target = ["--cpu", "--python", portable]
    cli("install", "torch==2.8.0", "plain", "--installer", installer, *target, standin=True)
    assert imported(portable) == "2.8.0+cpu"
    cli("install", "torch==2.14.1", "--installer", installer, *target, standin=True)
    assert run(portable / "python_embeded/Scripts/torchrun.exe").stdout.strip() == "2.14.1+cpu"
    assert cli_json("doctor", *target, standin=True)["ok"]


def test_a_torch_in_the_users_own_site_does_not_count(index, portable, monkeypatch, tmp_path):
    monkeypatch.setenv("APPDATA", str(tmp_path))
    zipfile.ZipFile(io.BytesIO(wheels.torch("2.2.2+cpu")[1])).extractall(
        tmp_path / "Python" / STEM.capitalize() / "site-packages"
    )
    cli("install", "torch==2.8.0", "--cpu", "--python", portable, standin=True)
    assert imported(portable) == "2.8.0+cpu"


def test_a_source_package_that_needs_no_torch_is_built(index, portable):
    index.add("simple", wheels.sdist("pure", "1", wheels.wheel("pure", "1"), needs=["plain"]))
    cli("install", "pure", "--cpu", "--no-verify", "--python", portable)
    assert (portable / "python_embeded/Lib/site-packages/pure").is_dir()


def test_one_that_needs_torch_is_built_only_against_the_installed_one(index, portable):
    index.add("simple", wheels.sdist("extension", "1", wheels.wheel("extension", "1"), needs=["torch"]))
    words = ["--cpu", "--no-verify", "--python", portable]
    error = cli_json("install", "extension", *words, code=1)["error"]
    assert error["code"] == "build-failed" and "embedded" in error["message"]
    cli("install", "torch", *words)
    cli("install", "extension", *words)
    assert (portable / "python_embeded/Lib/site-packages/extension").is_dir()


def test_one_that_does_not_import_site_is_told_what_to_add(index, portable):
    path_file = portable / f"python_embeded/{STEM}._pth"
    path_file.write_text(f"{STEM}.zip\n.\n#import site\n")
    error = cli_json("install", "--cpu", "--python", portable, code=1)["error"]
    assert error["fix"] == f'Add the line "import site" to {path_file}.'
