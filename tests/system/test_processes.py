"""How children end, and what counts as a terminal."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import catalog
from support.venvs import WINDOWS, run, windows_only

from gpu_setup import text
from gpu_setup.system import process


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (0, "exit code 0"),
        (1, "exit code 1"),
        (-15, "killed by SIGTERM"),
        (3221225477, "crashed with 0xC0000005: STATUS_ACCESS_VIOLATION"),
        (0xC0001234, "exit code 0xC0001234"),
    ],
)
def test_an_ending_is_told_by_name(code, words):
    assert process.Completed(code).ending == words


@windows_only("elsewhere the next run waits for the lock that the child has inherited")
def test_a_child_and_its_own_end_when_we_are_killed():
    grandchild = "import os, time; file = open('held', 'w'); open('began', 'w'); time.sleep(90)"
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {grandchild!r}])"
    ours = (
        "import os, sys, threading, time; from gpu_setup.system import process\n"
        f"threading.Thread(target=process.run, args=([sys._base_executable, '-c', {child!r}], 99)).start()\n"
        "while not os.path.exists('began'): time.sleep(0.05)\n"
        "os.kill(os.getpid(), 9)"
    )
    source = Path(process.__file__).parents[2]
    # Not through the venv's launcher, which has a job of its own.
    run(sys._base_executable, "-c", f"import sys; sys.path.insert(0, {str(source)!r})\n{ours}", check=False)
    deadline = time.monotonic() + 20
    while Path("held").exists():
        try:
            Path("held").unlink()
        except PermissionError:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert Path("began").exists()


def test_the_null_device_is_no_terminal(index, venv):
    words = [*catalog.COMMAND, "doctor", "--cpu", "--no-verify", "--fix", "--python", str(venv)]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"--yes" in done.stderr and b"Go ahead" not in done.stderr


def test_commands_to_paste_together_suit_the_shell():
    assert text.in_turn(["a", "b"]) == ("a\nb" if WINDOWS else "a && b")
