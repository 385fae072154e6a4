"""Runs commands with a time limit and a limit on their output."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO

MAX_OUTPUT = 8 << 20


@dataclass(frozen=True)
class Completed:
    code: int | None
    """None when the command did not end by itself; `stopped` then says why."""
    out: str = ""
    err: str = ""
    stopped: str = ""
    """"timeout", "overflow", "cancelled" or "unstartable"."""

    @property
    def text(self) -> str:
        return f"{self.out}\n{self.err}".strip()


def _collect(stream: IO[bytes], into: bytearray) -> None:
    with stream:
        while len(into) <= MAX_OUTPUT and (block := stream.read(1 << 16)):
            into += block


def run(
    argv: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    cancel: threading.Event | None = None,
    cwd: str | None = None,
) -> Completed:
    try:
        # Not closing descriptors lets a child inherit the environment's lock, and nothing else: Python opens files
        # uninheritable. If we are killed, the next run then waits for that child to stop writing.
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            bufsize=0,
            close_fds=os.name == "nt",
        )
    except (OSError, ValueError) as error:
        return Completed(None, err=str(error), stopped="unstartable")
    out, err = bytearray(), bytearray()
    readers = [
        threading.Thread(target=_collect, args=pair, daemon=True) for pair in ((child.stdout, out), (child.stderr, err))
    ]
    deadline, stopped = time.monotonic() + timeout, ""
    try:
        for reader in readers:
            reader.start()
        while child.poll() is None and not stopped:
            if readers[0].is_alive():
                readers[0].join(0.05)
            else:
                time.sleep(0.002)
            if time.monotonic() > deadline:
                stopped = "timeout"
            elif cancel and cancel.is_set():
                stopped = "cancelled"
            elif max(len(out), len(err)) > MAX_OUTPUT:
                stopped = "overflow"
    finally:
        if child.poll() is None:
            child.kill()
            # A process stuck inside a GPU driver ignores even SIGKILL.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
    for reader in readers:
        reader.join(0.1 if stopped else 2)
    if max(len(out), len(err)) > MAX_OUTPUT:
        stopped = "overflow"
    decoded = [bytes(data).decode("utf-8", "replace").replace("\r\n", "\n") for data in (out, err)]
    return Completed(None if stopped else child.returncode, decoded[0], decoded[1], stopped)
