"""Halves torch's first import by compiling what it loads on spare cores. A failure here costs only time."""

import contextlib
import os
import threading
import zipfile
from pathlib import Path

from gpu_setup import child
from gpu_setup.child.precompile import HEADER, bytecode_path, place
from gpu_setup.environment.interpreter import Environment
from gpu_setup.net.download import BAD_ZIP
from gpu_setup.recovery import disk
from gpu_setup.system import process
from gpu_setup.system.tasks import Task, cores, parallel

_MOST_PROCESSES = 6


class Precompiler:
    """Does nothing unless it is started."""

    def __init__(self, environment: Environment, cancel: threading.Event) -> None:
        self._environment, self._cancel = environment, cancel
        self._tasks: list[Task[object]] = []
        self._is_cached = False
        self._compiling: Task[list[str]] | None = None

    def start(self, site: Path, cache_entry: Path) -> None:
        """For the sources below `site`, which are only read. `cache_entry` is their wheel's."""
        self._site, self._archive = site, cache_entry / self._environment.cache_tag
        self._is_cached = zipfile.is_zipfile(self._archive)
        if not self._is_cached:
            self._compiling = Task(lambda: self._compile(site))
            self._tasks.append(Task(self._compiling.wait))

    def keep(self) -> None:
        """Lets the result into the cache, now that the sources have passed their hash."""
        if compiling := self._compiling:
            self._tasks.append(Task(lambda: self._save(compiling.result())))

    def _compile(self, site: Path) -> list[str]:
        """Returns the modules' paths; none unless all went well."""
        count = min(max(cores() - 1, 1), _MOST_PROCESSES)
        argv = child.command(
            self._environment.executable, "-I", "-S", child.script("precompile"), str(site), str(count)
        )
        runs = parallel(lambda share: process.run([*argv, str(share)], 300, cancel=self._cancel), range(count))
        return [path for run in runs for path in run.out.split()] if all(run.code == 0 for run in runs) else []

    def _save(self, paths: list[str]) -> None:
        if not paths:
            return
        draft = self._archive.with_name(f"{self._archive.name}.{os.getpid()}")
        try:
            with zipfile.ZipFile(draft, "w") as archive:
                for path in paths:
                    content = Path(bytecode_path(str(self._site), path, self._environment.cache_tag)).read_bytes()
                    archive.writestr(path, content[HEADER:])
                archive.comment = content[:4]
            disk.replace(draft, self._archive)
        finally:
            draft.unlink(missing_ok=True)

    def place_cached(self) -> None:
        """In the order of the import, which this outruns even if the two begin together."""
        if self._is_cached:
            with contextlib.suppress(OSError, *BAD_ZIP), zipfile.ZipFile(self._archive) as archive:
                for name in reversed(archive.namelist()):
                    place(str(self._site), name, archive.read(name), archive.comment, self._environment.cache_tag)

    def wait(self) -> None:
        for task in self._tasks:
            task.wait()


def compile_all(site: Path, environment: Environment, cancel: threading.Event) -> None:
    """What UV_COMPILE_BYTECODE asks for. Some of torch's files are not meant to compile."""
    argv = child.command(environment.executable, "-I", "-m", "compileall", "-qq", "-j", str(cores()), str(site))
    process.run(argv, 1800, cancel=cancel)
