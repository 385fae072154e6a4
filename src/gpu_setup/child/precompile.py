"""Compiles the modules that `import torch` loads, straight from the wheel: precompile.py WHEEL OUTPUT SIGNAL.

They are about a seventh of torch's modules and half the time of its first import. Following the import statements
finds nearly all of them; Python compiles whatever is missed, as usual. OUTPUT becomes a zip of their code. Once
the file SIGNAL names the unpacked site-packages, each module is also put there as soon as it is compiled.
"""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import marshal
import os
import re
import struct
import sys
import warnings
import zipfile
from collections.abc import Iterator

_IMPORT = re.compile(rb"^ *(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.M)
_NOT_RUN = re.compile(
    rb"^( *)(?:def |async def |class |if [\w.]*TYPE_CHECKING|if __name__).*\n(?:(?:\1[ )].*)?\n)*", re.M
)
_DOCSTRING = re.compile(rb'""".*?"""', re.S)


def imported_by(source: bytes, package: str) -> Iterator[str]:
    for origin, names, plain in _IMPORT.findall(_NOT_RUN.sub(b"", _DOCSTRING.sub(b"", source))):
        module = (origin or plain).decode()
        if module.startswith("."):
            level = len(module) - len(module.lstrip("."))
            module = ".".join([*package.split(".")[: package.count(".") + 2 - level], module[level:]]).rstrip(".")
        yield module
        for name in re.findall(rb"\w+", names):
            yield f"{module}.{name.decode()}"


def sources(archive: zipfile.ZipFile) -> dict[str, bytes]:
    """Roughly in the order in which they are imported."""
    members, stack = set(archive.namelist()), ["torch"]
    found: dict[str, bytes] = {}
    while stack:
        module = stack.pop()
        stem, parent = module.replace(".", "/"), module.rpartition(".")[0]
        path = next((name for name in (f"{stem}/__init__.py", f"{stem}.py") if name in members), None)
        if path and path not in found:
            found[path] = archive.read(path)
            stack += reversed([parent, *imported_by(found[path], module if path.endswith("/__init__.py") else parent)])
    return found


def place(site: str, path: str, code: bytes, magic: bytes, cache_tag: str) -> None:
    """Writes an ordinary .pyc, stamped for the unpacked source as Python would stamp it."""
    folder, name = os.path.split(os.path.join(site, path))
    target = os.path.join(folder, "__pycache__", f"{name[:-3]}.{cache_tag}.pyc")
    if not os.path.exists(target):
        source = os.stat(os.path.join(folder, name))
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(f"{target}.part", "wb") as file:
            file.write(magic + struct.pack("<III", 0, int(source.st_mtime) & 0xFFFFFFFF, source.st_size) + code)
        os.replace(f"{target}.part", target)


def main(wheel: str, output: str, signal: str) -> None:
    warnings.simplefilter("ignore")
    gc.disable()
    if sys.platform != "win32":
        os.nice(10)  # unpacking comes first
    draft, site = f"{output}.{os.getpid()}", ""
    waiting: list[tuple[str, bytes]] = []
    with zipfile.ZipFile(wheel) as archive, zipfile.ZipFile(draft, "w") as compiled:
        compiled.comment = importlib.util.MAGIC_NUMBER
        # Backwards, so that an import which has already begun is met halfway instead of being raced.
        for path, source in reversed(list(sources(archive).items())):
            with contextlib.suppress(SyntaxError):
                waiting.append((path, marshal.dumps(compile(source, path, "exec", dont_inherit=True, optimize=0))))
                compiled.writestr(*waiting[-1])
            if not site and os.path.exists(signal):
                with open(signal, encoding="utf-8") as file:
                    site = file.read()
            while site and waiting:
                place(site, *waiting.pop(), compiled.comment, sys.implementation.cache_tag)
    os.replace(draft, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
