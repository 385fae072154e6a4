"""`doctor` on real environments of stand-in wheels."""

import os
import subprocess
from pathlib import Path

import pytest
from support import catalog, wheels
from support.venvs import cli, cli_json, codes, not_on_windows, split

import gpu_setup
from gpu_setup.doctor import pasting
from gpu_setup.model.fix import command


def alarms(diagnosis):
    return codes(diagnosis, "error", "warning")


@pytest.mark.parametrize("machine", ["bare-server", "rtx-4080", "radeon-and-igpu", "arc-a770"])
def test_no_alarm_and_no_network_after_an_install(install, doctor, index, machine):
    assert alarms(doctor(machine)) == ["torch-missing"]
    install(machine, "torchvision")
    index.log.clear()
    assert alarms(doctor(machine)) == [] and index.log == []


def test_doubly_owned_files_are_found_and_fixed(install, doctor, call, venv):
    install("rtx-4080")
    venv.leave_behind("nvidia-cudnn-cu12")
    found = doctor("rtx-4080")
    assert alarms(found) == ["files-damaged", "leftover-packages"] and "overwrote" in found.findings[0].evidence
    call(lambda *a, **k: gpu_setup.repair(found.findings, *a, **k), "rtx-4080")
    assert alarms(doctor("rtx-4080")) == [] and (venv.site / "nvidia/cudnn/lib/libcudnn.so.9").read_text() == "cu13"


def test_removing_a_leftover_spares_the_files_that_it_shares(doctor, call, venv):
    venv.leave_behind("nvidia-cudnn-cu12")
    venv.uv("install", "torch")
    found = doctor("rtx-4080")
    assert alarms(found) == ["leftover-packages"]
    call(lambda *a, **k: gpu_setup.repair(found.findings, *a, **k), "rtx-4080")
    assert "nvidia-cudnn-cu12" not in venv.packages() and alarms(doctor("rtx-4080")) == []


def test_numpy_2_beside_an_old_torch(install, doctor, venv):
    install("bare-server", "torch==2.2.2")
    venv.uv("install", "numpy>=2")
    assert alarms(doctor("bare-server")) == ["numpy-mismatch"]
    assert install("bare-server").plan.packages == {"numpy": "1.26.4"}


def test_a_local_torch_py_and_shadowing_libraries(install, doctor, monkeypatch, tmp_path):
    install("rtx-4080")
    Path("torch").mkdir()
    (tmp_path / "libcudnn.so.8").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert alarms(doctor("rtx-4080", no_verify=True)) == []
    Path("torch.py").touch()
    (tmp_path / "libcudnn.so.9").touch()
    assert alarms(doctor("rtx-4080", no_verify=True)) == ["torch-shadowed", "library-shadowed"]


def test_rocblas_files_of_an_old_wheel_do_not_vouch_for_an_rx_570(doctor, venv, index):
    index.add("simple", wheels.torch("2.0.1+rocm5.4.2", ["gfx803", "gfx900"]))
    venv.uv("install", "torch==2.0.1+rocm5.4.2")
    assert alarms(doctor("rx-570", no_verify=True)) == ["gpu-unsupported", "wrong-build"]


def test_other_libraries_are_asked_and_only_inform(install, doctor, index):
    index.add("simple", wheels.wheel("cupy-cuda13x", "1", {"cupy/__init__.py": "raise OSError('no libcuda')"}))
    install("rtx-4080", "cupy-cuda13x")
    found = doctor("rtx-4080")
    assert found.ok and "no libcuda" in next(f.evidence for f in found.findings if f.code == "library-no-gpu")


@pytest.mark.parametrize(
    ("machine", "code"), [("rtx-4080", "wrong-build"), ("smi-hangs", "nvidia-driver-unresponsive")]
)
def test_verify_fails_when_the_gpu_goes_unused(install, call, machine, code):
    install("bare-server")
    assert codes(call(gpu_setup.verify, machine), "error")[0] == code
    assert call(gpu_setup.verify, machine, cpu=True).ok


def test_after_an_explicit_cpu_install_a_gpus_fault_is_no_error(install, doctor, call):
    install("on-nouveau", cpu=True)
    assert codes(doctor("on-nouveau"), "error") == [] and call(gpu_setup.verify, "on-nouveau").ok
    assert codes(doctor("on-nouveau"), "warning") == ["nvidia-driver-missing"]


@pytest.mark.parametrize(("tag", "expected"), [("cu12torch2.8", ["extension-mismatch"]), ("cu130", [])])
def test_an_extension_for_another_cuda(install, doctor, index, venv, tag, expected):
    index.add("simple", wheels.wheel("flash", f"2+{tag}", requires=["torch"]))
    install("rtx-4080")
    venv.uv("install", "flash")
    assert alarms(doctor("rtx-4080")) == expected


@not_on_windows("it has no pseudo-terminals")
def test_fix_asks_first_and_checks_again(index, venv):
    words = ["doctor", "--cpu", "--no-verify", "--fix", "--python", str(venv)]
    assert "--yes" in cli(*words, code=1).stderr and venv.torch() is None
    for answer, code in ((b"n\n", 1), (b"y\n", 0)):
        keyboard, terminal = os.openpty()
        os.write(keyboard, answer)
        assert subprocess.run([*catalog.COMMAND, *words], stdin=terminal, capture_output=True).returncode == code
    assert venv.torch() == "2.16.0+cpu"
    venv.leave_behind("nvidia-cudnn-cu12")
    cli(*words[:3], *words[4:])
    cli(*words[:3], *words[4:], "--strict", code=1)
    assert cli_json(*words, "--yes", "--strict")["fixed"] == ["remove nvidia-cudnn-cu12"]


def test_a_pasted_cure_mends_the_environment_and_target_that_were_examined(index, venv):
    words = ["doctor", "--no-verify", "--gpu", "RTX 4090", "--python", venv]
    cure = cli_json(*words, code=1)["findings"][0]["fix"]
    cli(*split(cure)[1:], standin=True)
    assert venv.torch() == "2.16.0+cu132" and cli_json(*words)["ok"]


@pytest.mark.parametrize(
    ("cure", "expected"),
    [
        ("Then: " + command("install", "--upgrade"), "Then: gpu-setup install --python v --cpu --upgrade"),
        (command("install", "--gpu", "H100"), "gpu-setup install --python v --gpu H100"),
    ],
)
def test_every_cure_names_the_environment_and_only_one_target(cure, expected):
    finding = gpu_setup.Finding("no-gpu", "info", "", fix=cure)
    assert pasting.with_flags(finding, gpu_setup.Options(python="v", cpu=True)).fix == expected
