"""Nothing is fetched that is installed and whole already, and nothing stays that is not."""

import os

import pytest
from support import wheels
from support.index import MODERN, closed_port
from support.venvs import changes

OLD, NEW = "2.14.1+cu130", "2.16.0+cu132"
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
NEEDS = ["nvidia-cudnn-cu13==9.1", "triton==3.8"]
FINDS_CUDNN = f"import torch; open(os.path.dirname(torch.__file__) + '/../{CUDNN}').close()"


@pytest.fixture
def fetched(index, venv):
    """The venv is uv's work. Gives the projects whose wheels have been fetched whole since."""
    index.add("simple", wheels.torch(OLD, MODERN, NEEDS, FINDS_CUDNN, suffix=False))
    index.add("whl/cu132", wheels.torch(NEW, MODERN, NEEDS, FINDS_CUDNN))
    venv.uv("install", "torch")
    return lambda call: {event.message.partition("-")[0] for event in call.events if event.kind == "download"}


def test_repairing_torch_fetches_torch_alone_and_checks_it_beside_the_rest(install, plan, call, venv, fetched):
    (venv.site / "torch/lib/libtorch.so").unlink()
    before = {path: digest for path, digest in venv.snapshot().items() if "nvidia" in path or "triton" in path}
    assert changes(plan("rtx-4080")).keys() == {"torch"}
    result = install("rtx-4080")
    assert result.verification.ok and fetched(call) == {"torch"} and result.removed == ()
    assert before.items() <= venv.snapshot().items() and not (venv.site / CUDNN).is_symlink()


def test_repairing_a_library_leaves_torch(install, call, venv, fetched):
    (venv.site / CUDNN).unlink()
    inode = (venv.site / "torch/version.py").stat().st_ino
    assert install("rtx-4080", mirror=closed_port()).verification.ok and fetched(call) == {"nvidia_cudnn_cu13"}
    assert f"The installed torch is broken: {CUDNN} is missing or cut short." in call.said()
    assert (venv.site / CUDNN).read_text() == "cu13" and (venv.site / "torch/version.py").stat().st_ino == inode


def test_a_change_of_the_same_size_is_found_by_its_hash(install, call, venv, fetched):
    (venv.site / CUDNN).write_text("evil")
    install("rtx-4080", upgrade=True)
    assert fetched(call) == {"torch", "nvidia_cudnn_cu13"} and (venv.site / CUDNN).read_text() == "cu13"


def test_another_build_of_the_same_version_does_not_pass_for_it(install, call, venv, fetched):
    venv.put(wheels.wheel("triton", "3.8", {"triton/__init__.py": "built at home = True"}))
    install("rtx-4080", reinstall=True)
    assert fetched(call) == {"torch", "triton"} and venv.say("import triton; print(triton.version)") == "3.8"


def test_an_installed_version_that_fits_is_not_upgraded(install, call, index, venv, fetched):
    index.add("simple", wheels.wheel("nvidia-cudnn-cu13", "9.2", {CUDNN: "newer"}))
    index.add("whl/cu132", wheels.torch(NEW, MODERN, ["nvidia-cudnn-cu13>=9"]))
    result = install("rtx-4080", upgrade=True)
    assert fetched(call) == {"torch"} and venv.packages()["nvidia-cudnn-cu13"] == "9.1"
    assert result.removed == ("triton",) and not os.path.lexists(venv.site / "triton")
