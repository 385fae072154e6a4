"""A build gets a compiler for the GPU that suits torch: the user's, or one that is fetched."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import replay, wheels
from support.binaries import library, needs_cc
from support.index import MODERN
from support.sources import folder, seen
from support.toolkits import MATH, BuildHost, archives, stock_toolkits, users_toolkit
from support.venvs import cli_json, codes, run

import gpu_setup
from gpu_setup.building.compilers import Compilers
from gpu_setup.building.toolkits import cuda_home
from gpu_setup.building.toolkits.toolkit import Toolkit
from gpu_setup.environment.interpreter import find_environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.system.process import Completed

pytestmark = [needs_cc, pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")]
LOOKS = """# CUDAExtension
import subprocess
home = os.environ.get("CUDA_HOME")
if home:
    os.environ["NVCC_SAYS"] = subprocess.check_output(["nvcc", "--version"], text=True)
    os.environ["CCCL"] = open(home + "/include/thrust/version.h").read()
"""
HOME = "import os; print(os.environ.get('CUDA_HOME'))"


@pytest.fixture(autouse=True)
def toolkits(index, monkeypatch):
    stock_toolkits(index)
    for name in ("CUDA_HOME", "CUDA_PATH", "ROCM_HOME", "ROCM_PATH", "CC", "CXX"):
        monkeypatch.delenv(name, raising=False)


def fetched(index, word):
    return [path for method, path, _ in index.log if word in path and not path.endswith("/")]


def test_with_no_toolkit_one_of_torchs_release_is_fetched_once_and_stays_out(install, call, index, venv):
    result = install(BuildHost("rtx-4080"), folder(more=LOOKS))
    built = seen(venv)
    assert "release 13.2" in built["NVCC_SAYS"] and (built["CCCL"], built["FORCE_CUDA"]) == ("// 13.2", "1")
    assert "The CUDA 13.2 compiler is fetched, " in call.said() and not codes(result, "warning")
    assert "nvidia-cuda-nvcc" not in venv.packages() and venv.say(HOME) == "None"
    index.log.clear()
    assert "comes from the cache" in " ".join(install(BuildHost("rtx-4080"), "./ext").plan.reasons)
    assert seen(venv)["at"] > built["at"] and not fetched(index, "nvcc")


def test_a_build_that_asks_torch_for_a_gpu_is_told_of_the_declared_one(install, index, venv, monkeypatch):
    no_gpu = {"torch/__init__.py": "__version__ = '2.16.0+cu132'\nclass cuda:\n    is_available = bool\n"}
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", MODERN, ["nvidia-cudnn-cu13==9.1"], more=no_gpu))
    Path("sitecustomize.py").write_text("import os; os.environ['OF_USER'] = 'ran'")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    asks = "os.environ['SAW'] = str((torch.cuda.is_available(), torch.cuda.get_device_capability()))"
    install(BuildHost("bare-server"), folder(more=LOOKS + asks), gpu="RTX 5090", no_verify=True)
    assert (seen(venv)["SAW"], seen(venv)["OF_USER"]) == ("(True, (12, 0))", "ran")
    assert venv.say("import torch; print(torch.cuda.is_available())") == "False"


@pytest.mark.parametrize(("kernels", "expected"), [((), ["build-failed"]), (("sm_89",), [])])
def test_a_build_that_leaves_its_gpu_code_out_is_named(install, kernels, expected):
    source = folder(more=LOOKS, files={"ext/_C.so": library("libtorch_cpu.so", kernels=kernels)})
    assert codes(install(BuildHost("rtx-4080"), source, no_verify=True), "warning") == expected


def test_a_dry_run_shows_the_size_and_fetches_nothing(plan):
    found = plan(BuildHost("rtx-4080"), folder(more=LOOKS))
    assert found.download_bytes > plan(BuildHost("rtx-4080")).download_bytes and found.exit_code == 0
    assert not [entry for entry in cli_json("cache", "list")["entries"] if entry["kind"] == "toolkit"]


def test_the_users_toolkit_is_found_behind_a_script(install, index, venv):
    home, script = users_toolkit("13.0")
    install(BuildHost("rtx-4080", nvcc=script), folder(more=LOOKS))
    assert seen(venv)["CUDA_HOME"] == home and not fetched(index, "nvcc")


@pytest.mark.parametrize(
    ("release", "without", "why"),
    [("12.4", (), "torch needs version 13"), ("13.0", ["cublas"], "cublas_v2.h"), ("13.0", ["cuda-cccl"], "thrust")],
)
def test_one_that_does_not_suit_is_passed_over_and_torch_stays(install, call, venv, monkeypatch, release, without, why):
    home, _ = users_toolkit(release, without)
    monkeypatch.setenv("CUDA_HOME", home)
    install(BuildHost("rtx-4080", CUDA_HOME=home), folder(more=LOOKS))
    assert venv.torch() == "2.16.0+cu132" and "release 13.2" in seen(venv)["NVCC_SAYS"] and why in call.said()


def test_cuda_12_comes_from_nvidias_archives_and_the_wheels_that_torch_lacks(install, index, venv, tmp_path):
    install(BuildHost("gtx-1070"), folder(more=LOOKS))
    assert "release 12.6" in seen(venv)["NVCC_SAYS"] and fetched(index, "nvidia_cublas_cu12")
    assert not list(tmp_path.rglob("escaped"))


def test_an_archive_with_another_hash_changes_nothing_and_is_not_kept(install, refused, index, venv):
    name = "cuda_nvcc-linux-x86_64-12.6.1-archive.tar.xz"
    index.add("cuda-archives", (name, archives("12.6")[name] + b"\0"))
    refused("download-corrupt", BuildHost("gtx-1070"), folder(more=LOOKS))
    index.add("cuda-archives", (name, archives("12.6")[name]))
    install(BuildHost("gtx-1070"), "./ext")
    assert "release 12.6" in seen(venv)["NVCC_SAYS"]


def test_a_mirror_keeps_to_the_users_sources(install, refused, index, venv, table):
    mirror = f"{index.url}/whl"
    result = install(BuildHost("gtx-1070"), folder(more=LOOKS), mirror=mirror)
    assert codes(result, "warning") == ["compiler-missing"] and "FORCE_CUDA" not in seen(venv)
    table("ext", backends=("cuda",))
    assert "--find-links" in refused("compiler-missing", BuildHost("gtx-1070"), "./ext", mirror=mirror).fix
    Path("shelf").mkdir()
    for name, body in archives("12.6").items():
        Path("shelf", name).write_bytes(body)
    install(BuildHost("gtx-1070"), "./ext", mirror=mirror, find_links="shelf")
    assert "release 12.6" in seen(venv)["NVCC_SAYS"] and not fetched(index, "cuda-archives")


def test_a_partial_toolkit_is_still_used_where_no_other_can_be_had(install, index, venv):
    home, script = users_toolkit("12.6", ["cublas"])
    result = install(BuildHost("gtx-1070", nvcc=script), folder(more=LOOKS), mirror=f"{index.url}/whl")
    assert seen(venv)["CUDA_HOME"] == home and codes(result, "warning") == ["compiler-missing"]


def test_the_host_compiler_is_checked_before_anything_is_downloaded(refused, plan, index):
    source = folder(more=LOOKS)
    assert "build-essential" in refused("compiler-missing", "rtx-4080", source).fix
    error = refused("compiler-missing", BuildHost("gtx-1070", gcc="15.2"), source)
    assert "takes g++ 14 at most, and yours is 15" in error.message and error.fix == "sudo apt install g++-14"
    assert not fetched(index, "archive")
    assert "CUDA 12.8 compiler" in " ".join(plan(BuildHost("gtx-1070", gcc="14"), source).reasons)
    reasons = " ".join(plan(BuildHost("gtx-1070", gcc="15", tools={"g++-13": "13"}), source).reasons)
    assert "CUDA 12.6 compiler" in reasons and "/usr/bin/g++-13" in reasons


def test_windows_is_asked_for_visual_studio():
    host = replay.ReplayHost(os="windows")
    assert Compilers(host).cxx is None
    vswhere = r"C:\Program Files (x86)\Microsoft Visual Studio\Installer\vswhere.exe"
    host._tool(vswhere, lambda *_: Completed(0, "17.14.3\n"))
    assert Compilers(host).cxx_within({"msvc": "17"}) and not Compilers(host).cxx_within({"msvc": "17.9"})


def test_a_package_for_gpus_alone_is_refused_on_the_cpu(refused, table):
    table("ext", backends=("cuda",))
    refused("package-incompatible", BuildHost("bare-server"), folder(more=LOOKS))


def test_gpu_code_that_does_not_compile_is_left_out_as_under_pip(install, refused, venv):
    source = folder(more=LOOKS + "if home: raise SystemExit('k.cu(3): error: no such thing')")
    refused("build-failed", BuildHost("rtx-4080"), source, strict=True)
    (warning,) = [found for found in install(BuildHost("rtx-4080"), source).findings if found.severity == "warning"]
    assert "no such thing" in warning.evidence and "FORCE_CUDA" not in seen(venv)


def test_rocm_comes_from_amds_index_and_leaves_torchs_files_alone(install, venv):
    install(BuildHost("rx-7900-xt"), folder(more="# CUDAExtension"), toolkit=True)
    assert seen(venv)["ROCM_HOME"].endswith("_rocm_sdk_devel") and "rocm-sdk-devel" not in venv.packages()
    assert "added" not in next(venv.site.glob("rocm_sdk_core-*/RECORD")).read_text()
    home = Path(venv.say("import os; print(os.environ['ROCM_HOME'])"))
    assert (home / "lib/libamdhip64.so").resolve(strict=True).is_relative_to(venv.path)


def test_a_kept_toolkit_needs_no_shell_setting_and_outlives_the_cache(install, venv):
    install(BuildHost("rtx-4080"))
    assert install(BuildHost("rtx-4080"), toolkit=True).changed
    assert not install(BuildHost("rtx-4080"), toolkit=True).changed
    kept = [entry for entry in cli_json("cache", "list")["entries"] if entry["kind"] == "toolkit"]
    assert [(entry["name"], entry["in_use"]) for entry in kept] == [("CUDA 13.2", True)]
    assert not [entry for entry in cli_json("cache", "prune", "--unused")["removed"] if entry["kind"] == "toolkit"]
    cli_json("cache", "clear")
    home = Path(venv.say(HOME))
    assert (home / "lib64/libcublas.so").resolve(strict=True) == venv.site / "nvidia/cu/lib/libcublas.so.13"
    assert "13.2" in venv.say("import os; os.system('nvcc --version')")
    assert venv.say("import os; os.system('ninja')") == "1.13"
    assert venv.say(HOME, env=os.environ | {"CUDA_HOME": "/mine"}) == "/mine"
    install(BuildHost("rtx-4080"), folder(more=LOOKS))
    assert seen(venv)["CUDA_HOME"] == str(home)
    venv.pip("uninstall", "-y", "gpu-setup-toolkit")
    assert venv.say(HOME) == "None" and not home.exists() and (venv.site / "nvidia/cu/lib/libcublas.so.13").exists()


def test_a_kept_toolkit_follows_torch(install, venv):
    install(BuildHost("rtx-4080"), toolkit=True)
    install(BuildHost("gtx-1070"))
    assert "12.6" in venv.say("import os; os.system('nvcc --version')")
    assert "gpu-setup-toolkit" in install(BuildHost("gtx-1070"), cpu=True).removed
    assert venv.say(HOME) == "None" and not list(venv.site.glob("_gpu_setup_toolkit*"))
    assert {"CUDA 13.2", "CUDA 12.6"} <= {entry["name"] for entry in cli_json("cache", "prune", "--unused")["removed"]}


def test_a_damaged_toolkit_in_the_cache_is_fetched_again(install, venv, tmp_path):
    install(BuildHost("rtx-4080"), folder(more=LOOKS))
    next(tmp_path.glob("cache/*/toolkits/*/files/bin/nvcc")).write_text("")
    install(BuildHost("rtx-4080"), "./ext")
    assert "release 13.2" in seen(venv)["NVCC_SAYS"]


def test_doctor_offers_one_to_a_package_that_compiles_at_run_time(install, doctor, call, index, venv):
    index.add("simple", wheels.wheel("gsplat", "1.5"))
    assert "toolkit-missing" in codes(install(BuildHost("rtx-4080"), "gsplat"))
    _, script = users_toolkit("13.0")  # torch would take the script's folder for the toolkit's
    found = doctor(BuildHost("rtx-4080", nvcc=script))
    assert [finding.fix.split()[-1] for finding in found.findings if finding.code == "toolkit-missing"] == ["--toolkit"]
    call(lambda *a, **k: gpu_setup.repair(found.findings, *a, **k), BuildHost("rtx-4080"))
    assert "toolkit-missing" not in codes(doctor(BuildHost("rtx-4080", nvcc=script)))


@pytest.mark.parametrize(("glibc", "mended"), [("2.39", 0), ("2.41", 1), ("2.43", 2)])
def test_headers_are_made_to_agree_with_a_new_glibc(venv, glibc, mended):
    environment = find_environment(venv)
    environment = replace(environment, python=replace(environment.python, os_version=glibc))
    environment.work.mkdir(parents=True)
    header = Path("home/include/crt/math_functions.h")
    header.parent.mkdir(parents=True)
    header.write_text(MATH)
    Path("home/include/cuda.h").write_text("CUresult cuInit(int);")
    os.link(header, "cached.h")
    cuda_home.complete(Path("home"), Toolkit("cuda", "12.6"), Inventory(environment))
    assert header.read_text().count("noexcept") == mended and Path("cached.h").read_text() == MATH
    assert "cuInit" in run("nm", "-D", "home/lib64/stubs/libcuda.so").stdout
