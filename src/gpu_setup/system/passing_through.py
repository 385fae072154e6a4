"""Runs a command of the user's as their shell would, and watches its output on the way."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

from gpu_setup.system import interrupts, process, tasks

Watcher = Callable[[bytes], None]
_TO_SHOW_MORE = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
"""Python would hold output back from a pipe, and lose it in a crash, of which it would say nothing."""
_TIME_FOR_LAST_WORDS = 2.0


def _copy(source: IO[bytes] | None, target: int, watch: Watcher) -> None:
    assert source is not None
    with source:
        while block := source.read(1 << 16):
            watch(block)
            with contextlib.suppress(OSError):  # a reader that has gone must not stop the program
                while block:
                    block = block[os.write(target, block) :]


def _terminal_signals_it() -> bool:
    if os.name == "nt":
        return True
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _handing_on_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """The program decides how to end, as by saving a checkpoint. Then the first signal stops us too."""
    received: list[int] = []

    def hand_on(number: int, frame: object) -> None:
        received.append(number)
        if number != signal.SIGINT or not _terminal_signals_it():
            child.send_signal(number)

    previous = {number: signal.signal(number, hand_on) for number in interrupts.heeded()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])


def run(
    argv: Sequence[str], variables: Mapping[str, str], on_out: Watcher, on_err: Watcher, *, out: int = 1
) -> process.Completed:
    """It has our stdin, and no time limit. `out` is where its stdout goes. Raises OSError if it cannot start."""
    pipe = subprocess.PIPE
    child = subprocess.Popen(argv, stdout=pipe, stderr=pipe, env={**_TO_SHOW_MORE, **variables}, bufsize=0)
    with _handing_on_signals(child):
        copying = (
            tasks.Task(lambda: _copy(child.stdout, out, on_out)),
            tasks.Task(lambda: _copy(child.stderr, 2, on_err)),
        )
        child.wait()
        for task in copying:  # a process that it has started may keep the stream open
            task.wait(_TIME_FOR_LAST_WORDS)
    return process.Completed(child.returncode)
