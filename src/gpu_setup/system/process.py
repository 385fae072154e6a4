"""Runs commands with a time limit and a limit on their output."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Literal

from gpu_setup import text
from gpu_setup.system import tasks, win32

MAX_OUTPUT = 8 << 20
StopReason = Literal["timeout", "overflow", "unstartable"]
Watcher = Callable[[str], None]
"""Is told the end of a running command's output every second. Such a command may print without limit."""
_WATCHED_TAIL = 4 << 10
_SIGNALS = {number.value: number.name for number in signal.Signals if number}  # Windows' CTRL_C_EVENT is 0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Completed:
    code: int | None
    """None when the command did not end by itself; `stopped` then says why."""
    out: str = ""
    err: str = ""
    stopped: StopReason | None = None

    @property
    def text(self) -> str:
        return f"{self.out}\n{self.err}".strip()

    @property
    def has_crashed(self) -> bool:
        return self.code is not None and (-self.code in _SIGNALS or self.code in win32.CRASHES)

    @property
    def ending(self) -> str:
        if self.code is None:
            return self.stopped or "stopped"
        if -self.code in _SIGNALS:
            return f"killed by {_SIGNALS[-self.code]}"
        if self.code in win32.CRASHES:
            return f"crashed with 0x{self.code:X}: {win32.CRASHES[self.code]}"
        return f"exit code 0x{self.code:X}" if self.code >> 31 == 1 else f"exit code {self.code}"


def which(name: str, path: str | None = None) -> str | None:
    """A program on PATH. On Windows, `shutil.which` and the system itself would look in the working folder first."""
    if os.name != "nt" or os.path.dirname(name):
        return shutil.which(name, path=path)
    endings = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(os.pathsep)
    names = [name] if os.path.splitext(name)[1].lower() in endings else [name + ending for ending in endings]
    folders = filter(None, (os.environ.get("PATH", "") if path is None else path).split(os.pathsep))
    places = (os.path.join(folder.strip('"'), one) for folder in folders for one in names)
    return next(filter(os.path.isfile, places), None)


def _program(name: str) -> str:
    if os.name != "nt" or os.path.dirname(name):
        return name
    if found := which(name):
        return found
    raise FileNotFoundError(f"{name} is not on PATH")


class _Capture:
    """Reads one of a child's streams, up to just past the limit."""

    def __init__(self, stream: IO[bytes] | None, log: IO[bytes] | None, *, drops_start: bool) -> None:
        assert stream is not None
        self._data = bytearray()
        self._log, self._drops_start = log, drops_start
        self.reading = tasks.Task(lambda: self._read(stream))

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            while not self.overflowed and (block := stream.read(1 << 16)):
                if self._drops_start and len(self._data) > MAX_OUTPUT // 2:
                    del self._data[: MAX_OUTPUT // 4]
                self._data += block
                if self._log:
                    with contextlib.suppress(OSError, ValueError):  # a full disk, or a process that outlives the run
                        self._log.write(block)

    @property
    def tail(self) -> str:
        return self._data[-_WATCHED_TAIL:].decode("utf-8", "replace")

    @property
    def overflowed(self) -> bool:
        return len(self._data) > MAX_OUTPUT

    @property
    def text(self) -> str:
        return bytes(self._data).decode("utf-8", "replace").replace("\r\n", "\n")


def _ends_in_time(
    child: subprocess.Popen[bytes], out: _Capture, err: _Capture, timeout: float, watch: Watcher | None
) -> bool:
    """False also as soon as it has printed too much."""
    watched = time.monotonic()
    deadline = watched + timeout
    while child.poll() is None:
        tasks.check()
        if time.monotonic() > deadline or out.overflowed or err.overflowed:
            return False
        if watch and time.monotonic() > watched + 1:
            watched = time.monotonic()
            watch(out.tail + err.tail)
        if out.reading.wait():  # its output ends just before it does
            time.sleep(0.002)
    return True


def _kill(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        child.kill()
        # A process stuck inside a GPU driver ignores even SIGKILL.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(1)


def _completed(
    child: subprocess.Popen[bytes], timeout: float, watch: Watcher | None, log: IO[bytes] | None
) -> Completed:
    out, err = (_Capture(stream, log, drops_start=watch is not None) for stream in (child.stdout, child.stderr))
    has_ended = False
    try:
        has_ended = _ends_in_time(child, out, err, timeout, watch)
    finally:
        _kill(child)
        for capture in (out, err):  # a process that it has started may keep the stream open
            capture.reading.wait(2 if has_ended else tasks.MOMENT)
    if out.overflowed or err.overflowed:
        return Completed(None, out.text, err.text, "overflow")
    if not has_ended:
        return Completed(None, out.text, err.text, "timeout")
    return Completed(child.returncode, out.text, err.text)


def run(
    argv: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    watch: Watcher | None = None,
    log: IO[bytes] | None = None,
) -> Completed:
    """`log` gets all the output. Variables are never logged: they are how passwords reach uv and pip."""
    _log.debug("Running %s", text.command(map(text.clean, argv)))
    began = time.monotonic()
    try:
        # Not closing descriptors lets a child inherit the environment's lock, and nothing else: Python opens files
        # uninheritable. If we are killed, the next run then waits for that child to stop writing.
        child = subprocess.Popen(
            [_program(argv[0]), *argv[1:]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            bufsize=0,
            close_fds=os.name == "nt",
        )
    except (OSError, ValueError) as error:
        done = Completed(None, err=str(error), stopped="unstartable")
    else:
        with win32.tied_to_us(child.pid) as let_go:
            done = _completed(child, timeout, watch, log)
            if not done.stopped:  # a compiler's server may be meant to stay
                let_go()
    _log.debug("%s ended after %.2f s: %s", os.path.basename(argv[0]), time.monotonic() - began, done.ending)
    return done
