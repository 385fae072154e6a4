"""What `install` and `verify` compute on, and what they import."""

import pytest
from support import replay, wheels
from support.index import MODERN
from support.venvs import codes

import gpu_setup
from gpu_setup.catalog import known
from gpu_setup.environment.interpreter import find_environment
from gpu_setup.machine.probe import probe
from gpu_setup.model import Python
from gpu_setup.selection.target import Target
from gpu_setup.verifier import job
from gpu_setup.verifier.run import verify


def devices(result):
    return [(check.device, check.status) for check in result.verification.devices]


@pytest.mark.parametrize(
    ("machine", "device"), [("rtx-4080", "cuda:0"), ("rx-7900-xt", "cuda:0"), ("arc-a770", "xpu:0")]
)
def test_every_backend_computes_on_its_gpu(install, call, machine, device):
    expected = [("cpu", "ok"), (device, "ok")]
    assert devices(install(machine)) == expected
    assert devices(install(machine)) == expected
    assert devices(call(gpu_setup.verify, machine)) == expected


def test_a_mac_computes_on_its_gpu(standin, venv):
    (venv.site / "torch.py").write_text("__version__ = '2.16.0'\nbehaviour = 'assert device != \"mps\"'\n")
    machine = probe(replay.named("macos-26"))
    constraints = Target(machine, Python("3.12", machine.platform)).constraints(known.builds(machine.platform))
    found = verify(job.with_gpus(job.on_cpu(find_environment(venv), ()), constraints))
    assert [(check.device, check.status) for check in found.devices] == [("cpu", "ok"), ("mps", "error")]


@pytest.mark.parametrize(("seen", "exit_code"), [(8, 0), (7, 3), (1, 3)])
def test_each_of_several_gpus_must_be_there(install, monkeypatch, seen, exit_code):
    monkeypatch.setenv("STANDIN_GPUS", "9.0 " * seen)
    result = install("eight-h100")
    assert result.exit_code == exit_code
    assert [device for device, status in devices(result) if status == "ok"] == [
        "cpu",
        *(f"cuda:{n}" for n in range(seen)),
    ]


def test_one_bad_gpu_of_several_fails_the_check(install, index, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "9.0 " * 8)
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", MODERN, behaviour="assert device != 'cuda:5'"))
    result = install("eight-h100")
    assert (result.exit_code, result.verification.failure.device) == (3, "cuda:5")


@pytest.mark.parametrize(
    ("machine", "seen"), [("pascal-beside-blackwell", "6.1 12.0"), ("radeon-and-igpu", "gfx1036 gfx1100")]
)
def test_a_gpu_left_aside_is_not_tried(install, monkeypatch, machine, seen):
    monkeypatch.setenv("STANDIN_GPUS", seen)
    assert devices(install(machine)) == [("cpu", "ok"), ("cuda:1", "ok")]


def test_a_companion_that_imports_but_cannot_compute_is_not_installed(refused, index):
    index.add("whl/cpu", wheels.vision("0.29.2", "2.16.0", "cpu", nms="raise RuntimeError('no operator nms')"))
    assert "no operator nms" in refused("verify-failed", "bare-server", "torchvision").evidence


def test_verify_imports_the_installed_companions(install, call, venv):
    install("bare-server", "torchvision")
    venv.garble("torchvision/__init__.py")
    result = call(gpu_setup.verify, "bare-server")
    assert codes(result, "error") == ["companion-mismatch"] and result.verification.failure.package == "torchvision"


def test_a_check_of_the_cpu_sees_no_gpu(install, index):
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", behaviour="assert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'"))
    assert install("bare-server").verification.ok
