"""Runs commands with a time limit and a limit on their output."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Literal

from gpu_setup import text
from gpu_setup.system import win32

MAX_OUTPUT = 8 << 20
StopReason = Literal["timeout", "overflow", "cancelled", "unstartable"]
Watcher = Callable[[str], None]
"""Is told the end of a running command's output every second. Such a command may print without limit."""
Gate = Callable[[float], bool]
"""Waits up to so many seconds for an event. The command's input ends with that, and only then does its time count."""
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
    """Reads one of a child's streams in the background, up to just past the limit."""

    def __init__(self, stream: IO[bytes] | None, *, drops_start: bool) -> None:
        self._data = bytearray()
        self._drops_start = drops_start
        self.thread = threading.Thread(target=self._read, args=(stream,), daemon=True)
        self.thread.start()

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            while not self.overflowed and (block := stream.read(1 << 16)):
                if self._drops_start and len(self._data) > MAX_OUTPUT // 2:
                    del self._data[: MAX_OUTPUT // 4]
                self._data += block

    @property
    def tail(self) -> str:
        return self._data[-_WATCHED_TAIL:].decode("utf-8", "replace")

    @property
    def overflowed(self) -> bool:
        return len(self._data) > MAX_OUTPUT

    @property
    def text(self) -> str:
        return bytes(self._data).decode("utf-8", "replace").replace("\r\n", "\n")


def _wait(
    child: subprocess.Popen[bytes],
    out: _Capture,
    err: _Capture,
    timeout: float,
    cancel: threading.Event | None,
    watch: Watcher | None,
    gate: Gate | None,
) -> StopReason | None:
    """Returns once the child has ended, or with the reason to stop it."""
    watched = time.monotonic()
    deadline = watched + timeout
    while child.poll() is None:
        if watch and time.monotonic() > watched + 1:
            watched = time.monotonic()
            watch(out.tail + err.tail)
        if gate and child.stdin and not child.stdin.closed:
            deadline = time.monotonic() + timeout
            if gate(0.05):
                child.stdin.close()
        elif out.thread.is_alive():
            out.thread.join(0.05)
        else:
            time.sleep(0.002)
        if time.monotonic() > deadline:
            return "timeout"
        if cancel and cancel.is_set():
            return "cancelled"
        if out.overflowed or err.overflowed:
            return "overflow"
    return None


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.stdin:
        child.stdin.close()
    if child.poll() is None:
        child.kill()
        # A process stuck inside a GPU driver ignores even SIGKILL.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(1)


class Command(contextlib.ExitStack):
    """Starts at once, and is stopped when its block ends.

    Variables are never logged: they are how passwords reach uv and pip.
    """

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None, *, has_input: bool, is_watched: bool = False
    ) -> None:
        super().__init__()
        _log.debug("Running %s", text.command(map(text.clean, argv)))
        self._name, self._began = os.path.basename(argv[0]), time.monotonic()
        self._child: subprocess.Popen[bytes] | None = None
        try:
            # Not closing descriptors lets a child inherit the environment's lock, and nothing else: Python opens files
            # uninheritable. If we are killed, the next run then waits for that child to stop writing.
            self._child = subprocess.Popen(
                [_program(argv[0]), *argv[1:]],
                stdin=subprocess.PIPE if has_input else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                bufsize=0,
                close_fds=os.name == "nt",
            )
        except (OSError, ValueError) as error:
            self._why_not = str(error)
            return
        self._let_go = self.enter_context(win32.tied_to_us(self._child.pid))
        self.callback(_stop, self._child)
        self._out = _Capture(self._child.stdout, drops_start=is_watched)
        self._err = _Capture(self._child.stderr, drops_start=is_watched)

    def tell(self, line: str) -> None:
        """If it has ended already, `complete` says how."""
        if self._child and self._child.stdin:
            with contextlib.suppress(OSError):
                self._child.stdin.write(f"{line}\n".encode())

    def complete(
        self,
        timeout: float,
        cancel: threading.Event | None = None,
        watch: Watcher | None = None,
        gate: Gate | None = None,
    ) -> Completed:
        """Its time counts from here."""
        if self._child is None:
            done = Completed(None, err=self._why_not, stopped="unstartable")
        else:
            stopped = _wait(self._child, self._out, self._err, timeout, cancel, watch, gate)
            _stop(self._child)
            for capture in (self._out, self._err):
                capture.thread.join(0.1 if stopped else 2)
            if self._out.overflowed or self._err.overflowed:
                stopped = "overflow"
            if not stopped:  # a compiler's server may be meant to stay
                self._let_go()
            done = Completed(None if stopped else self._child.returncode, self._out.text, self._err.text, stopped)
        _log.debug("%s ended after %.2f s: %s", self._name, time.monotonic() - self._began, done.ending)
        return done


def run(
    argv: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    cancel: threading.Event | None = None,
    watch: Watcher | None = None,
    gate: Gate | None = None,
) -> Completed:
    with Command(argv, env, has_input=gate is not None, is_watched=watch is not None) as command:
        return command.complete(timeout, cancel, watch, gate)
