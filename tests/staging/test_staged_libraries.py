"""A staged torch finds, in the folders that it searches on Windows, just what the installed one will."""

import json
import os

import pytest
from support import wheels
from support.index import MODERN

LOOKS = """
import glob, json, os, site, sys
folders = [os.path.join(sys.exec_prefix, "Library", "bin")]
folders += [os.path.join(packages, "nvidia", "bin") for packages in site.getsitepackages()]
folders += [folder for folder in os.environ["PATH"].split(os.pathsep) if "an env" in folder]
seen = {{open(path).read() for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), "*.dll"))}}
with open({log!r}, "a") as log:
    print(json.dumps(sorted(seen)), file=log)
__version__ = {name!r}
"""


def runtime(project, version, *libraries):
    data = f"{project.replace('-', '_')}-{version}.data/data/Library/bin"
    folder = "nvidia/bin" if project.startswith("nvidia") else data
    return wheels.wheel(project, version, {f"{folder}/{name}.dll": f"{name} {version}" for name in libraries})


@pytest.fixture
def sights(tmp_path):
    """What each import of torch has seen so far."""
    return lambda: [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]


@pytest.fixture
def looking(index, tmp_path):
    def looking(name, *requires):
        source = LOOKS.format(log=str(tmp_path / "log"), name=name)
        index.add(
            f"whl/{name.partition('+')[2]}", wheels.torch(name, MODERN, requires, more={"torch/version.py": source})
        )

    return looking


def test_a_first_install_for_intel(install, index, looking, sights):
    looking("2.15.0+xpu", "intel-sycl-rt==2")
    index.add("whl/xpu", runtime("intel-sycl-rt", "2", "sycl"))
    install("arc-a770")
    assert sights() == [["sycl 2"]]


@pytest.mark.parametrize(
    ("machine", "builds", "project", "other"),
    [
        ("arc-a770", ("2.14.1+xpu", "2.15.0+xpu"), "intel-sycl-rt", "users-own"),
        ("rtx-4080", ("2.15.0+cu132", "2.16.0+cu132"), "nvidia-cudnn-cu13", "nvidia-npp-cu13"),
    ],
)
def test_what_leaves_is_hidden_and_what_stays_is_shown(
    install, index, venv, looking, sights, monkeypatch, machine, builds, project, other
):
    runtimes = runtime(project, "1", "both", "only-old"), runtime(project, "2", "both")
    index.add("simple", runtime(other, "7", "other"), *runtimes)
    index.add("whl/xpu", *runtimes)
    for number, name in enumerate(builds, 1):
        looking(name, f"{project}=={number}")
    monkeypatch.setenv("PATH", f"{venv.path / 'Library/bin'}{os.pathsep}{os.environ['PATH']}")
    install(machine, f"torch=={builds[0].partition('+')[0]}", other)
    install(machine, f"torch=={builds[1].partition('+')[0]}")
    staged = sights()[-1]
    venv.torch()
    assert staged == sights()[-1] == ["both 2", "other 7"]


def test_a_library_that_arrives_beside_a_torch_that_stays(install, index, looking, sights):
    looking("2.16.0+cpu")
    index.add("simple", runtime("mkl", "1", "mkl"), runtime("mkl", "2", "mkl"), runtime("tbb", "1", "tbb"))
    install("bare-server", "torch", "mkl==1", "tbb")
    install("bare-server", "mkl==2")
    assert sights()[-1] == ["mkl 2", "tbb 1"]
