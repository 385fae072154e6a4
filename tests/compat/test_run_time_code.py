"""Code that is chosen, or compiled, only when a package runs."""

import pytest
from support import replay, wheels
from support.binaries import library, needs_cc, package
from support.facts import cause
from support.venvs import codes

pytestmark = needs_cc
TORCH = "libtorch_cpu.so"


def test_a_package_that_loads_the_file_of_torchs_exact_cuda_version_decides_the_flavour(install, shelves, venv):
    for release in ("0.49.2", "0.50.0"):
        files = {f"bitsandbytes/libbitsandbytes_cuda{cuda}.so": library() for cuda in (126, 130)}
        shelves.add("simple", package("bitsandbytes", release, files=files))
    assert "cu126" in install("rtx-4080", "bitsandbytes==0.49.2", no_verify=True).build.torch
    assert "cu132" in install("rtx-4080", "torch", "bitsandbytes", upgrade=True, no_verify=True).build.torch


@pytest.mark.parametrize(
    ("kernels", "driver", "warns"),
    [
        (("compute_80 8.8",), "570.124.06", True),
        (("sm_75", "compute_80 9.0"), "575.51.03", True),
        (("compute_80 8.8",), "575.51.03", False),
        (("compute_80 8.7",), "570.124.06", False),
        (("sm_86", "compute_86 8.8"), "570.124.06", False),
    ],
)
def test_ptx_that_is_newer_than_the_driver(install, doctor, shelves, venv, kernels, driver, warns):
    machine = replay.named("rtx-4080", driver=driver)
    install(machine)
    venv.put(package("ops", "1", TORCH, kernels=kernels, requires=["torch"]))
    fixes = [finding.fix for finding in doctor(machine).findings if finding.packages == ("ops",)]
    assert fixes == ["Update the NVIDIA driver."] * warns


def test_a_package_of_torchs_index_whose_file_names_no_flavour(install, shelves, venv):
    shelves.add("simple", package("xformers", "0.0.35", TORCH, source="origin = 'default'"))
    shelves.add("whl/cu132", package("xformers", "0.0.35", TORCH, source="origin = 'torch'"))
    install("rtx-4080", "xformers", no_verify=True)
    assert venv.say("import xformers; print(xformers.origin)") == "torch"


@pytest.mark.parametrize(("known", "warns"), [("sm_86", True), ("sm_89", False)])
def test_a_triton_whose_ptxas_does_not_know_the_card(install, doctor, index, venv, known, warns):
    script = f"""#!/bin/sh\n[ "$1" = --gpu-name={known} ] || echo "Value is not defined for option 'gpu-name'" >&2\n"""
    install("rtx-4080")
    venv.put(wheels.wheel("triton", "3.8", {"triton/__init__.py": "", "triton/backends/nvidia/bin/ptxas": script}))
    (venv.site / "triton/backends/nvidia/bin/ptxas").chmod(0o755)
    assert codes(doctor("rtx-4080"), "warning") == ["compile-unavailable"] * warns


def test_miopen_without_the_cxx_headers():
    error = "RuntimeError: miopenStatusUnknownError\nHIPRTC_ERROR_COMPILATION\nfatal error: 'utility' file not found"
    found = cause(error, "rx-7900-xt", "2.15.0+rocm10.2.0")
    assert "<utility>" in found.message and "build-essential" in found.fix
