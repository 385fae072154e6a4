"""An engine's answer is checked, never taken on trust."""

import locale
from dataclasses import replace
from pathlib import Path

import pytest
from support import wheels
from support.venvs import pip_is_slow

from gpu_setup import GpuSetupError
from gpu_setup.engines import uv
from gpu_setup.system import process
from gpu_setup.system.process import Completed


@pytest.fixture
def altered_uv(monkeypatch):
    """Gives this answer in place of uv's to each command that has the word."""
    real = process.run

    def alter(word, answer):
        def run(argv, *rest, **options):
            if argv[0] == uv.find_uv() and word in argv:
                return answer(real(argv, *rest, **options)) if callable(answer) else answer
            return real(argv, *rest, **options)

        monkeypatch.setattr(process, "run", run)

    return alter


def test_the_layout_of_uvs_prose_does_not_matter(install, venv, altered_uv):
    altered_uv("pip", lambda done: replace(done, err=done.err.replace(" ", "  ")))
    install("bare-server", "plain")
    assert venv.packages()["plain"] == "1.0"


@pytest.mark.parametrize(
    "report", ["", "[]", '{"packages": []}', '{"changes": [{"name": "plain", "action": "added"}]}']
)
def test_a_report_that_is_not_understood_is_an_error_if_uv_was_asked_for(refused, altered_uv, report):
    altered_uv("--dry-run", Completed(0, report))
    assert "not understood" in refused("engine-failed", "bare-server", "plain", installer="uv").evidence


def test_otherwise_pip_is_asked(install, call, venv, altered_uv):
    altered_uv("--dry-run", Completed(0, '{"packages": []}'))
    install("bare-server", "plain")
    assert "Using pip" in call.said() and venv.packages()["plain"] == "1.0"


def test_a_dependency_that_the_engine_leaves_out_is_noticed_before_the_swap(install, refused, index, altered_uv):
    index.add("simple", wheels.wheel("tool", "1", requires=['plain; extra == "more"'], extras=["more"]))
    index.add("simple", wheels.wheel("user", "1", requires=["tool[more]"]))
    install("bare-server", "tool")
    altered_uv("--dry-run", Completed(0, '{"changes": [{"name": "user", "version": "1", "action": "installed"}]}'))
    assert "tool needs plain" in refused("install-incomplete", "bare-server", "user").message


def test_a_resolution_that_leaves_out_a_requirement_is_an_error(install, refused, altered_uv):
    install("bare-server")
    altered_uv("--dry-run", Completed(0, '{"changes": []}'))
    assert "plain" in refused("install-incomplete", "bare-server", "plain").message


def test_an_install_that_exits_0_and_does_nothing_is_an_error(install, refused, altered_uv):
    install("bare-server")
    altered_uv("--prefix", Completed(0))
    assert "plain" in refused("install-incomplete", "bare-server", "plain").message


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Completed(0, "uv 0.9.1"), "or later is not installed"),
        (Completed(0xC0000135), "does not start (crashed with 0xC0000135: STATUS_DLL_NOT_FOUND)"),
        (Completed(None, err="[WinError 4551] blocked", stopped="unstartable"), "[WinError 4551] blocked"),
    ],
)
def test_a_uv_that_is_too_old_or_does_not_start_gives_way_to_pip(install, call, venv, altered_uv, answer, words):
    altered_uv("--version", answer)
    install("bare-server", "plain")
    assert words in call.said() and next(venv.site.glob("plain-*/INSTALLER")).read_text() == "pip\n"


def test_where_only_uv_will_do_its_failure_is_told(plan, altered_uv):
    altered_uv("--version", Completed(0xC0000135))
    with pytest.raises(GpuSetupError, match="does not start") as caught:
        plan("bare-server", python_version="3.9")
    assert "STATUS_DLL_NOT_FOUND" in caught.value.evidence


def test_pip_reads_its_settings_in_the_locales_encoding_and_ours_as_they_are(install, venv, pip_files, monkeypatch):
    name, body = wheels.wheel("local", "1")
    folder, ours = Path("Müller").absolute(), Path("Ýř 张")
    for place, (filename, content) in ((folder, (name, body)), (ours, wheels.wheel("loose", "1"))):
        place.mkdir()
        (place / filename).write_bytes(content)
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.setenv("PIP_NO_INDEX", "0")
    pip_files.write_text(f"[global]\nfind-links = {folder}\n", locale.getpreferredencoding(False))
    install("bare-server", "local", str(next(ours.iterdir())), installer="pip", no_verify=True)
    assert {"local", "loose"} <= venv.packages().keys()


@pip_is_slow
def test_a_dependency_given_by_url_comes_from_there(install, venv, index, installer):
    theirs = wheels.wheel("plain", "1.0", {"plain/__init__.py": "version = 'from the URL'\n"})
    index.add("files", theirs)
    name, body = wheels.wheel("mine", "1", requires=[f"plain @ {index.url}/files/{theirs[0]}"])
    Path(name).write_bytes(body)
    install("bare-server", f"./{name}", installer=installer)
    assert venv.say("import plain; print(plain.version)") == "from the URL"
