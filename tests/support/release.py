"""What a release promises, in a form that can be stored under tests/released and compared with today's."""

import inspect
import json
import re
import sys
from pathlib import Path

import click

import gpu_setup
from gpu_setup.cli.main import group
from support.venvs import cli_json

RELEASED = Path(__file__).parents[1] / "released"
PYTHON = f"3.{sys.version_info[1]}"
USERS_PIP_CONF = "# mine\n[install]\nno-compile = true\n"


def load(path):
    return json.loads(path.read_text("utf-8"))


def _parameters(function):
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
        default = "required" if parameter.default is parameter.empty else repr(parameter.default).partition("(")[0]
        described[parameter.name] = f"{place}, {default}"
    return described


def public_names():
    described = {}
    for name in gpu_setup.__all__:
        value = getattr(gpu_setup, name)
        if inspect.isfunction(value):
            described[name] = {"parameters": _parameters(value)}
        elif inspect.isclass(value) and name != "Progress":
            described[name] = {
                "parameters": _parameters(value),
                "bases": [base.__name__ for base in value.__mro__],
                "attributes": sorted(key for key in set(dir(value)) - set(dir(Exception)) if key[0] != "_"),
            }
        else:
            described[name] = {}
    return described


def commands(command=group):
    context = click.Context(command)
    described = {}
    for parameter in command.params:
        facts = [f"choice {choice}" for choice in getattr(parameter.type, "choices", ())]
        if isinstance(parameter, click.Argument):
            described[parameter.metavar or parameter.name] = [f"takes {parameter.nargs}", *facts]
            continue
        facts.append("switch" if parameter.is_flag or parameter.count else "takes a value")
        if parameter.envvar:
            facts.append(f"variable {parameter.envvar}")
        if parameter.multiple:
            facts.append("repeatable")
        described |= dict.fromkeys(parameter.opts, facts)
    if isinstance(command, click.Group):
        described |= {name: commands(command.get_command(context, name)) for name in command.list_commands(context)}
    return described


def _fields(value, path=""):
    if isinstance(value, dict):
        return {field for key, item in value.items() for field in _fields(item, f"{path}.{key}")} | {f"{path}: object"}
    if isinstance(value, list):
        return {field for item in value for field in _fields(item, f"{path}[]")} | {f"{path}: list"}
    return {f"{path}: {type(value).__name__}"}


def json_fields(venv, machine_file):
    """Each command's JSON fields with their types. A changed exit code fails here."""
    card, here = ["--gpu", "GTX 1070"], ["--python", venv]
    results = {
        "detect": cli_json("detect", "--machine", machine_file),
        "install --dry-run": cli_json("install", "--dry-run", "app", *card, *here),
        "download": cli_json("download", "fields-bundle", *card, *here),
        "export": cli_json("export", "requirements", *card, *here),
        "install": cli_json("install", "app", *card, *here, standin=True),
        "install, refused": cli_json("install", "torch==9", *card, *here, code=1),
        "verify": cli_json("verify", "--cpu", *here, standin=True),
        "verify, failing": cli_json("verify", "--gpu", "RTX 5090", "--driver", "400", *here, code=1),
        "doctor": cli_json("doctor", "--report", *card, *here, standin=True),
        "usage": cli_json("install", "--backend", "none", code=2),
        "cache dir": cli_json("cache", "dir"),
        "cache clear": cli_json("cache", "clear"),
        "completion": cli_json("completion", "zsh"),
    }
    return {command: sorted(_fields(result)) for command, result in results.items()}


def documented_codes():
    page = (Path(__file__).parents[2] / "docs/troubleshooting.md").read_text("utf-8")
    first_cells = re.findall(r"^\| (.*?) \|", page, re.M)
    return sorted({code for cell in first_cells for code in re.findall(r"`([a-z][\w-]*)`", cell)})


def lost(promised, offered, path=""):
    """Whatever `promised` holds and `offered` does not."""
    if isinstance(promised, dict):
        missing = [f"{path}/{key}" for key in promised if key not in offered]
        shared = [key for key in promised if key in offered]
        return missing + [entry for key in shared for entry in lost(promised[key], offered[key], f"{path}/{key}")]
    if isinstance(promised, list):
        return [f"{path}/{item}" for item in promised if all(lost(item, other) for other in offered)]
    return [] if promised == offered else [f"{path}: {promised} became {offered}"]


def _placeholders(root, index):
    return {
        "<ROOT URL>": root.as_uri(),
        "<ROOT>": str(root),
        "<INDEX>": index.url,
        "python<PYTHON>": f"python{PYTHON}",
        '"python": "<PYTHON>"': f'"python": "{PYTHON}"',
        '"==<PYTHON>.*"': f'"=={PYTHON}.*"',
    }


def pack(paths, root, index, into):
    """Stores files as one JSON object, byte for byte but for this machine's paths, port and Python version."""

    def general(text):
        for placeholder, value in _placeholders(root, index).items():
            text = text.replace(value, placeholder)
        return text

    files = {general(path.relative_to(root).as_posix()): general(path.read_bytes().decode("latin-1")) for path in paths}
    into.write_text(json.dumps(files, indent=1, sort_keys=True) + "\n")


def unpack(packed, root, index):
    def particular(text):
        for placeholder, value in _placeholders(root, index).items():
            text = text.replace(placeholder, value)
        return text

    for name, content in load(packed).items():
        path = root / particular(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(particular(content).encode("latin-1"))
