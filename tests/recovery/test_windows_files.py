"""Windows' rules for files. Those that can be injected are tested on every system."""

import contextlib
import errno
import os
import subprocess
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

import pytest
from support import wheels
from support.venvs import Venv, cli_json, windows_only

from gpu_setup.model.errors import from_os_error
from gpu_setup.recovery import disk, folder_lock, journal
from gpu_setup.system import files, win32

OLD, NEW = "2.14.1+cu130", "2.16.0+cpu"


def denied(path, code=5):
    error = PermissionError(errno.EACCES, "Access is denied", os.fspath(path))
    error.winerror = code
    return error


@pytest.fixture
def refusing(monkeypatch):
    """Has renames fail as on Windows, whenever the rule says so of the source."""

    def refusing(rule):
        def guarded(real, source, target):
            if rule(disk.usual(source)):
                raise denied(source)
            real(source, target)

        for name in ("rename", "replace"):
            monkeypatch.setattr(os, name, partial(guarded, getattr(os, name)))

    return refusing


def test_a_scanner_that_opens_everything_for_a_moment_stops_no_install(install, venv, refusing):
    venv.uv("install", "torch")
    seen = set()
    refusing(lambda source: source not in seen and not seen.add(source))
    install("arc-a770")
    assert venv.torch() == "2.15.0+xpu" and str(venv.site / "torch") in seen


@pytest.mark.parametrize("held", ["old", "staged"])
def test_a_folder_with_an_open_file_is_named_and_nothing_changes(refused, venv, refusing, monkeypatch, held):
    venv.uv("install", "torch")
    monkeypatch.setattr(disk, "PATIENCE", 0.05)
    is_torch = lambda source: source.endswith(os.path.join("site-packages", "torch"))  # noqa: E731
    refusing(lambda source: is_torch(source) and (".gpu-setup" in source) == (held == "staged"))
    error = refused("files-locked", "bare-server", cpu=True)
    assert "Close every Python" in error.fix and os.path.join("site-packages", "torch") in error.message


def test_undoing_a_swap_moves_aside_what_cannot_be_deleted(tmp_path, monkeypatch, refusing):
    for name in ("env/a.dll", "env/b.dll", "stage/a.dll", "stage/b.dll"):
        files.write_text(tmp_path / name, name)
    unlink = os.unlink

    def unless_loaded(path, **options):
        if os.fspath(path).endswith("a.dll") and os.path.exists(path):
            raise denied(path)
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", unless_loaded)
    monkeypatch.setattr(disk, "PATIENCE", 0)
    refusing(lambda source: source == str(tmp_path / "stage/b.dll"))
    moves = [(str(tmp_path / "env" / name), str(tmp_path / "stage" / name)) for name in ("a.dll", "b.dll")]
    with pytest.raises(PermissionError):
        journal.commit(str(tmp_path / "home"), moves)
    assert [path.read_text() for path in sorted(tmp_path.glob("env/*"))] == ["env/a.dll", "env/b.dll"]
    assert not journal.pending(str(tmp_path / "home"))


def test_other_errors_are_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(disk.time, "sleep", lambda _: 1 / 0)
    with pytest.raises(FileNotFoundError):
        disk.rename(tmp_path / "none", tmp_path / "other")


def test_a_message_shows_the_path_as_people_write_it():
    assert r"let C:\env\x.dll be" in from_os_error(denied(r"\\?\C:\env\x.dll", 32)).message
    assert r"let \\host\share\x.dll be" in from_os_error(denied(r"\\?\UNC\host\share\x.dll", 32)).message


def test_nothing_is_staged_in_a_folder_for_its_owner_alone(install, venv, monkeypatch):
    """Python gives a folder that is made with mode 700 such an ACL, and what is renamed out of it keeps that."""
    private, mkdir = [], os.mkdir

    def noting(path, mode=0o777, **options):
        if mode == 0o700:
            private.append(path)
        mkdir(path, mode, **options)

    renamed, rename = [], os.rename
    monkeypatch.setattr(os, "mkdir", noting)
    monkeypatch.setattr(os, "rename", lambda source, target: renamed.append(source) or rename(source, target))
    install("rx-7900-xt", "plain", no_verify=True)
    assert renamed and not [source for source in renamed for folder in private if folder in source]
    private.clear()
    os.rmdir(tempfile.mkdtemp())
    assert private


def test_no_lock_file_stays(install, venv, tmp_path):
    install("bare-server", no_verify=True)
    assert not list(tmp_path.rglob(folder_lock.FILE))


def test_a_hole_reads_as_zeros(tmp_path):
    with open(tmp_path / "part", "wb") as file:
        win32.extend_with_hole(file, 3 << 20)
    assert (tmp_path / "part").read_bytes() == bytes(3 << 20)


def test_read_only_files_are_removed(tmp_path):
    files.write_text(tmp_path / "checkout/.git/object", "x")
    (tmp_path / "checkout/.git/object").chmod(0o444)
    disk.remove(tmp_path / "checkout")
    assert not (tmp_path / "checkout").exists()


@windows_only("elsewhere os.access tells the truth")
def test_a_folder_that_its_acl_makes_read_only(refused, venv, monkeypatch):
    mkdir = os.mkdir

    def unless_in_site(path, *rest):
        if Path(path).parent == venv.site:
            raise denied(path)
        mkdir(path, *rest)

    monkeypatch.setattr(os, "mkdir", unless_in_site)
    refused("python-read-only", "bare-server")


@windows_only("the limit of 260 characters is its own")
def test_the_stage_and_the_cache_add_nothing_to_a_path_that_just_fits(install, index, venv, tmp_path, monkeypatch):
    """The limit is injected, since it may be lifted here."""
    deep = "torch/include/".ljust(258 - len(str(venv.site)) - len("/a.h"), "x") + "/a.h"
    index.add("whl/cpu", wheels.torch(NEW, more={deep: "int"}))
    too_long = []

    def watched(real, *arguments, **options):
        paths = [os.fspath(given) for given in arguments if isinstance(given, str | os.PathLike)]
        too_long.extend(path for path in paths if len(path) >= 260 and path == disk.usual(path))
        return real(*arguments, **options)

    for name in ("open", "stat", "lstat", "mkdir", "rename", "link", "unlink", "rmdir", "listdir", "scandir", "chmod"):
        monkeypatch.setattr(os, name, partial(watched, getattr(os, name)))
    install("bare-server", no_verify=True)
    install("bare-server", no_verify=True, reinstall=True)
    assert too_long == [] and (venv.site / deep).read_text() == "int"


@contextlib.contextmanager
def loaded(venv, library):
    code = f"import ctypes, sys; ctypes.WinDLL({str(venv.site / library)!r}); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([venv.python, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        assert python.stdout.readline()
        yield


@windows_only("elsewhere a loaded library can be deleted")
def test_a_torch_that_is_loaded_in_another_environment_stops_nothing(install, index, venv, tmp_path):
    body = Path(sysconfig.get_config_var("installed_base"), "DLLs/select.pyd").read_bytes()
    index.add(
        "whl/cu132", wheels.torch("2.16.0+cu132", ["89", "80"], ["nvidia-cudnn-cu13==9.1"], more={"torch/a.dll": body})
    )
    index.add("simple", wheels.wheel("nvidia-cudnn-cu13", "9.1", {"nvidia/cudnn/b.dll": body}))
    other = Venv(tmp_path / "other")
    for environment in (other, venv):
        install("rtx-4080", python=environment, no_verify=True)
    with loaded(other, "torch/a.dll"), loaded(other, "nvidia/cudnn/b.dll"):
        assert install("rtx-4080", reinstall=True).changed
        cleared = cli_json("cache", "clear")
        assert cleared["left_bytes"] in (0, 2 * len(body))  # recent Windows deletes a link that is not the last
        assert install("rtx-4080", reinstall=True).changed
        assert install("rtx-4080", python=other, cpu=True).changed
    assert (venv.torch(), other.torch()) == ("2.16.0+cu132", NEW)
    assert cli_json("cache", "clear")["left_bytes"] == 0
    install("rtx-4080", no_verify=True)
    assert not (venv.path / ".gpu-setup/work").exists()
