"""Everything that reaches the terminal passes through here, and is cleaned on the way."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable

import click

from gpu_setup import text
from gpu_setup.cli import wrapping
from gpu_setup.cli.activity import Activity, Lines, Spinner
from gpu_setup.model import Event, Finding, Severity
from gpu_setup.model.codes import Code
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.system import launch, win32

SCHEMA = 1
_MARGIN = 9
_WIDTH, _NARROWEST = 80, 40
_COLOURS: dict[Severity, str] = {"error": "red", "warning": "yellow", "info": "cyan"}
_ASKING_NOTHING: tuple[Code, ...] = (
    "headers-found",
    "headers-missing",
    "library-gpu",
    "opencl-devices",
    "target-declared",
)
"""Findings of a healthy run. They are in the JSON and in a report, and otherwise shown only under -v."""


def plain(value: object) -> object:
    """The value as JSON can hold it."""
    if isinstance(value, str):
        return text.clean(value)
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def _echo(line: str, *, err: bool, is_essential: bool = False) -> None:
    """A pipe or terminal that has gone must not stop a run, nor change its exit code."""
    try:
        click.echo(line, err=err)
    except OSError as error:
        if is_essential and not isinstance(error, BrokenPipeError):
            raise
        # Or Python would fail again, with exit code 120, when it flushes the stream at the end.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), (sys.stderr if err else sys.stdout).fileno())


class Output:
    def __init__(self, *, as_json: bool = False, verbosity: int = 0, quiet: bool = False) -> None:
        self.as_json, self.verbosity, self.quiet = as_json, verbosity, quiet
        self.keep_stdout_clear = as_json
        """Whether stdout is for a result alone, so that the running account goes to stderr."""
        self.has_installed = False
        """Then even a result that cannot be written is no failure."""
        self.if_interrupted = "Nothing was changed."
        """What Ctrl-C would leave behind at this point. A command that changes anything keeps it true."""
        self._activity: Activity | None = None

    def _print(self, label: str, message: str, colour: str | None, *, err: bool, wraps: bool = True) -> None:
        head, message = f"{label:<{_MARGIN - 1}} ", text.clean(message)
        if not os.environ.get("NO_COLOR"):
            head = click.style(head, fg=colour, bold=True)
        stream = sys.stderr if err else sys.stdout
        if wraps and win32.is_terminal(stream):  # a log keeps whole lines, for searching
            width = os.get_terminal_size(stream.fileno()).columns or _WIDTH
            message = wrapping.wrap(message, max(width, _NARROWEST) - _MARGIN)
        with self._activity.paused() if self._activity else contextlib.nullcontext():
            _echo(head + message.replace("\n", "\n" + " " * _MARGIN), err=err)

    def line(self, label: str, message: str, colour: str | None = None, *, wraps: bool = True) -> None:
        self._print(label, message, colour, err=self.keep_stdout_clear, wraps=wraps)

    def _stderr_line(self, label: str, message: str, colour: str | None = None) -> None:
        self._print(label, message, colour, err=True)

    def note(self, message: str) -> None:
        self._stderr_line("Note", message, "yellow")

    def confirm(self) -> bool:
        self.close()
        if not win32.is_terminal(sys.stdin):
            self.note("Nothing was changed: there is no terminal to ask on. Add --yes.")
            return False
        try:
            return click.confirm("Go ahead?", default=False, err=True)
        except click.Abort:
            raise KeyboardInterrupt from None

    def progress(self, event: Event) -> None:
        if self.quiet:
            return
        if event.kind == "download" or event.is_status:
            self._show_activity(event)
        elif event.kind == "step":
            self.line(event.label, event.message)
        elif event.kind == "notice":
            self.note(event.message)
        elif self.verbosity:
            self.line("", event.message)

    def _show_activity(self, event: Event) -> None:
        if not self._activity:
            is_watched = win32.is_terminal(sys.stderr) and "CI" not in os.environ and os.environ.get("TERM") != "dumb"
            if is_watched and self.verbosity < 2:  # debugging lines would tear it
                self._activity = Spinner()
            else:
                self._activity = Lines(lambda line: self._stderr_line("", line))
        self._activity.update(event)

    def close(self) -> None:
        """Takes the moving line away."""
        if self._activity:
            self._activity.close()
            self._activity = None

    def findings(self, findings: Iterable[Finding]) -> None:
        self.close()
        fixes = []
        for finding in findings:
            if self.as_json or (self.quiet and finding.severity != "error"):
                continue
            if finding.code in _ASKING_NOTHING and not self.verbosity:
                continue
            self.line(finding.severity.title(), f"{finding.message} [{finding.code}]", _COLOURS[finding.severity])
            if finding.evidence:
                self.line("", finding.evidence)
            if finding.fix:
                self.line("  Fix", finding.fix)
                fixes.append(finding.fix)
        self._say_how_to_start_us(fixes)

    def _say_how_to_start_us(self, fixes: Iterable[str]) -> None:
        """For whoever is about to paste a command, in a venv that is not activated or beside a portable Python."""
        names_us = any(
            re.search(r"gpu-setup (install|verify|doctor|undo|export|download|cache)\b", fix) for fix in fixes
        )
        if names_us and win32.is_terminal(sys.stderr) and not shutil.which("gpu-setup"):
            start = text.command(launch.words())
            self.note(f"gpu-setup is not on PATH. In its place, type: {start}")

    def result(self, **fields: object) -> None:
        self.close()
        if self.as_json:
            result = json.dumps(plain({"schema": SCHEMA, **fields}), indent=2)
            _echo(result, err=False, is_essential=not self.has_installed)

    def failure(self, error: GpuSetupError) -> None:
        self._stderr_line("Error", error.message, "red")
        if error.evidence:
            self._stderr_line("", error.evidence)
        if error.fix:
            self._stderr_line("  Next", error.fix)
            self._say_how_to_start_us([error.fix])
        self.result(error={"code": error.code, "message": error.message, "fix": error.fix, "evidence": error.evidence})

    def interrupted(self) -> None:
        self.close()
        self._stderr_line("Stopped", self.if_interrupted, "yellow")
        message, fix = f"Interrupted. {self.if_interrupted}", "Run the command again to carry on."
        self.result(error={"code": "interrupted", "message": message, "fix": fix, "evidence": ""})
