"""What an install says that it will do, and how it shows that it is doing it."""

import contextlib
import os
import re
import shlex
import subprocess

import pytest
from support import catalog, wheels
from support.venvs import cli, cli_json, not_on_windows

from gpu_setup import Event
from gpu_setup.cli import wrapping
from gpu_setup.cli.activity import Lines


def test_a_dry_run_lists_what_the_install_then_does(call, index, venv, plan, install):
    old = ("2.8.0+cu128", (), ["nvidia-cudnn-cu12==9.1"])
    venv.put(wheels.torch(*old), wheels.wheel("nvidia-cudnn-cu12", "9.1"), wheels.numpy("2.3.0"))
    venv.put(wheels.wheel("basics", "2.0"))
    request = ("bare-server", "torch>2.8", "numpy<2", "plain")
    foreseen = plan(*request, cpu=True)
    assert [(change.kind, change.name, change.old, change.new) for change in foreseen.changes] == [
        ("upgrade", "torch", "2.8.0+cu128", "2.16.0+cpu"),
        ("downgrade", "numpy", "2.3.0", "1.26.4"),
        ("remove", "nvidia-cudnn-cu12", "9.1", None),
        ("add", "plain", None, "1.0"),
    ]
    arriving = (wheels.torch("2.16.0+cpu"), wheels.numpy("1.26.4"), wheels.wheel("plain", "1.0"))
    assert foreseen.download_bytes == sum(len(body) for _, body in arriving)
    result = install(*request, cpu=True, no_verify=True)
    assert result.plan.changes == foreseen.changes and "downgrade: numpy 2.3.0 -> 1.26.4" in call.said()
    assert venv.packages() == {"torch": "2.16.0+cpu", "numpy": "1.26.4", "plain": "1.0", "basics": "2.0"}


def test_a_log_gets_four_lines_for_any_number_of_wheels():
    shown = []
    lines = Lines(shown.append)
    lines.update(Event("detail", "Fetching", total=4_000_000_000, is_status=True))
    for done in range(101):
        for wheel in range(40):
            lines.update(Event("download", f"{wheel}.whl", done=done * 1_000_000, total=100_000_000))
    assert shown == [f"fetched {done}.0 GB of 4.0 GB" for done in (1, 2, 3, 4)]


def test_a_resumed_download_counts_from_where_it_was():
    shown = []
    lines = Lines(shown.append)
    lines.update(Event("detail", "Fetching", total=400_000_000, is_status=True))
    for done in (600, 650, 800):
        lines.update(Event("download", "torch.whl", done=done * 1_000_000, total=1_000_000_000))
    assert shown == ["fetched 200.0 MB of 400.0 MB"]


@not_on_windows("a command is never broken there")
def test_lines_break_between_words_and_a_command_can_still_be_pasted():
    command = "pip install 'torch>=2.8, <3' torchvision --index-url http://127.0.0.1/whl/cu126 --no-cache-dir"
    first, second, *rest = wrapping.wrap(f"A well-known way out, if nothing else will do here: {command}", 40).split(
        "\n"
    )
    assert (first, second) == ("A well-known way out, if nothing else", "will do here:")
    assert wrapping.wrap("downgrade: numpy 2.3.0 -> 1.26.4", 25) == "downgrade:\nnumpy 2.3.0 -> 1.26.4"
    assert max(map(len, rest)) <= 40 and shlex.split("\n".join(rest).replace("\\\n", "")) == shlex.split(command)


@not_on_windows("it has no pseudo-terminals")
def test_on_a_terminal_something_moves_and_lines_fit(index, venv):
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", ballast=1 << 20))
    index.rate = 2 << 20
    screen, terminal = os.openpty()
    variables = {name: value for name, value in os.environ.items() if name != "CI"} | {"TERM": "xterm"}
    argv = [*catalog.COMMAND, "install", "--cpu", "--no-verify", "--python", venv]
    seen = b""
    with subprocess.Popen(argv, stderr=terminal, stdout=terminal, env=variables) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while chunk := os.read(screen, 1 << 16):
                seen += chunk
    lines = re.split(r"[\r\n]", re.sub(r"\x1b\[[\d;?]*\w", "", seen.decode()))
    assert process.returncode == 0 and len({line for line in lines if " of 1.1 MB" in line}) > 1
    assert not [line for line in lines if len(line) > 80 and len(line.rstrip(" \\").split()) > 1]


@pytest.mark.parametrize("is_verbose", [False, True])
def test_a_long_plan_names_only_what_may_surprise(index, venv, is_verbose):
    names = [f"part{number}" for number in range(20)]
    index.add("simple", *(wheels.wheel(name, "1") for name in names))
    old = ("2.8.0+cu128", (), ["nvidia-cudnn-cu12==9.1"])
    venv.put(wheels.torch(*old), wheels.wheel("nvidia-cudnn-cu12", "9.1"), wheels.numpy("2.3.0"))
    words = ["install", "--dry-run", "--cpu", "--python", venv, "torch>2.8", "numpy<2", *names]
    shown = cli(*words, *["-v"] * is_verbose).stdout
    assert "21 to add, 1 to upgrade, 1 to downgrade, 1 to remove" in shown
    assert "torch 2.8.0+cu128 -> 2.16.0+cpu" in shown and "numpy 2.3.0 -> 1.26.4" in shown
    assert "remove: nvidia-cudnn-cu12 9.1" in shown
    assert {f"{name} 1" in shown for name in names} == {is_verbose} and ("pip install" in shown) == is_verbose


def test_a_healthy_run_says_nothing_that_asks_nothing(index, venv):
    words = ["--gpu", "RTX 4080", "--no-verify", "--python", venv]
    first, second = cli("install", "torch", *words).stdout, cli("install", *words).stdout
    assert "Info" not in first + second and "Pinned" in first and "Pinned" not in second
    assert "target-declared" in cli("install", *words, "-v").stdout
    assert [finding["code"] for finding in cli_json("install", *words)["findings"]] == ["target-declared"]
    assert "headers-" not in cli("doctor", *words).stdout and "headers-" in cli("doctor", *words, "-v").stdout
