"""Whatever happens during an install, the environment holds a working torch afterwards."""

import errno
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import catalog, wheels
from support.venvs import KILLED, KILLED_AT_RENAME, WINDOWS, Venv, cli, cli_json, codes, linux_only, not_on_windows, run

from gpu_setup import ResolutionError
from gpu_setup.net.ledger import missing_bytes
from gpu_setup.recovery import journal
from gpu_setup.views import findings

OLD, NEW = "2.14.1+cu130", "2.14.1+cpu"


def can_mount():
    return (
        bool(shutil.which("unshare"))
        and run("unshare", "-rm", "mount", "-t", "tmpfs", "x", "/mnt", check=False).returncode == 0
    )


mounts = pytest.mark.skipif("not can_mount()", reason="needs a mount namespace")


def words(venv, *more):
    return ["install", "--cpu", "--no-verify", *more, "--python", str(venv)]


def heed_ctrl_c():
    """The tests may be a shell's background job, or run under nohup, which ignore these."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def signals(*names):
    return [pytest.param(name, marks=not_on_windows("it has no such signal to send")) for name in names]


def start(venv, *more):
    return subprocess.Popen(
        [*catalog.COMMAND, *words(venv, *more)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=None if WINDOWS else heed_ctrl_c,
    )


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_whole(venv, version):
    assert run(venv.script("torchrun")).stdout.strip() == version
    assert not (venv.path / ".gpu-setup/work").exists() and not journal.pending(str(venv.path / ".gpu-setup"))


@pytest.fixture
def old(index, venv):
    venv.uv("install", "torch")
    return venv


def kill_at(renames, venv, *more):
    killed = run(*KILLED_AT_RENAME, renames, *words(venv, *more), check=False)
    assert killed.returncode == KILLED


@pytest.mark.parametrize("renames", [0, 3, 9])
def test_a_kill_in_the_swap_is_reported_and_undone_by_the_next_run(old, install, doctor, renames):
    before = old.snapshot()
    kill_at(renames, old)
    assert codes(doctor("bare-server", no_verify=True), "error") == ["interrupted-install"]
    with pytest.raises(ResolutionError):
        install("bare-server", "torch==9")
    assert old.snapshot() == before
    install("bare-server", cpu=True)
    assert_whole(old, NEW)


@pytest.mark.parametrize("repair", ["2.8.0+cpu", NEW])
def test_a_repair_by_hand_after_a_kill_stands_and_nothing_else_is_lost(old, index, install, doctor, repair):
    index.add("simple", wheels.wheel("plain", "2.0"))
    old.put(wheels.wheel("plain", "1.0"))
    kill_at(9, old, "plain==2.0")
    assert not {"torch", "plain"} & old.packages().keys()
    old.uv("install", "--no-deps", f"{index.url}/whl/cpu/torch-{repair.replace('+', '%2B')}-py3-none-any.whl")
    assert codes(doctor("bare-server", no_verify=True), "error") == []
    assert not install("bare-server").changed
    assert_whole(old, repair)
    assert old.say("import plain; print(plain.version)") == old.packages()["plain"] == "1.0"


def test_a_copy_of_a_killed_swap_is_not_taken_for_a_repair(old, tmp_path):
    kill_at(11, old)
    assert old.packages()["torch"] == NEW
    copy = shutil.copytree(old.path, tmp_path / "copy", symlinks=True, copy_function=shutil.copy)
    next((copy / old.site.relative_to(old.path)).glob("torch-*/RECORD")).touch()
    assert journal.recover(str(copy / ".gpu-setup")) == "undone"


SIGNALS_FROM_THE_SWAP_ON = """
import os, signal, threading, time
number, rename, began = signal.Signals[sys.argv.pop(1)], os.rename, []
def hold_the_key():
    while True:
        signal.raise_signal(number) if os.name == 'nt' else os.kill(os.getpid(), number)
        time.sleep(0.002)
def slowly(source, target):
    if os.path.exists(sys.argv[-1] + "/.gpu-setup/journal.json"):
        began or began.append(threading.Thread(target=hold_the_key, daemon=True).start())
        time.sleep(0.01)
    rename(source, target)
os.rename = slowly
"""


@pytest.mark.parametrize("how", ["SIGINT", *signals("SIGHUP")])
def test_signals_from_the_swap_on_stop_neither_it_nor_the_clean_up(old, how):
    command = catalog.altered(SIGNALS_FROM_THE_SWAP_ON)
    done = run(*command, how, *words(old), preexec_fn=None if WINDOWS else heed_ctrl_c)
    assert "Interrupted. The install is complete" in done.stdout.splitlines()[-1]
    assert_whole(old, NEW)


@linux_only("it uses bash and /dev/full")
@pytest.mark.parametrize("redirection", ["2>&1 | true", "--json >/dev/full"])
def test_output_that_goes_nowhere_does_not_fail_an_install(old, redirection):
    run("bash", "-o", "pipefail", "-c", f'"$@" {redirection}', "bash", *catalog.COMMAND, *words(old))
    assert_whole(old, NEW)


def test_an_error_after_the_swap_is_a_warning(old, install, monkeypatch):
    monkeypatch.setattr(findings, "after_install", lambda *_: 1 / 0)
    result = install("bare-server", cpu=True)
    assert (result.exit_code, result.changed, codes(result)) == (0, True, ["checks-unfinished"])
    assert_whole(old, NEW)


def test_an_error_at_any_rename_restores_everything(old, install, refused, monkeypatch):
    rename, commit = os.rename, journal.commit
    counts = []

    def every_way(folder, moves):
        before = {path: digest for path, digest in old.snapshot().items() if ".gpu-setup" not in path}
        shutil.copytree(f"{folder}/work", f"{folder}/spare", symlinks=True)
        for left in range(1000):
            calls = iter(range(1000))

            def failing(source, target, left=left, calls=calls):
                if next(calls) == left:
                    raise KeyboardInterrupt if left % 2 else OSError(errno.ENOSPC, "full")
                rename(source, target)

            monkeypatch.setattr(os, "rename", failing)
            try:
                commit(folder, moves)
                return counts.append(left)
            except (OSError, KeyboardInterrupt):
                assert {path: digest for path, digest in old.snapshot().items() if ".gpu-setup" not in path} == before
                shutil.rmtree(f"{folder}/work", ignore_errors=True)
                shutil.copytree(f"{folder}/spare", f"{folder}/work", symlinks=True, dirs_exist_ok=True)

    monkeypatch.setattr(journal, "commit", every_way)
    install("bare-server", cpu=True)
    assert counts[0] > 10
    assert_whole(old, NEW)


@pytest.mark.parametrize("how", [*signals("SIGINT", "SIGHUP"), "kill"])
def test_a_stop_during_the_download_leaves_the_old_torch_and_resumes(old, index, tmp_path, how):
    name, body = wheels.torch(NEW, ballast=12 << 20)
    index.add("whl/cpu", (name, body))
    before = old.snapshot()
    index.rate, index.sent, index.quota = 2e6, 0, 0.5 * len(body)
    child = start(old)
    wait_for(lambda: index.sent > index.quota)
    part = next(tmp_path.glob("cache/*/wheels/*/download.part"))
    wait_for(lambda: missing_bytes(part, len(body)) < 1.05 * len(body) - index.sent)  # not still in the sockets
    if how == "kill":
        child.kill()
        child.wait(20)
    else:
        child.send_signal(signal.Signals[how])
        said = child.communicate(timeout=20)[0]
        assert child.returncode == 130 and said.splitlines()[-1].startswith("Stopped  The environment was not changed.")
        assert old.snapshot() == before
    assert old.torch() == OLD
    index.rate, index.quota = 0, math.inf
    cli(*words(old))
    assert_whole(old, NEW)
    assert index.sent <= 1.1 * len(body)


def test_two_runs_take_turns(old, index):
    index.add("whl/cpu", wheels.torch(NEW, ballast=2 << 20))
    index.rate = 1e6
    children = [start(old), start(old)]
    said = [child.communicate(timeout=60)[0] for child in children]
    assert [child.returncode for child in children] == [0, 0], said
    assert sum("Waiting for another" in text for text in said) == sum("installed already" in text for text in said) == 1
    assert_whole(old, NEW)


def test_recovers_when_the_kill_took_the_tools_own_dependency(old, tmp_path):
    import click

    import gpu_setup

    home = old.path / ".gpu-setup"
    shutil.copytree(Path(click.__file__).parent, home / "work/k/0")
    entry = f'{{"path": "../{old.site.relative_to(old.path).as_posix()}/click", "existed": true}}'
    (home / "journal.json").write_text(f'{{"format": 1, "kept": "k", "entries": [{entry}]}}')
    done = run(
        old.python,
        "-m",
        "gpu_setup",
        "--version",
        env=os.environ | {"PYTHONPATH": str(Path(gpu_setup.__file__).parents[1])},
    )
    assert gpu_setup.__version__ in done.stdout and not home.exists()


def test_a_journal_of_a_newer_format_is_not_guessed_at(old):
    (old.path / ".gpu-setup").mkdir()
    (old.path / ".gpu-setup/journal.json").write_text('{"format": 2}')
    assert cli_json(*words(old), code=1)["error"]["code"] == "interrupted-install"
    assert old.torch() == OLD


def in_namespace(script, *arguments):
    return run("unshare", "-rm", "sh", "-ec", script, "sh", *arguments, check=False)


@mounts
def test_overlayfs_neither_fails_nor_doubles_the_layer(index, tmp_path):
    many = {f"torch/lib/part{n}.so": os.urandom(1 << 20) for n in range(3)}
    index.add(
        "simple",
        wheels.torch(OLD, ["75"], suffix=False, more=many),
        wheels.wheel("plain", "2", {"plain.bin": bytes(3 << 20)}),
    )
    venv = Venv(tmp_path / "merged")
    venv.uv("install", "torch", "plain")
    venv.path.rename(tmp_path / "lower")
    script = """cd "$1"; mkdir merged rw; mount -t tmpfs x rw; mkdir rw/upper rw/work; shift
        layers=lowerdir=lower,upperdir=rw/upper,workdir=rw/work
        mount -t overlay x -o $layers,userxattr merged || exit 77
        "$@" >&2; merged/bin/torchrun; du -sk rw/upper"""
    done = in_namespace(script, tmp_path, *catalog.COMMAND, *words(venv, "--no-cache"))
    if done.returncode == 77:
        pytest.skip("cannot mount overlayfs")
    version, kilobytes, _ = done.stdout.split()
    assert version == NEW and int(kilobytes) < 500, done.stderr


@mounts
@pytest.mark.parametrize("small", ["environment", "cache", "tmp", "late"])
def test_small_disks(old, index, tmp_path, small):
    index.add("whl/cpu", wheels.torch(NEW, ballast=0 if small == "late" else 8 << 20))
    index.add("simple", wheels.wheel("big", "1", {"big.bin": bytes(8 << 20)}))
    folder = {"cache": tmp_path / "cache", "tmp": tmp_path / "tmp"}.get(small, old.path)
    script = """mkdir -p "$1"; cp -a "$1" "$1.was"; mount -t tmpfs -o size=3m x "$1"; cp -a "$1.was/." "$1"
        env="$2"; export TMPDIR="$3"; mkdir -p "$3"; shift 3
        "$@" || echo "exit $?"; "$env/bin/torchrun"; ls -A "$env" """
    index.sent = 0
    done = in_namespace(
        script,
        folder,
        old,
        tmp_path / "tmp",
        *catalog.COMMAND,
        *words(old, *["big"] * (small == "late")),
    )
    if small == "tmp":
        assert f"\n{NEW}\n" in done.stdout, done.stderr
        return
    assert f"exit 1\n{OLD}\n" in done.stdout and ".gpu-setup" not in done.stdout.split(), done.stderr
    if small == "late":
        assert "disk filled up" in done.stderr
    else:
        assert f"needs 8.4 MB in {folder}" in done.stderr and index.sent < 1 << 20


@linux_only("it lays a Python out as Linux does")
@pytest.mark.parametrize(
    ("kind", "installer"), [("conda", "uv"), ("system", "uv"), pytest.param("system", "pip", marks=pytest.mark.slow)]
)
def test_pythons_that_are_no_venv(index, tmp_path, kind, installer):
    stdlib, root = Path(os.__file__).parent, tmp_path / "python"
    own = root / "lib" / stdlib.name
    (own / "site-packages").mkdir(parents=True)
    (root / "bin").mkdir()
    for path in stdlib.iterdir():
        if not path.name.endswith(("-packages", "EXTERNALLY-MANAGED", "__pycache__")):
            (own / path.name).symlink_to(path)
    for library in stdlib.parent.glob("libpython*"):
        (root / "lib" / library.name).symlink_to(library)
    python = shutil.copy(os.path.realpath(sys.executable), root / "bin/python")
    assert run(python, "-c", "import sys; print(sys.prefix)").stdout.strip() == str(root)
    if kind == "conda":
        (root / "conda-meta").mkdir()
    for pin, version, engine in (("torch==2.8.0", "2.8.0+cpu", "uv"), ("torch>2.15", "2.16.0+cpu", installer)):
        cli(*words(python, pin, "--installer", engine))
        assert run(next(root.glob("**/bin/torchrun"))).stdout.strip() == version
    assert not list(root.glob("pip.conf"))
    (own / "EXTERNALLY-MANAGED").touch()
    assert cli_json(*words(python), code=1)["error"]["code"] == "python-managed"
