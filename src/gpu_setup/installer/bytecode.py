"""Halves torch's first import by compiling what it loads on a spare core. A failure here costs only time."""

import contextlib
import threading
import zipfile
from pathlib import Path

from gpu_setup import child, files, process
from gpu_setup.child.precompile import place
from gpu_setup.environment.interpreter import Environment
from gpu_setup.net.store import BAD_ZIP
from gpu_setup.tasks import Task


class Precompiler:
    """Starts at once, unless `kept` holds the result of an earlier run."""

    def __init__(self, environment: Environment, wheel: Path, kept: Path, work: Path, cancel: threading.Event) -> None:
        self._kept, self._signal, self._tag = kept, work / "unpacked.txt", environment.cache_tag
        argv = [
            str(environment.executable),
            "-I",
            "-S",
            child.script("precompile"),
            *map(str, (wheel, kept, self._signal)),
        ]
        self._task: Task[object] = Task(lambda: kept.exists() or process.run(argv, 300, cancel=cancel))

    def _place_rest(self, compiling: Task[object], site: Path) -> None:
        compiling.wait()
        with contextlib.suppress(OSError, *BAD_ZIP), zipfile.ZipFile(self._kept) as archive:
            for name in reversed(archive.namelist()):
                place(str(site), name, archive.read(name), archive.comment, self._tag)

    def deliver(self, site: Path) -> None:
        """Puts what is ready beside the unpacked sources, and the rest as it comes."""
        files.write_text(self._signal, str(site))
        compiling = self._task
        self._task = Task(lambda: self._place_rest(compiling, site))

    def wait(self) -> None:
        self._task.wait()
