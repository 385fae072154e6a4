"""Finds the environment that the policy names, and asks its Python about itself."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpu_setup import child, text
from gpu_setup.environment import pythons
from gpu_setup.environment.pythons import interpreter_in
from gpu_setup.machine.host import user_variables
from gpu_setup.model import Python
from gpu_setup.model.errors import TargetError
from gpu_setup.model.machine import PLATFORMS, platform_name, system_names
from gpu_setup.recovery import journal
from gpu_setup.system import files, launch, process

_MAKE_ONE = "Make an environment with `gpu-setup install --venv`, or name one with --python."
_STRAY_QUOTE = (
    "A quote has become part of the path. On Windows, put no backslash before a closing quote, "
    "and no quotes around the value of `set`."
)


@dataclass(frozen=True)
class Environment:
    executable: Path
    prefix: Path
    python: Python
    site: Path
    scripts: Path
    data: Path
    include: Path
    import_paths: tuple[Path, ...]
    own_sites: tuple[Path, ...]
    """The folders that an installer of this environment may change."""
    cache_tag: str
    is_venv: bool
    managed: bool
    variables: Mapping[str, str] = field(repr=False)
    """Those that its Python, uv and pip run under."""

    @property
    def home(self) -> Path:
        """Where gpu-setup keeps its state, journal and staged files."""
        return Path(journal.home(str(self.prefix), str(self.site)))

    @property
    def work(self) -> Path:
        """An install's scratch folder, on the same disk as site-packages."""
        return self.home / journal.WORK


def _is_tool_venv(prefix: Path) -> bool:
    """Whether pipx or uv made this venv for the tool alone."""
    if (prefix / "pipx_metadata.json").exists() or (prefix / "uv-receipt.toml").exists():
        return True
    return prefix.resolve().parent.name.startswith(("archive-v", "environments-v")) or "pipx" in prefix.parts[-3:-1]


def _named(given: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(given))
    found: Path | str | None
    if path.is_dir():
        found = interpreter_in(path)
    elif path.is_file():
        found = path
    else:
        found = process.which(str(path))
    if not found:
        fix = _STRAY_QUOTE if '"' in str(path) else _MAKE_ONE
        raise TargetError("python-not-found", f"There is no Python at {path}.", fix)
    return Path(os.path.abspath(found))  # not resolved: a venv's python is a link out of the venv


def _activated(name: str, variables: Mapping[str, str]) -> Path | None:
    """pipx and uvx may name the tool's own venv there."""
    if not variables.get(name) or (Path(variables[name]) == Path(sys.prefix) and _is_tool_venv(Path(sys.prefix))):
        return None
    if found := interpreter_in(Path(variables[name])):
        return found
    raise TargetError("python-not-found", f"{name} names {variables[name]}, which has no Python.", _MAKE_ONE)


def _is_conda_base(prefix: str | None) -> bool:
    """It is active by default, and so says little about what is meant."""
    return prefix is not None and os.path.isdir(os.path.join(prefix, "condabin"))


def is_one_activated(variables: Mapping[str, str]) -> bool:
    is_in_conda = not _is_conda_base(variables.get("CONDA_PREFIX")) and _activated("CONDA_PREFIX", variables)
    return bool(_activated("VIRTUAL_ENV", variables) or is_in_conda)


def _own() -> Path | None:
    """The Python that runs the tool, if its environment is one that people install into."""
    own = Path(sys.prefix)
    is_in_conda = (own / "conda-meta").is_dir() and not _is_conda_base(sys.prefix)
    is_in_venv = sys.prefix != sys.base_prefix and not _is_tool_venv(own)
    return Path(sys.executable) if is_in_conda or is_in_venv or pythons.path_file(Path(sys.executable)) else None


def _default(variables: Mapping[str, str]) -> Path | None:
    own = _own()
    if own and not launch.is_command:
        return own
    is_base_active = _is_conda_base(variables.get("CONDA_PREFIX"))
    return (
        _activated("VIRTUAL_ENV", variables)
        or (None if is_base_active else _activated("CONDA_PREFIX", variables))
        or own
        or pythons.of_project(variables)
        or _activated("CONDA_PREFIX", variables)
        or (pythons.outside_venvs(variables) if sys.prefix != sys.base_prefix else Path(sys.executable))
    )


def locate(given: str | os.PathLike[str] | None, variables: Mapping[str, str], *, system: bool = False) -> Path:
    version = (
        given if isinstance(given, str) and pythons.VERSION.fullmatch(given) and not os.path.exists(given) else None
    )
    if given is not None and version is None:
        return _named(given)
    found = pythons.outside_venvs(variables) if system else _default(variables)
    if version and not (found and pythons.has_version(found, version, variables)):
        found = pythons.by_version(version, variables)
    if found is None:
        raise TargetError("python-not-found", "No Python environment was found.", _MAKE_ONE)
    return found.absolute()


def describe(executable: Path, variables: Mapping[str, str]) -> Environment:
    if pythons.path_file(executable):
        # Portable programs run it with -s. This has that effect, and is one variable that it does not ignore.
        variables = {**variables, "PYTHONUSERBASE": str(executable.parent / "no-user-site")}
    done = process.run(child.command(executable, child.script("describe")), 60, variables)
    try:
        facts = json.loads(done.out.rpartition("\ngpu-setup:")[2].partition("\n")[0])
        if "too_old" in facts:
            message = f"{executable} is Python {facts['too_old']}, and torch 2 needs 3.8 or later."
            raise TargetError("python-unsupported", message, "Make the environment with a newer Python.")
        paths = {name: Path(path) for name, path in facts["paths"].items()}
    except (ValueError, KeyError, TypeError):
        evidence = text.excerpt(done.text) or done.ending
        raise TargetError("python-broken", f"{executable} does not run as a Python.", _MAKE_ONE, evidence) from None
    system, arch = system_names(facts["sys_platform"], facts["machine"])
    python = Python(
        facts["version"],
        platform_name(system, arch),
        facts["glibc"] or None,
        facts["free_threaded"],
        facts["bits"],
        musl=system == "linux" and not facts["glibc"],
        implementation=facts["implementation"],
    )
    return Environment(
        Path(facts["executable"]),
        Path(os.path.realpath(facts["prefix"])),
        python,
        paths["platlib"].resolve(),
        paths["scripts"].resolve(),
        paths["data"].resolve(),
        paths["include"],
        tuple(dict.fromkeys(Path(path).resolve() for path in facts["sys_path"])),
        (paths["platlib"].resolve(), paths["purelib"].resolve()),
        facts["cache_tag"],
        facts["is_venv"],
        managed=not facts["is_venv"] and (paths["stdlib"] / "EXTERNALLY-MANAGED").exists(),
        variables=variables,
    )


def find_environment(given: str | os.PathLike[str] | None, *, system: bool = False) -> Environment:
    """The one that --python names, else the first of docs/commands.md's list."""
    variables = user_variables()
    return describe(locate(given, variables, system=system), variables)


def find_environment_or_own(given: str | os.PathLike[str] | None, *, system: bool = False) -> Environment:
    """For commands that change nothing, which can do with the tool's own Python where there is no other."""
    try:
        return find_environment(given, system=system)
    except TargetError:
        if given:
            raise
        return describe(Path(sys.executable), user_variables())


def _check_site_is_imported(environment: Environment) -> None:
    """python.org's embedded Python comes without site-packages on its path."""
    path_file = pythons.path_file(environment.executable)
    if path_file is None or environment.site in environment.import_paths:
        return
    if not re.search(r"(?m)^import site\s*$", files.read_or_empty(path_file)):
        message = f"{environment.executable} is an embedded Python that imports nothing from {environment.site}."
        raise TargetError("python-unsupported", message, f'Add the line "import site" to {path_file}.')


def check_changeable(environment: Environment) -> None:
    if environment.managed:
        message = f"{environment.executable} is managed by the system or by uv, which forbids installing into it."
        raise TargetError("python-managed", message, _MAKE_ONE)
    _check_site_is_imported(environment)
    if not files.can_write(_nearest_existing(environment.site)):
        raise TargetError("python-read-only", f"{environment.site} is not writable.", _MAKE_ONE)


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def markers(python: Python) -> dict[str, str]:
    """The values of PEP 508's environment markers."""
    system, processor = PLATFORMS.get(python.platform, ("linux", ""))[0], python.platform.partition("_")[2]
    return {
        "implementation_name": "cpython",
        "implementation_version": python.version,
        "os_name": "nt" if system == "windows" else "posix",
        "platform_machine": processor.upper() if system == "windows" else processor,
        "platform_python_implementation": "CPython",
        "platform_system": {"linux": "Linux", "windows": "Windows", "macos": "Darwin"}[system],
        "python_full_version": python.version,
        "python_version": python.minor,
        "sys_platform": {"linux": "linux", "windows": "win32", "macos": "darwin"}[system],
    }
