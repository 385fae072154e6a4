"""Old sources build unedited where that can be done from outside, and a failure says what is wrong."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support import wheels
from support.binaries import needs_cc
from support.index import MODERN, closed_port
from support.sources import folder, sdist, seen
from support.toolkits import BuildHost
from support.venvs import codes

from gpu_setup.catalog.stack import Releases

pytestmark = [needs_cc, pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")]
COMPILES = """
import subprocess
include = os.path.dirname(torch.__file__) + "/include"
subprocess.run([os.environ.get("CXX", "c++"), "-I", include, "-c", "a.cpp", "-o", os.devnull, "-std=c++17"], check=True)
"""
TYPES = """#pragma once
namespace at { enum class ScalarType { Float }; struct DeprecatedTypeProperties { ScalarType scalarType() const; }; }
"""
DISPATCH = """#include <ATen/core/DeprecatedTypeProperties.h>
#if __cplusplus < 202002L
#error C++20 or later compatible compiler is required to use ATen.
#endif
namespace detail { inline at::ScalarType scalar_type(at::ScalarType type) { return type; } }
"""


@pytest.fixture(autouse=True)
def logs_stay_here(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)


@pytest.fixture
def two_setuptools(index):
    index.add("simple", wheels.wheel("setuptools", "84.0"))
    index.add("simple", wheels.wheel("setuptools", "80.9", {"pkg_resources/__init__.py": ""}))


def log_of(error):
    return Path(re.search(r"The whole log is in (.+)", error.fix)[1]).read_text()


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_an_isolated_build_gets_the_setuptools_that_has_pkg_resources(
    install, call, index, venv, two_setuptools, installer
):
    source = wheels.project("old")
    (source / "maker.py").write_text("import pkg_resources\n" + (source / "maker.py").read_text())
    settings = (source / "pyproject.toml").read_text()
    (source / "pyproject.toml").write_text(settings.replace("requires = []", "requires = ['setuptools']"))
    install("bare-server", "./old", installer=installer)
    assert "old" in venv.packages() and call.said().count("Trying again with an older setuptools") == 1


def test_so_does_one_against_torch_although_torch_brings_a_newer(install, index, venv, two_setuptools):
    venv.put(wheels.wheel("setuptools", "80.9", {"pkg_resources/__init__.py": ""}))
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", requires=["setuptools>=82"]))
    check = "from importlib.metadata import version\n"
    check += "if version('setuptools') > '81': raise SystemExit(\"No module named 'pkg_resources'\")"
    install("bare-server", folder(more=check))
    assert seen(venv) and venv.packages()["setuptools"] == "84.0"


def test_what_compilers_and_torch_have_dropped_is_put_back(install, call, index, venv):
    headers = {"torch/include/ATen/core/DeprecatedTypeProperties.h": TYPES, "torch/include/ATen/Dispatch.h": DISPATCH}
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", more=headers))
    folder(more=COMPILES)
    source = "#include <ATen/Dispatch.h>\nuint32_t a = FLT_MAX;\n"
    source += "auto b = detail::scalar_type(at::DeprecatedTypeProperties());\n"
    Path("ext/a.cpp").write_text(source)
    install("bare-server", "./ext")
    said = call.said()
    assert "C++20" in said and "standard headers" in said and "restores what torch has dropped" in said
    assert "-include" in seen(venv)["NVCC_APPEND_FLAGS"] and Path("ext/a.cpp").read_text() == source


def test_a_workaround_that_does_not_help_is_tried_once(refused, two_setuptools):
    counting = f"open({str(Path('tries').absolute())!r}, 'a').write('x')\n"
    refused(
        "build-failed", "bare-server", folder(more=counting + "raise SystemExit(\"No module named 'pkg_resources'\")")
    )
    assert Path("tries").read_text() == "xx"


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_a_failure_shows_the_first_error_and_keeps_the_whole_log(refused, installer):
    noise = "print('from https://me:secret@host/x', flush=True)\nprint('[1/2] first\\n' + 'w' * 300)\n"
    folder(
        more=noise
        + COMPILES.replace("subprocess.run", "done = subprocess.run").replace(", check=True", "")
        + "print('later\\n' * 3000); raise RuntimeError('Error compiling objects')"
    )
    Path("ext/a.cpp").write_text("#include <glm/glm.hpp>\n")
    error = refused("build-failed", "bare-server", "./ext", installer=installer)
    assert error.evidence.startswith("a.cpp:1:10: fatal error:") and "git submodule update" in error.fix
    log = log_of(error)
    assert "[1/2] first" in log and "Error compiling objects" in log and "secret" not in log


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("a.c:1:10: fatal error: Python.h: No such file or directory", "sudo apt install python3."),
        ("a.c:1:10: fatal error: portaudio.h: No such file or directory", "It needs portaudio.h"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "MAX_JOBS=1"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_60'", "--backend cu128"),
        ("/usr/bin/ld: cannot find -laio: No such file or directory", "libaio.so"),
        ('a.cu(9): error: namespace "at::cuda" has no member "old"', "an older torch"),
        ("ModuleNotFoundError: No module named 'Cython'", "imports Cython without declaring"),
        ("ValueError: the moon is full", "does not know that error"),
    ],
)
def test_each_failure_gets_its_likely_cause(refused, line, cure):
    error = refused("build-failed", "bare-server", folder(more=f"raise SystemExit({line!r})"))
    assert error.evidence == line and cure in error.fix


def test_a_release_that_cannot_compile_beside_this_torch_is_foreseen(plan, index, table):
    table("ext", builds_on_torch=True, releases=(Releases(torch="<2.14"),))
    index.add("simple", sdist())
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", MODERN))
    assert plan("rtx-4080", "ext").build.torch == "2.8.0+cu128"
    found = plan("rtx-4080", "ext", "torch==2.16.0")
    assert (codes(found, "error"), found.exit_code) == (["package-incompatible"], 1)


def test_flash_attention_is_not_compiled_for_a_radeon_unless_it_is_to_use_triton(plan, index):
    index.add("simple", wheels.sdist("flash_attn", "2.9.0", wheels.wheel("flash-attn", "2.9.0")))
    (error,) = [found for found in plan(BuildHost("rx-7900-xt"), "flash-attn").findings if found.severity == "error"]
    assert "not for gfx1100" in error.message and "FLASH_ATTENTION_TRITON_AMD_ENABLE=TRUE" in error.fix
    assert plan(BuildHost("rx-7900-xt", FLASH_ATTENTION_TRITON_AMD_ENABLE="TRUE"), "flash-attn").exit_code == 0


def test_a_backend_that_wants_cmake_gets_it(install, index, venv):
    index.publish("cmake", "4")
    wants = "try:\n    import cmake\nexcept ImportError:\n    raise SystemExit('CMakeNotFoundError: no CMake >=3.26')"
    install("bare-server", folder(more=wants))
    assert "ext" in venv.packages() and "cmake" not in venv.packages()


def test_a_repository_that_cannot_be_reached_is_called_that(refused):
    assert "network" in refused("build-failed", "bare-server", editable=[f"git+{closed_port()}/x.git#egg=x"]).fix
