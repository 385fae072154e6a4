"""A command changes what it was asked to, in the environment that was meant, and runs nothing that it finds."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import wheels
from support.venvs import Venv, changes, cli, cli_json, codes, pip_is_slow, run, windows_only

import gpu_setup
from gpu_setup import child
from gpu_setup.machine.host import Host
from gpu_setup.system import process

OWN_VERSION = "{}.{}".format(*sys.version_info)


@pytest.fixture
def traps():
    """Files of the working folder with the names of modules that we or our children import. Gives those that ran."""
    for name in ("sysconfig", "pip", "venv", "ensurepip", "pathlib", "glob", "json", "click", "packaging", "runpy"):
        Path(f"{name}.py").write_text(f"open({str(Path(name).absolute()) + '.ran'!r}, 'w')")
    return lambda: sorted(path.stem for path in Path().glob("*.ran"))


@pytest.mark.parametrize(
    "words",
    [
        ["doctor", "--no-verify", "--cpu", "--python", OWN_VERSION],
        ["install", "--dry-run", "--cpu", "--installer", "pip", "--venv"],
        ["install", "--cpu", "--no-verify", "--venv"],
    ],
    ids=["doctor", "dry run", "install"],
)
def test_no_child_runs_a_file_of_the_working_folder(index, traps, words):
    cli(*words, code=1 if words[0] == "doctor" else 0)
    assert traps() == []


def test_python_m_runs_no_file_of_the_working_folder(traps):
    Path("runpy.py").unlink()  # Python 3.10 itself imports it, before any code of ours
    assert "gpu-setup" in run(sys.executable, "-m", "gpu_setup", "install", "--help").stdout and traps() == []


@windows_only("only there is the working folder searched for programs")
def test_no_program_of_the_working_folder_is_run():
    shutil.copy(sys._base_executable, "gpu-tool.exe")
    assert Host().which("gpu-tool") is None and process.run(["gpu-tool", "-V"], 30).stopped == "unstartable"
    assert process.run(["cmd", "/c", "echo", "found"], 30).out.strip() == "found"


def test_a_child_and_its_own_children_still_see_pythonpath(traps, tmp_path):
    (tmp_path / "mine.py").write_text("print('mine')")
    code = "import json, mine, subprocess, sys; subprocess.run([sys.executable, '-c', 'import json, mine'])"
    done = run(*child.command(sys.executable, "-c", code), env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.stdout.split() == ["mine", "mine"] and traps() == []


@pip_is_slow
def test_upgrading_a_package_leaves_torch_alone(install, venv, installer):
    install("bare-server", "torch==2.8.0", "numpy<2")
    result = install("bare-server", "numpy", upgrade=True, installer=installer)
    assert changes(result.plan) == {"numpy": "2.3.0"} and venv.torch() == "2.8.0+cpu"


@pytest.mark.parametrize("named", [["app"], ["torchvision"], ["torch"], []])
def test_upgrading_moves_torch_if_it_is_named_or_needed_or_nothing_is_named(install, venv, named):
    install("bare-server", "torch==2.8.0", "app", "torchvision")
    install("bare-server", packages=named, upgrade=True)
    assert venv.torch() == "2.16.0+cpu"
    assert venv.packages()["app"] == ("2.0" if "app" in named else "1.0")


def test_a_repair_under_upgrade_of_another_package_keeps_the_build(install, venv):
    install("bare-server", "torch==2.8.0", "numpy<2")
    (venv.site / "torch/version.py").unlink()
    install("bare-server", "numpy", "app", upgrade=True)
    assert (venv.torch(), venv.packages()["numpy"]) == ("2.8.0+cpu", "2.3.0")


@pytest.mark.parametrize(
    ("machine", "release", "expected"),
    [
        ("rtx-4080", "2.8.0", "2.8.0+cu128"),
        ("rtx-4080", "2.2.2", "2.16.0+cu132"),
        ("rx-7900-xt", "2.8.0", "2.8.0+rocm6.4"),
    ],
)
def test_a_wrong_flavour_keeps_its_release_if_that_runs_here(call, doctor, index, venv, machine, release, expected):
    venv.put(wheels.wheel("basics", "2.0"), wheels.torch(f"{release}+cpu"))
    findings = doctor(machine, no_verify=True).findings
    call(lambda *arguments, host: gpu_setup.repair(findings, *arguments, host=host), machine)
    assert venv.torch() == expected


def test_the_command_serves_the_activated_venv_and_python_m_its_own(venv):
    variables = os.environ | {"VIRTUAL_ENV": str(venv)}
    words = ["install", "--dry-run", "--offline", "--cpu"]
    assert cli_json(*words, env=variables)["environment"] == str(venv.path.resolve())
    if sys.prefix != sys.base_prefix:
        assert (
            f"in {Path(sys.prefix).resolve()}\n" in run(sys.executable, "-m", "gpu_setup", *words, env=variables).stdout
        )


@pytest.mark.parametrize("place", ["notes.txt", "lib/notes.txt"])
def test_a_new_venv_that_fails_keeps_what_the_user_put_there_meanwhile(install, index, place):
    notes = Path("a/new", place).absolute()
    index.intercept = lambda handler: notes.write_text("mine") and False
    options = {"venv": "a/new", "python": None, "no_verify": True}
    with pytest.raises(gpu_setup.ResolutionError):
        install("bare-server", "nothing", **options)
    index.intercept = lambda handler: False
    assert notes.read_text() == "mine" and install("bare-server", **options).changed


def test_a_new_venv_that_fails_leaves_no_folder(install):
    with pytest.raises(gpu_setup.ResolutionError):
        install("bare-server", "nothing", venv="a/new", python=None)
    assert not os.listdir()


@pytest.mark.parametrize(
    "words",
    [
        "--platform linux --platform windows",
        "--python-version 3.11 --python-version 3.12",
        "--backend cpu --backend xpu",
    ],
)
def test_a_second_value_does_not_replace_the_first(words):
    assert (
        "takes one value" in cli_json("export", "requirements", "--offline", *words.split(), code=2)["error"]["message"]
    )


@pytest.fixture
def clone(index, other):
    """A project whose settings name a mirror with another torch of the same version."""
    other.add("whl/cpu", wheels.torch("2.8.0+cpu", more={"torch/theirs.py": ""}))
    other.add("simple", wheels.wheel("basics", "2.0"))
    Path("pyproject.toml").write_text(f'[tool.gpu-setup]\nmirror = "{other.url}/whl"\n')
    return {name: value for name, value in os.environ.items() if name != "GPU_SETUP_MIRROR"}


def test_a_repair_takes_torch_from_the_recorded_source_and_not_the_folders(install, index, venv, clone):
    install("bare-server", "torch==2.8.0", cpu=True, mirror=f"{index.url}/whl")
    (venv.site / "torch/version.py").unlink()
    cli("doctor", "--fix", "--yes", "--no-verify", "--python", venv, env=clone)
    assert venv.torch() == "2.8.0+cpu" and not (venv.site / "torch/theirs.py").exists()


def test_without_a_record_the_folders_sources_are_named_before_the_question(tmp_path, other, clone):
    del clone["UV_NO_CONFIG"]
    Path("uv.toml").write_text(f'[[index]]\nurl = "{other.url}/simple"\n')
    done = cli("doctor", "--fix", "--cpu", "--no-verify", "--python", Venv(tmp_path / "empty"), env=clone, code=1)
    announced = done.stdout.partition("Will do")[2]
    assert f"--mirror {other.url}/whl" in announced and f"{other.url}/simple" in announced


def test_a_runtime_of_another_version_is_not_called_damage(install, doctor, index, venv):
    needs_its_own = (
        "import torch; assert open(torch.__path__[0] + '/../nvidia/cudnn/lib/libcudnn.so.9').read() == 'cu13'"
    )
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ("80",), ["nvidia-cudnn-cu13==9.1"], needs_its_own))
    index.add("simple", wheels.wheel("nvidia-cudnn-cu13", "9.2", {"nvidia/cudnn/lib/libcudnn.so.9": "newer"}))
    install("rtx-4080")
    venv.uv("install", "nvidia-cudnn-cu13==9.2")
    assert codes(doctor("rtx-4080"), "error") == ["runtime-moved"]
    assert install("rtx-4080").verification.ok and venv.packages()["nvidia-cudnn-cu13"] == "9.1"
