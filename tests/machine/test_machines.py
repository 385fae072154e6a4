"""Simulated machines, from probe to plan."""

import json
from dataclasses import replace

import pytest
from support import replay
from support.facts import constraints_for

from gpu_setup.catalog import known
from gpu_setup.cli.output import plain
from gpu_setup.doctor.diagnose import diagnose
from gpu_setup.doctor.facts import Facts
from gpu_setup.machine import machine_file
from gpu_setup.machine.probe import probe
from gpu_setup.model.errors import ResolutionError
from gpu_setup.selection import explain, wording
from gpu_setup.selection.rank import rank
from gpu_setup.selection.refusal import check_platform, refusal
from gpu_setup.selection.target import Target


def answer(constraints):
    try:
        check_platform(Target(constraints.machine, constraints.python))
    except ResolutionError as error:
        return error.code
    ranking = rank(known.builds(constraints.python.platform), constraints)
    if not ranking.fits:
        return refusal(ranking.rejected, constraints).code
    assert explain.why(ranking.fits[0], ranking, constraints)
    return ranking.fits[0].build.name


@pytest.mark.parametrize("name", replay.MACHINES)
def test_machine(name):
    spec = replay.MACHINES[name]
    constraints = constraints_for(spec)
    assert [gpu.arch or "?" for gpu in constraints.selection.gpus] == spec.get("used", [])
    assert answer(constraints) == spec.get("torch", spec.get("error"))
    assert [f.code for f in diagnose(Facts(constraints)) if f.severity != "info"] == spec.get("findings", [])


@pytest.mark.parametrize("name", replay.MACHINES)
def test_each_gpu_is_listed_once_and_survives_a_machine_file(name, tmp_path):
    host = replay.named(name)
    machine = probe(host)
    real = [card["id"] for card in host.cards if card["id"] not in ("virtual", "apple")]
    assert [gpu.pci_id for gpu in machine.gpus if gpu.pci_id] == real
    (tmp_path / "m.json").write_text(json.dumps({"schema": 1, **plain(machine)}))
    assert machine_file.read(tmp_path / "m.json") == replace(machine, declared=True)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gtx-1070", "a driver update will not change that"),
        ("rtx-3070-driver-550", "driver 580.65.06 or later would unlock torch 2.16.0"),
        ("on-nouveau", "This build needs NVIDIA driver 580.65.06 or later"),
        ("volta-beside-blackwell", "(compute 12.0) at once"),
        ("macos-14", "needs macOS 15.0"),
        ("python-3-8", "no wheel for Python 3.8"),
        ("tesla-k80", "torch==2.3.1"),
    ],
)
def test_says_why_not_the_newest(name, words):
    constraints = constraints_for(replay.MACHINES[name])
    ranking = rank(known.builds(constraints.python.platform), constraints)
    assert words in " ".join(
        explain.why(ranking.fits[0], ranking, constraints) + explain.doubts(ranking.fits[0], constraints)
    )


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"bits": 32}, "python-32-bit"),
        ({"musl": True}, "platform-unsupported"),
        ({"implementation": "pypy"}, "python-unsupported"),
    ],
)
def test_pythons_without_any_wheel(change, code):
    constraints = constraints_for({})
    assert answer(replace(constraints, python=replace(constraints.python, **change))) == code


def test_a_discrete_gpu_beats_an_integrated_one_with_more_memory():
    cards = ["1002:1586 gfx1151 Radeon 8060S; mib=98304", "10de:2882 8.9 NVIDIA GeForce RTX 4060"]
    selection = constraints_for({"gpus": cards, "driver": "595.58.03"}).selection
    assert [gpu.arch for gpu in selection.gpus] == ["8.9"]
    assert [(unused.gpu.arch, unused.kind) for unused in selection.unused] == [("gfx1151", "integrated")]


def test_a_native_build_beats_a_newer_patch_that_needs_an_override():
    constraints = constraints_for(replay.MACHINES["rx-6750-xt"])
    native = known.find("2.14.0", "rocm10.1.0", "linux_x86_64")
    posing = replace(native, version="2.14.1", flavour="rocm10.2.0", targets=("gfx1030",))
    fits = rank([posing, native], constraints).fits
    assert [(fit.build, fit.override) for fit in fits] == [(native, None), (posing, "10.3.0")]


def test_rocm_7_2_is_passed_over_under_wsl_for_what_it_does_by_default():
    build = known.find("2.14.1", "rocm7.2", "linux_x86_64")
    (rejection,) = rank([build], constraints_for(replay.MACHINES["wsl-radeon"])).rejected
    assert wording.rejection(rejection) == "predates ROCm 7.13, the first to find the GPU under WSL by default"
