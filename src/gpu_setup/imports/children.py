"""Runs child/imports.py, and turns whatever happens to it into an outcome for each statement."""

import contextlib
import json
import os
import re
import signal
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gpu_setup import child
from gpu_setup.imports.statements import Statement
from gpu_setup.system import files, process
from gpu_setup.text import serial
from gpu_setup.verifier import evidence
from gpu_setup.verifier.job import Job

TIME_LIMIT = 60.0
"""Seconds for one statement. The first import of a large package compiles thousands of files."""


@dataclass(frozen=True)
class Raised:
    kind: str
    message: str
    modules: tuple[str, ...] = ()
    """Those of its frames, the innermost last."""


@dataclass(frozen=True)
class Outcome:
    chain: tuple[Raised, ...] = ()
    """The exception, and then those behind it. Empty if it imported."""
    not_tried: str = ""
    """Why it says nothing about the package. It completes "not tried, since"."""
    stopped: str = ""
    """Likewise, what the child refused it. That may or may not be why it failed."""
    libraries: tuple[str, ...] = ()
    """Those that the loader cannot find for the package's own libraries."""

    @property
    def has_passed(self) -> bool:
        return not (self.chain or self.not_tried)


def _of_ending(done: process.Completed) -> Outcome:
    """For the statement during which the child ended."""
    if done.stopped or re.search(r"(?m)^Timeout \(\d+:\d\d:", done.err):
        return Outcome(not_tried=f"its import did not end in {TIME_LIMIT:.0f} s")
    if done.has_crashed:
        return Outcome((Raised("Crash", f"{done.ending}\n{evidence.of_crash(done.err)}".strip()),))
    return Outcome(not_tried="its import ends the program")


def _of_message(message: dict[str, Any], scratch: str) -> Outcome:
    chain = tuple(serial.load(Raised, raised) for raised in message["chain"])
    kinds = {raised.kind for raised in chain}
    if chain and chain[0].kind in ("SystemExit", "KeyboardInterrupt") and "ImportError" not in kinds:
        return Outcome(not_tried="its import ends the program")
    stopped = message["stopped"]
    if "EOFError" in kinds:
        stopped = "it asks a question"
    elif any(place in raised.message for raised in chain for place in (scratch, repr(scratch)[1:-1], "~/")):
        stopped = "it needs files in your home or working folder"
    return Outcome(chain, stopped=stopped if chain else "", libraries=tuple(message["libraries"]))


def _end_its_processes(messages: Sequence[dict[str, Any]]) -> None:
    """The child leads a process group. On Windows, `process.run` sees to it."""
    if messages and sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(messages[0]["process"], signal.SIGKILL)


def _in_one_child(
    job: Job, statements: Sequence[Statement], groups: Sequence[Sequence[str]], *, torch_first: bool
) -> tuple[dict[Statement, Outcome], bool]:
    """With whether the child ended early, during the last of them."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        report, order_file, scratch = Path(folder, "report"), Path(folder, "job"), files.folder(Path(folder, "home"))
        order = {
            "statements": list(map(asdict, statements)),
            "groups": groups,
            "torch_first": torch_first,
            "seconds": TIME_LIMIT,
            "staged": job.staged_as_json,
            "project_paths": job.project_paths,
            "report": str(report),
            "scratch": str(scratch),
        }
        order_file.write_text(json.dumps(order), "utf-8")
        argv, seconds = job.command(child.script("imports"), str(order_file)), TIME_LIMIT * (len(statements) + 2)
        try:
            done = process.run(argv, seconds, job.child_variables, watch=lambda output: None)
        finally:
            messages = [json.loads(line) for line in files.read_or_empty(report).split("\n")[:-1]]
            _end_its_processes(messages)
    outcomes = {statements[found["end"]]: _of_message(found, str(scratch)) for found in messages if "end" in found}
    if messages and "begin" in messages[-1]:
        return outcomes | {statements[messages[-1]["begin"]]: _of_ending(done)}, True
    return outcomes or dict.fromkeys(statements, Outcome(not_tried=f"Python ended with {done.ending}")), False


def run(
    job: Job, statements: Sequence[Statement], groups: Sequence[Sequence[str]] = (), *, torch_first: bool
) -> dict[Statement, Outcome]:
    """They share a child for as long as it lives. After a main statement fails, its package's others are left out.

    `groups` are shared libraries, in groups of alternatives, to load after a failure.
    """
    outcomes: dict[Statement, Outcome] = {}
    pending = list(statements)
    while pending:
        found, has_ended_early = _in_one_child(job, pending, groups, torch_first=torch_first)
        outcomes |= found
        reached = {statement.package for statement in found if not statement.origin}
        left = (statement for statement in pending if statement not in found and statement.package not in reached)
        pending = list(left) if has_ended_early else []
    return outcomes
