"""Halves torch's first import by compiling what it loads while the engine is still unpacking."""

import contextlib
import os
import struct
import threading
import zipfile
from pathlib import Path

from gpu_setup import child, process
from gpu_setup.environment.interpreter import Environment
from gpu_setup.net.store import BAD_ZIP


def compile_wheel(environment: Environment, wheel: Path, output: Path, cancel: threading.Event) -> None:
    """A failure costs only time, so it is not reported."""
    if not output.exists():
        argv = [str(environment.executable), "-I", "-S", child.script("precompile"), str(wheel), str(output)]
        process.run(argv, 300, cancel=cancel)


def place(compiled: Path, site: Path, cache_tag: str) -> None:
    """Writes ordinary .pyc files, stamped for the unpacked sources as Python would stamp them."""
    with contextlib.suppress(FileNotFoundError, *BAD_ZIP), zipfile.ZipFile(compiled) as archive:
        for name in archive.namelist():
            folder, module = os.path.split(os.path.join(site, name))
            source = os.stat(os.path.join(folder, module))
            header = archive.comment + struct.pack("<III", 0, int(source.st_mtime) & 0xFFFFFFFF, source.st_size)
            body = archive.read(name)
            os.makedirs(os.path.join(folder, "__pycache__"), exist_ok=True)
            with open(os.path.join(folder, "__pycache__", f"{module[:-3]}.{cache_tag}.pyc"), "wb") as file:
                file.write(header + body)
