from typing import Any

import click

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output
from gpu_setup.model import Event


@click.command("undo")
@flags.option("-y", "--yes", help="Do not ask.")
@flags.option("--dry-run", help="Show the changes, and check that each package can be fetched again.")
@flags.option("--no-verify", help="Do not compute with the result.")
@flags.python
@flags.sources
@flags.reporting
def command(output: Output, *, yes: bool, dry_run: bool, **values: Any) -> int:
    """Go back to the last other set of packages that passed its check. Run it again to return."""
    options = flags.options_from(values, with_project=False)
    from gpu_setup.api.undo import undo

    said: set[Event] = set()

    def progress(event: Event) -> None:
        """The changes are shown before the question, and not again after it."""
        if event.kind == "download" or event.is_status or event not in said:
            output.progress(event)
        if event.kind != "download":
            said.add(event)

    result = undo(options, progress, dry_run=dry_run or not yes)
    if dry_run and not output.quiet:
        output.line("Dry run", "nothing was changed")
    elif not (dry_run or yes) and output.confirm():
        result = undo(options, progress)
    output.has_installed = result.changed
    output.findings(result.findings)
    output.result(**vars(result), dry_run=dry_run)
    return 0 if result.changed or dry_run else 1
