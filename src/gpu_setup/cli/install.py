import os
import re
from typing import Any

import click

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output

_NO_FOLDER = r"[<>=\[]|://|^\.$|\.(txt|toml|whl)$"


def _with_venv_settled(values: dict[str, Any], output: Output) -> dict[str, Any]:
    """--venv takes the next word, which in `--venv torchvision` is meant as a package."""
    from gpu_setup.catalog import stack
    from gpu_setup.catalog.packages import IMPORTED_WITH_TORCH

    word = values["venv"]
    is_package = word in ("torch", *IMPORTED_WITH_TORCH) or stack.is_known(word) or re.search(_NO_FOLDER, word)
    if os.path.exists(os.path.join(word, "pyvenv.cfg")):
        return values
    if is_package or any(os.path.exists(os.path.join(word, name)) for name in ("pyproject.toml", "setup.py")):
        return values | {"venv": ".venv", "packages": (word, *values["packages"])}
    if re.fullmatch(r"\w[\w-]*", word) and "env" not in word.lower():
        output.note(f"{word} is taken as the venv's folder. If it is a package, put it before --venv.")
    return values


@click.command("install")
@flags.option(
    "--project",
    metavar="[DIR]",
    is_flag=False,
    flag_value=".",
    help="Install what the project in DIR, or here, needs, into its .venv.",
)
@flags.request
@flags.target
@flags.python
@flags.option(
    "--venv",
    metavar="[DIR]",
    is_flag=False,
    flag_value=".venv",
    help="Make .venv, or DIR, if it is not there, and use it.",
)
@flags.elsewhere
@flags.sources
@flags.option("--dry-run", help="Say what would be done. With --offline, answer from the catalog alone.")
@flags.option("-U", "--upgrade", help="Move the packages named to the newest that fit; torch, if none is named.")
@flags.option("--reinstall", help="Install torch again although it looks right.")
@flags.option(
    "--toolkit", help="Keep a CUDA or ROCm compiler in the environment, for packages that compile at run time."
)
@flags.option(
    "--import",
    "imports",
    metavar="MODULE[:NAME]",
    many=True,
    help="Something that must import. Its package moves to the nearest release that has it.",
)
@flags.option("--no-verify", help="Do not compute with the result.")
@flags.option("--require-gpu", help="Fail unless torch ends up on a GPU of this machine.")
@flags.option("--no-pin", help="Let a later `pip install` swap torch; lifts an earlier pin.")
@flags.option("--strict", help="Refuse when a package cannot work here, instead of installing it with a warning.")
@flags.without_effect
@flags.reporting
def command(output: Output, *, dry_run: bool, **values: Any) -> int:
    """Choose, install and verify torch. With no argument: torch, and NumPy with a first one."""
    options = flags.options_from(_with_venv_settled(values, output) if values["venv"] else values)
    if dry_run:
        from gpu_setup.api.plan import plan

        found = plan(options, output.progress)
        output.findings(found.findings)
        if not output.quiet:
            output.line("Dry run", "nothing was changed, and no import was tried")
        output.result(**vars(found), changed=False, dry_run=True, removed=[], verification=None)
        return found.exit_code
    from gpu_setup.api.install import install

    output.if_interrupted = "The environment was not changed."
    if not options.no_cache:
        output.if_interrupted += " Downloads are kept, so the same command carries on."
    result = install(options, output.progress)
    output.has_installed = True
    output.findings(result.findings)
    fields = vars(result.plan) | {"findings": result.findings, "exit_code": result.exit_code}
    output.result(
        **fields, changed=result.changed, dry_run=False, removed=result.removed, verification=result.verification
    )
    return result.exit_code
