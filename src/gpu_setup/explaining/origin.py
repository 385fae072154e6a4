"""What a failure's paths tell: which environment ran the program, and in which package it failed."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_setup.binaries import sonames
from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import is_part_of_torch
from gpu_setup.environment.interpreter import Environment, describe
from gpu_setup.imports.failure import Owners
from gpu_setup.logs.failure import Failure
from gpu_setup.logs.running import python_of
from gpu_setup.model.errors import TargetError

PROGRAM = "the program"
_OF_PYTHON = re.compile(r"(?i)[/\\]lib([/\\]python3[.\dt]+/|\\)(?!(site|dist)-packages)")
_SITE = re.compile(r"(.*?)[/\\](?:site|dist)-packages[/\\](?:[^/\\]+\.egg[/\\])?(.*)")
_PATH_IN_WORDS = re.compile(r"""(?:[A-Za-z]:)?[^\s"'(),:]*[/\\][^\s"'(),:]+""")
_IS_ABSOLUTE = re.compile(r"/|[A-Za-z]:[/\\]")
_OF_A_BUILD = re.compile(r"pip-build-env-|[/\\]builds-v\d[/\\]|\.\.\.|…")
"""An installer's own environment for a build, or a path that someone has shortened."""
_BELOW_PREFIX = re.compile(r"(?i)[/\\]lib(64)?([/\\]python[\d.t]*)?$")
_PASSES_CALLS_ON = re.compile(r"torch[/\\](_ops|_classes|autograd[/\\]function|_library[/\\]\w+|_utils)\.py$")


def _paths_in_words(failure: Failure) -> Iterator[str]:
    """The first error's come first. The folders that only lead to another file, as in torch/lib/../.., are gone."""
    for raised in reversed(failure.chain):
        yield from (os.path.normpath(path) if ".." in path else path for path in _PATH_IN_WORDS.findall(raised.message))


def _is_among(site: str, environment: Environment) -> bool:
    try:
        return Path(site).resolve() in environment.import_paths
    except (OSError, ValueError, RuntimeError):
        return False


def _prefix_of(python: Path, environment: Environment) -> Path:
    """It is asked, since it may be a shim or a link."""
    try:
        return describe(python, environment.variables).prefix
    except TargetError:
        return python


def other_prefix(failure: Failure, environment: Environment, command: Sequence[str] = ()) -> str | None:
    """The environment in which the program ran, if its frames or its command show that it was not this one."""
    in_warnings = re.findall(r"(?m)^(\S+\.py):\d+: \w*Warning", failure.text)
    of_imports = re.findall(r"(?:Error: |' \(|Error loading \")((?:/|[A-Z]:\\)[^\n:\")]+)", failure.text)
    sites = []
    for path in (*failure.files, *in_warnings, *of_imports):
        found = _SITE.match(path)
        if found and _IS_ABSOLUTE.match(path) and not _OF_A_BUILD.search(found[1]):
            sites.append((path[: len(found[1]) + len("/site-packages")], found[1]))
    if sites:
        return None if any(_is_among(site, environment) for site, _ in sites) else _BELOW_PREFIX.sub("", sites[0][1])
    python = python_of(command, environment.variables)
    prefix = _prefix_of(python, environment) if python else environment.prefix
    return None if prefix == environment.prefix else str(prefix)


def is_pythons(path: str) -> bool:
    return bool(_OF_PYTHON.search(path))


def module_of(path: str) -> str | None:
    """For a file below site-packages."""
    found = _SITE.match(path)
    if found is None:
        return None
    *folders, name = re.split(r"[/\\]", found[2])
    return ".".join([*folders, name.partition(".")[0]]).removesuffix(".__init__")


@dataclass(frozen=True)
class Origin:
    culprit: str
    """The package in which the error arose: "torch" for any part of its build, and empty if nothing shows it."""
    involved: tuple[str, ...]
    """The packages of its frames, the innermost first."""
    callers: tuple[str, ...]
    """Likewise, with PROGRAM for the user's own code, and without the frames that only pass a call on."""


def package_of(module: str, owners: Owners | None) -> str:
    """Without the environment at hand, a module's name is the best guess at its package's."""
    top = module.partition(".")[0]
    name = (owners.of(module) if owners else None) or top.lower().replace("_", "-")
    return "torch" if top == "nvidia" or is_part_of_torch(name) else name


def _named_by_path(path: str, owners: Owners | None) -> str | None:
    """A library's error names its own file. A kernel's names its source, on the machine that built it."""
    if re.search(r"\.(so[.\d]*|pyd|dll|dylib)$", path) and (module := module_of(path)):
        return package_of(module, owners)
    if sonames.is_of_torch(re.split(r"[/\\]", path)[-1]):
        return "torch"
    if re.search(r"\.(cu|cuh|h|cpp|so[.\d]*|pyd)$", path) and not _SITE.match(path):
        parts = (part.lower().replace("_", "-") for part in re.split(r"[/\\]", path)[:-1])
        return next((part for part in parts if stack.entry(part).proof), None)
    return None


def of(failure: Failure, owners: Owners | None) -> Origin:
    modules = [(file, module) for file in failure.files if (module := module_of(file))]
    involved = tuple(dict.fromkeys(package_of(module, owners) for _, module in modules))
    in_words = (_named_by_path(path, owners) for path in _paths_in_words(failure))
    files = (file for file in failure.files if not (_PASSES_CALLS_ON.search(file) or is_pythons(file)))
    callers = tuple(package_of(module, owners) if (module := module_of(file)) else PROGRAM for file in files)
    culprit = next(filter(None, (*in_words, *callers)), "")
    return Origin("" if culprit == PROGRAM else culprit, involved, callers)
