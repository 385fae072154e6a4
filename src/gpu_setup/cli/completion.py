import click
from click import shell_completion

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output

_SHELLS = {
    "bash": shell_completion.BashComplete,
    "zsh": shell_completion.ZshComplete,
    "fish": shell_completion.FishComplete,
}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@flags.reporting
def command(output: Output, shell: str) -> None:
    """Print a shell's completion script.

    For bash: eval "$(gpu-setup completion bash)"
    """
    script = _SHELLS[shell](
        click.get_current_context().find_root().command, {}, "gpu-setup", "_GPU_SETUP_COMPLETE"
    ).source()
    if not output.as_json:
        click.echo(script)
    output.result(script=script)
