"""pip's configuration files, read as pip reads them."""

import configparser
import locale
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from gpu_setup.environment import old_pin
from gpu_setup.environment.old_pin import PIP_FILE
from gpu_setup.index.sources import Setting
from gpu_setup.model.errors import InputError
from gpu_setup.system import files


def is_on(value: str | None) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on", "y", "t")


def folders(variables: Mapping[str, str]) -> tuple[list[Path], list[Path]]:
    """The system's and the user's, weakest first."""
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return [Path(variables.get("PROGRAMDATA", r"C:\ProgramData"))], [home, Path(variables.get("APPDATA", home))]
    system = [Path(folder) for folder in (variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    user = [Path(variables.get("XDG_CONFIG_HOME") or home / ".config")]
    if sys.platform == "darwin":
        return [*system, Path("/Library/Application Support")], [*user, home / "Library/Application Support"]
    return system, user


def _read(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(strict=False)
    try:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            content = files.read_text(path, "config", locale.getpreferredencoding(False))  # as pip writes it
            parser.read_string(old_pin.removed_from(content), str(path))
    except configparser.Error as error:
        line = getattr(error, "lineno", None)
        message = f"pip's settings in {path} are malformed{f' at line {line}' if line else ''}."
        raise InputError("config-invalid", message, "Correct the file; `pip config debug` shows it.") from None
    return parser


def _files(prefix: Path | None, variables: Mapping[str, str]) -> list[Path]:
    """Weakest first."""
    named = variables.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    system, user = folders(variables)
    paths = [*(folder / "pip" / PIP_FILE for folder in system), Path("/etc/pip.conf")]
    if not (named and os.path.exists(named)):
        paths += [Path(os.path.expanduser("~/.pip"), PIP_FILE), *(folder / "pip" / PIP_FILE for folder in user)]
    if prefix:
        paths.append(prefix / PIP_FILE)
    if named:
        paths.append(Path(named))
    return paths


def values(prefix: Path | None, variables: Mapping[str, str]) -> dict[str, tuple[str, Setting]]:
    """What `pip install` would be configured with: [install] beats [global], and variables beat both."""
    parsers = {path: _read(path) for path in _files(prefix, variables)}
    found = []
    for section in ("global", "install"):
        for path, parser in parsers.items():
            for key, value in parser.items(section) if parser.has_section(section) else ():
                way_out = f"take it out of that file, or set PIP_CONFIG_FILE={os.devnull} for one run"
                found.append((key, value, Setting(f"{key} in {path}", way_out)))
    for name, value in variables.items():
        if name.startswith("PIP_"):
            found.append((name.removeprefix("PIP_"), value, Setting(name)))
    return {
        key.lower().replace("_", "-").removeprefix("--"): (value, setting) for key, value, setting in found if value
    }
