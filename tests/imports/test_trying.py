"""What was asked for is imported, where its import can do no harm."""

import time
from pathlib import Path

import pytest
from support import wheels
from support.venvs import WINDOWS, cli, codes, needs_links_to_folders, not_on_windows

import gpu_setup
from gpu_setup.imports import children

MACHINE = "bare-server"


def statuses(result):
    return {check.name: check.status for check in result.verification.imports}


def counting(file):
    return f"open({str(file)!r}, 'a').write('x')"


def test_a_package_that_nothing_cures_is_installed_with_a_warning(install, refused, call, index, venv):
    index.publish("broken", "1", "raise ValueError('bad table')", ["torch"])
    assert "bad table" in refused("import-failed", MACHINE, "broken", "plain", strict=True).evidence
    result = install(MACHINE, "broken", "plain")
    (warning,) = [finding for finding in result.findings if finding.severity == "warning"]
    assert (warning.code, warning.packages, warning.fixable, result.exit_code) == (
        "import-failed",
        ("broken",),
        False,
        0,
    )
    assert statuses(result) == {"broken": "error", "plain": "ok"} and venv.torch() == "2.16.0+cpu"
    assert "plain imports" in call.said()
    assert codes(call(gpu_setup.verify, MACHINE), "error") == ["import-failed"]


def test_imports_that_act_do_no_harm_and_raise_no_alarm(install, index, other, monkeypatch, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setattr(children, "TIME_LIMIT", 3)
    url = "http://home.invalid" if WINDOWS else other.url  # there, asyncio needs loopback
    sources = {
        "asks": "input('Accept the licence? ')",
        "calls-home": f"import urllib.request as u; u.build_opener(u.ProxyHandler({{}})).open({url!r})",
        "exits": "import sys; sys.exit('usage: exits FILE')",
        "hangs": "import time; time.sleep(600)",
        "installs": "import subprocess, sys; subprocess.check_call([sys.executable, '-m', 'pip', 'install', 'plain'])",
        "leaves": "import os; os._exit(0)",
        "prints": "print('{', flush=True); import os; os.close(1); os.close(2)",
        "reads": "import pathlib; (pathlib.Path.home() / 'weights.bin').read_bytes()",
        "writes": "import pathlib; (pathlib.Path.home() / 'left').touch(); open('left', 'w').close()",
    }
    for name, source in sources.items():
        index.publish(name, "1", source)
    result = install(MACHINE, *sources)
    assert statuses(result) == dict.fromkeys(sources, "unavailable") | {"prints": "ok", "writes": "ok"}
    assert not codes(result, "warning", "error") and not other.log
    assert not (home / "left").exists() and not Path("left").exists()


@not_on_windows("it looks for the process by a signal")
def test_a_process_that_an_import_starts_does_not_outlive_the_check(install, index, tmp_path):
    beat = tmp_path / "beat"
    loop = f"import time\nwhile True: {counting(beat)}; time.sleep(0.02)"
    start = f"subprocess.Popen([sys.executable, '-c', {loop!r}])\nwhile not os.path.exists({str(beat)!r}): pass"
    index.publish("server", "1", f"import os, subprocess, sys\n{start}")
    assert statuses(install(MACHINE, "server")) == {"server": "ok"}
    beats = beat.read_text()
    time.sleep(0.3)
    assert beat.read_text() == beats


def test_one_package_is_not_blamed_for_what_another_did_to_the_process(install, index):
    index.publish("first", "1", "import json; del json.JSONDecoder")
    index.publish("second", "1", "from json import JSONDecoder")
    assert statuses(install(MACHINE, "first", "second")) == {"first": "ok", "second": "ok"}


def test_stray_folders_and_optional_parts_raise_no_alarm(install, call, index):
    files = {
        "tests/__init__.py": "import pytest_plugin_of_theirs",
        "tidy/tests/__init__.py": "raise SystemError",
        "tidy/for_jax/__init__.py": "import jax",
        "tidy/unfinished/__init__.py": "from torch import never_was",
    }
    index.publish("tidy", "1", "import torch", ["torch", 'jax; extra == "jax"'], files=files)
    for result in (install(MACHINE, "tidy"), call(gpu_setup.verify, MACHINE)):
        assert (statuses(result), codes(result, "warning", "error")) == ({"tidy": "ok"}, [])


@pytest.mark.parametrize(
    ("project", "files"),
    [
        ("team-audio", {"team/audio/__init__.py": "1 / 0"}),
        ("pretty-name", {"odd/__init__.py": "1 / 0", "odd/more.py": "", "tests/__init__.py": ""}),
        ("single", {"single.py": "1 / 0"}),
    ],
)
def test_the_module_is_found_whatever_its_name(install, index, project, files):
    index.add("simple", wheels.wheel(project, "1", files))
    assert statuses(install(MACHINE, project)) == {project: "error"}


def test_install_tries_an_unchanged_environment_once_and_verify_always(install, call, index, venv, tmp_path):
    count = tmp_path / "count"
    index.publish("counted", "1", counting(count), ["torch", "plain"])
    install(MACHINE, "counted")
    assert not install(MACHINE, "counted").changed and count.read_text() == "x"
    install(MACHINE, "speech")
    assert count.read_text() == "x"
    call(gpu_setup.verify, MACHINE)
    assert count.read_text() == "xx"
    index.publish("plain", "2.0")
    venv.uv("install", "plain==2.0")
    install(MACHINE, "counted")
    assert count.read_text() == "xxx"


def test_a_dry_run_and_no_verify_import_nothing(install, index, venv, tmp_path):
    index.publish("counted", "1", counting(tmp_path / "count"))
    done = cli("install", "--cpu", "--dry-run", "counted", "--python", venv)
    assert "no import was tried" in done.stdout + done.stderr
    install(MACHINE, "counted", no_verify=True)
    assert not (tmp_path / "count").exists()


@needs_links_to_folders
def test_the_check_sees_what_stays_and_nothing_that_leaves(install, index, venv):
    index.publish("base", "1", files={"base_old.py": ""})
    install(MACHINE, "base")
    (venv.site / "unowned.py").touch()
    (venv.site / "base/mine.py").touch()
    index.publish("base", "2", files={"base_new.py": ""})
    looks = "import base.mine, base_new, unowned, importlib.metadata as m, importlib.util as u\n"
    looks += "assert not u.find_spec('base_old') and [d.version for d in m.distributions(name='base')] == ['2']"
    index.publish("looks", "1", looks, ["base==2"])
    assert statuses(install(MACHINE, "looks", strict=True)) == {"base": "ok", "looks": "ok"}


def test_an_import_finds_the_scripts_that_come_with_it(install, index):
    index.add("simple", wheels.wheel("tool", "1", {"tool.py": "def main(): pass"}, script="a-tool = tool:main"))
    index.publish("user", "1", "import shutil; assert shutil.which('a-tool')", ["tool"])
    assert statuses(install(MACHINE, "user", strict=True)) == {"user": "ok"}


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("ImportError('libGL.so.1: cannot open shared object file: No such file or directory')", "libgl1"),
        ("RuntimeError('Found no NVIDIA driver on your system')", "a machine with a GPU"),
    ],
)
def test_what_the_system_lacks_is_named_and_moves_nothing(install, index, venv, error, words):
    index.publish("base", "1", day="2020-01-01")
    index.publish("base", "2", f"raise {error}", day="2024-01-01")
    index.publish("shows", "1", "import base", ["base"], day="2021-01-01")
    result = install(MACHINE, "shows")
    assert venv.packages()["base"] == "2"
    assert [words in finding.fix for finding in result.findings if finding.code == "import-failed"] == [True]


def test_a_package_that_was_broken_before_is_no_business_of_an_install(install, index, venv):
    venv.put(wheels.wheel("old", "1", {"old.py": "1 / 0"}, ["plain"]))
    assert not codes(install(MACHINE, "plain", strict=True), "warning")


@not_on_windows("the stand-in for ninja is a shell script")
def test_a_part_that_may_be_optional_compiles_nothing(install, index, venv, tmp_path):
    venv.script("ninja").write_text(f"#!/bin/sh\ntouch '{tmp_path}/compiled'\n")
    venv.script("ninja").chmod(0o755)
    files = {"ocr/ops/__init__.py": "import subprocess; subprocess.run(['ninja', '-v'])"}
    index.publish("ocr", "1", requires=["torch"], files=files)
    assert statuses(install(MACHINE, "ocr")) == {"ocr": "ok"} and not (tmp_path / "compiled").exists()
