"""--venv: the environment in a folder, which is made if it is not there."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_setup import child, text
from gpu_setup.environment import pythons
from gpu_setup.environment.interpreter import Environment, describe, locate
from gpu_setup.machine.host import user_variables
from gpu_setup.model.errors import TargetError
from gpu_setup.model.progress import Reporter
from gpu_setup.recovery import disk, journal
from gpu_setup.system import files, process

Given = str | os.PathLike[str]
_BUNDLED_PIP = "import ensurepip, pathlib; print(max(pathlib.Path(ensurepip.__path__[0]).glob('_bundled/pip-*.whl')))"
_OF_A_VENV = ("bin", "Scripts", "include", "Include", "lib", "Lib", "lib64", "pyvenv.cfg", ".gitignore")
_PASSING = frozenset({"__pycache__", ".lock", journal.FOLDER})


def _base(python: Given | None) -> Path:
    """Without --python, the version in .python-version, else the Python that runs the tool."""
    if python is None and (named := pythons.VERSION.match(files.read_or_empty(Path(".python-version")).strip())):
        python = named[0]
    return Path(sys.executable) if python is None else locate(python, user_variables(), system=True)


def _existing(folder: Path, python: Given | None) -> Environment | None:
    variables = user_variables()
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    if disk.is_empty_file(folder / "pyvenv.cfg") and (folder / journal.FOLDER).is_dir():
        _make(folder, _base(python), with_pip=False)  # a power cut has come before our venv was written
    found = pythons.interpreter_in(folder) if (folder / "pyvenv.cfg").exists() else None
    if found is None:
        raise TargetError("python-not-found", f"{folder} is there, and is no working venv.", "Name another: --venv DIR")
    environment = describe(found, variables)
    if python is not None:
        is_version = isinstance(python, str) and pythons.VERSION.fullmatch(python)
        wanted = str(python) if is_version else describe(_base(python), variables).python.abi
        if not pythons.has_version(found, wanted, variables):
            message = f"{folder} has Python {environment.python.version}, not {wanted}."
            raise TargetError("python-not-found", message, "Remove that folder, or name another: --venv DIR")
    return environment


def _add_pip(python: Path, variables: Mapping[str, str]) -> None:
    """Or `pip` would be another environment's. Debian's Python may have none to give."""
    wheel = process.run(child.command(python, "-c", _BUNDLED_PIP), 60, variables).out.strip()
    uv = pythons.find_uv()
    if wheel and uv:  # which takes a moment, where ensurepip takes seconds
        plain = {name: value for name, value in variables.items() if not name.startswith("UV_")}
        words = ["--no-config", "--no-cache", "--no-index", "--python", str(python), wheel]
        if process.run([uv, "pip", "install", *words], 300, plain).code == 0:
            return
    process.run(child.command(python, "-m", "ensurepip", "--default-pip"), 300, variables)


def _make(folder: Path, base: Path, *, with_pip: bool) -> Environment:
    variables = user_variables()
    done = process.run(child.command(base, "-m", "venv", "--without-pip", str(folder)), 120, variables)
    python = pythons.interpreter_in(folder)
    if done.code != 0 or python is None:
        message = f"{base} cannot make a venv in {folder}."
        fix = "Check the folder, or name another Python with --python."
        raise TargetError("python-broken", message, fix, text.excerpt(done.text) or done.ending)
    (folder / ".gitignore").write_text("*\n")
    if with_pip:
        _add_pip(python, variables)
    return describe(python, variables)


def _contents(folder: Path) -> set[Path]:
    """But for what any run of Python, uv or ours leaves in a venv."""
    return {path for path in folder.rglob("*") if _PASSING.isdisjoint(path.relative_to(folder).parts)}


def _is_of_venv(path: Path, folder: Path) -> bool:
    return path.relative_to(folder).parts[0] in _OF_A_VENV


def _unmake(folder: Path, new_folders: Sequence[Path]) -> None:
    for name in (*_OF_A_VENV, *_PASSING):
        disk.remove_what_can_be(folder / name)
    with contextlib.suppress(OSError):
        for path in new_folders:
            path.rmdir()


@contextlib.contextmanager
def ready(given: Given, python: Given | None, reporter: Reporter) -> Iterator[Environment]:
    """One that is made here goes again on a failure, unless anything has been put in its folder since."""
    folder = Path(given).expanduser().absolute()
    if environment := _existing(folder, python):
        yield environment
        return
    base = _base(python)
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    reporter.status(f"Making {folder}")
    try:
        environment = _make(folder, base, with_pip=True)
    except BaseException:
        _unmake(folder, new_folders)
        raise
    as_made = {path for path in _contents(folder) if _is_of_venv(path, folder)}
    try:
        yield environment
    except BaseException:
        if _contents(folder) <= as_made:
            _unmake(folder, new_folders)
        raise


@contextlib.contextmanager
def foreseen(given: Given, python: Given | None) -> Iterator[Environment]:
    """For a dry run: a temporary one stands for one that is not there yet."""
    folder = Path(given).expanduser().absolute()
    if environment := _existing(folder, python):
        yield environment
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        yield replace(_make(Path(scratch), _base(python), with_pip=False), prefix=folder)
