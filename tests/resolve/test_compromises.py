"""Choosing torch and the compiled packages around it together."""

import json
import shlex
from pathlib import Path

import pytest
from support import binaries, replay, wheels
from support.binaries import ERROR_OF_2_8, ERROR_OF_2_14, library, needs_cc, package, runtime
from support.index import closed_port
from support.venvs import Venv, codes, pip_is_slow

import gpu_setup
from gpu_setup.api.export import export
from gpu_setup.catalog.stack import Maker, Releases

pytestmark = needs_cc
TORCH, CUDA_12, CUDA_13 = "libtorch_cpu.so", "libcudart.so.12", "libcudart.so.13"


@pytest.fixture
def plan(call, shelves):
    return lambda *arguments, **options: call(gpu_setup.plan, *arguments, **options)


def alarms(result):
    return [(finding.code, *finding.packages) for finding in result.findings if finding.severity != "info"]


def test_torch_gives_way_to_an_unknown_package_and_says_so(install, doctor, shelves, venv):
    shelves.add("simple", package("fastops", "2", TORCH, CUDA_12), package("fastops", "1", TORCH, CUDA_13))
    result = install("rtx-4080", "fastops")
    assert (venv.torch(), venv.packages()["fastops"], alarms(result)) == ("2.14.1+cu126", "2", [])
    assert "fastops 2 needs CUDA 12, which rules out torch 2.16.0+cu132." in result.plan.reasons
    assert alarms(doctor("rtx-4080")) == [] and not install("rtx-4080", upgrade=True).changed


@pytest.mark.parametrize(("machine", "pins"), [("gtx-1070", []), ("rtx-4080", ["torch==2.8.0"])])
def test_where_the_card_or_a_pin_forbids_that_the_package_gives_way(plan, shelves, machine, pins):
    shelves.add("simple", *(package("ops", version, CUDA_13 if version > "2" else CUDA_12) for version in "1234"))
    found = plan(machine, "ops", *pins)
    assert (found.packages["ops"], alarms(found)) == ("2", []) and "ops==2" in found.pip_command


@pytest.mark.parametrize("names", [("one", "two"), ("two", "one")])
def test_of_two_packages_the_one_with_a_choice_gives_way(plan, shelves, names):
    flexible, stubborn = names
    shelves.add(
        "simple", package(flexible, "2", CUDA_13), package(flexible, "1", CUDA_12), package(stubborn, "1", CUDA_12)
    )
    found = plan("rtx-4080", *names)
    assert (found.build.torch, found.packages[flexible], alarms(found)) == ("2.14.1+cu126", "1", [])


@pytest.mark.parametrize(("machine", "is_too_old"), [("gtx-1070", True), ("rtx-4080", False)])
def test_a_package_that_needs_a_newer_card_says_so(plan, shelves, table, machine, is_too_old):
    table("picky", releases=(Releases(gpu="8.0"),))
    shelves.add("simple", wheels.wheel("picky", "1", requires=["torch"]))
    found = plan(machine, "picky")
    assert alarms(found) == [("package-incompatible", "picky")] * is_too_old
    assert (
        any("8.0 or higher" in finding.message and "GTX 1070" in finding.evidence for finding in found.findings)
        == is_too_old
    )


def test_a_package_that_nothing_makes_work_holds_nothing_back(install, refused, shelves, venv):
    shelves.add("simple", package("hopper", "1", CUDA_12, kernels=("sm_90a",)))
    assert "hopper 1" in refused("package-incompatible", "rtx-4080", "hopper", strict=True).message
    result = install("rtx-4080", "hopper")
    assert (venv.torch(), result.exit_code, alarms(result)) == ("2.16.0+cu132", 0, [("package-incompatible", "hopper")])


def test_the_dlls_of_a_windows_wheel_count_too(plan, shelves):
    files = {"ops/_C.pyd": binaries.dll({"torch_cpu.dll": [], "cudart64_12.dll": []})}
    shelves.add("simple", wheels.wheel("ops", "1", files, tag="py3-none-win_amd64"))
    found = plan("bare-server", "ops", gpu=["RTX 4080"], platform="windows")
    assert (found.build.torch, alarms(found)) == ("2.14.1+cu126", [])


def test_an_optional_plug_in_for_torch_moves_nothing(plan, shelves):
    files = {"mesh/core.abi3.so": library(), "mesh/torch_ops.so": library(TORCH, CUDA_12)}
    shelves.add("simple", package("mesh", "1", files=files, requires=['torch; extra == "ml"'], extras=["ml"]))
    found = plan("rtx-4080", "mesh")
    assert (found.build.torch, alarms(found)) == ("2.16.0+cu132", [])


def test_a_library_that_only_an_older_torch_brings_is_named(plan, shelves):
    shelves.add("simple", package("ctranslate2", "4.4.0"))
    assert "ctranslate2 4.4.0 needs libcudnn_ops_infer.so.8" in plan("gtx-1070", "ctranslate2").findings[-1].message


def test_an_older_release_has_code_for_an_older_card(plan, shelves):
    for version, code in (("3", "sm_80"), ("2", "sm_60"), ("1", "sm_50")):
        shelves.add("simple", package("ops", version, CUDA_12, kernels=(code,)))
    assert plan("gtx-1070", "ops").packages["ops"] == "2"


def test_a_radeon_is_told_of_a_wheel_for_nvidia_and_not_given_one_from_before_its_gpu_code(plan, shelves):
    shelves.add("simple", package("ops", "2", CUDA_12), package("ops", "1"))
    found = plan("rx-7900-xt", "ops")
    assert found.packages["ops"] == "2" and "ops 2 is built for NVIDIA GPUs" in found.findings[-1].message


def test_one_of_several_alternatives_is_enough(plan, shelves):
    builds = {"cpu": library(), "cuda126": library(CUDA_12), "rocm64": library("libamdhip64.so.6")}
    shelves.add("simple", package("bits", "1", files={f"bits/libbits_{end}.so": body for end, body in builds.items()}))
    for machine, packages, torch in (
        ("rtx-4080", [], "2.14.1+cu126"),
        ("rx-7900-xt", ["torch==2.8.0"], "2.8.0+rocm6.4"),
        ("bare-server", [], "2.16.0+cpu"),
    ):
        found = plan(machine, "bits", *packages)
        assert (found.build.torch, alarms(found)) == (torch, [])


def test_on_the_cpu_only_an_extension_of_torch_must_do_without_cuda(plan, shelves):
    shelves.add(
        "simple", package("codec", "2", TORCH, CUDA_13), package("codec", "1", TORCH), package("own", "1", CUDA_12)
    )
    found = plan("bare-server", "codec", "own", cpu=True)
    assert (found.packages["codec"], alarms(found)) == ("1", [])


def test_a_second_cuda_major_is_fine_where_a_package_brings_it_and_shares_no_path(plan, shelves):
    shelves.add("simple", runtime("nvidia-cublas-cu12", "12.9", "nvidia/cublas/lib/libcublas.so.12"))
    shelves.add("simple", package("search", "1", "libcublas.so.12", requires=["nvidia-cublas-cu12"]))
    found = plan("rtx-4080", "search")
    assert (found.build.torch, alarms(found)) == ("2.16.0+cu132", [])


def test_a_missing_runtime_is_added_and_loaded_for_the_package(install, shelves, venv):
    shelves.add("simple", runtime("nvidia-curand", "10.4", "nvidia/cu13/lib/libcurand.so.10"))
    source = "import ctypes; ctypes.CDLL(__path__[0] + '/_ops.so')"
    shelves.add("simple", package("sampler", "1", "libcurand.so.10", source=source))
    assert alarms(install("rtx-4080", "sampler")) == []
    show = "import {}; print('nvidia/cu13/lib/libcurand' in open('/proc/self/maps').read())"
    assert (venv.say(show.format("sampler")), venv.say(show.format("os"))) == ("True", "False")
    assert not install("rtx-4080").changed
    venv.pip("uninstall", "-y", "sampler")
    install("rtx-4080")
    assert "gpu-setup-preload" not in venv.packages()


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_framework_whose_runtime_shares_paths_decides_the_cuda_major(install, shelves, venv, is_installed):
    shelves.add("simple", wheels.wheel("framework", "1", requires=["nvidia-cudnn-cu12"]))
    if is_installed:
        venv.uv("install", "framework")
    result = install("rtx-4080", *([] if is_installed else ["framework"]))
    assert (venv.torch(), alarms(result)) == ("2.14.1+cu126", []) and "nvidia-cudnn-cu13" not in venv.packages()


@pytest.mark.parametrize("is_installed", [False, True])
def test_two_runtimes_with_one_path_are_never_both_installed(install, doctor, shelves, venv, is_installed):
    shelves.add("simple", wheels.wheel("framework", "1", requires=["nvidia-cudnn-cu13"]))
    if is_installed:
        venv.uv("install", "framework")
    result = install("gtx-1070", *([] if is_installed else ["framework"]))
    assert alarms(result) == [("package-incompatible", "framework")]
    assert "nvidia-cudnn-cu13" not in venv.packages() and doctor("gtx-1070").ok


def test_of_two_that_stand_for_each_other_the_one_asked_for_stays(install, doctor, call, shelves, venv, table):
    table("runner-gpu", stands_for="runner")
    for name in ("runner", "runner-gpu"):
        shelves.add("simple", wheels.wheel(name, "1", {"runner/__init__.py": f"kind = {name!r}\n"}))
    shelves.add("simple", wheels.wheel("whisper", "1", requires=["runner"]))

    def kinds():
        return {name for name in venv.packages() if "runner" in name} | {venv.say("import runner; print(runner.kind)")}

    install("rtx-4080", "whisper", "runner-gpu")
    assert kinds() == {"runner-gpu"} and not install("rtx-4080", "whisper").changed
    venv.uv("install", "runner")
    found = doctor("rtx-4080")
    assert alarms(found) == [("package-overwritten", "runner-gpu")]
    call(lambda *a, **k: gpu_setup.repair(found.findings, *a, **k), "rtx-4080")
    assert kinds() == {"runner-gpu"}
    install("rtx-4080", "runner")
    assert kinds() == {"runner"}


def test_a_placeholder_that_a_package_needs_sends_it_back_unless_torchs_index_has_the_real_one(plan, shelves):
    shelves.add("simple", wheels.wheel("xformers", "0.0.36", requires=["mslk"]), wheels.wheel("mslk", "0.0.0"))
    shelves.add("simple", package("xformers", "0.0.35", TORCH, CUDA_12))
    found = plan("rtx-4080", "xformers")
    assert (found.build.torch, found.packages["xformers"], alarms(found)) == ("2.14.1+cu126", "0.0.35", [])
    shelves.add("whl/cu132", package("mslk", "1.6.0+cu132", TORCH, CUDA_13))
    found = plan("rtx-4080", "xformers")
    assert (found.packages["xformers"], found.packages["mslk"], alarms(found)) == ("0.0.36", "1.6.0+cu132", [])


def test_a_companion_that_needs_newer_symbols_than_it_says_is_passed_over(install, doctor, shelves, venv):
    shelves.add("whl/cpu", binaries.torch("2.12.1+cpu"))
    for version, symbol in (("2.11.0+cpu", "aoti_torch_sum"), ("2.11.1+cpu", "torch_exception_get_what")):
        shelves.add("whl/cpu", package("torchaudio", version, TORCH, imports=(symbol,), requires=["torch>=2.11"]))
    install("bare-server", "torch==2.12.1", "torchaudio", no_verify=True)
    assert venv.packages()["torchaudio"] == "2.11.0+cpu"
    venv.uv("install", "--no-deps", f"{shelves.url}/whl/cpu/torchaudio-2.11.1%2Bcpu-{binaries.TAG}.whl")
    assert codes(doctor("bare-server", no_verify=True), "error") == ["companion-mismatch"]
    assert install("bare-server", no_verify=True).plan.packages == {"torchaudio": "2.11.0+cpu"}


def test_beside_an_installed_torch_the_package_gives_way_first_by_its_symbols(install, shelves, venv):
    for version, symbol in (("2", ERROR_OF_2_14), ("1", ERROR_OF_2_8)):
        shelves.add("simple", package("ops", version, TORCH, imports=(symbol,)))
    shelves.add("simple", package("modern", "1", TORCH, imports=("torch_exception_get_what",)))
    install("bare-server", "torch==2.8.0")
    assert install("bare-server", "ops").plan.packages == {"ops": "1"}
    venv.pip("uninstall", "-y", "ops")
    assert install("bare-server", "modern").build.torch == "2.16.0+cpu"


def test_what_only_the_staged_torch_shows_is_warned_of_with_a_cure_that_works(install, refused, shelves, venv):
    for version, symbol in (("2", ERROR_OF_2_14), ("1", ERROR_OF_2_8)):
        shelves.add("simple", package("ops", version, TORCH, imports=(symbol,)))
    refused("extension-mismatch", "bare-server", "torch==2.8.0", "ops", strict=True)
    (finding,) = install("bare-server", "torch==2.8.0", "ops").findings
    assert ERROR_OF_2_14 in finding.evidence and shlex.split(finding.fix)[2:] == ["--python", str(venv), "ops"]
    assert alarms(install("bare-server", *finding.packages)) == [] and venv.packages()["ops"] == "1"


def test_an_installed_extension_holds_torch_unless_the_card_needs_another(install, shelves, venv):
    shelves.add("simple", package("ops", "1", TORCH, imports=(ERROR_OF_2_8,)))
    install("bare-server", "torch==2.8.0", "ops")
    assert not install("bare-server", upgrade=True).changed
    assert install("rtx-4080").build.torch == "2.8.0+cu128"
    result = install("gtx-1070")
    assert (venv.torch(), alarms(result)) == ("2.14.1+cu126", [("extension-mismatch", "ops")])


def test_an_installed_package_that_did_not_work_moves_nothing_until_it_is_named(install, shelves, venv):
    shelves.add("simple", package("ops", "1", TORCH, CUDA_12))
    install("rtx-4080")
    venv.uv("install", "ops")
    shelves.log.clear()
    result = install("rtx-4080")
    assert (result.changed, alarms(result), shelves.log) == (False, [("extension-mismatch", "ops")], [])
    assert install("rtx-4080", reinstall=True).build.torch == "2.16.0+cu132"
    assert install("rtx-4080", "ops").build.torch == "2.14.1+cu126"


def test_another_framework_does_not_move_the_runtime_of_a_torch_that_stays(install, shelves, venv):
    shelves.add("simple", runtime("nvidia-cudnn-cu13", "9.5", "nvidia/cudnn/lib/libcudnn.so.9"))
    for version, floor in (("2", "9.5"), ("1", "9")):
        shelves.add("simple", wheels.wheel("framework", version, requires=[f"nvidia-cudnn-cu13>={floor}"]))
    install("rtx-4080")
    assert install("rtx-4080", "framework").plan.packages == {"framework": "1"}


@pytest.fixture
def codec(shelves):
    """Unknown to the table. The default index has it for CUDA 13, and torch's index for each flavour."""
    shelves.add("simple", package("codec", "1.0", TORCH, CUDA_13), wheels.wheel("player", "1", requires=["codec==1.0"]))
    shelves.add("whl/cu126", package("codec", "1.0+cu126", TORCH, CUDA_12, requires=["plain"]))
    shelves.add("whl/cpu", package("codec", "1.0+cpu", TORCH))


@pip_is_slow
def test_a_project_of_torchs_index_follows_its_flavour(install, venv, codec, installer):
    assert alarms(install("gtx-1070", "player", installer=installer)) == []
    assert (venv.packages()["codec"], venv.packages()["plain"]) == ("1.0+cu126", "1.0")
    assert "codec==1.0+cu126\n" in venv.pip("freeze").stdout


def test_it_follows_in_a_bundle_and_in_exports(call, install, venv, codec, shelves, tmp_path):
    Path("r.txt").write_text(call(lambda *a, **k: export("requirements", *a, **k), "gtx-1070", "player").text)
    other = Venv(tmp_path / "other")
    other.pip("install", "-r", "r.txt")
    assert other.packages()["codec"] == "1.0+cu126"
    tables = call(lambda *a, **k: export("uv", *a, **k), "gtx-1070", "player", gpu=["GTX 1070"]).text
    assert (
        "codec==1.0+cu126;" in tables
        and '{ index = "torch-cu126", extra = "cu126" }' in tables.partition("codec = [")[2]
    )
    call(lambda *a, **k: gpu_setup.download("bundle", *a, **k), "gtx-1070", "player")
    shelves.stop()
    install("gtx-1070", "player", offline=True, find_links=["bundle"])
    assert venv.packages()["codec"] == "1.0+cu126"


def test_it_follows_in_a_later_plain_pip_install(install, shelves, venv, pip_files):
    for version in ("0.7.0", "1.0.0"):
        shelves.add("simple", wheels.wheel("torchcodec", version))
        shelves.add("whl/cpu", wheels.wheel("torchcodec", f"{version}+cpu"))
    shelves.add("simple", wheels.vision("0.23.0", "2.8.0", "cu128", suffix=False))
    shelves.add("simple", wheels.wheel("torchnew", "1"), wheels.wheel("torchold", "2"))
    shelves.add("whl/cpu", wheels.wheel("torchnew", "1+cpu"), wheels.wheel("torchold", "1+cpu"))
    projects = b'<a href="torchnew/">torchnew</a><a href="torchold/">torchold/</a>'
    shelves.intercept = lambda handler: handler.path == "/whl/cpu/" and handler.reply(200, projects)
    install("bare-server", "torch==2.8.0", cpu=True)
    install("bare-server")
    venv.pip("install", "viewer", "torchcodec", "torchnew", "torchold")
    assert (venv.packages()["torchnew"], venv.packages()["torchold"]) == ("1+cpu", "2")
    assert (venv.packages()["torchvision"], venv.packages()["torchcodec"]) == ("0.23.0+cpu", "0.7.0+cpu")
    assert json.loads((venv.path / ".gpu-setup/state.json").read_text())["format"] == 1


def test_a_package_that_only_its_makers_publish(plan, shelves):
    shelves.add("whl/cu126", package("flash-attn-3", "3.0.0", TORCH, CUDA_12))
    found = plan("rtx-4080", "flash-attn-3")
    assert (found.build.torch, found.packages["flash-attn-3"]) == ("2.14.1+cu126", "3.0.0")
    with pytest.raises(gpu_setup.ResolutionError, match="Only its makers publish flash-attn-3"):
        plan("rtx-4080", "flash-attn-3", "torch==2.16.0")


@pytest.mark.parametrize("uses_mirror", [False, True])
def test_the_makers_own_index_is_asked_unless_there_is_a_mirror(plan, shelves, table, uses_mirror):
    variants = {"cu121": "old", "cu125": "near", "cu130": "new"}
    table("llama", makers=(Maker("index", f"{shelves.url}/llama/{{variant}}", variants=variants),))
    shelves.add("simple", package("llama", "1"))
    shelves.add("llama/near", package("llama", "1", CUDA_12))
    found = plan("gtx-1070", "llama", mirror=f"{shelves.url}/whl" if uses_mirror else None)
    assert ("/llama/near/llama/" in found.pip_command) != uses_mirror
    assert any(path.startswith("/llama") for _, path, _ in shelves.log) != uses_mirror


def test_a_makers_host_that_is_down_costs_only_its_wheels(plan, call, shelves, table):
    table("llama", makers=(Maker("page", f"{closed_port()}/{{flavour}}.html"),))
    shelves.add("simple", package("llama", "1"))
    assert plan(replay.named("rtx-4080"), "llama").packages["llama"] == "1" and "Doing without" in call.said()


def test_an_installed_torch_gives_way_to_an_older_extension_whose_torch_the_table_knows(install, shelves, table, venv):
    table("text", releases=(Releases(torch="==2.8.*"),))
    shelves.add("simple", package("text", "1", "libtorch_cpu.so", imports=(ERROR_OF_2_8,), requires=["torch"]))
    install("rtx-4080")
    assert not codes(install("rtx-4080", "text"), "warning") and venv.torch() == "2.8.0+cu128"
