import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output
from gpu_setup.model.errors import UsageError
from gpu_setup.system import interrupts, win32

if TYPE_CHECKING:
    from gpu_setup.api.diagnose import Diagnosis
    from gpu_setup.inputs.options import Options


def _has_warning(found: "Diagnosis") -> bool:
    return any(finding.severity == "warning" for finding in found.findings)


def _show_all_clear(output: Output, found: "Diagnosis") -> None:
    if found.ok and not _has_warning(found) and not output.quiet:
        subject = f" with torch {found.torch}" if found.torch else ""
        output.line("Result", f"no problems found{subject}", "green")


def _read_log(output: Output, path: str) -> str:
    from gpu_setup.logs import reading

    if path != "-":
        return reading.read_file(Path(path))
    if win32.is_terminal(sys.stdin):
        output.note(f"Paste the error, and then press {'Ctrl-Z and Enter' if sys.platform == 'win32' else 'Ctrl-D'}.")
    return reading.read_stream(sys.stdin.buffer, "Standard input")


def _log_of_run(output: Output, argv: tuple[str, ...], options: "Options") -> str | None:
    """None if it succeeds."""
    from gpu_setup.environment.interpreter import find_environment_or_own
    from gpu_setup.logs.running import run

    find_environment_or_own(options.python, system=options.system)  # a mistake here must not cost a long run
    output.if_interrupted = "The command was interrupted, so there is nothing to explain."
    log, ending = run(argv, keep_stdout_clear=output.keep_stdout_clear)
    output.if_interrupted = "Nothing was changed."
    if not output.quiet:
        output.line("Ended", ending)
    return log


def _log_to_explain(output: Output, argv: tuple[str, ...], error: str | None, options: "Options") -> str | None:
    if argv:
        return _log_of_run(output, argv, options)
    return None if error is None else _read_log(output, error)


def _check_usage(options: "Options", argv: tuple[str, ...], error: str | None, *, fix: bool, dry_run: bool) -> None:
    if fix and options.machine and not options.python:
        raise UsageError("usage", "--fix cannot reach the machine in a machine file.", "Run it there, or add --python.")
    if dry_run and not fix:
        raise UsageError("usage", "--dry-run shows what --fix would do.", "Add --fix, or leave it out.")
    if argv and error is not None:
        raise UsageError("usage", "--error and a command each give an error to explain.", "Give one.")


def _show_repair(output: Output, found: "Diagnosis", options: "Options") -> None:
    from gpu_setup.api.repair import plan_repair

    if plan := plan_repair(found.findings, options, output.progress):
        output.findings(plan.findings)
    if not output.quiet:
        output.line("Dry run", "nothing was changed, and no cure of an import was looked for")


@click.command("doctor")
@click.argument("argv", metavar="[-- COMMAND...]", nargs=-1)
@flags.option("--error", metavar="FILE", help="Explain the error in this log, or with - one that you paste.")
@flags.option("--fix", help="Apply the fixes that lie inside the environment, then check again.")
@flags.option("--dry-run", help="With --fix: show what it would change.")
@flags.option("-y", "--yes", help="With --fix: do not ask.")
@flags.option("--strict", help="Fail on warnings too.")
@flags.option("--report", help="Print Markdown for a bug report, without personal details.")
@flags.option("--no-verify", help="Read files only; do not import torch.")
@flags.target
@flags.python
@flags.sources
@flags.reporting
def command(
    output: Output,
    *,
    argv: tuple[str, ...],
    error: str | None,
    fix: bool,
    dry_run: bool,
    yes: bool,
    strict: bool,
    report: bool,
    **values: Any,
) -> int:
    """Say why the GPU is not used or a program fails, and how to fix it. A COMMAND is run once, and explained."""
    options = flags.options_from(values)
    from gpu_setup.api.diagnose import diagnose, explain
    from gpu_setup.api.repair import fixes, repair, within_record
    from gpu_setup.doctor import pasting

    def examine(log: str | None = None) -> "Diagnosis":
        found = (
            diagnose(options, output.progress) if log is None else explain(log, options, output.progress, command=argv)
        )
        output.close()
        if not report:
            output.findings(found.findings)
        return found

    _check_usage(options, argv, error, fix=fix, dry_run=dry_run)
    output.keep_stdout_clear |= report
    log = _log_to_explain(output, argv, error, options)
    found = examine(log)

    for_repair = within_record(options, flags.options_from(values, with_project=False)) if fix else options
    steps = fixes(found.findings, for_repair) if fix else []
    for step in steps:
        output.line("Will do", pasting.completed(step, options))
    applied = []
    if dry_run:
        _show_repair(output, found, for_repair)
    elif steps and (yes or output.confirm()):
        repair(found.findings, for_repair, output.progress)
        output.if_interrupted = "The fixes were applied, but not checked again."
        interrupts.stop_at_first()
        applied, found = steps, examine()

    if report and not output.as_json:
        click.echo(found.report(), nl=False)
    elif log is None:
        _show_all_clear(output, found)
    elif found.ok and not output.quiet:
        output.line("Result", "the fixes are applied. Run your program again", "green")
    output.result(
        ok=found.ok,
        environment=found.environment,
        torch=found.torch,
        findings=found.findings,
        verification=found.verification,
        fixed=applied,
        **({"would_fix": steps} if dry_run else {}),
        **({"report": found.report()} if report else {}),
    )
    return 1 if not found.ok or (strict and _has_warning(found)) else 0
