"""Source packages are built against the torch that is being installed, in the same step."""

import shutil
from pathlib import Path

import pytest
from support import wheels
from support.binaries import ERROR_OF_2_8, library, needs_cc, package
from support.sources import folder, sdist, seen
from support.venvs import cli_json, codes, pip_is_slow, run

import gpu_setup
from gpu_setup.building import builder
from gpu_setup.catalog.stack import Maker

pytestmark = needs_cc


@pytest.mark.parametrize("declared", [[], ["torch>=2"]])
def test_a_folder_meets_the_chosen_torch_and_its_cards(install, venv, declared):
    install("gtx-1070", folder(build_requires=declared))
    assert (seen(venv)["torch"], seen(venv)["TORCH_CUDA_ARCH_LIST"]) == ("2.14.1+cu126", "6.1")


@pytest.mark.parametrize(
    ("installer", "declared"),
    [("uv", []), ("uv", ["torch"]), ("pip", []), pytest.param("pip", ["torch"], marks=pytest.mark.slow)],
)
def test_an_sdist_that_another_package_requires(install, venv, index, installer, declared):
    index.add("simple", sdist(build_requires=declared), wheels.wheel("model", "1", requires=["ext"]))
    install("rx-7900-xt", "model", installer=installer)
    assert (seen(venv)["torch"], seen(venv)["PYTORCH_ROCM_ARCH"]) == ("2.15.0+rocm10.2.0", "gfx1100")


@pytest.mark.parametrize("form", ["-e ./ext", "ext @ {url}", "git+{url}", "./ext-1.tar.gz"])
def test_each_way_of_naming_a_source(install, venv, form):
    folder()
    Path(sdist()[0]).write_bytes(sdist()[1])
    if form.startswith("git"):
        if not shutil.which("git"):
            pytest.skip("needs git")
        for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "a"]):
            run("git", *words, cwd="ext")
    Path("r.txt").write_text(form.format(url=Path("ext").absolute().as_uri()))
    install("bare-server", requirements=["r.txt"])
    assert seen(venv)["torch"] == "2.16.0+cpu"


def test_build_tools_stay_out_and_what_it_turns_out_to_require_comes_in(install, venv, index):
    index.add("simple", wheels.wheel("tool", "1", requires=["torch"]))
    install("bare-server", folder(build_requires=["tool"], more="import tool", requires=["torch", "speech"]))
    assert "speech" in venv.packages() and "tool" not in venv.packages() and venv.torch() == "2.16.0+cpu"


@pytest.mark.parametrize("is_written_down", [False, True])
def test_a_dependency_by_url_comes_from_there_and_extras_count(install, venv, index, is_written_down):
    theirs = wheels.wheel("plain", "1.0", {"plain/__init__.py": "version = 'from the URL'\n"})
    index.add("files", theirs)
    needs = [f"plain @ {index.url}/files/{theirs[0]}", 'speech; extra == "more"']
    folder(requires=needs)
    if is_written_down:
        Path("ext/PKG-INFO").write_text("Name: ext\n" + "".join(f"Requires-Dist: {line}\n" for line in needs))
    install("bare-server", "./ext[more]")
    assert venv.say("import plain; print(plain.version)") == "from the URL" and "speech" in venv.packages()


def test_a_build_that_fails_changes_nothing(install, refused):
    install("bare-server", "torch==2.8.0")
    error = refused("build-failed", "rtx-4080", folder(more="raise SystemExit('error: no such header')"))
    assert "no such header" in error.evidence and "against torch 2.8.0+cu128" in error.message
    assert "torch>2.9" in refused("requirements-conflict", "rtx-4080", folder(requires=["torch>2.9"])).message


def test_a_build_is_reused_only_for_the_same_torch(install, venv, shelves):
    files = {"ext/_C.so": library("libtorch_cpu.so", imports=(ERROR_OF_2_8,))}
    shelves.add("simple", sdist(files=files))
    install("bare-server", "torch==2.8.0", "ext")
    first = seen(venv)
    assert not install("bare-server", "ext").changed
    venv.pip("uninstall", "-y", "ext")
    install("bare-server", "ext")
    assert seen(venv) == first
    install("bare-server", "torch==2.16.0", "ext")
    assert seen(venv)["torch"] == "2.16.0+cpu"


@pip_is_slow
def test_a_long_build_says_so_and_shows_how_far_it_is(install, call, table, monkeypatch, installer):
    table("ext", long_build=True)
    monkeypatch.setattr(builder, "_SECONDS_BETWEEN_REPORTS", 0)
    install("bare-server", folder(more="print('[3/85] nvcc a.cu', flush=True); time.sleep(1.6)"), installer=installer)
    assert "can take an hour" in call.said() and "ext: 3 of 85 files after 0:0" in call.said()


def test_the_makers_ready_wheel_beats_a_long_build_and_holds_torch_back(install, venv, shelves, table):
    url = (
        shelves.url + "/v{version}/ext-{version}+cu{cuda_major}torch{torch_minor}-py3-none-manylinux_2_17_{machine}.whl"
    )
    table("ext", long_build=True, builds_on_torch=True, makers=(Maker("file", url, also_runs_on={"2.14": "2.13"}),))
    shelves.add("simple", sdist())
    shelves.add("v1", package("ext", "1+cu12torch2.13", "libtorch_cpu.so", "libcudart.so.12"))
    result = install("rtx-4080", "ext")
    assert (venv.torch(), venv.packages()["ext"]) == ("2.14.1+cu126", "1+cu12torch2.13")
    assert "ext holds torch back from 2.16.0+cu132" in " ".join(result.plan.reasons)


def test_a_dry_run_builds_nothing_and_a_bundle_refuses(call, index, venv):
    index.add("simple", sdist(more="raise SystemExit"))
    assert call(gpu_setup.plan, "bare-server", "ext").packages["ext"] == "1" and not venv.torch()
    with pytest.raises(gpu_setup.ResolutionError, match="must be built against it"):
        call(lambda *a, **k: gpu_setup.download("bundle", *a, **k), "bare-server", "ext")


def test_a_dry_run_exits_as_the_install_would(plan, index, venv):
    Path("ext").mkdir()
    Path("ext/setup.py").write_text("from torch.utils.cpp_extension import CUDAExtension\nCUDAExtension('x', [])\n")
    found = plan("rtx-4080", "./ext")
    assert (codes(found, "error"), found.exit_code) == (["compiler-missing"], 1)
    assert plan("on-nouveau").exit_code == 3 and plan("rtx-4080").exit_code == 0
    assert cli_json("install", "--dry-run", "--cpu", "--python", venv)["exit_code"] == 0


SWITCHED = """
import os
from torch.utils.cpp_extension import CUDAExtension
def extension(): return CUDAExtension("x", [])
wanted = {wanted}
if {test}:
    modules = [extension()]
else:
    modules = []
"""


@pytest.mark.parametrize(
    ("wanted", "test", "compiles"),
    [
        ("os.getenv('EXT')", "wanted == 'True'", False),
        ("os.environ.get('EXT', '0') != '0'", "wanted", False),
        ("os.getenv('NO_EXT')", "not wanted", True),
        ("os.getenv('EXT', '1')", "wanted == '1'", True),
        ("os.getenv('EXT')", "wanted or torch.cuda.is_available()", True),
        ("os.getenv('FORCE_CUDA')", "wanted", True),
    ],
)
def test_an_extension_that_a_variable_turns_on_needs_no_compiler_until_then(plan, monkeypatch, wanted, test, compiles):
    Path("ext").mkdir()
    Path("ext/setup.py").write_text(SWITCHED.format(wanted=wanted, test=test))
    assert codes(plan("rtx-4080", "./ext"), "error") == ["compiler-missing"] * compiles
    monkeypatch.setenv("EXT", "True")
    assert codes(plan("rtx-4080", "./ext"), "error") == ["compiler-missing"]
