import sys
from typing import TYPE_CHECKING, Any

import click

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output
from gpu_setup.model.errors import UsageError
from gpu_setup.system import interrupts, win32

if TYPE_CHECKING:
    from gpu_setup.api.diagnose import Diagnosis


def _confirm(output: Output) -> bool:
    if win32.is_terminal(sys.stdin):
        try:
            return click.confirm("Go ahead?", default=False, err=True)
        except click.Abort:
            raise KeyboardInterrupt from None
    output.note("Nothing was changed: there is no terminal to ask on. Add --yes.")
    return False


def _has_warning(found: "Diagnosis") -> bool:
    return any(finding.severity == "warning" for finding in found.findings)


def _show_all_clear(output: Output, found: "Diagnosis") -> None:
    if found.ok and not _has_warning(found) and not output.quiet:
        subject = f" with torch {found.torch}" if found.torch else ""
        output.line("Result", f"no problems found{subject}", "green")


@click.command("doctor")
@flags.option("--fix", help="Apply the fixes that lie inside the environment, then check again.")
@flags.option("-y", "--yes", help="With --fix: do not ask.")
@flags.option("--strict", help="Fail on warnings too.")
@flags.option("--report", help="Print Markdown for a bug report, without personal details.")
@flags.option("--no-verify", help="Read files only; do not import torch.")
@flags.target
@flags.python
@flags.sources
@flags.reporting
def command(output: Output, *, fix: bool, yes: bool, strict: bool, report: bool, **values: Any) -> int:
    """Say why the GPU is not used, and how to fix it."""
    options = flags.options_from(values)
    from gpu_setup.api.diagnose import diagnose
    from gpu_setup.api.repair import fixes, repair, within_record
    from gpu_setup.doctor import pasting

    def examine() -> "Diagnosis":
        found = diagnose(options, output.progress)
        output.close()
        if not report:
            output.findings(found.findings)
        return found

    if fix and options.machine and not options.python:
        raise UsageError("usage", "--fix cannot reach the machine in a machine file.", "Run it there, or add --python.")
    output.keep_stdout_clear |= report
    found = examine()

    for_repair = within_record(options, flags.options_from(values, with_project=False)) if fix else options
    steps = fixes(found.findings, for_repair) if fix else []
    for step in steps:
        output.line("Will do", pasting.completed(step, options))
    applied = []
    if steps and (yes or _confirm(output)):
        repair(found.findings, for_repair, output.progress)
        output.if_interrupted = "The fixes were applied, but not checked again."
        interrupts.stop_at_first()
        applied, found = steps, examine()

    if report and not output.as_json:
        click.echo(found.report(), nl=False)
    else:
        _show_all_clear(output, found)
    output.result(
        ok=found.ok,
        environment=found.environment,
        torch=found.torch,
        findings=found.findings,
        verification=found.verification,
        fixed=applied,
        **({"report": found.report()} if report else {}),
    )
    return 1 if not found.ok or (strict and _has_warning(found)) else 0
