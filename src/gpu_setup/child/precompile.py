"""Compiles one share of the modules that `import torch` loads, and prints their paths: precompile.py SITE COUNT SHARE.

They are about a seventh of torch's modules and half the time of its first import. Following the import statements
finds nearly all of them; Python compiles whatever is missed, as usual.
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
from collections.abc import Iterator

HEADER = 16
"""The bytes of a .pyc before its code."""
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


def sources(site: str) -> dict[str, bytes]:
    stack, seen = ["torch"], set()
    found: dict[str, bytes] = {}
    while stack:
        module = stack.pop()
        if module in seen or module.partition(".")[0] not in ("torch", "torchgen"):
            continue
        seen.add(module)
        stem, parent = module.replace(".", "/"), module.rpartition(".")[0]
        for path, package in ((f"{stem}/__init__.py", module), (f"{stem}.py", parent)):
            with contextlib.suppress(OSError), open(os.path.join(site, path), "rb") as file:
                found[path] = file.read()
                stack += [parent, *imported_by(found[path], package)]
                break
    return found


def bytecode_path(site: str, path: str, cache_tag: str) -> str:
    folder, name = os.path.split(os.path.join(site, path))
    return os.path.join(folder, "__pycache__", f"{name[:-3]}.{cache_tag}.pyc")


def place(site: str, path: str, code: bytes, magic: bytes, cache_tag: str) -> None:
    """Writes an ordinary .pyc, stamped for the unpacked source as Python would stamp it."""
    target, source = bytecode_path(site, path, cache_tag), os.stat(os.path.join(site, path))
    if not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(f"{target}.part", "wb") as file:
            file.write(magic + struct.pack("<III", 0, int(source.st_mtime) & 0xFFFFFFFF, source.st_size) + code)
        os.replace(f"{target}.part", target)


def main(site: str, count: int, share: int) -> None:
    warnings.simplefilter("ignore")
    gc.disable()
    tag = sys.implementation.cache_tag
    for path, source in list(sources(site).items())[share::count]:
        with contextlib.suppress(SyntaxError):
            if not os.path.exists(bytecode_path(site, path, tag)):
                code = compile(source, path, "exec", dont_inherit=True, optimize=0)
                place(site, path, marshal.dumps(code), importlib.util.MAGIC_NUMBER, tag)
            print(path)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
