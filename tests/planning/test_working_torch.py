"""A torch that works stays, whatever the tables think of its driver, its card or its origin."""

import os
import shutil
import time
from pathlib import Path

import pytest
from support import replay, wheels
from support.index import MODERN
from support.venvs import codes, split

import gpu_setup

NVIDIAS = "2.9.0a0+145a3a7bda.nv25.10"


def built_elsewhere(version, runtime, targets=(), **more):
    version_py = {"torch/version.py": f"__version__ = {version!r}\n{runtime}\n"}
    return wheels.torch(version, targets, ["nvidia-cudnn-cu13==9.1"], more=version_py, **more), wheels.wheel(
        "basics", "1"
    )


@pytest.fixture
def computes(monkeypatch):
    monkeypatch.setenv("STANDIN_DEFIES_TABLES", "1")


def test_an_images_build_stays_on_an_older_driver_and_under_its_constraint(install, doctor, call, venv, monkeypatch):
    venv.put(*built_elsewhere(NVIDIAS, "cuda = '13.0'", MODERN))
    Path("c.txt").write_text(f"torch=={NVIDIAS}\n")
    monkeypatch.setenv("PIP_CONSTRAINT", "c.txt")
    assert call(gpu_setup.plan, "rtx-3070-driver-550").keep
    result = install("rtx-3070-driver-550", "app")
    assert (result.build.torch, result.plan.packages, result.exit_code) == (NVIDIAS, {"app": "1.0"}, 0)
    assert result.verification.on_gpu and codes(doctor("rtx-3070-driver-550"), "warning", "error") == []


def test_so_does_pytorchs_own_through_the_compatibility_library(install, venv, computes):
    venv.uv("install", "torch")
    assert not install("rtx-3070-driver-550", no_verify=True).changed


def test_a_self_built_one_stays_on_a_card_that_no_build_serves(install, doctor, venv):
    venv.put(*built_elsewhere("2.8.0a0+git1234567", "hip = '6.4.1'"))
    host = replay.named("rx-570", env={"HSA_OVERRIDE_GFX_VERSION": "8.0.3"})
    result = install(host, upgrade=True)
    assert (result.changed, result.verification.on_gpu, result.exit_code) == (False, True, 0)
    assert codes(doctor(host), "warning", "error") == []


def test_a_distributions_without_a_record_is_whole_and_serves_other_packages(install, doctor, venv, tmp_path):
    venv.put(*built_elsewhere("2.9.1", "hip = '7.1.2'"), site=tmp_path / "system")
    next(tmp_path.glob("system/torch-*/RECORD")).unlink()
    (venv.site / "system.pth").write_text(f"{tmp_path / 'system'}\n")
    assert codes(doctor("rx-7900-xt"), "warning", "error") == []
    install("rx-7900-xt", "app")
    assert venv.packages() == {"app": "1.0"}


def test_one_that_cannot_be_put_back_is_replaced_only_when_told(install, refused, doctor, call, venv):
    venv.put(*built_elsewhere(NVIDIAS, "cuda = '13.0'", MODERN, behaviour="assert device == 'cpu'"))
    assert "does not compute" in refused("torch-foreign", "gtx-1070").message
    assert "capped cannot be had" in refused("torch-foreign", "rtx-4080", "capped==2.0").message
    with pytest.raises(gpu_setup.TargetError):
        call(gpu_setup.plan, "gtx-1070")
    hidden = replay.named("gtx-1070", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "could not be tried: CUDA_VISIBLE_DEVICES" in refused("torch-foreign", hidden).message
    assert codes(doctor(hidden), "error") == ["gpu-hidden"]
    assert call(gpu_setup.plan, "rtx-4080", "plain", upgrade=True).keep
    assert doctor("gtx-1070").findings[0].fix.endswith("--upgrade")
    assert install("gtx-1070", upgrade=True).build.torch == venv.torch() == "2.14.1+cu126"


def with_stale_record(project, version):
    name, body = wheels.wheel(project, version, {"triton/__init__.py": "", "triton/lib.so": "patched"})
    rows = "triton/lib.so,sha256=AAAA,4096\ntriton/renamed.so,sha256=AAAA,4096\n"
    return name, wheels.with_rows(body, rows)


@pytest.mark.parametrize("project", ["pytorch-triton-rocm", "unheard-of"])
def test_a_mismatch_that_the_wheel_came_with_is_no_damage(doctor, venv, project):
    venv.put(wheels.torch("2.8.0+rocm6.4", ["gfx1100"], [f"{project}==3.4"]), wheels.wheel("basics", "1"))
    venv.put(with_stale_record(project, "3.4"))
    os.utime(next(venv.site.glob("*-3.4.dist-info/RECORD")), (time.time() + 1,) * 2)
    assert codes(doctor("rx-7900-xt", no_verify=True), "error") == []
    (venv.site / "triton/__init__.py").unlink()
    os.utime(venv.site / "triton", (time.time() + 2,) * 2)
    assert codes(doctor("rx-7900-xt", no_verify=True), "error") == ["files-damaged"]


def test_our_own_install_leaves_a_true_record(install, venv, index):
    index.add("whl/xpu", with_stale_record("new-intel-runtime", "1"))
    install("arc-a770", no_verify=True)
    assert "AAAA" not in next(venv.site.glob("new_intel*/RECORD")).read_text()


def test_a_triton_that_was_removed_stays_away_until_it_is_named(install, doctor, venv):
    install("rx-7900-xt", "torch==2.8.0")
    for folder in venv.site.glob("*triton*"):
        shutil.rmtree(folder)
    (finding,) = [finding for finding in doctor("rx-7900-xt").findings if finding.severity != "info"]
    assert (finding.code, finding.severity) == ("compile-unavailable", "warning")
    assert install("rx-7900-xt", "app").plan.packages == {"app": "1.0"}
    assert install("rx-7900-xt", finding.fix.split()[-1]).plan.packages == {"pytorch-triton-rocm": "3.4"}


def test_a_whole_torch_that_fails_is_not_reinstalled_and_its_variable_is_named(install, doctor, venv, monkeypatch):
    behaviour = "if 'PYTORCH_CUDA_ALLOC_CONF' in os.environ or 'ANY' in os.environ: os.abort()"
    venv.put(wheels.torch("2.16.0+cpu", behaviour=behaviour), wheels.wheel("basics", "1"))
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb=128")
    result = install("bare-server")
    assert (result.changed, result.exit_code, codes(result, "error")) == (False, 3, ["variable-harmful"])
    assert result.findings[0].fix.startswith("unset PYTORCH_CUDA_ALLOC_CONF\n")
    monkeypatch.setenv("ANY", "1")
    assert "cause is unknown" in doctor("bare-server").findings[0].message
    venv.garble("torch/lib/libtorch.so")
    assert codes(doctor("bare-server"), "error") == ["files-damaged"]


def test_an_old_dependency_is_changed_by_itself(install, doctor, venv):
    needs_new = {"torch/version.py": "import basics\nassert basics.version > '2'\n__version__ = '2.16.0+cpu'\n"}
    venv.put(wheels.torch("2.16.0+cpu", requires=["basics>=2"], more=needs_new), wheels.wheel("basics", "1.0"))
    assert split(doctor("bare-server").findings[0].fix)[-1] == "basics>=2"
    assert install("bare-server").plan.packages == {"basics": "2.0"}


def test_a_local_file_that_hides_a_module_of_torchs_is_named(doctor, venv):
    venv.put(wheels.torch("2.16.0+cpu"), wheels.wheel("basics", "1.0"))
    for name in ("basics.py", "train.py", "sys.py"):
        Path(name).touch()
    (finding,) = [finding for finding in doctor("bare-server").findings if finding.severity == "warning"]
    assert "your basics.py takes" in finding.message
