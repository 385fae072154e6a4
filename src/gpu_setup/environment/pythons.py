"""Finds interpreters: by version, outside every venv, and that of a Poetry, PDM or uv project."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from gpu_setup import child, text
from gpu_setup.model.errors import TargetError
from gpu_setup.system import files, process

VERSION = re.compile(r"3\.\d{1,2}(\.\d{1,3})?t?")
_SAY_VERSION = (
    "import sys, sysconfig; print('%d.%d.%d' % sys.version_info[:3], sysconfig.get_config_var('Py_GIL_DISABLED') or 0)"
)


@cache
def find_uv() -> str | None:
    try:
        import uv

        return uv.find_uv_bin()
    except (ImportError, FileNotFoundError):
        return process.which("uv")


def interpreter_in(folder: Path) -> Path | None:
    """The last is that of ComfyUI's portable package, which spells it so."""
    names = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python_embeded/python.exe")
    return next((folder / name for name in names if os.path.isfile(folder / name)), None)


def path_file(executable: Path) -> Path | None:
    """The ._pth file of an embedded Python, which takes its import path from there and ignores PYTHON* variables."""
    names = (f"{executable.stem}._pth", f"{executable.name}._pth", "python3*._pth")
    return next((path for name in names for path in executable.parent.glob(name)), None)


def outside_venvs(variables: Mapping[str, str]) -> Path | None:
    """The first Python on PATH that is no venv's."""
    folders = variables.get("PATH", "").split(os.pathsep)
    path = os.pathsep.join(folder for folder in folders if not os.path.exists(Path(folder).parent / "pyvenv.cfg"))
    found = process.which("python3", path=path) or process.which("python", path=path)
    return Path(found) if found else None


def has_version(python: Path, version: str, variables: Mapping[str, str]) -> bool:
    """It is run, since a version manager's shim may stand for nothing."""
    answer = process.run(child.command(python, "-c", _SAY_VERSION), 30, variables).out
    found, _, lacks_gil = answer.strip().partition(" ")
    return f"{found}.".startswith(f"{version.removesuffix('t')}.") and (lacks_gil == "1") == version.endswith("t")


def _candidates(version: str, variables: Mapping[str, str]) -> Iterator[Path]:
    minor = ".".join(version.removesuffix("t").split(".")[:2])
    if on_path := process.which(f"python{minor}{'t' if version.endswith('t') else ''}", path=variables.get("PATH")):
        yield Path(on_path)
    if uv := find_uv():  # it knows its own Pythons, and Windows' registry
        argv = [uv, "python", "find", "--system", "--no-config", "--no-python-downloads", "--no-cache", version]
        if found := process.run(argv, 60, variables).out.strip():
            yield Path(found)
    pyenv = Path(variables.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    yield from sorted(pyenv.glob(f"versions/{minor}*/bin/python"), reverse=True)
    yield Path(getattr(sys, "_base_executable", sys.executable))


def by_version(version: str, variables: Mapping[str, str]) -> Path:
    if found := installed(version, variables):
        return found
    fix = f"Install it, for example with: uv python install {version}"
    raise TargetError("python-not-found", f"No Python {version} was found.", fix)


def project_manager(folder: Path) -> str | None:
    """Poetry or PDM, if the project in this folder is theirs."""
    settings = files.read_or_empty(folder / "pyproject.toml")
    if (folder / "poetry.lock").exists() or ("[tool.poetry" in settings and not (folder / "uv.lock").exists()):
        return "poetry"
    return "pdm" if (folder / "pdm.lock").exists() or (folder / ".pdm-python").exists() else None


def of_project(variables: Mapping[str, str]) -> Path | None:
    """./.venv, or the environment of the project that the working folder lies in."""
    folders = (Path.cwd(), *Path.cwd().parents)
    root = next((folder for folder in folders if os.path.isfile(folder / "pyproject.toml")), folders[0])
    manager = project_manager(root)
    chosen = Path(files.read_or_empty(root / ".pdm-python").strip())
    if manager == "pdm" and os.path.isfile(chosen.parent.parent / "pyvenv.cfg"):
        return chosen
    if found := interpreter_in(folders[0] / ".venv") or interpreter_in(root / ".venv"):
        return found
    if manager == "poetry" and (poetry := process.which("poetry", path=variables.get("PATH"))):
        # It would otherwise answer with whichever environment is active.
        own = {name: value for name, value in variables.items() if name not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
        answer = process.run([poetry, "env", "info", "--path"], 60, own)
        return interpreter_in(Path(answer.out.strip())) if answer.code == 0 and answer.out.strip() else None
    return None


def installed(version: str, variables: Mapping[str, str]) -> Path | None:
    return next((python for python in _candidates(version, variables) if has_version(python, version, variables)), None)


def fetch(version: str, project: Path, variables: Mapping[str, str]) -> Path:
    """Through `uv venv`, since `uv python install` would pass over a setting that forbids downloads."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        words = ["venv", "--no-project", "--color=never", f"--directory={project.absolute()}", f"--python={version}"]
        done = process.run([find_uv() or "uv", *words, os.path.join(folder, "venv")], 900, variables)
    if done.code == 0 and (found := installed(version, variables)):
        return found
    message = f"Python {version} is not on this machine, and uv did not fetch it."
    fix = f"Install it, for example with: uv python install {version}"
    raise TargetError("python-not-found", message, fix, text.excerpt(done.err) or done.ending)
