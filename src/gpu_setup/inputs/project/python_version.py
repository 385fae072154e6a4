"""What a project's files say of its Python."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpu_setup import text
from gpu_setup.environment import pythons
from gpu_setup.inputs import conda
from gpu_setup.inputs.project.layout import Project
from gpu_setup.inputs.requirement_line import Origin
from gpu_setup.model import Python
from gpu_setup.model.errors import TargetError
from gpu_setup.system import files

_REQUIRED = {
    "setup.py": r"""python_requires\s*=\s*["']([^"']+)""",
    "setup.cfg": r"(?m)^python_requires\s*=\s*(\S.*)",
    "uv.lock": r'(?m)\A(?:.*\n){0,5}?requires-python = "(.+)"',
    "pylock.toml": r"""(?m)\A(?:(?!\[).*\n){0,20}?requires-python = ["'](.+)["']""",
}


@dataclass(frozen=True)
class PythonWish:
    allowed: SpecifierSet
    origin: Origin
    is_binding: bool
    """False for the version that its authors happen to use."""

    def __str__(self) -> str:
        return f"Python {str(self.allowed).removeprefix('==').removesuffix('.*')} ({self.origin})"


def _found_in(path: Path, pattern: str) -> tuple[str, Origin] | None:
    if not os.path.isfile(path):
        return None
    content = files.read_or_empty(path) if path.suffix == ".py" else files.read_text(path, "requirements")
    found = re.search(pattern, content)
    return (found[1], Origin(str(path), content.count("\n", 0, found.start(1)) + 1)) if found else None


def wishes(project: Project, given: list[Path]) -> list[PythonWish]:
    """`given` are the files named with -r."""
    binding, used = [], {path.name for path in project.used} | ({"setup.cfg"} if project.is_package else set())
    if own := project.pyproject:
        binding.append((str(own.table("project").get("requires-python", "")), own.origin_of("(requires-)?python")))
    binding += filter(None, (_found_in(project.root / name, _REQUIRED[name]) for name in _REQUIRED if name in used))
    usual = [conda.python_of(path) for path in (*project.files, *given) if conda.is_environment_file(path)]
    if stated := _found_in(project.root / ".python-version", rf"(?m)^[^#\d\n]*({pythons.VERSION.pattern})"):
        usual.insert(0, ("==" + ".".join(stated[0].rstrip("t").split(".")[:2]) + ".*", stated[1]))
    found = []
    for is_binding, statements in ((True, binding), (False, list(filter(None, usual)))):
        for allowed, origin in statements:
            with contextlib.suppress(InvalidSpecifier):
                found += [PythonWish(SpecifierSet(allowed), origin, is_binding)] if allowed else []
    return found


def check(project: Project, python: Python) -> None:
    for wish in wishes(project, []):
        if wish.is_binding and not wish.allowed.contains(python.version, prereleases=True):
            message = f"The project needs {wish}, and this environment has {python.version}."
            fix = "Let gpu-setup make one with the right Python, in a folder that is not there yet: "
            fix += text.command(["gpu-setup", "install", "--venv", "DIR", "--project", str(project.root)])
            raise TargetError("python-unsupported", message, fix)
