"""The real CPU wheel, fetched once through the user's own pip."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.index import Index
from support.venvs import KILLED, KILLED_AT_RENAME, Venv, cli, cli_json, linux_only, run

from gpu_setup import child
from gpu_setup.verifier import proof
from gpu_setup.verifier.job import Job
from gpu_setup.verifier.proof import Proof
from gpu_setup.verifier.run import verify

TORCH = "2.13.0+cpu" if sys.platform == "linux" else "2.13.0"
"""Only on Linux is the default index's wheel another."""
ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.real, pytest.mark.xdist_group("real")]
AS_IF_CUDA = """
import importlib.machinery, os, sys, types

class Patcher:
    def find_spec(self, name, path=None, target=None):
        if name == "torch":
            spec = importlib.machinery.PathFinder.find_spec(name)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda torch: (load(torch), patch(torch))
            return spec

def patch(torch):
    card = types.SimpleNamespace(name="Pretend", major=8, minor=9, total_memory=8 << 30)
    torch.cuda.init, torch.cuda.device_count, torch.cuda.get_device_properties = lambda: None, lambda: 1, lambda _: card
    move, back, moved = torch.Tensor.to, torch.Tensor.backward, []
    def to(self, device, *rest):
        moved.append(device != "cpu")
        return move(self, "cpu", *rest)
    torch.Tensor.to = to
    torch.Tensor.backward = lambda self: back(self * (float(os.environ["GRADIENT"]) if any(moved) else 1))

sys.meta_path.insert(0, Patcher())
"""


@pytest.fixture(scope="module")
def wheels(users_variables, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    wanted = [f"torch=={TORCH}", ROOT, "hatchling"]
    done = run(sys.executable, "-m", "pip", "download", "-d", folder, *wanted, env=users_variables, check=False)
    if done.returncode and not users_variables.get("CI"):
        pytest.skip(f"pip's sources lack torch=={TORCH}; add PyTorch's CPU index to PIP_EXTRA_INDEX_URL")
    assert done.returncode == 0, done.stderr
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def vendor(wheels, monkeypatch):
    """torch's wheel is on an index, and the others are in a folder."""
    server, torch = Index(), next(wheels.glob("torch-*"))
    server.add("whl/cpu", (torch.name, torch.read_bytes()))
    hidden = torch.rename(wheels / "hidden")
    monkeypatch.setenv("PIP_FIND_LINKS", wheels.as_uri())
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    yield server
    server.stop()
    hidden.rename(torch)


@pytest.fixture(autouse=True)
def tidy(tmp_path):
    yield
    for name in ("cache", "an env", "project"):
        shutil.rmtree(tmp_path / name, ignore_errors=True)


@linux_only("it runs a shell script, and knows the names of the libraries there")
def test_from_the_setup_script_to_a_torch_that_computes(vendor, monkeypatch, tmp_path):
    """Also the test of a built wheel: the script installs the tool into a new .venv outside the checkout."""
    monkeypatch.setenv("PYTHON", sys.executable)
    done = run(ROOT / "scripts/setup-pytorch.sh", "--cpu", "--mirror", f"{vendor.url}/whl")
    assert f"torch {TORCH}: matmul" in done.stdout and "are right on the CPU" in done.stdout
    vendor.shelves.clear()
    venv = Venv(Path(".venv").absolute())
    target = ["--cpu", "--python", venv]

    loaded = run(venv.python, "-B", "-v", "-c", "import torch").stderr
    assert loaded.count("/torch/__pycache__/") > 20 and "bytecode is stale" not in loaded

    bench = cli_json("verify", "--bench", *target)["benchmark"]
    assert bench["speeds"][0]["inference"] > 0 and bench["vector_instructions"] != "unknown"

    (tmp_path / "shim").mkdir()
    (tmp_path / "shim/sitecustomize.py").write_text(AS_IF_CUDA)
    for gradient, expected in (
        ("1", ("ok", "")),
        ("1.02", ("wrong-result", "backward pass")),
        ("nan", ("wrong-result", "backward pass")),
    ):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "shim"), "GRADIENT": gradient}
        cpu, gpu = verify(Job(venv.python, variables, "cuda")).devices
        assert (cpu.status, gpu.name, gpu.memory_mib, (gpu.status, gpu.step)) == ("ok", "Pretend", 8192, expected)

    features = Path(child.script("features")).read_text("utf-8")
    calls = "for step in (attention, fft, linear_algebra): step(torch, devices)"
    spoilt = (
        f"{calls}\ntorch.fft.fft = torch.fft.ifft\ntry: fft(torch, devices)\nexcept Exception as e: raise KeyError(e)"
    )
    status, detail = proof.run(Proof(f"{features}\n{spoilt}"), Job(venv.python, os.environ))
    assert status == "error" and detail.startswith("KeyError") and "differs from the reference" in detail

    (venv.site / "torch/lib/libc10.so").unlink()
    errors = [f["code"] for f in cli_json("doctor", *target, code=1)["findings"] if f["severity"] == "error"]
    assert errors == ["files-damaged"]


STAYS_LOADED = (
    "import sys, torch; print(flush=True); sys.stdin.read(); print(int(torch.ones(3, 3).mm(torch.ones(3, 3)).sum()))"
)


@(pytest.mark.slow if sys.platform == "linux" else pytest.mark.real)
def test_installed_replaced_while_loaded_killed_and_repaired(vendor, venv):
    target = ["--cpu", "--mirror", f"{vendor.url}/whl", "--python", venv]

    def errors():
        return [f["code"] for f in cli_json("doctor", *target, code=1)["findings"] if f["severity"] == "error"]

    def computes(*more):
        result = cli_json("install", "torch", *more, *target)
        return [device["status"] for device in result["verification"]["devices"]] == ["ok"]

    assert computes()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([venv.python, "-c", STAYS_LOADED], **pipes) as python:
        assert python.stdout.readline()
        assert computes("--reinstall")
        cli("cache", "clear")
        assert python.communicate()[0].strip() == "27"

    killed = run(*KILLED_AT_RENAME, 3, "install", "torch", "--reinstall", "--no-verify", *target, check=False)
    assert killed.returncode == KILLED and errors() == ["interrupted-install"]
    assert computes()

    next(venv.site.glob("torch/lib/*c10.[ds]*")).unlink()
    assert errors() == ["files-damaged"]
    assert computes()
    assert not (venv.path / ".gpu-setup/work").exists()
