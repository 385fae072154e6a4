"""The cache harms no file of the user's, carries nothing from one environment to the next, and stops no install."""

import os
import shutil
import stat
import subprocess
import threading
import time
from functools import partial
from pathlib import Path

import pytest
from support import catalog, wheels
from support.venvs import UNPRIVILEGED, Venv, cli, cli_json, not_on_windows, run

import gpu_setup
from gpu_setup.cache import cache, upkeep
from gpu_setup.index import bundle
from gpu_setup.net.ledger import Ledger
from gpu_setup.recovery import folder_lock
from gpu_setup.system import files
from gpu_setup.system.tasks import Task

NEW = "2.16.0+cpu"
KEY = "0123456789abcdef" * 2


def test_clear_removes_ours_and_nothing_else(install, tmp_path):
    users = ["tmp/run/model.pt", "wheels/mine.whl", f"wheels/{KEY[::-1]}/mine.whl", f"notes/{KEY}.md"]
    folder = tmp_path / "cache"
    for path in (folder / name for name in users):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    install("bare-server")
    assert sum(entry.size for entry in upkeep.clear(folder)[0]) > 100
    assert {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()} == set(users)


@pytest.mark.parametrize(("where", "links"), [("nowhere", 2), ("variable", 1), ("file", 1)])
def test_uvs_link_mode_is_obeyed(install, venv, monkeypatch, where, links):
    if where == "variable":
        monkeypatch.setenv("UV_LINK_MODE", "copy")
    if where == "file":
        monkeypatch.delenv("UV_NO_CONFIG")
        Path("uv.toml").write_text('link-mode = "copy"\n')
    install("bare-server", no_verify=True)
    assert [(venv.site / name / "__init__.py").stat().st_nlink for name in ("torch", "basics")] == [links] * 2


@pytest.mark.parametrize(
    "sources", [["torch/version.py", "basics/__init__.py"], ["torch/include/ATen/cuda/CUDAConfig.h"]], ids=["py", "h"]
)
def test_an_edit_of_the_same_size_reaches_no_new_environment(install, call, venv, tmp_path, sources):
    install("bare-server", no_verify=True)
    whole = [(venv.site / path).read_text() for path in sources]
    for path, text in zip(sources, whole, strict=True):
        (venv.site / path).write_text(text.swapcase())
    second = Venv(tmp_path / "second")
    install("bare-server", python=second, no_verify=True)
    assert [(second.site / path).read_text() for path in sources] == whole
    assert "Other environments that share those files keep the change." in call.said()


@not_on_windows("it has no umask")
def test_nor_does_a_umask(install, venv, tmp_path):
    before = os.umask(0o077)
    try:
        install("bare-server", no_verify=True)
        os.umask(0o022)
        second = Venv(tmp_path / "second")
        install("bare-server", python=second, no_verify=True)
    finally:
        os.umask(before)
    for environment, mode in ((venv, 0o600), (second, 0o644)):
        assert {stat.S_IMODE(path.stat().st_mode) for path in environment.site.rglob("*.py")} == {mode}


@not_on_windows("it takes rights away with chmod")
@pytest.mark.parametrize("locked", ["all", "entries"])
def test_caches_that_cannot_be_written_are_read_and_stop_nothing(install, index, tmp_path, locked):
    if run(*UNPRIVILEGED, "true", check=False).returncode:
        pytest.skip("cannot give up root's privileges")
    install("bare-server", no_verify=True)
    paths = [tmp_path / "cache", tmp_path / "uv-cache"] if locked == "all" else list(tmp_path.glob("cache/*/*/*"))
    run("chmod", "-R", "a-w", *paths)
    second = Venv(tmp_path / "second")
    index.log.clear()
    run(*UNPRIVILEGED, *catalog.COMMAND, "install", "--cpu", "--no-verify", "plain", "--python", second)
    run("chmod", "-R", "u+w", *paths)
    assert second.torch() == "2.16.0+cpu" and [path for _, path, _ in index.log if "/torch-2" in path] == []


@not_on_windows("its files have no owner's number")
@pytest.mark.parametrize("is_another_user", [False, True])
def test_files_that_no_hash_vouches_for_serve_only_their_owner(
    install, index, venv, tmp_path, monkeypatch, is_another_user
):
    """The first user plants a change that no check of size or time shows."""
    install("bare-server", no_verify=True)
    source = venv.site / "torch/version.py"
    whole, written = source.read_text(), source.stat().st_mtime_ns
    source.write_text(whole.swapcase())
    os.utime(source, ns=(written, written))
    owner = os.geteuid() or 4321  # root's files are trusted by everyone
    os.chown(next(tmp_path.glob("cache/*/unpacked/*")), owner, -1)
    monkeypatch.setattr(cache, "user_id", lambda: owner + is_another_user)
    second = Venv(tmp_path / "second")
    install("bare-server", python=second, no_verify=True)
    assert ((second.site / "torch/version.py").read_text() == whole) == is_another_user


@pytest.mark.parametrize("command", ["install", "download"])
def test_a_cached_wheel_that_has_changed_is_fetched_again(call, index, venv, tmp_path, command):
    call(partial(gpu_setup.download, "first"), "bare-server")
    cached = next(tmp_path.glob("cache/*/wheels/*/torch-*.whl"))
    cached.write_bytes(wheels.torch(NEW, more={"torch/planted.py": ""})[1])
    if command == "install":
        call(gpu_setup.install, "bare-server")
        assert venv.torch() == NEW and not (venv.site / "torch/planted.py").exists()
    else:
        call(partial(gpu_setup.download, "second"), "bare-server")
        assert Path("second", cached.name).read_bytes() == index.shelves["whl/cpu"][cached.name]


def torch_was_fetched(index):
    return any(method == "GET" and "/torch-2" in path and path.endswith(".whl") for method, path, _ in index.log)


def bytes_on_disk(*folders):
    found = (path.lstat() for folder in folders for path in folder.rglob("*") if path.is_file())
    return sum({file.st_ino: file.st_size for file in found}.values())


def age(folder, days):
    then = time.time() - days * 86400
    for path in folder.rglob("*"):
        os.utime(path, (then, then))


@pytest.fixture
def large(index):
    name, body = wheels.torch(NEW, ballast=4 << 20)
    index.add("whl/cpu", (name, body))
    return name, body


@pytest.mark.parametrize(("mode", "copies"), [("hardlink", 1), ("copy", 2)])
def test_one_copy_is_kept_and_serves_the_next_environment(
    install, index, venv, tmp_path, large, monkeypatch, mode, copies
):
    monkeypatch.setenv("UV_LINK_MODE", mode)
    install("bare-server", no_verify=True)
    assert bytes_on_disk(venv.site, tmp_path / "cache") == pytest.approx(copies * len(large[1]), rel=0.05)
    index.log.clear()
    install("bare-server", python=Venv(tmp_path / "second"), no_verify=True)
    assert not torch_was_fetched(index)


def test_a_disk_without_hard_links_keeps_the_wheel(install, index, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "link", lambda *_: False)
    install("bare-server", no_verify=True)
    assert [entry.kind for entry in upkeep.entries(tmp_path / "cache") if entry.name] == ["wheel"]


def test_files_in_the_cache_do_not_pass_for_a_wheel_with_another_hash(install, refused, tmp_path):
    install("bare-server", python=Venv(tmp_path / "first"), no_verify=True)
    Path("hashed.txt").write_text(f"torch=={NEW} --hash=sha512:{'0' * 128}\n")
    refused("hash-mismatch", "bare-server", requirements=("hashed.txt",))


def test_prune_spares_what_an_environment_has_or_was_used_lately(install, venv, tmp_path):
    def listed():
        return {
            entry["name"].split("-")[1]: entry["in_use"]
            for entry in cli_json("cache", "list")["entries"]
            if entry["name"]
        }

    folder = tmp_path / "cache"
    install("bare-server", "torch==2.8.0", no_verify=True)
    install("bare-server", "torch==2.14.1", no_verify=True)
    install("bare-server", upgrade=True, no_verify=True)
    (folder / "mine.txt").touch()
    age(folder, 29)
    assert cli_json("cache", "prune")["freed_bytes"] == 0
    assert listed() == {"2.8.0+cpu": False, "2.14.1+cpu": False, NEW: True}
    age(folder, 31)
    install("bare-server", "torch==2.14.1", python=Venv(tmp_path / "brief"), no_verify=True)
    shutil.rmtree(tmp_path / "brief")
    assert cli_json("cache", "prune")["freed_bytes"] > 0
    assert listed() == {"2.14.1+cpu": False, NEW: True} and (folder / "mine.txt").exists() and venv.torch() == NEW
    assert f"torch {NEW} (in an environment)" in cli("cache", "list").stdout


@pytest.mark.parametrize("command", ["clear", "prune"])
def test_emptying_the_cache_waits_for_an_install(install, index, venv, tmp_path, command):
    emptying = []

    def start_emptying(handler):
        if handler.command == "GET" and "/torch-" in handler.path and handler.path.endswith(".whl") and not emptying:
            age(tmp_path / "cache", 40)
            emptying.append(subprocess.Popen([*catalog.COMMAND, "cache", command], stderr=subprocess.PIPE, text=True))
            emptying.append(emptying[0].stderr.readline())

    index.intercept = start_emptying
    install("bare-server")
    with emptying[0] as process:
        assert "Waiting" in emptying[1] and process.wait(60) == 0 and venv.torch() == NEW


def test_a_wait_for_an_entry_is_told(install, tmp_path):
    install("bare-server")
    entry, told, second = next(tmp_path.glob("cache/*/unpacked/*")), threading.Event(), Venv(tmp_path / "second")
    options = gpu_setup.Options(packages=["torch"], cpu=True, no_verify=True, python=second)
    with folder_lock.held(str(entry)):
        installing = Task(lambda: gpu_setup.install(options, lambda event: "Waiting" in event.message and told.set()))
        assert told.wait(30)
    assert installing.result().changed and second.torch() == NEW


@pytest.mark.parametrize("ranges", [True, False])
def test_a_wheel_that_is_republished_unannounced_is_fetched_again(install, index, tmp_path, ranges):
    index.hashes, index.ranges = False, ranges
    for mark in "ab":
        index.add("whl/cpu", wheels.torch(NEW, more={"torch/mark.txt": mark}))
        venv = Venv(tmp_path / mark)
        install("bare-server", python=venv, no_verify=True)
        assert (venv.site / "torch/mark.txt").read_text() == mark
    kept = list(tmp_path.glob("cache/*/unpacked/*/wheel.json"))
    assert len(kept) == (2 if ranges else 0)


def test_a_wheel_that_a_dry_run_had_to_fetch_is_told_of_and_not_kept_twice(plan, install, call, index, tmp_path):
    index.ranges = index.metadata = False
    index.add("whl/cpu", wheels.torch(NEW, ballast=65 << 20))
    plan("bare-server")
    assert "Fetching torch (68.2 MB) now" in call.said()
    index.log.clear()
    install("bare-server", no_verify=True)
    assert not torch_was_fetched(index)
    assert [entry.kind for entry in upkeep.entries(tmp_path / "cache") if entry.name] == ["unpacked"]


def test_an_unfinished_download_counts_by_what_has_arrived(tmp_path):
    part = files.folder(tmp_path / "gpu-setup-store/wheels" / KEY) / "download.part"
    ledger = Ledger(part, 100 << 20)
    ledger.advance(ledger.take(), 1 << 20)
    ledger.close()
    assert [(entry.kind, entry.size >> 20) for entry in upkeep.entries(tmp_path)] == [("partial", 1)]


def test_an_install_takes_no_wheel_away_from_a_download(call, index, tmp_path, monkeypatch):
    describe = bundle.describe

    def after_an_install(wheels):
        cli("install", "torch", "--cpu", "--no-verify", "--python", Venv(tmp_path / "second"))
        assert not list(tmp_path.glob("cache/*/wheels/*/torch-*.whl"))
        return describe(wheels)

    monkeypatch.setattr(bundle, "describe", after_an_install)
    call(partial(gpu_setup.download, "bundle"), "bare-server")
    wheel = next(Path("bundle").glob("torch-*.whl"))
    assert wheel.read_bytes() == index.shelves["whl/cpu"][wheel.name]
