"""Compiles the modules that `import torch` loads, straight from the wheel: precompile.py WHEEL OUTPUT.

That is about a seventh of torch's modules and half the time of its first import. Following the import statements
finds nearly all of them; Python compiles whatever is missed, as usual.
"""

from __future__ import annotations

import importlib.util
import marshal
import os
import re
import sys
import warnings
import zipfile
from collections.abc import Iterator

_IMPORT = re.compile(rb"^(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.M)


def imported_by(source: bytes, package: str) -> Iterator[str]:
    for origin, names, plain in _IMPORT.findall(source):
        module = (origin or plain).decode()
        if module.startswith("."):
            level = len(module) - len(module.lstrip("."))
            module = ".".join([*package.split(".")[: package.count(".") + 2 - level], module[level:]]).rstrip(".")
        yield module
        for name in re.findall(rb"\w+", names):
            yield f"{module}.{name.decode()}"


def main(wheel: str, output: str) -> None:
    warnings.simplefilter("ignore")
    draft = f"{output}.{os.getpid()}"
    with zipfile.ZipFile(wheel) as archive, zipfile.ZipFile(draft, "w") as compiled:
        compiled.comment = importlib.util.MAGIC_NUMBER
        members, queue, seen = set(archive.namelist()), ["torch"], {""}
        while queue:
            module = queue.pop()
            stem = module.replace(".", "/")
            path = next((name for name in (f"{stem}/__init__.py", f"{stem}.py") if name in members), None)
            if module in seen or not path:
                continue
            seen.add(module)
            source, parent = archive.read(path), module.rpartition(".")[0]
            queue += [parent, *imported_by(source, module if path.endswith("/__init__.py") else parent)]
            try:
                compiled.writestr(path, marshal.dumps(compile(source, path, "exec", dont_inherit=True, optimize=0)))
            except SyntaxError:
                continue
    os.replace(draft, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
