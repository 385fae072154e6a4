"""One command installs what a cloned project needs."""

import sys
from pathlib import Path

import pytest
from support import wheels
from support.venvs import cli_json, split

import gpu_setup
from gpu_setup.environment import pythons

MINOR = "{}.{}".format(*sys.version_info)
HEAD = "[project]\nname = 'app'\nversion = '1'\n"


def save(files, folder="."):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def warnings(result):
    return [finding for finding in result.findings if finding.severity == "warning"]


@pytest.fixture
def planned(plan, index):
    """The packages of a project with these files, besides torch's."""
    for name in ("shared", "for-cpu", "for-cuda", "for-rocm", "for-dev"):
        index.publish(name, "1")

    def planned(machine, files, **options):
        save(files)
        found = plan(machine, "torch", project=".", **options)
        return {name for name in found.packages if name.startswith(("shared", "for-"))}

    return planned


def test_the_venv_is_made_in_the_project_and_its_paths_count_from_there(index):
    wheels.project("clone/libs/part")
    save({"requirements.txt": "capped==2.0\n./libs/part\n"}, "clone")
    found = cli_json("install", "--cpu", "--project", "clone", standin=True)
    assert Path(found["environment"]) == Path("clone/.venv").resolve() and found["build"]["torch"] == "2.8.0+cpu"
    assert "part" in found["packages"] and not Path(".venv").exists()


def test_an_activated_environment_is_used(index, venv, monkeypatch):
    save({"requirements.txt": "plain\n"})
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    cli_json("install", "--cpu", "--project", standin=True)
    assert "plain" in venv.packages() and not Path(".venv").exists()


def test_a_package_is_installed_as_editable(install, call, venv):
    folder = wheels.project("app", ["torch==2.8.0", "plain"])
    assert not warnings(install("bare-server", project=folder))
    assert venv.packages()["app"] == "1.0" and venv.torch() == "2.8.0+cpu" and "from pyproject.toml" in call.said()


UNBUILDABLE = f"{HEAD}dependencies = ['shared']\n[build-system]\nrequires = ['setuptools']"
FILES = {"requirements-cpu.txt": "for-cpu", "requirements-cuda.txt": "for-cuda", "requirements-dev.txt": "for-dev"}


@pytest.mark.parametrize(
    ("machine", "files", "expected"),
    [
        ("rtx-4080", FILES, {"for-cuda"}),
        ("bare-server", FILES, {"for-cpu"}),
        ("rx-7900-xt", FILES, {"for-cpu"}),
        ("rx-7900-xt", FILES | {"requirements_amd.txt": "for-rocm"}, {"for-rocm"}),
        ("rtx-4080", FILES | {"requirements.txt": "shared"}, {"shared", "for-cuda"}),
        ("rtx-4080", {"requirements.txt": "shared", "requirements-cpu.txt": "for-cpu"}, {"shared"}),
        ("bare-server", {"requirements.txt": "plain\nfor-cuda", "requirements-cpu.txt": "plain\nfor-cpu"}, {"for-cpu"}),
        ("gtx-1070", {"requirements/cu126.txt": "shared", "requirements/cu130.txt": "for-cuda"}, {"shared"}),
        ("rtx-4080", {"requirements/cu126.txt": "shared", "requirements/cu132.txt": "for-cuda"}, {"for-cuda"}),
        ("rtx-4080", {"requirements.txt": "shared", "environment.yml": "dependencies: [numpy]"}, {"shared"}),
        ("rtx-4080", {"pyproject.toml": UNBUILDABLE, "data/a.py": "", "models/a.py": ""}, {"shared"}),
        ("rtx-4080", {"requirements.txt": "shared", "pyproject.toml": "[tool.ruff]"}, {"shared"}),
        ("rtx-4080", {"requirements.txt": "shared", "setup.py": "input('Set up the web UI? ')"}, {"shared"}),
    ],
)
def test_this_machines_files_are_taken(planned, machine, files, expected):
    assert planned(machine, files) == expected


@pytest.mark.parametrize(
    ("machine", "options", "expected"),
    [
        ("rtx-4080", {}, {"for-cuda"}),
        ("rx-7900-xt", {}, {"for-rocm"}),
        ("bare-server", {"extra": ["dev"]}, {"for-cpu", "for-dev"}),
        ("rtx-4080", {"extra": ["cpu"]}, {"for-cpu"}),
        ("rtx-4080", {"all_extras": True}, {"for-cuda", "for-dev"}),
    ],
)
def test_this_machines_extra_is_taken(planned, machine, options, expected):
    extras = "cpu = ['for-cpu']\ngpu = ['for-cuda']\nrocm = ['for-rocm']\ndev = ['for-dev']"
    pyproject = f"{HEAD}dependencies = ['plain']\n[project.optional-dependencies]\n{extras}"
    assert planned(machine, {"pyproject.toml": pyproject}, **options) == expected


def test_a_lone_gpu_extra_stays_an_option(planned):
    pyproject = f"{HEAD}dependencies = ['shared']\n[project.optional-dependencies]\ngpu = ['for-cuda']"
    assert planned("rtx-4080", {"pyproject.toml": pyproject}) == {"shared"}


def test_files_that_compete_are_listed_each_with_a_command_that_works(refused, planned, venv):
    save({"requirements-train.txt": "shared", "requirements-demo.txt": "for-dev"})
    lines = refused("project-unclear", "bare-server", project=".").fix.splitlines()[1:]
    assert [len(cli_json(*split(line)[1:], "--dry-run", "--cpu")["packages"]) for line in lines] == [3, 3]


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("requirements-invalid", {"pyproject.toml": "[project"}),
        ("requirements-invalid", {"pyproject.toml": "[tool.poetry]\ndependencies = 3"}),
        ("requirements-invalid", {"pyproject.toml": HEAD, "uv.lock": "version = 1\n[[package]]\n"}),
        ("requirements-invalid", {"poetry.lock": "[[package]]\nversion = 'x'"}),
        ("requirements-invalid", {"pdm.lock": "#" * (9 << 20)}),
        ("requirements-invalid", {"environment.yml": "dependencies:\n\t- numpy"}),
        ("requirements-invalid", {"environment.yml": "dependencies: " + "[" * 5000}),
        ("requirements-invalid", {"environment.yml": "dependencies:\n" + "  - numpy\n" * 100_000}),
        ("python-unsupported", {"pyproject.toml": f"{HEAD}requires-python = '<3.8'\ndependencies = ['plain']"}),
    ],
)
def test_a_broken_file_changes_nothing_and_is_named(refused, code, files):
    save(files)
    assert list(files)[-1] in refused(code, "bare-server", project=".").message


def test_a_folder_that_says_nothing_gets_no_venv(index):
    assert cli_json("install", "--cpu", "--project", code=1)["error"]["code"] == "project-unclear"
    assert cli_json("install", "--project", "torchvision", code=2)["error"]["code"] == "usage"
    assert not list(Path().iterdir())


def test_pins_that_cannot_run_are_lifted_with_the_extensions_that_go_with_them(install, index, venv):
    index.add("simple", *(wheels.wheel("xformers", v, requires=[f"torch=={t}"]) for v, t in RELEASES_OF_XFORMERS))
    save({"requirements.txt": "torch==2.4.1+cu118\nxformers==0.0.27+cu118\nnumpy==1.26.4\n"})
    result = install("rtx-4080", project=".", no_verify=True)
    assert (venv.torch(), venv.packages()["xformers"], venv.packages()["numpy"]) == ("2.8.0+cu128", "0.0.32", "1.26.4")
    (lifted,) = [finding for finding in result.findings if finding.code == "pins-lifted"]
    assert "requirements.txt, line 1" in lifted.message and "requirements.txt, line 2" in lifted.message


RELEASES_OF_XFORMERS = (("0.0.27", "2.4.1"), ("0.0.31", "2.7.1"), ("0.0.32", "2.8.0"), ("0.0.33", "2.9.0"))


def test_a_pin_is_not_lifted_because_an_index_is_down(refused, index):
    save({"requirements.txt": "torch==2.8.0\n"})
    index.intercept = lambda handler: handler.path.startswith("/whl") and handler.reply(503)
    assert "503" in str(vars(refused("no-source", "rtx-4080", project=".")))


def test_a_conflict_names_the_file_and_line(refused, index):
    index.publish("frames", "2", requires=["numpy>=2"])
    save({"pyproject.toml": f"{HEAD}dependencies = [\n  'frames==2',\n  'numpy<2',\n]"})
    assert "numpy<2 (pyproject.toml, line 6)" in refused("requirements-conflict", "bare-server", project=".").fix


def test_a_pin_without_a_wheel_names_the_python_that_has_one(refused, index):
    index.add("simple", wheels.wheel("aged", "1", tag="cp39-none-any"))
    save({"requirements.txt": "plain\naged==1\n"})
    error = refused("requirements-conflict", "bare-server", project=".")
    assert "requirements.txt, line 2" in error.message and "--python 3.9" in error.fix


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"requirements.txt": "plain"}, MINOR),
        ({"requirements.txt": "plain", ".python-version": "3.9.7\n"}, "3.9"),
        ({"requirements.txt": "aged==1"}, "3.9"),
        ({"environment.yml": "dependencies: [python=3.9.12, pytorch]"}, "3.9"),
        ({"environment.yml": "dependencies: [python=3.6, pytorch]"}, "3.8"),
        ({"pyproject.toml": f"{HEAD}requires-python = '<3.10'\ndependencies = ['plain']"}, "3.9"),
    ],
)
def test_the_python_comes_from_the_files_and_the_pins_and_uv_fetches_it(call, index, monkeypatch, files, version):
    index.add("simple", wheels.wheel("aged", "1", tag="cp39-none-any"))
    save(files)
    fetched = []
    monkeypatch.setattr(pythons, "installed", lambda *_: None)
    monkeypatch.setattr(pythons, "fetch", lambda version, *_: fetched.append(version) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        call(gpu_setup.install, "bare-server", project=".", python=None)
    assert fetched == [version]


def test_uvs_setting_against_downloads_is_obeyed(call, index, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", index.url)
    save({"pyproject.toml": f"{HEAD}requires-python = '==3.9.1'\ndependencies = ['plain']"})
    with pytest.raises(gpu_setup.TargetError, match=r"Python 3\.9\.1 is not on this machine"):
        call(gpu_setup.install, "bare-server", project=".", python=None)
    assert not Path(".venv").exists() and not any("cpython" in path for _, path, _ in index.log)


def test_scripts_are_read_and_never_run_and_each_forgotten_package_is_named(install):
    runs = "open(__file__ + '.ran', 'w')\n"
    save(
        {
            "requirements.txt": "plain",
            "train.py": f"import plain, helper\nimport cv2\nimport forgotten\ntry: import wandb\nexcept: pass\n{runs}",
            "helper.py": f"import os\nif os.name == 'java': import jarray\n{runs}",
            "demo.py": "import sys\nsys.path.append('third_party')\nimport vendored\nimport cv2",
            "third_party/vendored.py": "",
            "nets/__init__.py": "import torch",
            "nets/for_jax/__init__.py": "import jax",
        }
    )
    before = sorted(Path().rglob("*"))
    found = {
        finding.fix.rpartition(" ")[2]: finding.message for finding in warnings(install("bare-server", project="."))
    }
    assert found.keys() == {"opencv-python", "forgotten"} and "train.py, line 3" in found["forgotten"]
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("file", ["train.py", "nets/__init__.py"])
def test_the_projects_own_import_is_cured_and_the_limit_kept(install, index, venv, file):
    for release in "1234":
        index.publish("hub", release, "old = 1" * (release < "3"))
    save({"requirements.txt": "hub", file: "from hub import old"})
    result = install("bare-server", project=".")
    assert not warnings(result) and "hub 2, since the project imports hub.old, which 3 dropped." in result.plan.reasons
    install("bare-server", "hub", upgrade=True)
    venv.pip("install", "-U", "hub")
    assert venv.packages()["hub"] == "2"
    assert not install("bare-server", project=".").changed
