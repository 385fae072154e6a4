"""Makes one call into one package and reports how it went, as a JSON line: prove.py JOB."""

from __future__ import annotations

import ctypes
import gc
import json
import linecache
import os
import re
import runpy
import site
import sys
import warnings
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
COMPUTE = runpy.run_path(os.path.join(HERE, "compute.py"))


def run(code: str, names: dict[str, Any]) -> None:
    """Triton and Numba read a kernel's source, so it is put where `inspect` looks."""
    linecache.cache["<proof>"] = (len(code), None, code.splitlines(keepends=True), "<proof>")
    exec(compile(code, "<proof>", "exec"), {"__name__": "proof", **names})


def load(path: str, runtimes: dict[str, str]) -> str:
    """The loader's complaint, or "". A package may find the `runtimes` by itself, so they are loaded on demand."""
    while True:
        try:
            ctypes.CDLL(path)
        except OSError as error:
            missing = re.match(r"(\S+): cannot open", str(error))
            if not (missing and missing[1] in runtimes) or load(runtimes.pop(missing[1]), runtimes):
                return str(error)
        else:
            return ""


def load_errors(job: dict[str, Any]) -> list[list[str]]:
    """For each group of alternatives of which none loads, why not."""
    for path in job["first"]:
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    failures = []
    for group in job["groups"]:
        errors = []
        for path in group:
            errors.append(load(path, job["runtimes"]))
            if not errors[-1]:
                break
        else:
            failures.append(errors)
    return failures


def main(job: dict[str, Any]) -> None:
    warnings.simplefilter("ignore")
    gc.disable()
    sys.path[:] = [path for path in sys.path if path != HERE]
    if job["staged"]:
        COMPUTE["use_staged"](job["staged"])
        site.PREFIXES.append(sys.prefix)  # packages that stay may look for their own files there
    os.chdir(sys.prefix)  # torch.compile starts `python -c`, which imports from the working folder
    try:
        # As in a user's script, torch comes first: that is how other packages find the libraries that it brings.
        run(job["code"], {"torch": __import__("torch"), "device": job["devices"][0], "devices": job["devices"]})
        COMPUTE["say"](load_errors=load_errors(job))
    except BaseException as error:
        lines = str(error).strip().splitlines()
        COMPUTE["say"](error=f"{type(error).__name__}: " + "\n".join(lines[:4])[:1000])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
    os._exit(0)
