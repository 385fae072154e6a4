"""Simulated machines, from probe to plan."""

import json
from dataclasses import replace

import pytest
from packaging.requirements import Requirement
from support import replay

from gpu_setup.catalog import known
from gpu_setup.cli.output import plain
from gpu_setup.doctor.diagnose import diagnose
from gpu_setup.errors import ResolutionError
from gpu_setup.model import Python
from gpu_setup.probe import machine_file
from gpu_setup.probe.machine import probe
from gpu_setup.resolver import explain
from gpu_setup.resolver.rank import Pin, rank
from gpu_setup.workflows.checks import facts_of
from gpu_setup.workflows.target import Target


def wish_for(spec):
    machine, abi = probe(replay.ReplayHost(spec)), spec.get("python", "3.12")
    platform = spec.get("python_platform", machine.platform)
    system = machine.os_version if machine.os == "macos" else machine.glibc
    python = Python(abi.rstrip("t"), platform, system, abi.endswith("t"))
    pins = (Pin("torch", Requirement(spec["ask"]).specifier, "the test"),) if "ask" in spec else ()
    return replace(Target(machine).wish(known.builds(machine.platform), python), pins=pins)


def answer(wish):
    try:
        explain.check_platform(wish.python, wish.machine, False)
    except ResolutionError as error:
        return error.code
    ranking = rank(known.builds(wish.python.platform), wish)
    if not ranking.fits:
        return explain.refusal(ranking.rejected, wish).code
    assert explain.why(ranking.fits[0], ranking, wish)
    return ranking.fits[0].build.name


@pytest.mark.parametrize("name", replay.MACHINES)
def test_machine(name):
    spec = replay.MACHINES[name]
    wish = wish_for(spec)
    assert [gpu.arch or "?" for gpu in wish.selection.gpus] == spec.get("used", [])
    assert answer(wish) == spec.get("torch", spec.get("error"))
    assert [f.code for f in diagnose(facts_of(wish)) if f.severity != "info"] == spec.get("findings", [])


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
        ("on-nouveau", "needs NVIDIA driver 580.65.06 or later"),
        ("volta-beside-blackwell", "(compute 12.0) at once"),
        ("macos-14", "needs macOS 15.0"),
        ("python-3-8", "no wheel for Python 3.8"),
        ("tesla-k80", "torch==2.3.1"),
    ],
)
def test_says_why_not_the_newest(name, words):
    wish = wish_for(replay.MACHINES[name])
    ranking = rank(known.builds(wish.python.platform), wish)
    assert words in " ".join(explain.why(ranking.fits[0], ranking, wish))


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"bits": 32}, "python-32-bit"),
        ({"musl": True}, "platform-unsupported"),
        ({"implementation": "pypy"}, "python-unsupported"),
    ],
)
def test_pythons_without_any_wheel(change, code):
    wish = wish_for({})
    assert answer(replace(wish, python=replace(wish.python, **change))) == code
