"""A project's pyproject.toml: its [tool.gpu-setup] table, and the torch extras of a uv project."""

import contextlib
import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from gpu_setup.model.errors import InputError
from gpu_setup.system import files

FORMAT = 1
_KEYS: dict[str, type] = {
    "format": int,
    "packages": list,
    "requirements": list,
    "constraints": list,
    "mirror": str,
    "find-links": list,
    "installer": str,
    "channel": str,
    "no-pin": bool,
}
_PATHS = ("requirements", "constraints", "find-links")
_SHAPES = {int: "a number", list: "a list of strings", str: "a string", bool: "true or false"}


def of_folder(folder: str | os.PathLike[str]) -> Path | None:
    path = Path(folder, "pyproject.toml").expanduser()
    return path if os.path.isfile(path) else None


def find_from_here() -> Path | None:
    start = Path.cwd()
    paths = (folder / "pyproject.toml" for folder in (start, *start.parents))
    return next((path for path in paths if os.path.isfile(path)), None)


def _table(path: Path | None, mention: str, *keys: str) -> Any:
    """A table of the file; one that never mentions it is not even parsed."""
    if not path or not files.mentions(path, mention):
        return {}
    value: Any = files.read_toml(path)
    for key in keys:
        value = value.get(key, {}) if isinstance(value, dict) else {}
    return value


def _invalid(path: Path, problem: str, fix: str) -> InputError:
    return InputError("config-invalid", f"[tool.gpu-setup] in {path} {problem}.", fix)


def _checked_value(path: Path, key: str, value: object) -> object:
    if key == "wheels-from":
        fix = "Remove it. Whoever trusts that publisher passes --wheels-from, or sets GPU_SETUP_WHEELS_FROM."
        raise _invalid(path, "has 'wheels-from', which no project can decide for its users", fix)
    if key not in _KEYS:
        near = difflib.get_close_matches(key, _KEYS, n=1)
        fix = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(_KEYS)}; the GPU is each machine's own."
        raise _invalid(path, f"has an unknown key, {key!r}", fix)
    if _KEYS[key] is list and isinstance(value, str):
        value = [value]
    items = value if isinstance(value, list) else []
    if type(value) is not _KEYS[key] or not all(isinstance(item, str) for item in items):
        raise _invalid(path, f"has a wrong value for {key!r}", f"Make it {_SHAPES[_KEYS[key]]}.")
    if key in _PATHS:
        return [item if "://" in item else str(path.parent / item) for item in items]
    return value


def read(path: Path | None) -> dict[str, Any]:
    """The checked table, with paths made relative to the file and not to the working folder."""
    if path is None:
        return {}
    if _table(path, "gpu_setup", "tool", "gpu_setup"):
        raise _invalid(path, "is spelled with an underscore", "Rename the table to [tool.gpu-setup].")
    table = _table(path, "gpu-setup", "tool", "gpu-setup")
    if not isinstance(table, dict):
        raise _invalid(path, "is not a table", "Write it as a [tool.gpu-setup] section.")
    if isinstance(table.get("format"), int) and table["format"] > FORMAT:
        raise _invalid(path, "is in a newer format", "Upgrade gpu-setup.")
    return {key: _checked_value(path, key, value) for key, value in table.items()}


def is_uv_project(path: Path | None) -> bool:
    return bool(path and ((path.parent / "uv.lock").exists() or "uv" in _table(path, "tool.uv", "tool")))


def _torch_pins(lines: object) -> Iterator[Requirement]:
    for line in lines if isinstance(lines, list) else ():
        with contextlib.suppress(InvalidRequirement):
            if (requirement := Requirement(str(line))).name == "torch" and str(requirement.specifier).startswith("=="):
                yield requirement


def torch_extras(path: Path | None) -> dict[str, list[Requirement]]:
    """Each optional-dependency group that pins torch, with those pins."""
    groups = _table(path, "optional-dependencies", "project", "optional-dependencies")
    found = {name: list(_torch_pins(lines)) for name, lines in groups.items()} if isinstance(groups, dict) else {}
    return {name: pins for name, pins in found.items() if pins}
