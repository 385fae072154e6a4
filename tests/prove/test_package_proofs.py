"""Each GPU package gets a result of its own, and doctor names what cannot work."""

import ast
import re
from functools import partial
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from support import wheels
from support.binaries import ERROR_OF_2_8, library, needs_cc, package, runtime
from support.venvs import cli_json, codes

import gpu_setup
from gpu_setup.catalog import stack
from gpu_setup.child.bench import busy_batch
from gpu_setup.system import files
from gpu_setup.text import tables
from gpu_setup.verifier import proof

pytestmark = needs_cc
TORCH = "libtorch_cpu.so"


def results(result):
    return {check.name: (check.status, check.kind, check.device) for check in result.verification.packages}


def fix(call, machine, found):
    call(lambda *a, **k: gpu_setup.repair(found.findings, *a, **k), machine)


def test_each_package_is_tried_apart_from_the_others(install, call, shelves, table):
    table("caller", proof="import caller; assert device == 'cuda:0'")
    table("liar", proof="import liar; raise RuntimeError('no kernel image')")
    for name, source in (("aborts", "import os; os.abort()"), ("caller", ""), ("liar", ""), ("loads", "")):
        shelves.add("simple", package(name, "1", TORCH, source=source))
    result = install("rtx-4080", "aborts", "caller", "liar", "loads", "plain")
    assert results(result) == {
        "aborts": ("crashed", "load", "cpu"),
        "caller": ("ok", "call", "cuda:0"),
        "liar": ("error", "call", "cuda:0"),
        "loads": ("ok", "load", "cpu"),
    }
    assert (result.exit_code, [finding.packages for finding in result.findings]) == (0, [("liar",), ("aborts",)])
    assert "caller 1: works on cuda:0" in call.said()
    verified = call(gpu_setup.verify, "rtx-4080")
    assert codes(verified, "error") == ["package-failed", "import-failed"] and results(verified) == results(result)


@pytest.mark.parametrize(("machine", "gpus", "more"), [("rtx-4080", 1, []), ("eight-h100", 8, ["all-reduce"])])
def test_a_full_check_gives_each_step_a_result(install, call, monkeypatch, machine, gpus, more):
    monkeypatch.setenv("STANDIN_GPUS", "9.0 " * gpus)
    install(machine, no_verify=True)
    found = call(lambda *a, **k: gpu_setup.verify(*a, full=True, **k), machine)
    steps = ["attention", "FFT", "linear algebra", "torch.compile", *more]
    # A stand-in can do none of them.
    assert [(check.step, check.status) for check in found.verification.features] == [(step, "error") for step in steps]
    assert codes(found, "error") == ["feature-failed"] * len(steps)


@pytest.mark.parametrize("function", [partial(gpu_setup.verify, full=True), gpu_setup.diagnose])
def test_an_all_reduce_that_hangs_is_tried_without_peer_to_peer(install, call, monkeypatch, function):
    real = proof.run

    def hanging_on_peers(one, job):
        if "collective(torch, devices)" not in one.code:
            return real(one, job)
        return ("ok", "") if job.variables.get("NCCL_P2P_DISABLE") == "1" else ("timeout", "no answer in 60 s")

    monkeypatch.setenv("STANDIN_GPUS", "9.0 " * 8)
    install("eight-h100", no_verify=True)
    assert "peer-to-peer" not in codes(call(function, "eight-h100"))
    monkeypatch.setattr(proof, "run", hanging_on_peers)
    (finding,) = [found for found in call(function, "eight-h100").findings if found.code == "peer-to-peer"]
    assert finding.severity == "error" and "export NCCL_P2P_DISABLE=1" in finding.fix


def test_strict_refuses_a_package_whose_call_fails(install, refused, shelves, table):
    table("liar", proof="raise RuntimeError('no kernel image')")
    shelves.add("simple", package("liar", "1", TORCH), package("loads", "1", TORCH))
    assert "no kernel image" in refused("package-failed", "rtx-4080", "liar", strict=True).evidence
    assert results(install("rtx-4080", "loads", strict=True)) == {"loads": ("ok", "load", "cpu")}


@pytest.mark.parametrize(
    ("needs", "status"),
    [("libcufft.so.12", "error"), ("libcuda.so.1", "unavailable"), ("libloaded-by-the-package.so", "ok")],
)
def test_without_a_gpu_the_compiled_part_is_loaded_although_the_import_succeeds(index, shelves, venv, needs, status):
    shelves.add("simple", package("lazy", "1", needs, TORCH))
    target = ["--gpu", "H100", "--python", venv]
    found = cli_json("install", "lazy", *target, standin=True)
    assert [(check["name"], check["status"]) for check in found["verification"]["packages"]] == [("lazy", status)]
    assert cli_json("verify", *target, standin=True, code=int(status == "error"))["packages"][0]["status"] == status


def test_a_call_on_the_gpu_outranks_the_files(install, doctor, shelves, table):
    table("odd", proof="pass")
    shelves.add("simple", package("odd", "1", "libcudart.so.13", kernels=("sm_90",)))
    assert codes(install("rtx-4080", "odd"), "warning") == codes(doctor("rtx-4080"), "warning") == []
    assert codes(doctor("rtx-4080", no_verify=True), "warning") == ["package-incompatible"]


def test_doctor_names_a_package_from_its_files_and_fix_replaces_it(install, doctor, call, shelves, venv):
    shelves.add("simple", package("ops", "1", TORCH, imports=(ERROR_OF_2_8,)), package("ops", "2", TORCH))
    install("rtx-4080")
    venv.uv("install", "ops==1")
    found = doctor("rtx-4080", no_verify=True)
    assert codes(found, "warning") == ["extension-mismatch"] and ERROR_OF_2_8 in found.findings[0].evidence
    fix(call, "rtx-4080", found)
    assert (venv.packages()["ops"], venv.torch(), codes(doctor("rtx-4080"), "warning")) == ("2", "2.16.0+cu132", [])


def test_a_cure_that_was_tried_in_vain_is_not_offered_again(install, doctor, call, shelves, venv):
    shelves.add("simple", package("ops", "1", TORCH, imports=(ERROR_OF_2_8,)))
    install("rtx-4080")
    venv.uv("install", "ops")
    assert install("rtx-4080", "plain", strict=True).changed
    fix(call, "rtx-4080", doctor("rtx-4080", no_verify=True))
    finding = doctor("rtx-4080", no_verify=True).findings[0]
    assert (finding.code, finding.fixable) == ("extension-mismatch", False) and "pip uninstall ops" in finding.fix


def test_a_toolkit_on_the_machine_is_no_cause_for_alarm(install, doctor, shelves, venv, tmp_path, monkeypatch):
    shelves.add("simple", package("own", "1", "libcufft.so.10"))
    install("rtx-4080")
    venv.uv("install", "own")
    assert codes(doctor("rtx-4080"), "warning") == ["package-incompatible"]
    (tmp_path / "libcufft.so.10").write_bytes(library(soname="libcufft.so.10"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert codes(doctor("rtx-4080"), "warning") == []


def test_a_runtime_that_another_framework_moved(install, doctor, call, shelves, venv):
    shelves.add("simple", runtime("nvidia-cudnn-cu13", "9.5", "nvidia/cudnn/lib/libcudnn.so.9"))
    for version, floor in (("2", "9.5"), ("1", "9")):
        shelves.add("simple", wheels.wheel("framework", version, requires=[f"nvidia-cudnn-cu13>={floor}"]))
    install("rtx-4080")
    venv.uv("install", "framework==2")
    found = doctor("rtx-4080", no_verify=True)
    assert codes(found, "warning") == ["runtime-moved"] and "framework" in found.findings[0].evidence
    fix(call, "rtx-4080", found)
    assert (venv.packages()["nvidia-cudnn-cu13"], venv.packages()["framework"]) == ("9.1", "1")


def test_fix_keeps_the_runtimes_that_are_loaded_or_were_named(install, doctor, call, shelves, venv):
    for name, number in (("cufft", 11), ("cusparse", 12), ("curand", 10), ("nvjitlink", 12)):
        shelves.add("simple", runtime(f"nvidia-{name}-cu12", "1", f"nvidia/{name}/lib/lib{name}.so.{number}"))
    shelves.add("simple", package("own", "1", "libcufft.so.11"))
    install("rtx-4080")
    venv.uv("install", "own", "nvidia-nvjitlink-cu12")
    venv.pip("install", "nvidia-cusparse-cu12")
    venv.leave_behind("nvidia-cufft-cu12")
    venv.leave_behind("nvidia-curand-cu12")
    before = set(venv.packages())
    fix(call, "rtx-4080", doctor("rtx-4080", no_verify=True))
    assert before - set(venv.packages()) == {"nvidia-curand-cu12"}


def test_a_system_library_that_torch_really_loaded_is_noticed(install, doctor, shelves, tmp_path, monkeypatch):
    install("rtx-4080")
    (tmp_path / "libcudnn.so.9.3").write_bytes(library(soname="libcudnn.so.9"))
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "libcudnn.so.9.3"))
    for result in (doctor("rtx-4080"), install("rtx-4080")):
        assert codes(result, "warning") == ["library-shadowed"] and "libcudnn.so.9.3" in result.findings[0].evidence


def test_the_benchmarks_batch_grows_until_it_gains_nothing_or_memory_ends():
    def small_card(batch):
        if batch > 512:
            raise RuntimeError("out of memory")
        return batch

    assert (busy_batch(lambda batch: min(batch, 1024)), busy_batch(lambda batch: 1), busy_batch(small_card)) == (
        1024,
        64,
        256,
    )


def test_every_entry_of_the_table_is_well_formed():
    raw = files.parse_toml(Path(tables.DATA, "stack.toml").read_text("utf-8"))["package"]
    for written, entry in zip(raw, stack.entries(), strict=True):
        assert entry.source and re.compile(entry.names) and set(written) <= set(vars(entry))
        assert ast.parse(entry.proof) and ast.parse(entry.without_gpu)
        for key in ("releases", "makers"):
            assert all(
                set(row) <= set(vars(read)) for row, read in zip(written.get(key, ()), getattr(entry, key), strict=True)
            )
        assert all(SpecifierSet(f"{row.versions},{row.torch}") is not None for row in entry.releases)


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        ("CUDA error: no kernel image is available for execution on the device", "'ops>1'"),
        ("main.c:5:10: fatal error: Python.h: No such file or directory", "-dev"),
        ("libpython3.11.so.1.0: cannot open shared object file", "libpython3"),
        ("the provided PTX was compiled with an unsupported toolchain", "NVIDIA driver"),
    ],
)
def test_a_failed_call_is_not_sent_to_fetch_the_same_file_again(install, shelves, table, error, cure):
    table("ops", proof=f"raise RuntimeError({error!r})")
    shelves.add("simple", package("ops", "1", TORCH))
    (finding,) = [finding for finding in install("rtx-4080", "ops").findings if finding.packages == ("ops",)]
    assert cure in finding.fix.replace('"', "'") and "anew" not in finding.fix


def test_a_package_that_another_holds_back_is_not_sent_to_be_removed(install, shelves):
    shelves.add("simple", package("engine", "1", TORCH, "libcudart.so.11"), package("engine", "2", TORCH))
    shelves.publish("wrapper", "1", requires=["engine<2"])
    (finding,) = [finding for finding in install("rtx-4080", "wrapper").findings if finding.severity == "warning"]
    assert "wrapper holds it back" in finding.fix and "uninstall" not in finding.fix
