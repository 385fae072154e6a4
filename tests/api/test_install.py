"""`install` on simulated machines, with the real uv and pip and stand-in wheels."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import catalog, replay, wheels
from support.index import MODERN, closed_port, point_vendors_at
from support.venvs import ABORTED, WINDOWS, Venv, codes, not_on_windows, pip_is_slow, run, split

import gpu_setup
from gpu_setup.engines import choose

engines = pytest.mark.parametrize("installer", ["uv", "pip"])
GPU_FAILS = "if device != 'cpu': raise WrongResult('off')"


@engines
def test_fresh_install(install, venv, installer):
    result = install("rtx-4080-driver-595", installer=installer)
    assert (result.build.torch, result.changed, result.exit_code) == ("2.16.0+cu132", True, 0)
    assert [check.device for check in result.verification.devices] == ["cpu", "cuda:0"]
    assert venv.packages() == {"torch": "2.16.0+cu132", "basics": "2.0", "nvidia-cudnn-cu13": "9.1", "triton": "3.8"}
    assert run(venv.script("torchrun")).stdout == "2.16.0+cu132\n"
    assert "torch==2.16.0+cu132\n" in venv.pip("freeze").stdout
    venv.pip("uninstall", "-y", "torch")
    assert not (venv.script("torchrun")).exists() and not (venv.site / "torch").exists()


@engines
def test_replaces_a_wrong_build_and_removes_what_only_it_needed(install, venv, installer):
    venv.uv("install", "viewer", "plain")
    result = install("gtx-1070", installer=installer)
    assert result.removed == ("nvidia-cudnn-cu13",)
    assert venv.packages()["torchvision"] == "0.29.1+cu126" and venv.torch() == "2.14.1+cu126"
    assert (venv.site / "nvidia/cudnn/lib/libcudnn.so.9").read_text() == "cu12"
    install("gtx-1070", cpu=True, installer=installer)
    assert set(venv.packages()) == {"torch", "torchvision", "basics", "viewer", "plain"}
    assert not (venv.site / "nvidia").exists()


def test_keeps_vendor_packages_that_others_need_and_files_of_the_user(install, venv, index):
    index.add("simple", wheels.wheel("other", "1", requires=['nvidia-cudnn-cu13; extra == "gpu"'], extras=["gpu"]))
    venv.uv("install", "torch", "other[gpu]")
    (venv.site / "triton/notes.txt").write_text("mine")
    install("bare-server", cpu=True)
    assert "nvidia-cudnn-cu13" in venv.packages() and "triton" not in venv.packages()
    assert os.listdir(venv.site / "triton") == ["notes.txt"]


def test_a_fitting_torch_is_verified_and_left_alone_without_network(install, venv, index):
    venv.uv("install", "torch")
    index.log.clear()
    result = install("rtx-4080")
    assert (result.changed, result.verification.on_gpu, index.log) == (False, True, [])
    assert install("rtx-4080", "plain").plan.packages == {"plain": "1.0"}
    assert install("rtx-4080", upgrade=True).build.torch == venv.torch() == "2.16.0+cu132"
    assert not install("rtx-4080", upgrade=True).changed


def test_a_gpu_build_stays_where_no_gpu_is_seen_but_not_beside_a_card_it_cannot_use(install, venv):
    venv.uv("install", "torch")
    assert not install("bare-server").changed and not install("bare-server", upgrade=True).changed
    assert install("rx-570").build.torch == venv.torch() == "2.14.1+cpu"


def test_a_companion_comes_from_the_index_of_the_torch_that_stays(install, venv):
    install("bare-server", "torch==2.14.1")
    assert install("bare-server", "viewer").plan.packages == {"torchvision": "0.29.1+cpu", "viewer": "1.0"}


def test_a_mismatched_companion_is_replaced_alone(install, doctor, venv):
    install("bare-server", "torch==2.14.1")
    venv.uv("install", "torchvision")
    assert codes(doctor("bare-server"), "error") == ["companion-mismatch"]
    assert install("bare-server").plan.packages == {"torchvision": "0.29.1+cpu"}


@engines
def test_requirements_cap_torch_instead_of_falling_back_to_their_own_old_releases(install, venv, installer):
    Path("r.txt").write_text("capped\nviewer\n")
    result = install("rtx-4080", requirements=["r.txt"], installer=installer)
    assert "torch<2.9,>=2.6 (required by capped 2.0)" in result.plan.reasons[1]
    found = venv.packages()
    assert (found["capped"], found["torch"], found["torchvision"]) == ("2.0", "2.8.0+cu128", "0.23.0+cu128")


def test_a_package_held_back_by_the_card_is_reported(install, venv):
    result = install("gtx-1070", "app")
    assert venv.packages()["app"] == "1.0"
    assert "app 1.0 instead of 2.0" in next(f.message for f in result.findings if f.code == "package-held-back")


def test_installed_packages_limit_the_choice(install, venv):
    install("bare-server", "capped")
    assert install("rtx-4080").build.torch == "2.8.0+cu128"


def test_a_new_requirement_moves_a_fitting_torch(install, venv):
    install("bare-server")
    assert install("bare-server", "ancient").build.torch == "2.2.2+cpu"
    assert venv.packages()["numpy"] == "1.26.4"


def test_packages_asked_for_give_way_to_what_an_old_torch_needs(install, venv, index):
    index.add(
        "simple", wheels.wheel("arrays", "1", requires=["numpy"]), wheels.wheel("arrays", "2", requires=["numpy>=2"])
    )
    install("bare-server", "torch==2.2.2", "numpy", "arrays")
    assert (venv.packages()["numpy"], venv.packages()["arrays"]) == ("1.26.4", "1")


def test_a_replacement_does_not_push_a_package_back(install, venv):
    install("bare-server", "torch==2.8.0")
    install("rtx-4080", "capped")
    assert (venv.torch(), venv.packages()["capped"]) == ("2.8.0+cu128", "2.0")


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("pin-conflict", "torch==2.5.1"),
        ("pin-conflict", "torchvision==0.20.1"),
        ("pin-conflict", "ancient"),
        ("pin-flavour", "torch==2.14.1+cpu"),
        ("pin-flavour", "torch @ https://example.invalid/torch-2.8.0-py3-none-any.whl"),
        ("pin-hash", "torch==2.8.0 --hash=sha256:" + "0" * 64),
        ("requirements-conflict", "no-such-package"),
        ("hash-mismatch", "plain==1.0 --hash=sha256:" + "0" * 64),
    ],
)
def test_requests_that_cannot_be_met_are_refused(refused, code, line):
    Path("r.txt").write_text(line)
    refused(code, replay.named("rtx-5080-driver-575"), requirements=["r.txt"])


def test_a_frozen_file_of_another_build_gives_this_machines_build(install, venv):
    lines = [
        "--extra-index-url https://download.pytorch.org/whl/cu128",
        "Torch==2.8.0",
        "nvidia-cudnn-cu12==9.1",
        "triton==3.8",
    ]
    Path("r.txt").write_text("\r\n".join(lines), encoding="utf-16")
    install("bare-server", requirements=["r.txt"])
    assert venv.packages() == {"torch": "2.8.0+cpu", "basics": "2.0"}


@pip_is_slow
def test_local_and_editable_requirements(install, venv, installer, tmp_path):
    name, body = wheels.sdist("mine", "1", wheels.wheel("mine", "1", requires=["capped"]))
    Path(name).write_bytes(body)
    run(sys.executable, "-m", "tarfile", "-e", name)
    name, body = wheels.wheel("loose", "3")
    Path(name).write_bytes(body)
    Path("my wheels").mkdir()
    Path(name).rename(f"my wheels/{name}")
    Path("r.txt").write_text(f"-e ./mine-1\nmy wheels/{name}\n")
    install("bare-server", requirements=["r.txt"], installer=installer)
    assert {"mine": "1", "loose": "3", "torch": "2.8.0+cpu"}.items() <= venv.packages().items()


def test_amd_gets_its_device_package_and_no_placeholder(install, venv):
    install("rx-7900-xt")
    assert venv.packages() == {
        "torch": "2.15.0+rocm10.2.0",
        "amd-torch-device-gfx1100": "2.15.0+rocm10.2.0",
        "rocm": "10.2.0",
        "rocm-sdk-core": "10.2.0",
        "basics": "2.0",
    }
    assert install("halo").removed == ("amd-torch-device-gfx1100",)
    assert os.listdir(venv.site / "torch/.kpack") == ["gfx1151.kpack"]


def test_a_sound_override_in_the_shell_gets_its_kernels_too(install, venv):
    result = install(replay.named("rx-6750-xt", env={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}))
    assert result.exit_code == 0 and sorted(os.listdir(venv.site / "torch/.kpack")) == [
        "gfx1030.kpack",
        "gfx1031.kpack",
    ]


@pytest.mark.parametrize("missing", ["rocm_sdk_core", "rocm-"])
def test_a_placeholder_on_the_default_index_never_completes_an_amd_build(install, index, missing):
    index.add("simple", wheels.wheel("rocm", "10.2.0"))
    index.shelves["amd"] = {name: body for name, body in index.shelves["amd"].items() if not name.startswith(missing)}
    assert install("rx-7900-xt").build.flavour == "rocm6.4"
    assert not any(path.startswith("/simple/rocm") for _, path, _ in index.log)


def test_a_yanked_file_is_passed_over_unless_it_is_pinned(install, call, index):
    index.yanked = {"torch-2.16.0+cpu-py3-none-any.whl"}
    assert install("bare-server", "torch==2.*").build.torch == "2.14.1+cpu"
    index.yanked.add("nvidia_cudnn_cu13-9.1-py3-none-any.whl")
    assert call(gpu_setup.plan, "rtx-4080", upgrade=True).packages["nvidia-cudnn-cu13"] == "9.1"
    assert install("bare-server", "torch==2.16.0").build.torch == "2.16.0+cpu" and "yanked" in call.said()


def test_the_builds_own_triton_is_not_overwritten(install, venv):
    venv.uv("install", "speech")
    install("rx-7900-xt", "torch==2.8.0", "speech")
    assert venv.say("import triton; print(triton.version)") == "rocm" and "triton" not in venv.packages()


def test_an_unknown_vendor_package_and_its_data_files_come_and_go(install, venv):
    install("arc-a770")
    assert (venv.path / "lib/libsycl.so.9").read_text() == "sycl"
    install("arc-a770", cpu=True)
    assert not (venv.path / "lib/libsycl.so.9").exists()


@not_on_windows("a PCI slot is no file name there")
def test_variables_are_defaults_that_need_the_gpu(install, venv, tmp_path):
    host = replay.ReplayHost(gpus=["1002:164e gfx1036 iGPU", "1002:73df gfx1031 RX 6700"])
    assert install(host, "torch==2.8.0").plan.variables == {
        "HSA_OVERRIDE_GFX_VERSION": "10.3.0",
        "ROCR_VISIBLE_DEVICES": "1",
        "HIP_VISIBLE_DEVICES": "0",
    }
    show = (
        "import os, sys; sys.modules['_gpu_setup_env'].apply({!r}); print(*map(os.getenv, "
        "['HSA_OVERRIDE_GFX_VERSION', 'ROCR_VISIBLE_DEVICES', 'HIP_VISIBLE_DEVICES']))"
    )
    present = show.format(host.written_to(tmp_path / "root"))
    assert venv.say(present) == "10.3.0 1 0"
    inherited = {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "-1"}
    inherited["GPU_SETUP_DEFAULTED"] = "ROCR_VISIBLE_DEVICES,HIP_VISIBLE_DEVICES"
    assert venv.say(present, env=os.environ | inherited) == "10.3.0 1 -1"
    assert (
        venv.say(present, env=os.environ | {"HSA_OVERRIDE_GFX_VERSION": "1", "HIP_VISIBLE_DEVICES": "0"}) == "1 None 0"
    )
    assert venv.say(show.format(str(tmp_path))) == "None None None"
    assert not install(host).changed
    install(host, cpu=True)
    assert not list(venv.site.glob("*gpu_setup_env*"))


@not_on_windows("a PCI slot is no file name there")
def test_a_card_left_out_is_hidden_from_the_rest(install, venv, tmp_path):
    host = replay.named("pascal-beside-blackwell")
    assert install(host).plan.variables == {"CUDA_VISIBLE_DEVICES": "GPU-0000000b"}
    show = "import os, sys; sys.modules['_gpu_setup_env'].apply({!r}); print(os.getenv('CUDA_VISIBLE_DEVICES'))"
    present = show.format(host.written_to(tmp_path / "root"))
    assert venv.say(present) == "GPU-0000000b"
    assert venv.say(present, env=os.environ | {"CUDA_VISIBLE_DEVICES": "0"}) == "0"
    assert venv.say(show.format(str(tmp_path))) == "None"


@pytest.mark.parametrize(
    "machine", ["smi-hangs", "awaiting-reboot", "kfd-denied", "cuda-hidden", "halo-overridden", "on-nouveau"]
)
def test_a_host_fault_installs_the_right_build_and_exits_3(install, venv, machine):
    result = install(machine, no_verify=True)
    assert (result.exit_code, codes(result, "error")) == (3, replay.MACHINES[machine]["findings"])
    assert "cpu" not in venv.torch()


def test_a_gpu_that_computes_disproves_a_missing_runtime(install):
    assert install("arc-without-runtime").exit_code == 0


@pytest.mark.parametrize(
    ("machine", "options"),
    [("container-not-given-nvidia", {}), ("bare-server", {"gpu": ["H100"]}), ("bare-server", {"backend": "cuda"})],
)
def test_image_builds_pass_unless_the_gpu_is_required(install, machine, options):
    result = install(machine, **options)
    assert (result.build.torch, result.exit_code, len(result.verification.devices)) == ("2.16.0+cu132", 0, 1)
    assert install(machine, require_gpu=True, **options).exit_code == 3


def test_require_gpu_refuses_the_cpu_build(refused):
    refused("gpu-required", "rx-570", require_gpu=True)


def test_a_build_that_fails_on_the_cpu_is_dropped(install, refused, index):
    install("bare-server", "torch==2.8.0")
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", behaviour="os.abort()"))
    assert re.search(ABORTED, refused("verify-failed", "bare-server", upgrade=True).evidence)


def test_a_build_that_fails_on_the_gpu_is_dropped_only_for_one_that_worked(install, refused, index, venv):
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", MODERN, behaviour=GPU_FAILS))
    install("rtx-4080", "torch==2.8.0")
    refused("verify-failed", "rtx-4080", upgrade=True)
    install("rtx-4080", cpu=True)
    result = install("rtx-4080", upgrade=True)
    assert (venv.torch(), result.exit_code, codes(result, "error")) == ("2.16.0+cu132", 3, ["gpu-check-failed"])


@pytest.mark.parametrize("harm", ["delete", "truncate", "metadata", "syntax", "dependency"])
def test_a_damaged_torch_is_repaired_although_the_cache_shares_its_files(install, doctor, venv, harm):
    install("rtx-4080", "torch==2.8.0")
    whole = venv.snapshot()
    {
        "delete": lambda: (venv.site / "nvidia/cudnn/lib/libcudnn.so.9").unlink(),
        "truncate": lambda: (venv.site / "torch/lib/libtorch.so").write_bytes(b"x"),
        "metadata": lambda: shutil.rmtree(next(venv.site.glob("torch-*"))),
        "syntax": lambda: (venv.site / "torch/__init__.py").write_text("!"),
        "dependency": lambda: venv.pip("uninstall", "-y", "basics"),
    }[harm]()
    assert not doctor("rtx-4080").ok
    assert install("rtx-4080").changed
    # A Windows launcher holds the time at which it was made.
    assert all(
        path.endswith(("torchrun.exe", "RECORD")) and WINDOWS for path, _ in venv.snapshot().items() ^ whole.items()
    )


def test_unreachable_vendor_falls_back_to_pips_sources_but_never_for_the_wrong_build(install, refused, call):
    mirror = closed_port()
    refused("no-source", "bare-server", cpu=True, mirror=mirror)
    refused("no-source", "gtx-1070", mirror=mirror)
    assert install("rtx-4080", "torchvision", mirror=mirror).build.torch == "2.14.1+cu130"
    assert "Cannot reach 127.0.0.1" in call.said()


@pip_is_slow
def test_the_mirror_serves_everything_when_the_public_index_is_down(install, venv, monkeypatch, installer):
    monkeypatch.setenv("PIP_INDEX_URL", closed_port())
    monkeypatch.setattr(choose, "default_index", lambda: os.environ["PIP_INDEX_URL"])
    install("bare-server", installer=installer)
    assert venv.packages() == {"torch": "2.16.0+cpu", "basics": "1.0"}


def test_a_mirror_rules_out_amds_index(install, index):
    assert install("rx-7900-xt", mirror=f"{index.url}/whl").build.torch == "2.8.0+rocm6.4"
    assert not any(path.startswith("/amd") for _, path, _ in index.log)


def test_refuses_to_install_a_torch_that_another_would_hide(refused, tmp_path, monkeypatch):
    other = Venv(tmp_path / "other")
    other.uv("install", "torch")
    monkeypatch.setenv("PYTHONPATH", str(other.site))
    refused("torch-shadowed", "gtx-1070")


def test_an_editable_torch_is_never_replaced(install, refused, venv):
    venv.uv("install", "torch")
    origin = {"url": "file:///src/pytorch", "dir_info": {"editable": True}}
    (next(venv.site.glob("torch-*")) / "direct_url.json").write_text(json.dumps(origin, indent="\t"))
    refused("torch-editable", "gtx-1070")
    refused("torch-editable", "rtx-4080", upgrade=True)
    assert install("rtx-4080", "plain").plan.packages == {"plain": "1.0"}


@pip_is_slow
def test_a_mistyped_name_beside_condas_torch_is_called_that(refused, venv, installer):
    venv.uv("install", "torch")
    (venv.path / "conda-meta").mkdir()
    (venv.path / "conda-meta/pytorch-2.14.1-cuda_0.json").write_text("{}")
    error = refused("requirements-conflict", "rtx-4080", "plain", "plian", installer=installer)
    assert "No source has plian " in error.message and "conda" not in error.fix


@pytest.mark.parametrize("harm", ["files-show-it", "only-running-shows-it"])
def test_a_repair_uses_the_recorded_mirror_and_target(install, venv, index, monkeypatch, harm):
    install("bare-server", "torch==2.14.1", gpu=["GTX 1070"], mirror=f"{index.url}/whl")
    if harm == "files-show-it":
        (venv.site / "torch/__init__.py").unlink()
    else:
        venv.garble("torch/__init__.py")
    point_vendors_at(monkeypatch, closed_port())
    assert install("bare-server").changed
    assert venv.torch() == "2.14.1+cu126"


def test_refuses_environments_that_are_not_ours_to_change(refused, venv, tmp_path):
    venv.uv("install", "torch")
    (venv.path / "conda-meta").mkdir()
    (venv.path / "conda-meta/pytorch-2.14.1-cuda_0.json").write_text("{}")
    refused("conda-torch", "gtx-1070")
    refused("python-not-found", "gtx-1070", python=tmp_path / "nothing")
    (tmp_path / "text").write_text("")
    refused("python-broken", "gtx-1070", python=tmp_path / "text")


@pytest.mark.parametrize(
    ("machine", "packages"), [("gtx-1070", ["viewer"]), ("rx-7900-xt", ["plain"]), ("bare-server", [])]
)
def test_the_pip_command_gives_the_same_torch(call, venv, tmp_path, machine, packages):
    before = venv.snapshot()
    plan = call(gpu_setup.plan, machine, *packages)
    assert venv.snapshot() == before
    other = Venv(tmp_path / "other")
    for command in plan.pip_command.replace(" && ", "\n").splitlines():
        other.pip(*split(command)[1:])
    assert other.torch() == plan.build.torch and set(other.packages()) == set(plan.packages)


def test_the_api_prints_nothing(install, capfd):
    install("rtx-4080")
    assert capfd.readouterr() == ("", "")
    assert all(getattr(gpu_setup, name) for name in gpu_setup.__all__)


@not_on_windows("every Python has ctypes there")
@pytest.mark.parametrize("words", [["install", "--cpu", "--no-verify"], ["doctor", "--no-verify"]])
def test_a_python_without_ctypes_will_do(install, venv, words):
    install("bare-server", "torch==2.8.0")
    without = catalog.altered("sys.modules['_ctypes'] = None")
    done = run(*without, *words, "--json", "--python", venv)
    assert "error" not in json.loads(done.stdout) and venv.torch()
