"""Halves torch's first import by compiling what it loads beforehand, once. A failure here costs only time."""

import contextlib
import os
import zipfile
from pathlib import Path

from gpu_setup import child
from gpu_setup.child.precompile import HEADER, bytecode_path, place
from gpu_setup.environment.interpreter import Environment
from gpu_setup.net.download import BAD_ZIP
from gpu_setup.recovery import disk
from gpu_setup.system import process
from gpu_setup.system.tasks import cores, parallel

_MOST_PROCESSES = 6


def _compile(site: Path, environment: Environment) -> list[str]:
    """Returns the modules' paths; none unless all went well."""
    count = min(cores(), _MOST_PROCESSES)
    argv = child.command(environment.executable, "-I", "-S", child.script("precompile"), str(site), str(count))
    runs = parallel(lambda share: process.run([*argv, str(share)], 300), range(count))
    return [path for run in runs for path in run.out.split()] if all(run.code == 0 for run in runs) else []


def _save(site: Path, paths: list[str], kept: Path, cache_tag: str) -> None:
    draft = kept.with_name(f"{kept.name}.{os.getpid()}")
    try:
        with zipfile.ZipFile(draft, "w") as archive:
            for path in paths:
                content = Path(bytecode_path(str(site), path, cache_tag)).read_bytes()
                archive.writestr(path, content[HEADER:])
            archive.comment = content[:4]
        disk.replace(draft, kept)
    finally:
        draft.unlink(missing_ok=True)


def _restore(site: Path, kept: Path, cache_tag: str) -> None:
    with zipfile.ZipFile(kept) as archive:
        for name in archive.namelist():
            place(str(site), name, archive.read(name), archive.comment, cache_tag)


def prepare_torch(site: Path, cache_entry: Path, environment: Environment) -> None:
    """For the torch below `site`. `cache_entry` is its wheel's."""
    kept = cache_entry / environment.cache_tag
    with contextlib.suppress(OSError, *BAD_ZIP):
        if zipfile.is_zipfile(kept):
            _restore(site, kept, environment.cache_tag)
        elif paths := _compile(site, environment):
            _save(site, paths, kept, environment.cache_tag)


def compile_all(site: Path, environment: Environment) -> None:
    """What UV_COMPILE_BYTECODE asks for. Some of torch's files are not meant to compile."""
    argv = child.command(environment.executable, "-I", "-m", "compileall", "-qq", "-j", str(cores()), str(site))
    process.run(argv, 1800)
