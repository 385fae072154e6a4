"""The command group, and the one place where errors become messages and exit codes."""

import importlib
import os
import sys
from collections.abc import Sequence

import click

from gpu_setup import __version__
from gpu_setup.cli.output import Output
from gpu_setup.cli.suggestions import SuggestingGroup
from gpu_setup.model.errors import GpuSetupError, UsageError
from gpu_setup.model.fix import REPORT
from gpu_setup.system import interrupts, launch

_COMMANDS = ("install", "detect", "verify", "doctor", "undo", "download", "export", "cache", "completion")


_INTO_A_VENV = "gpu-setup installs into an environment: add --venv, or name one with --python."
_INSTEAD = {
    **dict.fromkeys(("--user", "--target", "-t", "--prefix", "--root", "--break-system-packages"), _INTO_A_VENV),
    "--force-reinstall": "--reinstall installs torch's build again. For another package, uninstall it first.",
    "--torch-backend": "Pass --backend, or nothing: the build is chosen for the GPU.",
    "--upgrade-package": "Pass -U and the package's name.",
    "--upgrade-strategy": "-U moves what is named, and its dependencies only where they must.",
    "--prerelease": "Pass --pre.",
    **dict.fromkeys(("-I", "--ignore-installed"), "Uninstall the package first, or use a new --venv."),
    "--cache-dir": "Set GPU_SETUP_CACHE_DIR, and UV_CACHE_DIR for the packages beside torch.",
    "--compile-bytecode": "Set UV_COMPILE_BYTECODE=1 instead.",
    "--index-strategy": "Set UV_INDEX_STRATEGY instead.",
    **{f"--{name}": f"Set PIP_{name.upper()} instead." for name in ("timeout", "proxy", "cert")},
}
"""What to do in place of an option of pip's or uv's."""


class _LazyGroup(SuggestingGroup):
    """Imports a command only when it runs, so that `detect` does not pay for the installer."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"gpu_setup.cli.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="gpu-setup")
def group() -> None:
    """Finds your GPU, installs the PyTorch build that runs on it, and proves that it computes."""


def _invoke(arguments: list[str]) -> int:
    if not arguments and "_GPU_SETUP_COMPLETE" not in os.environ:
        click.echo(group.get_help(click.Context(group, info_name="gpu-setup")), err=True)
        return 2
    try:
        return int(group.main(arguments, "gpu-setup", standalone_mode=False, windows_expand_args=False) or 0)
    except click.UsageError as error:
        fix = f"See `{error.ctx.command_path if error.ctx else 'gpu-setup'} --help`."
        if isinstance(error, click.NoSuchOption) and error.option_name in _INSTEAD:
            raise UsageError("usage", f"gpu-setup has no {error.option_name}.", _INSTEAD[error.option_name]) from None
        raise UsageError("usage", error.format_message(), fix) from None
    except click.Abort:
        raise KeyboardInterrupt from None


def run(arguments: Sequence[str], *, is_module: bool) -> int:
    launch.is_command = not is_module
    # Redirected on Windows, a stream has the ANSI code page, in which a path may not be spelled.
    encoding = "utf-8" if os.name == "nt" and "PYTHONIOENCODING" not in os.environ else None
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding=encoding, errors="replace")
    interrupts.stop_at_first()
    ours = arguments[: arguments.index("--")] if "--" in arguments else arguments
    as_json = "--json" in ours or os.environ.get("GPU_SETUP_JSON", "").lower() in ("1", "true", "yes", "on")
    try:
        code = _invoke(list(arguments))
        interrupts.ignore()
        return code
    except GpuSetupError as error:
        Output(as_json=as_json).failure(error)
        return error.exit_code
    except KeyboardInterrupt:  # before a command has begun
        interrupts.ignore()
        Output(as_json=as_json).interrupted()
        return interrupts.EXIT_CODE
    except ImportError:
        raise  # __main__ may be able to cure it
    except Exception as error:
        import traceback

        evidence = "".join(traceback.format_exception(error)[-3:])
        Output(as_json=as_json).failure(GpuSetupError("internal", f"gpu-setup has a bug: {error!r}.", REPORT, evidence))
        return 1
