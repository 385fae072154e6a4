"""Imports modules one after another, where they can do no harm, and reports a JSON line on each: imports.py JOB_FILE.

Imports act: they write to HOME, call home, run pip, prompt, exit or hang. Each is announced before it starts, so that
the parent can name the one that ended this process, and start another for the rest.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import re
import runpy
import socket
import sys
import traceback
import warnings
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
PROVE = runpy.run_path(os.path.join(HERE, "prove.py"))
CLOSED_PORT = 9
FOLDERS = "HOME USERPROFILE APPDATA LOCALAPPDATA XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME TMPDIR TEMP TMP"
LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
INSTALLS = re.compile(r"\b(pip[\d.]*|uv|conda|mamba|micromamba|apt|apt-get)\b.*\b(un)?install\b")
COMPILES = re.compile(r"\b(ninja|cmake|make|nvcc|hipcc)(\.exe)?['\" ](?!.*(--version|-V\b))")
LONGEST_CHAIN = 8


class Fence:
    """Keeps Python from the network and from installers. The programs that it starts get a closed proxy instead."""

    def __init__(self, scratch: str) -> None:
        self.stopped = ""
        """What it has refused since this was last emptied."""
        self.may_compile = True
        self._own_names = (None, "", "localhost", "127.0.0.1", "::1", socket.gethostname())
        os.chdir(scratch)
        os.environ.update(dict.fromkeys(FOLDERS.split(), scratch))
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            os.environ[name] = os.environ[name.upper()] = f"http://127.0.0.1:{CLOSED_PORT}"
        os.environ.update(no_proxy="", NO_PROXY="", PIP_NO_INDEX="1", PIP_DRY_RUN="1", UV_OFFLINE="1")
        sys.addaudithook(self._audit)

    def _uses_network(self, event: str, arguments: tuple[Any, ...]) -> bool:
        if event in LOOK_UPS:
            return arguments[0] not in self._own_names
        if event not in ("socket.connect", "socket.sendto") or not isinstance(arguments[1], tuple):
            return False
        host, port = arguments[1][:2]
        is_socket_pair = os.name == "nt" and host in ("127.0.0.1", "::1") and port != CLOSED_PORT  # asyncio's
        return not is_socket_pair

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith("socket.") and self._uses_network(event, arguments):
            self.stopped = "it needs the network"
        elif event in STARTS and INSTALLS.search(str(arguments[:2])):
            self.stopped = "it installs packages by itself"
        elif event in STARTS and not self.may_compile and COMPILES.search(str(arguments[:2])):
            self.stopped = "it compiles code"
        else:
            return
        raise ConnectionRefusedError(f"gpu-setup is only trying this import, and {self.stopped}")


def chain_of(error: BaseException | None) -> list[dict[str, Any]]:
    """The exception and those behind it, each with the modules of its frames, the innermost last."""
    chain: list[dict[str, Any]] = []
    while error is not None and len(chain) < LONGEST_CHAIN:
        modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
        chain.append({"kind": type(error).__name__, "message": str(error)[:4000], "modules": modules})
        error = error.__cause__ or error.__context__
    return chain


def missing_libraries(groups: list[list[str]]) -> list[str]:
    """What the loader cannot find for a package's own libraries. Of each group of alternatives, one has to load."""
    errors = PROVE["load_errors"]({"first": [], "groups": groups, "runtimes": {}})
    names = re.findall(r"(\S+): cannot open shared", "\n".join(error for group in errors for error in group))
    loaded = {os.path.basename(path).partition(".so")[0] for path in PROVE["COMPUTE"]["mapped_files"]()}
    own = {os.path.basename(path) for group in groups for path in group}
    newest = {name.partition(".so")[0]: name for name in sorted(set(names) - own)}
    return [name for stem, name in newest.items() if stem not in loaded]


def attempt(statement: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        importlib.import_module(statement["module"])
        if statement["names"]:
            exec(f"from {statement['module']} import {', '.join(statement['names'])}", {})
    except BaseException as error:
        return chain_of(error)
    return []


def main(job: dict[str, Any]) -> None:
    warnings.simplefilter("ignore")
    gc.disable()
    sys.path[:] = [path for path in sys.path if path != HERE]
    del sys.argv[1:]
    if hasattr(os, "setsid"):  # away from the terminal, on which getpass would prompt
        os.setsid()
    if job["staged"]:
        PROVE["COMPUTE"]["use_staged"](job["staged"])
    if job["project_paths"]:
        sys.path[:0] = job["project_paths"]
        sys.dont_write_bytecode = True
    report = os.open(job["report"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    own_stderr, own_id = os.dup(2), os.getpid()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    fence = Fence(job["scratch"])

    def say(**message: object) -> None:
        if os.getpid() != own_id:  # an import has forked
            os._exit(0)
        os.write(report, json.dumps(message).encode() + b"\n")

    say(process=own_id)
    if job["torch_first"]:  # as in a user's script: that is how other packages find the libraries that it brings
        with contextlib.suppress(Exception):
            __import__("torch")
    failed = set()
    for number, statement in enumerate(job["statements"]):
        if statement["package"] in failed:
            continue
        say(begin=number)
        fence.stopped, fence.may_compile = "", statement["is_main"]  # a part that may be optional is not worth minutes
        faulthandler.dump_traceback_later(job["seconds"], exit=True, file=own_stderr)
        chain = attempt(statement)
        libraries = missing_libraries(job["groups"]) if chain and job["groups"] else []
        faulthandler.cancel_dump_traceback_later()
        say(end=number, chain=chain, stopped=fence.stopped, libraries=libraries)
        if chain and statement["is_main"] and not statement["origin"]:
            failed.add(statement["package"])


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        order = json.load(file)
    main(order)
    os._exit(0)  # without waiting for a thread that an import has started
