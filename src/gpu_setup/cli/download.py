from typing import Any

import click

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output


@click.command("download")
@click.argument("directory", metavar="DIR", shell_complete=click.Path(file_okay=False).shell_complete)
@flags.request
@flags.target
@flags.python
@flags.elsewhere
@flags.sources
@flags.reporting
def command(output: Output, directory: str, **values: Any) -> None:
    """Fetch every wheel for an offline install into DIR."""
    options = flags.options_from(values)
    from gpu_setup.api.download import download

    output.if_interrupted = f"The bundle in {directory} is not finished. No environment was changed."
    found = download(directory, options, output.progress)
    output.findings(found.plan.findings)
    output.result(
        **vars(found.plan), directory=found.directory, files=found.files, install_command=found.install_command
    )
