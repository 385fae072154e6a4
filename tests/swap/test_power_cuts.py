"""A power cut leaves files that were not yet written out empty. One rerun heals that."""

import os
from pathlib import Path

import pytest
from support import wheels
from support.venvs import Venv, pip_is_slow


def empty(folder, pattern="**/*"):
    """In place, so that every hard link to a file is emptied too."""
    paths = [path for path in folder.glob(pattern) if path.is_file() and not path.is_symlink()]
    assert paths
    for path in paths:
        path.write_bytes(b"")


def contents(venv):
    names = (path for path in venv.site.rglob("*") if path.suffix in (".py", ".so", ".h") or path.name == "METADATA")
    return {path.relative_to(venv.site): path.read_bytes() for path in names}


@pytest.fixture
def wanted(index):
    index.add("simple", wheels.wheel("outer", "1", requires=["plain", "torch"]))
    return ("outer", "numpy", "torchvision")


@pip_is_slow
@pytest.mark.parametrize("pattern", ["**/*", "plain/*", "outer-*/METADATA", "basics-*/RECORD", "torch/include/**/*"])
def test_in_the_environment(install, index, venv, wanted, pattern, installer):
    install("rtx-4080", *wanted, no_verify=True, installer=installer)
    whole = contents(venv)
    empty(venv.site, pattern)
    index.add("simple", wheels.wheel("plain", "2.0"), wheels.wheel("outer", "2"))
    install("rtx-4080", *wanted, no_verify=True, installer=installer)
    assert contents(venv) == whole
    assert not install("rtx-4080", *wanted, no_verify=True).changed


@pytest.mark.parametrize("machine", ["rtx-4080", "halo"])
@pytest.mark.parametrize("link_mode", ["hardlink", "copy"])
def test_in_the_caches(install, venv, wanted, tmp_path, monkeypatch, machine, link_mode):
    monkeypatch.setenv("UV_LINK_MODE", link_mode)
    install(machine, *wanted)
    whole = contents(venv)
    empty(tmp_path / "cache")
    empty(tmp_path / "uv-cache", "archive-*/**/*")
    second = Venv(tmp_path / "second")
    install(machine, *wanted, python=second)
    assert contents(second) == whole


def test_in_the_journal_and_the_settings_of_a_new_venv(install, tmp_path):
    options = {"venv": tmp_path / "new", "python": None, "no_verify": True}
    install("bare-server", cpu=True, **options)
    settings = (tmp_path / "new/pyvenv.cfg").read_text()
    for name in ("pyvenv.cfg", ".gpu-setup/journal.json", ".gpu-setup/state.json", ".gpu-setup/pin.txt"):
        (tmp_path / "new" / name).write_text("")
    install("bare-server", cpu=True, **options)
    assert (tmp_path / "new/pyvenv.cfg").read_text() == settings
    assert "torch==" in (tmp_path / "new/.gpu-setup/pin.txt").read_text()


def test_a_local_package_is_not_healed_from_an_index(install, call, index, venv):
    name, body = wheels.wheel("plain", "1.0", {"plain/__init__.py": "mine = True"})
    Path(name).write_bytes(body)
    index.add("simple", wheels.wheel("outer", "1", requires=["plain"]))
    install("bare-server", f"./{name}", "outer")
    empty(venv.site, "plain/*")
    install("bare-server", "outer")
    assert "Files of plain are empty" in call.said() and not (venv.site / "plain/__init__.py").read_text()
    install("bare-server", f"./{name}")
    assert (venv.site / "plain/__init__.py").read_text() == "mine = True"


def test_a_package_that_the_request_does_not_need_is_left_as_it_is(install, venv):
    install("bare-server", "plain")
    empty(venv.site, "plain/*")
    assert not install("bare-server").changed


@pytest.mark.parametrize("note", ["uv_cache.json", "WHEEL", "INSTALLER"])
def test_in_what_uv_notes_of_a_package(install, venv, note):
    name, body = wheels.wheel("local", "1")
    Path(name).write_bytes(body)
    install("bare-server", "local", find_links=".")
    empty(venv.site, f"local-*/{note}")
    assert install("bare-server", "local", find_links=".").changed
    assert not install("bare-server", "local", find_links=".", installer="uv").changed


def test_doctor_sees_it_in_a_dependency_of_torch(install, doctor, venv):
    install("bare-server")
    empty(venv.site, "basics/*.py")
    found = doctor("bare-server", no_verify=True).findings[0]
    assert (found.code, found.evidence, found.fixable) == ("files-damaged", "basics/__init__.py is empty", True)


def test_the_journal_is_synced_when_a_file_leaves_and_only_then(install, monkeypatch):
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(descriptor) or sync(descriptor))
    install("bare-server", "torch==2.14.1", no_verify=True)
    assert not synced
    install("bare-server", "torch==2.16.0", no_verify=True)
    assert synced
