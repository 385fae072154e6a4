"""conda's files, as pip's requirements. A conda name counts only if data/conda.tsv knows its twin."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpu_setup import text
from gpu_setup.inputs.requirement_line import Origin
from gpu_setup.model import Finding
from gpu_setup.model.errors import InputError
from gpu_setup.model.fix import command
from gpu_setup.system import files
from gpu_setup.text.tables import table

if TYPE_CHECKING:
    import yaml

_LARGEST = 256 << 10
"""An export of a thousand packages is a quarter of this, and YAML is slow to read."""
_OF_EXPORT = "# This file may be used to create an environment using:"
_SPEC = re.compile(
    r"(?:[\w./:-]+::)?(?P<name>[\w.-]+)\s*"
    r"(?:(?P<version>[<>!~=\s]*[\d*][^\[]*?)(?:(?<=[\w*])[= ](?P<build>[\w.*+]+))?)?\s*"
    r"(?:\[(?:.*?version=.(?P<in_brackets>[^'\"]+))?.*\])?"
)
_NAMES_CUDA = ("pytorch-cuda", "cudatoolkit", "cuda-version", "cuda-toolkit", "cuda")
_OF_CONDA_OR_TORCH = re.compile(
    r"python|python-abi|pip|conda(-.*)?|anaconda|-.*|cpuonly|pytorch-mutex|magma-.*|cuda(-.*)?|cudatoolkit.*|pytorch-cuda"
    r"|cudnn|nccl|mkl(-.*)?|(open)?blas|intel-openmp|llvm-openmp|ca-certificates|openssl|tzdata"
)
"""What a venv and torch's build bring in their own way."""
_BUILT_BY_CONDA = re.compile(r"[/\\](croot|conda-bld|feedstock_root)[/\\]|_\d{10,13}[/\\]work\b")


@dataclass
class Translation:
    lines: list[tuple[str, Origin]] = field(default_factory=list)
    cuda: str | None = None
    """The flavour of torch that it names."""
    python: tuple[str, Origin] | None = None
    unknown: list[str] = field(default_factory=list)
    """Left out, although they may be Python packages."""
    of_system: list[str] = field(default_factory=list)
    """Left out, and shown by their build strings to be programs or libraries."""


def is_environment_file(path: Path) -> bool:
    """The second kind is what `conda list --export` writes."""
    return path.suffix.lower() in (".yml", ".yaml") or (os.path.isfile(path) and files.mentions(path, _OF_EXPORT))


def is_build_path(path: str) -> bool:
    """`pip freeze` in a conda environment writes the folder in which conda's machine built each package."""
    return bool(_BUILT_BY_CONDA.search(path))


def is_condas_own(name: str) -> bool:
    return bool(_OF_CONDA_OR_TORCH.fullmatch(name)) and name not in _twins()


@cache
def _twins() -> dict[str, str]:
    return {row["conda"]: row["name"] or row["conda"] for row in table("conda")}


def _specifier(version: str) -> str:
    """To conda, =1.2 means 1.2.*. Empty for a version that the default index could not have, such as 2023c."""
    clauses = []
    for operator, number in re.findall(r"([<>!~=]*)\s*(\d[^,\s]*)", "" if "|" in version else version):
        number, is_open = number.rstrip(".*"), number.endswith("*")
        if operator in ("", "=") or (operator in ("==", "!=") and is_open):
            operator, number = (
                operator if len(operator) > 1 else "==",
                number + ".*" * number.replace(".", "").isdecimal(),
            )
        clauses.append(operator + number)
    try:
        return str(SpecifierSet(",".join(clauses)))
    except InvalidSpecifier:
        return ""


def _invalid(origin: Origin, problem: str) -> InputError:
    return InputError("requirements-invalid", f"{origin}: {problem}.", "Correct the file.")


def _add_spec(spec: str, origin: Origin, into: Translation) -> None:
    found = _SPEC.fullmatch(spec.strip()) if len(spec) < 500 else None
    if found is None:
        raise _invalid(origin, f"{spec[:120]!r} is not a package of conda's")
    version = found["in_brackets"] or found["version"] or ""
    name, specifier, build = canonicalize_name(found["name"]), _specifier(version), found["build"] or ""
    numbers = text.numbers(specifier.lstrip("="))
    if cuda := re.search(r"cu(?:da)?(\d\d)\.?(\d)", build if name == "pytorch" else ""):
        into.cuda = f"cu{cuda[1]}{cuda[2]}"
    if name in _NAMES_CUDA and len(numbers) > 1:
        into.cuda = into.cuda or "cu{}{}".format(*numbers)
    if name == "python":
        into.python = (
            "=={}.{}.*".format(*numbers) if specifier[:2] == "==" and len(numbers) > 1 else specifier,
            origin,
        )
    is_of_system = bool(re.match(r"h[0-9a-f]{7}_|\d+$", build))
    if build == "pypi_0":
        into.lines.append((f"{name}=={version.lstrip('=')}", origin))
    elif name in _twins() and not is_of_system:
        into.lines.append((_twins()[name] + specifier, origin))
    elif not is_condas_own(name):
        (into.of_system if build and not re.search(r"py(\d|h|_)", build) else into.unknown).append(found["name"])


def _value(node: "yaml.Node | None", key: str) -> "yaml.Node | None":
    pairs = node.value if node is not None and node.tag.endswith(":map") else ()
    return next((value for name, value in pairs if name.value == key), None)


def _entries(path: Path, content: str) -> Iterator[tuple[str, Origin, bool]]:
    """Each with whether it is in the list for pip."""
    if path.suffix.lower() not in (".yml", ".yaml"):
        lines = ((line.strip(), number) for number, line in enumerate(content.split("\n"), 1))
        yield from ((line, Origin(str(path), number), False) for line, number in lines if line and line[0] != "#")
        return
    import yaml  # it is slow to import

    try:
        listed = _value(yaml.compose(content, yaml.SafeLoader), "dependencies")
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise _invalid(Origin(str(path), mark.line + 1 if mark else 0), f"it is not valid YAML: {problem}") from None
    if not isinstance(listed, yaml.SequenceNode):
        raise _invalid(Origin(str(path)), "it has no list of dependencies, as conda's environment files do")
    for entry in dict.fromkeys(listed.value):
        for_pip = _value(entry, "pip")
        for item in for_pip.value if isinstance(for_pip, yaml.SequenceNode) else [for_pip or entry]:
            origin = Origin(str(path), item.start_mark.line + 1)
            if not isinstance(item, yaml.ScalarNode):
                raise _invalid(origin, "it is neither a package nor the list for pip")
            if item.value:
                yield item.value, origin, for_pip is not None


def read(path: Path) -> Translation:
    """Where both lists have a package, pip's came last and so is the one that was used."""
    content, found, for_pip = files.read_text(path, "requirements"), Translation(), []
    if len(content) > _LARGEST:
        raise _invalid(Origin(str(path)), f"it is larger than {_LARGEST >> 10} KiB, which no environment file is")
    for entry, origin, is_for_pip in _entries(path, content):
        if is_for_pip:
            for_pip.append((entry, origin))
        else:
            _add_spec(entry, origin, found)

    def name_in(line: str) -> str:
        return canonicalize_name(re.split(r"[^\w.-]", line)[0])

    later = {name_in(line) for line, _ in for_pip}
    found.lines = [*(entry for entry in found.lines if name_in(entry[0]) not in later), *for_pip]
    found.unknown = [name for name in found.unknown if name_in(name) not in later]
    return found


def python_of(path: Path) -> tuple[str, Origin] | None:
    return read(path).python


def left_out(path: Path, found: Translation) -> Iterator[Finding]:
    if found.unknown:
        message = f"Left out of {path}, since pip's package of that name may be another: {text.series(found.unknown)}."
        fix = "Install a program with your system's package manager, and a Python package by its name for pip: "
        yield Finding("conda-left-out", "warning", message, fix=fix + command("install", "NAME"))
    if found.of_system:
        message = f"Left out of {path}, as programs or libraries of the system: {text.some(found.of_system)}."
        yield Finding("conda-left-out", "info", message)
