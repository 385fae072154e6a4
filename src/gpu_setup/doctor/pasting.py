"""A cure must, when pasted, mean the environment that was examined, and the target too unless it names one."""

import os
from dataclasses import replace

from gpu_setup.inputs.options import Options
from gpu_setup.model import Finding
from gpu_setup.model.fix import Command, Fix

_TARGET_FLAGS = frozenset(("--cpu", "--gpu", "--backend", "--machine"))


def _environment_flags(subcommand: str, options: Options) -> list[str]:
    flags = ["--python", os.fspath(options.python)] if options.python else []
    if options.venv is None or options.python == options.venv:
        return [*flags, "--system"] if options.system else flags
    if subcommand == "install":  # the venv is still to be made, from that Python
        return [*flags, "--venv", os.fspath(options.venv)]
    return ["--python", os.fspath(options.venv)] if os.path.isdir(options.venv) else flags


def _with_flags(command: Command, options: Options) -> Command:
    subcommand, *arguments = command
    names_target = subcommand == "undo" or not _TARGET_FLAGS.isdisjoint(arguments)  # undo's is in its record
    flags = [*_environment_flags(subcommand, options), *([] if names_target else options.target_flags)]
    return (subcommand, *flags, *arguments)


def completed(fix: str, options: Options) -> str:
    """The finished words."""
    return str(Fix(*(part if isinstance(part, str) else _with_flags(part, options) for part in Fix(fix).parts)))


def with_flags(finding: Finding, options: Options) -> Finding:
    return replace(finding, fix=completed(finding.fix, options))
