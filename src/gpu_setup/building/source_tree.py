"""What a source package says of itself without being built."""

import ast
import contextlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpu_setup.building.switches import switches
from gpu_setup.system import files

_IMPORTS_TORCH = re.compile(
    r"""^\s*(import|from)\s+torch\b|(__import__|import_module)\(\s*["']torch\b|find_package\(\s*Torch\b""", re.M
)
_COMPILES = re.compile(r"\b(Cpp|CUDA|Sycl)Extension\b|find_package\(\s*Torch\b")
_COMPILES_FOR_GPU = re.compile(r"\bCUDAExtension\b|(LANGUAGES\b[^)]*|enable_language\(\s*)\bCUDA\b")


@dataclass(frozen=True)
class SourceTree:
    name: str = ""
    version: str = ""
    """Like `name`, empty where only building would tell."""
    requires: tuple[str, ...] = ()
    """As far as they are written down; the built wheel has the last word."""
    build_requires: tuple[str, ...] = ()
    uses_torch: bool = False
    """Whether building it imports torch, declared or not."""
    compiles: bool = False
    compiles_for_gpu: bool = False
    switches: tuple[str, ...] = ()
    """If there are any, it compiles only while one of these variables is set."""

    def under(self, variables: Mapping[str, str]) -> "SourceTree":
        is_off = self.switches and not any(name in variables for name in self.switches)
        return replace(self, compiles=False, compiles_for_gpu=False) if is_off else self


def _valid(lines: object) -> list[Requirement]:
    found = []
    for line in lines if isinstance(lines, list | tuple) else ():
        with contextlib.suppress(InvalidRequirement):
            found.append(Requirement(str(line)))
    return found


def _under(marker: str, lines: object) -> Iterator[str]:
    for requirement in _valid(lines):
        own, requirement.marker = requirement.marker, None
        conditions = [f"({condition})" for condition in (own, marker) if condition]
        yield f"{requirement} ; {' and '.join(conditions)}" if conditions else str(requirement)


def _of_project(project: dict[str, Any]) -> list[str]:
    lines = list(_under("", project.get("dependencies")))
    for extra, more in project.get("optional-dependencies", {}).items():
        lines += _under(f'extra == "{extra}"', more)
    return lines


def _of_egg_info(text: str) -> list[str]:
    """requires.txt has a section "[extra:marker]" for each condition."""
    lines: list[str] = []
    marker = ""
    for line in text.splitlines():
        if section := re.fullmatch(r"\[([^:]*):?(.*)\]", line.strip()):
            extra = f'extra == "{section[1]}"' if section[1] else ""
            marker = " and ".join(f"({condition})" for condition in (section[2], extra) if condition)
        else:
            lines += _under(marker, [line])
    return lines


def _setup_arguments(source: str) -> dict[str, object]:
    """Those of setup.py's call of setup() that are literals, or names bound to one."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return {}
    bound = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup")]
    arguments = {}
    for keyword in (keyword for call in calls for keyword in call.keywords):
        with contextlib.suppress(ValueError, TypeError):
            arguments[keyword.arg or ""] = ast.literal_eval(bound.get(ast.unparse(keyword.value), keyword.value))
    return arguments


def _version(*candidates: object) -> str:
    for candidate in candidates:
        with contextlib.suppress(InvalidVersion):
            return str(Version(str(candidate)))
    return ""


def _build_scripts(system: dict[str, Any]) -> list[str]:
    backend = str(system.get("build-backend", "")).partition(":")[0].replace(".", "/")
    own_backend = [posixpath.normpath(f"{folder}/{backend}.py") for folder in system.get("backend-path", ())]
    return ["setup.py", "CMakeLists.txt", "hatch_build.py", *own_backend]


def read(text_of: Callable[[str], str], names: Collection[str] = ()) -> SourceTree:
    """`text_of` gives a file's text, or "". Raises ValueError for a pyproject.toml that is malformed."""
    try:
        pyproject = files.parse_toml(text_of("pyproject.toml"))
        project, system = pyproject.get("project", {}), pyproject.get("build-system", {})
        scripts, of_project = "\n".join(map(text_of, _build_scripts(system))), _of_project(project)
    except (AttributeError, TypeError) as error:
        raise ValueError(error) from None
    info, setup = parse_email(text_of("PKG-INFO"))[0], _setup_arguments(text_of("setup.py"))
    egg_info = next((name for name in names if name.endswith(".egg-info/requires.txt")), "requires.txt")
    requires = (
        list(_under("", info.get("requires_dist")))
        or of_project
        or _of_egg_info(text_of(egg_info))
        or list(_under("", setup.get("install_requires")))
    )
    build_requires = [*_valid(system.get("requires")), *_valid(setup.get("setup_requires"))]
    declares_torch = any(requirement.name.lower() == "torch" for requirement in build_requires)
    return SourceTree(
        name=canonicalize_name(str(info.get("name") or project.get("name") or setup.get("name") or "")),
        version=_version(info.get("version"), project.get("version"), setup.get("version")),
        requires=tuple(requires),
        build_requires=tuple(map(str, build_requires)),
        uses_torch=declares_torch or bool(_IMPORTS_TORCH.search(scripts)),
        compiles=bool(_COMPILES.search(scripts)),
        compiles_for_gpu=bool(_COMPILES_FOR_GPU.search(scripts)),
        switches=switches(text_of("setup.py"), _COMPILES),
    )
