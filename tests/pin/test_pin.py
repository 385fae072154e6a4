"""The pin holds against a later pip, and never gets in pip's way."""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from support import wheels
from support.venvs import Venv, not_on_windows, run

from gpu_setup.environment import old_pin
from gpu_setup.environment.pythons import interpreter_in


def test_a_later_pip_cannot_swap_torch_and_the_users_settings_count(install, call, venv, index, pip_files, tmp_path):
    index.add("simple", wheels.wheel("swapper", "1", requires=["torch==2.14.1"]))
    index.add("simple", wheels.sdist("extension", "1", wheels.wheel("extension", "1"), needs=["torch"]))
    install("rtx-4080")
    assert "cannot swap" in call.said() and not (venv.path / "pip.conf").exists()
    (tmp_path / "limits.txt").write_text("numpy<2\n")
    pip_files.write_text(f"[global]\nconstraint = {tmp_path / 'limits.txt'}\n")
    assert "constraint" in venv.pip("install", "swapper", check=False).stdout
    venv.pip("install", "--force-reinstall", "torch", "numpy", "extension")
    assert (venv.torch(), venv.packages()["numpy"], venv.packages()["extension"]) == ("2.16.0+cu132", "1.26.4", "1")
    assert not any("gpu" in name for name in venv.packages())
    install("rtx-4080", no_pin=True)
    install("rtx-4080")
    assert not list(venv.site.glob("_gpu_setup_pin*"))


@pytest.fixture
def seen_by_pip(tmp_path):
    """The constraints file that a stand-in for pip is handed, or None."""
    (tmp_path / "fake/pip").mkdir(parents=True)
    (tmp_path / "fake/pip/_internal.py").touch()
    for program in ("pip/__main__.py", "other.py"):
        (tmp_path / "fake" / program).write_text("import sys, pip._internal; print(*sys.argv, sep='\\n')")

    def seen_by_pip(folder, *words, module="pip", **variables):
        variables = os.environ | variables | {"PYTHONPATH": str(tmp_path / "fake")}
        done = run(interpreter_in(Path(folder)), "-m", module, *words, env=variables)
        assert not done.stderr
        return next((Path(word) for word in done.stdout.splitlines() if word.endswith("pin.txt")), None)

    return seen_by_pip


def test_it_follows_a_move_or_a_copy_and_falls_away_without_its_folder(install, venv, tmp_path, seen_by_pip):
    install("bare-server", cpu=True)
    copy = shutil.copytree(venv.path, tmp_path / "copy", symlinks=True)
    assert seen_by_pip(copy, "install", "x") == copy / ".gpu-setup/pin.txt"
    moved = venv.path.rename(tmp_path / "moved")
    assert seen_by_pip(moved, "-q", "install", "x", PIP_CONSTRAINT="mine") == moved / ".gpu-setup/pin.txt"
    for words in (["show", "install"], ["--python", sys.executable, "install"], ["install", "-qt", "x"]):
        assert seen_by_pip(moved, *words) is None
    assert seen_by_pip(moved, "install", module="other") is seen_by_pip(moved, "install", GPU_SETUP_NO_PIN="1") is None
    borrower = Venv(tmp_path / "borrower")
    (borrower.site / "x.pth").write_text(f"import site; site.addsitedir({str(next(moved.rglob('site-packages')))!r})\n")
    assert seen_by_pip(borrower, "install") is None
    assert seen_by_pip(moved, "install", "--prefix", "x") is seen_by_pip(moved, "install", PIP_ROOT="x") is None
    shutil.rmtree(moved / ".gpu-setup")
    shutil.rmtree(next(copy.rglob("torch-*.dist-info")))
    assert seen_by_pip(moved, "install") is seen_by_pip(copy, "install") is None


@pytest.mark.parametrize("source", ["login", "folder"])
def test_a_wheel_that_pip_cannot_get_binds_no_build(install, venv, index, seen_by_pip, source):
    building = ["install", "--prefix", "/tmp/pip-build-env-x/overlay", "torch"]
    if source == "login":
        install("bare-server", cpu=True, mirror=index.url.replace("://", "://ann:pw@") + "/whl")
    else:
        Path(wheels.torch("2.17.0+cpu")[0]).write_bytes(wheels.torch("2.17.0+cpu")[1])
        install("bare-server", cpu=True, find_links=["."])
        assert seen_by_pip(venv, *building)
        next(Path().glob("*.whl")).unlink()
    assert seen_by_pip(venv, "install") and not seen_by_pip(venv, *building)
    assert "href" not in (venv.path / ".gpu-setup/wheels.html").read_text()


BEGIN = b"# gpu-setup: keeps pip from replacing torch. `gpu-setup install --no-pin` removes this block.\n"
OURS, END = b"file:///an%20env/.gpu-setup/pin.txt", b"# gpu-setup: end\n"
BLOCK = BEGIN + b"[install]\nconstraint = https://ann:pw@host/c.txt " + OURS + b"\n" + END
GBK = "[global]\n  cache-dir = /张三\n".encode("gbk")


@pytest.mark.parametrize(
    ("pinned", "users"),
    [
        (BLOCK, None),
        (GBK + BLOCK, GBK),
        ((GBK + BLOCK).replace(b"\n", b"\r\n"), GBK.replace(b"\n", b"\r\n")),
        (BLOCK + b"pre = 1\n", b"[install]\npre = 1\n"),
        (BLOCK + b"[list]\n", b"[list]\n"),
        (
            b"[install]\n#gpu-setup# constraint = a\n" + BEGIN + b"constraint = a " + OURS + b"\n" + END,
            b"[install]\nconstraint = a\n",
        ),
        (b"[install]\nconstraint = a " + OURS + b"\n", b"[install]\nconstraint = a\n"),
    ],
)
def test_a_version_1_pin_comes_out_and_every_other_byte_stays(tmp_path, pinned, users):
    (tmp_path / old_pin.PIP_FILE).write_bytes(pinned)
    assert old_pin.removal(tmp_path) == {tmp_path / old_pin.PIP_FILE: users}


@not_on_windows("symbolic links take a privilege")
def test_a_linked_pip_conf_stays_a_link(install, venv, tmp_path):
    (tmp_path / "shared.conf").write_bytes(GBK + BLOCK)
    (venv.path / "pip.conf").symlink_to(tmp_path / "shared.conf")
    install("bare-server", cpu=True)
    assert (venv.path / "pip.conf").is_symlink() and (tmp_path / "shared.conf").read_bytes() == GBK


def test_a_folder_with_any_letters_in_its_name_does_not_break_a_later_pip(install, venv):
    name, body = wheels.torch("2.17.0+cpu")
    Path("Ýř 张").mkdir()
    Path("Ýř 张", name).write_bytes(body)
    install("bare-server", cpu=True, find_links=["Ýř 张"], no_verify=True)
    venv.pip("install", "plain", env=os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"})
    assert "plain" in venv.packages()


@pytest.mark.parametrize("feature", [[], pytest.param(["--use-feature=inprocess-build-deps"], marks=pytest.mark.slow)])
def test_a_later_pip_builds_against_the_pinned_torch(install, venv, index, feature):
    name, body = wheels.sdist("extension", "1", wheels.wheel("extension", "1"), needs=["torch"])
    index.add("simple", (name, body))
    install("bare-server", "torch==2.8.0", cpu=True)
    index.log.clear()
    venv.pip("install", "extension", *feature)
    fetched = {path.rpartition("/")[2] for _, path, _ in index.log if "/torch-" in path and path.endswith(".whl")}
    assert fetched <= {"torch-2.8.0%2Bcpu-py3-none-any.whl"} and venv.packages()["extension"] == "1"
    venv.pip("install", "--no-build-isolation", "plain")


def test_the_ceilings_do_not_depend_on_how_fast_the_index_is(install, venv, index):
    index.intercept = lambda handler: handler.path == "/whl/cpu/torchvision/" and time.sleep(4.5)
    install("bare-server", "torch==2.8.0", cpu=True, no_verify=True)
    assert "torchvision<=0.23.0" in (venv.path / ".gpu-setup/pin.txt").read_text()
