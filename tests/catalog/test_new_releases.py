"""Releases and flavours that the catalog has never heard of."""

import shutil
import sys
import zipfile
from pathlib import Path

from support import catalog, replay, wheels
from support.index import MODERN
from support.venvs import run

from gpu_setup.text import tables

TURING = replay.ReplayHost(gpus=["10de:1eb8 7.5 Tesla T4"], driver="615.20")
REFRESH = Path(__file__).parents[2] / "scripts/refresh_catalog.py"


def test_a_new_flavour_is_found_read_by_range_and_remembered(plan, index):
    index.add("whl/cu137", wheels.torch("2.40.0+cu137", MODERN[1:], ballast=4 << 20))
    assert plan("rtx-4080").build.torch == "2.40.0+cu137" and index.sent < 100_000
    index.sent = 0
    found = plan(TURING)
    assert (
        found.build.torch == "2.16.0+cu132"
        and "No newer release has working code for Tesla T4" in found.reasons[1]
        and index.sent == 0
    )


def test_zip64_and_rocblas_names(plan, index, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(zipfile, "ZIP64_LIMIT", 10)
        name, body = wheels.torch("2.40.0+rocm12.0", ["gfx1310"], ballast=2 << 20)
    assert b"PK\x06\x06" in body
    index.add("whl/rocm12.0", (name, body))
    found = plan("unknown-gfx")
    assert (found.build.torch, found.build.confirmed) == ("2.40.0+rocm12.0", True)


def test_amds_extras_tell_its_targets_and_known_faults_still_apply(plan, index):
    name = "2.40.0+rocm12.0.0"
    index.add("amd", wheels.torch(name, ["gfx1100", "gfx1033"]), wheels.wheel("amd-torch-device-gfx1100", name))
    assert plan("rx-7900-xt").build.torch == name
    assert plan("halo").build.torch == "2.15.0+rocm10.2.0"
    assert plan("van-gogh").build.flavour == "cpu"


def test_a_new_cuda_major_needs_a_driver_that_names_it(plan, index):
    index.add("whl/cu140", wheels.torch("2.40.0+cu140", MODERN))
    assert plan("rtx-4080").build.torch == "2.16.0+cu132"
    assert plan(replay.named("driver-from-the-future", cuda="13.9")).build.torch == "2.16.0+cu132"
    assert plan("driver-from-the-future").build.torch == "2.40.0+cu140"


def test_without_range_a_known_build_wins_unless_only_the_new_one_could_serve(plan, index):
    index.add("whl/cu132", wheels.torch("2.40.0+cu132", ["89", "140"]))
    index.ranges = False
    found = plan("rtx-4080")
    assert found.build.torch == "2.16.0+cu132" and "2.40.0+cu132 is newer" in found.reasons[1]
    found = plan(replay.ReplayHost(gpus=["10de:4001 14.0 NVIDIA Later"], driver="615.20"))
    assert (found.build.torch, found.build.confirmed) == ("2.40.0+cu132", False) and "unconfirmed" in " ".join(
        found.reasons
    )
    assert plan("gtx-780").build.flavour == "cpu"


def test_nightlies_only_when_asked(install, venv, index):
    name = "2.17.0a0+rocm10.3.0a20261201"
    index.add("amd-nightly", wheels.torch(name, ["gfx1310"]), wheels.wheel("amd-torch-device-gfx1310", name))
    index.add("whl/nightly/cpu", wheels.torch("2.17.0.dev20261201+cpu"))
    assert install("unknown-gfx").build.torch == "2.16.0+cpu"
    assert not any("nightly" in path for _, path, _ in index.log)
    assert install("unknown-gfx", channel="nightly").build.torch == venv.torch() == name
    assert not install("unknown-gfx").changed
    assert install("bare-server", cpu=True, channel="nightly").build.torch == "2.17.0.dev20261201+cpu"


def test_refresh_catalog(index, tmp_path):
    tag = "cp313-cp313-manylinux_2_34_x86_64"
    index.shelves.clear()
    index.add(
        "whl/cu137", wheels.torch("2.40.0+cu137", ["80", "140"], tag=tag), wheels.vision("0.55.0", "2.40.0", "cu137")
    )
    index.add("simple", wheels.torch("2.40.0+cu137", ["80", "140"], tag=tag, suffix=False))
    data = Path(shutil.copytree(tables.DATA, tmp_path / "data"))
    shutil.copytree(catalog.FIXED, data, dirs_exist_ok=True)
    argv = [
        sys.executable,
        REFRESH,
        "--mirror",
        f"{index.url}/whl",
        "--index-url",
        f"{index.url}/simple",
        "--data",
        data,
    ]
    argv += ["--platform", "linux_x86_64"]
    assert run(*argv, "--check", check=False).returncode == 1
    run(*argv)
    builds, releases, faults = (
        tables.parse((data / f"{name}.tsv").read_text()) for name in ("builds", "releases", "faults")
    )
    assert builds[:-1] == tables.table("builds") and faults == tables.table("faults")
    assert [builds[-1][key] for key in ("torch", "flavour", "targets", "basis")] == [
        "2.40.0",
        "cu137",
        "80 140",
        "read",
    ]
    assert [releases[-1][key] for key in ("pythons", "min_os", "default_flavour", "torchvision")] == [
        "3.13",
        "2.34",
        "cu137",
        "0.55.0",
    ]
    run(*argv, "--check")
