import sys
from typing import Any

import click

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output
from gpu_setup.errors import UsageError


def _agreed(output: Output, steps: list[str], yes: bool) -> bool:
    for step in steps:
        output.line("Will do", step)
    if yes:
        return True
    if sys.stdin and sys.stdin.isatty():
        return click.confirm("Go ahead?", default=False, err=True)
    output.line("Note", "Nothing was changed: there is no terminal to ask on. Add --yes.", "yellow", err=True)
    return False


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
def command(output: Output, fix: bool, yes: bool, strict: bool, report: bool, **values: Any) -> int:
    """Say why the GPU is not used, and how to fix it."""
    options = flags.options_from(values)
    from gpu_setup.workflows.examine import diagnose, fixes, repair

    if fix and options.machine and not options.python:
        raise UsageError("usage", "--fix cannot reach the machine in a machine file.", "Run it there, or add --python.")
    output.keep_stdout_clear |= report
    found = diagnose(options, output.progress)
    applied: list[str] = []
    if not report:
        output.findings(found.findings)
    if fix and (steps := fixes(found.findings)) and _agreed(output, steps, yes):
        repair(found.findings, options, output.progress)
        applied, found = steps, diagnose(options, output.progress)
        output.findings(() if report else found.findings)
    warned = any(finding.severity == "warning" for finding in found.findings)
    if report and not output.as_json:
        click.echo(found.report(), nl=False)
    elif found.ok and not (warned or output.quiet):
        output.line("Result", "no problems found" + (f" with torch {found.torch}" if found.torch else ""), "green")
    output.result(
        ok=found.ok,
        environment=found.environment,
        torch=found.torch,
        findings=found.findings,
        verification=found.verification,
        fixed=applied,
        **({"report": found.report()} if report else {}),
    )
    return int(not found.ok or (strict and warned))
