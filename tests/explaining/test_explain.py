"""A program's error is joined with what the machine and the environment show."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import catalog, replay, wheels
from support.venvs import Venv, cli, cli_json, codes, not_on_windows, run, split

import gpu_setup

NO_CUDA = "AssertionError: Torch not compiled with CUDA enabled"


@pytest.fixture
def explain(call):
    return lambda error, machine="rtx-4080", **options: call(
        lambda *given, host: gpu_setup.explain(error, *given, host=host), machine, **options
    )


@pytest.fixture
def ready(install):
    install("rtx-4080")


def through(site, module, error):
    return f'Traceback (most recent call last):\n  File "{site}/{module}.py", line 1, in f\n{error}\n'


def log_of(venv, code):
    Path("train.py").write_text(code)
    return run(venv.python, "train.py", check=False).stderr


def test_what_doctor_finds_for_itself_is_the_cause(install, explain, venv):
    install("bare-server")
    first, *rest = explain(through(venv.site, "torch/cuda/__init__", NO_CUDA)).findings
    assert (first.code, first.fixable) == ("wrong-build", True) and first.evidence.startswith(NO_CUDA)
    assert "wrong-build" not in [finding.code for finding in rest]


def test_a_fault_that_the_check_would_have_met_is_not_blamed_on_this_environment(ready, explain):
    first = explain("RuntimeError: Error 803: system has unsupported display driver").findings[0]
    assert first.code == "error-not-repeated" and "reboot" not in first.fix


@pytest.mark.parametrize("prefix", ["/opt/other", r"C:\Users\me\other env"])
def test_a_traceback_shows_which_python_ran(ready, explain, prefix):
    site = f"{prefix}/lib/python3.10/site-packages" if prefix[0] == "/" else rf"{prefix}\Lib\site-packages"
    first, second = explain(through(site, "torch/cuda/__init__", NO_CUDA)).findings[:2]
    assert first.code == "other-python" and f"ran in {prefix}, " in first.message
    assert second.code == "wrong-build" and not second.fixable


def test_so_does_a_missing_module_that_is_here(ready, explain):
    assert explain("ModuleNotFoundError: No module named 'torch'").findings[0].code == "other-python"


def test_no_kernel_image_from_a_package_is_not_torchs_fault(ready, explain, venv):
    venv.put(wheels.wheel("xformers", "1", {"xformers/__init__.py": "", "xformers/ops.py": ""}))
    error = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
    for log in (through(venv.site, "xformers/ops", error), through(venv.site, "torch/nn/functional", error)):
        found = explain(log)
        assert found.findings[0].packages == ("xformers",) and "wrong-build" not in codes(found)


@pytest.mark.parametrize(("mask", "code"), [({"CUDA_VISIBLE_DEVICES": "0"}, "gpu-hidden"), ({}, "program-fault")])
def test_a_gpu_number_that_is_not_there_is_joined_with_the_mask(ready, explain, mask, code):
    host = replay.named("eight-h100", env=mask)
    assert explain("RuntimeError: CUDA error: invalid device ordinal", host, no_verify=True).findings[0].code == code


def test_an_unknown_error_is_called_that_with_what_was_checked(ready, explain):
    found = explain("UserWarning: libcudart.so.11: cannot open shared object file\n" * 20 + "KeyError: 'rate'")
    assert codes(found, "error", "warning") == ["error-unknown"] and not found.ok
    assert "torch computes on the GPU" in found.findings[0].message and "--report" in found.findings[0].fix


@pytest.fixture
def hub(install, index, venv):
    index.publish("hub", "1", "old = 1")
    index.publish("models", "1", "def load():\n    from hub import old", ["torch", "hub"])
    install("bare-server", "models")
    index.publish("hub", "2")
    venv.uv("install", "--upgrade", "hub")


def test_a_name_that_only_a_function_uses_is_cured_from_its_traceback(hub, explain, doctor, call, venv):
    assert not codes(doctor("bare-server"), "error", "warning")
    found = explain(log_of(venv, "import models; models.load()"), "bare-server")
    first, changed = found.findings[:2]
    assert first.message == "models needs hub.old, which hub 2 lacks." and "hub 1 -> 2" in changed.message
    call(lambda options, progress, host: gpu_setup.repair(found.findings, options, progress, host=host), "bare-server")
    assert log_of(venv, "import models; models.load()") == ""


def test_its_limit_lasts_until_another_version_is_asked_for(hub, install, venv):
    install("bare-server", imports=["hub:old"])
    install("bare-server", "models", upgrade=True)
    assert venv.packages()["hub"] == "1"
    install("bare-server", "hub==2")
    assert venv.packages()["hub"] == "2"


def test_a_dry_run_of_the_fix_changes_nothing(hub, venv):
    Path("log").write_text(log_of(venv, "import hub; hub.old"))
    before = venv.snapshot()
    found = cli_json("doctor", "--python", venv, "--error", "log", "--fix", "--dry-run", code=1, standin=True)
    assert split(found["would_fix"][0])[:4] == ["gpu-setup", "install", "--import", "hub:old"]
    assert venv.snapshot() == before


def test_a_file_that_hides_a_package_is_named(hub, explain, venv):
    Path("hub.py").write_text("")
    first = explain(log_of(venv, "from hub import old"), "bare-server").findings[0]
    assert first.code == "module-shadowed" and str(Path("hub.py").absolute()) in first.message


def test_so_is_one_that_hides_a_module_of_pythons(hub, explain, venv):
    Path("random.py").write_text("")
    assert explain(log_of(venv, "import tempfile"), "bare-server").findings[0].code == "module-shadowed"


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("AttributeError: module 'hub' has no attribute 'Linaer'. Did you mean: 'Linear'?", "program-fault"),
        ("AttributeError: module 'hub' has no attribute 'float'. Did you mean: 'cfloat'?", "import-failed"),
        ("AttributeError: `np.float_` was removed in the NumPy 2.0 release.", "import-failed"),
    ],
)
def test_a_slip_is_told_from_a_name_that_was_dropped(hub, explain, venv, error, code):
    venv.put(wheels.numpy("2.3.0"))
    assert explain(error, "bare-server").findings[0].code == code


def doctor_of(venv, code, *flags, exit_code=1, python=None):
    Path("train.py").write_text(code)
    command = ("--", python or venv.python, "train.py", "--json")
    variables = os.environ | {"STANDIN_COMPUTE": "1"}
    done = run(*catalog.COMMAND, "doctor", "--python", venv, *flags, *command, check=False, env=variables)
    assert done.returncode == exit_code and "has a bug" not in done.stderr
    return done


@pytest.fixture
def on_cpu(install):
    install("bare-server")


def test_a_command_runs_once_and_its_output_passes_through(on_cpu, venv):
    done = doctor_of(venv, "print('step 1'); open('runs', 'a').write('x'); raise MemoryError")
    assert done.stdout.startswith("step 1\n") and "[resources-low]" in done.stdout and Path("runs").read_text() == "x"
    assert "no problems found" in doctor_of(venv, "print('fine')", exit_code=0).stdout


def test_its_output_stays_out_of_the_json(on_cpu, venv):
    assert doctor_of(venv, "print('step 1'); exit(3)", "--json").stdout.startswith("{")


@not_on_windows("it has no such signals")
@pytest.mark.parametrize(("name", "code"), [("SIGKILL", "resources-low"), ("SIGSEGV", "error-unknown")])
def test_a_crash_by_signal_is_explained(on_cpu, venv, name, code):
    shown = doctor_of(venv, f"import os, signal; os.kill(os.getpid(), signal.{name})").stdout
    assert f"killed by {name}" in shown and f"[{code}]" in shown


def test_a_command_shows_which_python_ran(on_cpu, venv, tmp_path):
    other = Venv(tmp_path / "other")
    assert f"ran in {other.path}" in doctor_of(venv, "import torch", python=other.python).stdout


@not_on_windows("it has no such signals")
def test_a_termination_reaches_the_command_which_may_finish_its_work(on_cpu, venv):
    Path("train.py").write_text(
        "import signal, time\nsignal.signal(15, lambda *_: exit(open('saved', 'w').close()))\n"
        "open('begun', 'w').close()\ntime.sleep(60)"
    )
    argv = [*catalog.COMMAND, "doctor", "--python", str(venv), "--", sys.executable, "train.py"]
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as doctor:
        while not Path("begun").exists() and doctor.poll() is None:
            time.sleep(0.05)
        doctor.send_signal(signal.SIGTERM)
    assert doctor.returncode == 130 and Path("saved").exists()


def test_no_secret_reaches_a_report(on_cpu, venv):
    Path("log").write_text("ValueError: hf_SECRETabcdefghijklmnop at https://me:SECRET@host/x?sig=SECRET, mySECRET1")
    variables = os.environ | {"MY_PASSWORD": "mySECRET1"}
    done = cli("doctor", "--python", venv, "--error", "log", "--report", code=1, standin=True, env=variables)
    assert "ValueError" in done.stdout and "SECRET" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("words", "code", "exit_code"),
    [
        (["--error", "absent"], "log-unreadable", 1),
        (["--error", "-"], "log-invalid", 1),
        (["--", "no-such-program"], "usage", 2),
        (["--error", "log", "python"], "usage", 2),
        (["--dry-run"], "usage", 2),
    ],
)
def test_bad_input_gets_a_next_step(venv, words, code, exit_code):
    done = cli("doctor", "--json", "--python", venv, *words, code=exit_code)
    assert f'"code": "{code}"' in done.stdout and "Next" in done.stderr
