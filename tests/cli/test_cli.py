"""The command line's contract: JSON, exit codes, and what reaches the terminal."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import wheels
from support.venvs import cli, cli_json

CATALOG = ["install", "--dry-run", "--offline", "--platform", "linux", "--python-version", "3.12"]


@pytest.mark.parametrize(
    "words",
    [
        ["install", "--backend", "vulkan"],
        ["install", "--installer", "conda"],
        ["install", "--cpu", "--gpu", "H100"],
        ["install", "--driver", "580"],
        ["install", "--platform", "windows"],
        ["install", "--dry-run", "--platform", "solaris"],
        ["install", "--cpu", "--dry-run", "torch=2"],
        ["install", "--cpu", "--dry-run", "requirements.txt"],
        ["install", "--dry-run", "--gpu", "H100", "--backend", "rocm"],
        ["export", "yaml"],
        ["frobnicate"],
    ],
    ids=" ".join,
)
def test_wrong_usage(words):
    error = cli_json(*words, code=2)["error"]
    assert error["code"] == "usage" and error["message"] and error["fix"]


@pytest.mark.parametrize(
    ("words", "meant"),
    [(["instal"], "install"), (["Docter"], "doctor"), (["cache", "clean"], "clear"), (["cache", "purge"], "clear")],
)
def test_a_mistyped_command_gets_the_nearest(words, meant):
    assert f"Did you mean '{meant}'?" in cli(*words, code=2).stderr


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["-r", "nothing.txt"], "requirements-unreadable"),
        (["--machine", "nothing.json"], "machine-unreadable"),
        (["--mirror", "ftp://ann:secret@host"], "url-invalid"),
        (["--find-links", "nothing"], "url-invalid"),
    ],
)
def test_bad_input_changes_nothing(venv, words, code):
    before = venv.snapshot()
    done = cli("install", "--python", venv, *words, "--json", code=1)
    assert json.loads(done.stdout)["error"]["code"] == code and "secret" not in done.stdout + done.stderr
    assert venv.snapshot() == before


def test_will_this_card_work_needs_no_network_and_no_venv(monkeypatch):
    monkeypatch.delenv("GPU_SETUP_MIRROR")
    found = cli_json(*CATALOG, "--gpu", "GTX 1080 Ti")
    assert found["build"]["torch"] == "2.14.1+cu126" and found["changed"] is False
    assert found["build"]["index_url"] == "https://download.pytorch.org/whl/cu126"
    assert "525.60.13" in " ".join(found["reasons"])
    found = cli_json(*CATALOG, "--gpu", "RX 580")
    assert (found["build"]["flavour"], found["findings"][0]["code"]) == ("cpu", "gpu-unsupported")
    assert "2.16.0+cu132 needs NVIDIA driver 580" in cli(*CATALOG, "--gpu", "sm_86", "--driver", "535", "-v").stdout
    assert "numpy<2" in cli_json(*CATALOG, "--cpu", "torchvision==0.17.1")["pip_command"]
    assert cli(*CATALOG, "--cpu", "-q").stdout == ""


def test_detect_json_is_a_machine_file_and_its_text_is_only_text():
    machine = cli_json("detect")
    machine["gpus"] = [{"vendor": "nvidia", "name": "[bold]\x1b[2Jcafé \u4e2d", "arch": "8.9"}]
    Path("m.json").write_text(json.dumps(machine | {"os": "linux", "arch": "x86_64"}))
    shown = cli(
        "detect", "--machine", "m.json", env=os.environ | {"PYTHONIOENCODING": "cp437"}, encoding="cp437"
    ).stdout
    assert "[bold]café ? (compute 8.9)" in shown and "\x1b" not in shown


def test_completion():
    assert "_GPU_SETUP_COMPLETE" in cli("completion", "zsh").stdout
    asking = {"_GPU_SETUP_COMPLETE": "bash_complete", "COMP_WORDS": "gpu-setup install --dr", "COMP_CWORD": "2"}
    assert cli(env=os.environ | asking).stdout.split() == ["plain,--driver", "plain,--dry-run"]


def test_cpu_install_on_this_platform(index, venv):
    if sys.platform == "darwin":
        index.add("whl/cpu", wheels.torch("2.14.1+cpu", suffix=False))
    words = ["install", "--cpu", "--no-verify", "--python", venv]
    done = cli(*words, "torch==2.14.1", env=os.environ | {"FORCE_COLOR": "1"})
    assert venv.torch() == "2.14.1+cpu" and "\x1b" not in done.stdout + done.stderr
    assert " kB to fetch" in done.stdout
    assert cli_json(*words)["changed"] is False


@pytest.mark.parametrize(
    ("flags", "variable", "logs"), [(["-vv"], "", True), ([], "2", True), (["-v"], "", False), ([], "true", False)]
)
def test_vv_shows_each_command_and_request_without_credentials(index, venv, flags, variable, logs):
    index.login = "ann:s3cret"
    secret = index.url.replace("://", "://ann:s3cret@")
    variables = {
        "PIP_INDEX_URL": f"{secret}/simple",
        "GPU_SETUP_MIRROR": f"{secret}/whl",
        "GPU_SETUP_VERBOSE": variable,
    }
    links = f"{secret}/simple/plain/?auth=s3cret"
    words = ["install", "--cpu", "--dry-run", "--json", "-f", links, "--python", venv, *flags]
    done = cli(*words, env=os.environ | variables)
    assert json.loads(done.stdout)["dry_run"] and "s3cret" not in done.stderr
    assert (f"GET {index.url}/whl/cpu/torch/: HTTP 200" in done.stderr) == logs
    assert ("pip install --dry-run" in done.stderr) == logs
