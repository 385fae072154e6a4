"""Everything that reaches the terminal passes through here, and is cleaned on the way."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from gpu_setup import text
from gpu_setup.errors import GpuSetupError
from gpu_setup.model import Event, Finding

if TYPE_CHECKING:
    from gpu_setup.cli.downloads import Downloads

SCHEMA = 1
_MARGIN = 9
_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def plain(value: object) -> object:
    """The value as JSON can hold it."""
    if isinstance(value, str):
        return text.clean(value)
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


class Output:
    def __init__(self, as_json: bool = False, verbose: bool = False, quiet: bool = False) -> None:
        self.as_json, self.verbose, self.quiet = as_json, verbose, quiet
        self.keep_stdout_clear = as_json
        """Whether stdout is for a result alone, so that the running account goes to stderr."""
        self._downloads: Downloads | None = None

    def line(self, label: str, message: str, colour: str | None = None, err: bool = False) -> None:
        self.close()
        body = text.clean(message).replace("\n", "\n" + " " * _MARGIN)
        head = f"{label:<{_MARGIN - 1}} "
        head = head if os.environ.get("NO_COLOR") else click.style(head, fg=colour, bold=True)
        click.echo(head + body, err=err or self.keep_stdout_clear)

    def progress(self, event: Event) -> None:
        if self.quiet:
            return
        if event.kind == "download":
            if not self._downloads:
                from gpu_setup.cli import downloads

                self._downloads = (
                    downloads.Bars() if sys.stderr.isatty() and "CI" not in os.environ else downloads.Lines()
                )
            self._downloads.update(event)
        elif event.kind == "step":
            self.line(event.label, event.message)
        elif event.kind == "notice":
            self.line("Note", event.message, "yellow", err=True)
        elif self.verbose:
            self.line("", event.message)
        elif event.message.startswith("Unpacking"):
            self.close()

    def close(self) -> None:
        """Ends the progress bars. Nothing of rich runs after this, when its files may be replaced."""
        if self._downloads:
            self._downloads.close()
            self._downloads = None

    def findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if not self.as_json and (finding.severity == "error" or not self.quiet):
                self.line(finding.severity.title(), f"{finding.message} [{finding.code}]", _COLOURS[finding.severity])
                self._details(finding.evidence, finding.fix, err=False)

    def _details(self, evidence: str, fix: str, err: bool) -> None:
        if evidence:
            self.line("", evidence, err=err)
        if fix:
            self.line("  Fix" if not err else "  Next", fix, err=err)

    def result(self, **fields: object) -> None:
        self.close()
        if self.as_json:
            click.echo(json.dumps(plain({"schema": SCHEMA, **fields}), indent=2))

    def failure(self, error: GpuSetupError) -> None:
        self.line("Error", error.message, "red", err=True)
        self._details(error.evidence, error.fix, err=True)
        self.result(error={"code": error.code, "message": error.message, "fix": error.fix, "evidence": error.evidence})
