"""A source package named ext, whose build records what it met."""

import io
import json
import tarfile
from pathlib import Path

BACKEND = """
import json, os, sys, time
import torch
{more}
sys.path.insert(0, {tests!r})
from support import wheels

def build_wheel(folder, *args, **kwargs):
    seen = {{"torch": torch.__version__, "at": time.time(), **os.environ}}
    files = {{"ext/__init__.py": "", "ext/seen.json": json.dumps(seen), **{files!r}}}
    name, body = wheels.wheel("ext", "1", files, {requires!r})
    open(os.path.join(folder, name), "wb").write(body)
    return name

build_editable = build_wheel
"""


def tree(build_requires=(), requires=("torch",), more="", files=None):
    """Its metadata is known only once it is built."""
    system = f"[build-system]\nrequires = {list(build_requires)!r}\nbuild-backend = 'maker'\nbackend-path = ['.']\n"
    backend = BACKEND.format(
        more=more, tests=str(Path(__file__).parents[1]), requires=list(requires), files=files or {}
    )
    return {"pyproject.toml": system, "maker.py": backend}


def folder(**settings):
    Path("ext").mkdir(exist_ok=True)
    for name, text in tree(**settings).items():
        Path("ext", name).write_text(text)
    return "./ext"


def sdist(**settings):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in tree(**settings).items():
            entry = tarfile.TarInfo(f"ext-1/{name}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return "ext-1.tar.gz", buffer.getvalue()


def seen(venv):
    return json.loads((venv.site / "ext/seen.json").read_text())
