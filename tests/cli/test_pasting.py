"""Advice can be pasted as it stands, and what people type on Windows is understood."""

import contextlib
import os
import subprocess
import sys

import pytest
from support import catalog, wheels
from support.facts import facts
from support.venvs import cli, cli_json, not_on_windows, split, windows_only

import gpu_setup
from gpu_setup import text
from gpu_setup.doctor import pasting
from gpu_setup.doctor.diagnose import diagnose
from gpu_setup.doctor.toolchain import Toolchain
from gpu_setup.model.fix import command

CATALOG = ["install", "--dry-run", "--offline", "--python-version", "3.11"]


def test_the_way_out_of_a_failed_check_names_the_environment(refused, index, venv):
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", behaviour="raise RuntimeError('odd')"))
    fix = refused("verify-failed", "bare-server", cpu=True).fix
    expected = ["gpu-setup", "install", "--python", os.fspath(venv), "--cpu", "torch!=2.16.0"]
    assert split(fix.rpartition(": ")[2]) == expected


def test_advice_after_an_install_names_the_environment(install, venv):
    fixes = [finding.fix for finding in install("rx-6750-xt").findings if "gpu-setup verify" in finding.fix]
    assert fixes and all(text.command(["--python", os.fspath(venv)]) in fix for fix in fixes)


@pytest.mark.parametrize(
    ("fix", "expected"),
    [
        (command("install", "x"), "gpu-setup install --python 3.12 --venv new x"),
        ("Make one: gpu-setup install --venv", "Make one: gpu-setup install --venv"),
        (command("doctor"), "gpu-setup doctor --python 3.12"),
    ],
)
def test_a_venv_that_was_not_made_is_not_named_as_a_python(fix, expected):
    assert pasting.completed(fix, gpu_setup.Options(venv="new", python="3.12")) == expected


@not_on_windows("it has no pseudo-terminals")
@pytest.mark.parametrize("is_on_path", [False, True])
def test_a_terminal_is_told_how_to_start_a_tool_that_is_not_on_path(tmp_path, is_on_path):
    if is_on_path:
        (tmp_path / "gpu-setup").touch(0o755)
    screen, terminal = os.openpty()
    argv, seen = [*catalog.COMMAND, "install", "--frobnicate"], b""
    with subprocess.Popen(argv, stderr=terminal, env=os.environ | {"PATH": str(tmp_path)}):
        os.close(terminal)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while chunk := os.read(screen, 1 << 16):
                seen += chunk
    os.close(screen)
    assert b"gpu-setup install --help" in seen and (b"In its place" in seen) != is_on_path


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (r"C:\venv", r"C:\venv"),
        ("RTX 4090", '"RTX 4090"'),
        ("C:\\my env\\", '"C:\\my env\\."'),
        (r"\\wsl$\Ubuntu", r'"\\wsl$\Ubuntu"'),
        (r"C:\it's $(calc)", r"'C:\it''s $(calc)'"),
        (r"C:\%TEMP%\env", r'C:\%"TEMP"%"\env"'),
        ("C:\\a b\\%USERNAME%\\", 'C:\\a" b"\\%"USERNAME"%\\'),
        ("100% sure", '"100% sure"'),
        ("a`n \u201d \u2019", "'a`n \u201d \u2019\u2019'"),
    ],
)
def test_a_word_stays_text_on_windows(word, expected):
    assert text.for_windows(word) == expected


def test_single_quotes_that_cmd_passed_on_are_named():
    assert "double quotes" in cli_json(*CATALOG, "--cpu", "'torch>=2.8'", code=2)["error"]["fix"]


def test_a_quote_that_became_part_of_a_path_is_named():
    assert "backslash" in cli_json("doctor", "--python", 'my env"', code=1)["error"]["fix"]


def test_the_driver_number_of_device_manager_is_taken():
    assert gpu_setup.Options(gpu="RTX 4060", driver="32.0.15.6094").driver == "560.94"


@pytest.mark.parametrize("name", ["Snapdragon X Elite", "Qualcomm(R) Adreno(TM) X1-85 GPU"])
def test_a_qualcomm_gpu_is_sent_to_the_cpu_build(name):
    assert "--cpu" in cli_json(*CATALOG, "--gpu", name, code=2)["error"]["fix"]


def test_an_apple_chip_under_an_intel_python_is_rosetta():
    found = cli_json(*CATALOG, "--platform", "macos_x86_64", "--gpu", "M1", code=1)
    assert found["error"]["code"] == "python-rosetta"


def test_another_platform_is_not_said_to_lack_a_gpu():
    assert "none was named" in cli(*CATALOG, "--platform", "win_arm64").stdout


def test_an_embedded_python_is_told_where_to_get_its_headers():
    found = facts("windows-rtx-4080", "2.8.0+cu128", toolchain=Toolchain(), has_python_headers=False)
    assert any("include and libs" in finding.fix for finding in diagnose(found))


def test_pip_itself_says_what_is_wrong_with_its_settings(refused, pip_files):
    pip_files.write_text("[global]\ntimeout = 9\n", "utf-8-sig")
    assert pip_files.name in refused("engine-failed", "bare-server", "tqdm", installer="pip").evidence


@windows_only("only there is a redirected stream not UTF-8")
def test_a_path_is_spelled_right_in_a_log():
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONUTF8", "PYTHONIOENCODING")}
    argv = [sys.executable, "-m", "gpu_setup", "doctor", "--python", "\u74b0\u5883"]
    assert "\u74b0\u5883".encode() in subprocess.run(argv, capture_output=True, env=variables).stderr
