"""Poetry's own tables, as the standard ones that they stand for."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpu_setup.binaries.metadata import with_extras
from gpu_setup.inputs.pyproject import Pyproject
from gpu_setup.model.errors import InputError
from gpu_setup.text import numbers

_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=|[<>=]|)\s*v?(\d[\w.*+!]*)")


def _clauses(constraint: str) -> Iterator[str]:
    for operator, version in _CLAUSE.findall(constraint):
        release = numbers(version)[:3]
        if operator in ("^", "~"):
            first_not_zero = next((place for place, part in enumerate(release) if part), len(release) - 1)
            place = first_not_zero if operator == "^" else min(1, len(release) - 1)
            yield f">={version}"
            yield "<" + ".".join(map(str, (*release[:place], release[place] + 1)))
        else:
            yield f"{'==' if operator in ('', '=') else operator}{version}"


def specifier(constraint: str) -> str:
    """The standard form has no "or", so alternatives become the range that holds them all."""
    first, *others = (list(_clauses(part)) for part in re.split(r"\|\|?", constraint))
    if not others:
        return ",".join(first)
    floors = [">=" + clause.lstrip(">=~").removesuffix(".*") for clause in first if clause[0] in ">=~"]
    return ",".join([*floors, *(clause for clause in others[-1] if clause[0] == "<")])


def _conditions(entry: Mapping[str, Any]) -> Iterator[str]:
    for clause in filter(None, specifier(entry.get("python", "")).split(",")):
        version = clause.lstrip("<>=!~")
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        yield f'{variable} {clause.removesuffix(version)} "{version}"'
    if platform := entry.get("platform"):
        yield f'sys_platform {"!=" if platform.startswith("!=") else "=="} "{platform.lstrip("!= ")}"'
    if "markers" in entry:
        yield f"({entry['markers']})"


def _requirement(name: str, entry: Mapping[str, Any], folder: Path) -> str:
    address: str | None
    if "git" in entry:
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        address = git_address(entry["git"], revision, entry.get("subdirectory"))
    else:
        address = (folder / entry["path"]).resolve().as_uri() if "path" in entry else entry.get("url")
    line = with_extras(name, entry.get("extras", ()))
    line += f" @ {address}" if address else specifier(entry.get("version", ""))
    marker = " and ".join(_conditions(entry))
    return f"{line} ; {marker}" if marker else line


def git_address(url: str, revision: str | None, subfolder: str | None) -> str:
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    return f"git+{url}" + (f"@{revision}" if revision else "") + (f"#subdirectory={subfolder}" if subfolder else "")


def _entries(table: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for name, given in table.items():
        for entry in given if isinstance(given, list) else [given]:
            if name != "python":
                yield name, {"version": entry} if isinstance(entry, str) else entry


def _standard(content: Mapping[str, Any], own: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    entries = list(_entries(own.get("dependencies", {})))

    def of_extra(names: list[str]) -> list[str]:
        wanted = set(map(canonicalize_name, names))
        return [_requirement(name, entry, folder) for name, entry in entries if canonicalize_name(name) in wanted]

    project = {
        "name": own.get("name", ""),
        "requires-python": specifier(own.get("dependencies", {}).get("python", "")),
        "dependencies": [_requirement(name, entry, folder) for name, entry in entries if not entry.get("optional")],
        "optional-dependencies": {extra: of_extra(names) for extra, names in own.get("extras", {}).items()},
    }
    tables = {"dev": own["dev-dependencies"]} if "dev-dependencies" in own else {}
    tables |= {name: group.get("dependencies", {}) for name, group in own.get("group", {}).items()}
    groups = {name: [_requirement(*entry, folder) for entry in _entries(table)] for name, table in tables.items()}
    return {
        **content,
        "project": project | dict(content.get("project", {})) | {"dynamic": []},
        "dependency-groups": groups | dict(content.get("dependency-groups", {})),
    }


def in_standard_form(pyproject: Pyproject) -> Pyproject:
    own = pyproject.table("tool", "poetry")
    try:
        return Pyproject(pyproject.path, _standard(pyproject.content, own, pyproject.path.parent)) if own else pyproject
    except (AttributeError, KeyError, TypeError, ValueError, IndexError):
        message = f"[tool.poetry] in {pyproject.path} is malformed."
        raise InputError("requirements-invalid", message, "Correct it; `poetry check` says what is wrong.") from None
