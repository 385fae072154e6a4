"""Real virtual environments, and the real command line."""

import ctypes
import hashlib
import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from gpu_setup.engines import uv
from support import catalog, posing

WINDOWS = os.name == "nt"
KILLED = signal.SIGTERM if WINDOWS else -signal.SIGKILL
"""The exit code of a process that `os.kill` has ended with no chance to clean up."""


ABORTED = "exit code 3|which abort" if WINDOWS else "SIGABRT"
"""A pattern for how `os.abort` is told."""


def linux_only(why):
    return pytest.mark.skipif(posing.IS_NEEDED, reason=f"needs Linux x86_64: {why}")


def not_on_windows(why):
    return pytest.mark.skipif(WINDOWS, reason=f"not on Windows: {why}")


def windows_only(why):
    return pytest.mark.skipif(not WINDOWS, reason=f"needs Windows: {why}")


_IS_WINE = WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
needs_links_to_folders = pytest.mark.skipif(_IS_WINE, reason="Wine makes no junctions")
pip_is_slow = pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
UNPRIVILEGED = ["unshare", "--user"] if sys.platform == "linux" and os.geteuid() == 0 else []
"""Makes a command obey file modes, as root does not."""

KILLED_AT_RENAME = catalog.altered("""
import os, signal
left, rename = int(sys.argv.pop(1)), os.rename
def counted(source, target):
    global left
    left -= os.path.exists(sys.argv[-1] + "/.gpu-setup/journal.json")
    if left < 0:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    rename(source, target)
os.rename = counted
""")


def run(*argv, check=True, **options):
    done = subprocess.run(
        list(map(str, argv)), capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=600, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def cli(*words, code=0, standin=False, **options):
    """With `standin`, stand-in wheels pass verification."""
    if standin:
        options["env"] = options.get("env", os.environ) | {"STANDIN_COMPUTE": "1"}
    done = run(*catalog.COMMAND, *words, check=False, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr and "has a bug" not in done.stderr
    return done


def cli_json(*words, code=0, **options):
    found = json.loads(cli(*words, "--json", code=code, **options).stdout)
    assert found["schema"] == 1
    return found


def split(command):
    """Into words, as this system's shell would."""
    return [word.strip('"') for word in shlex.split(command, posix=False)] if WINDOWS else shlex.split(command)


def codes(result, *severities):
    return [finding.code for finding in result.findings if not severities or finding.severity in severities]


def changes(plan):
    return {change.name: change.new for change in plan.changes}


class Venv:
    def __init__(self, path):
        venv.create(path, symlinks=os.name != "nt")
        self.path = Path(path)
        self.bin = self.path / ("Scripts" if os.name == "nt" else "bin")
        self.python = self.bin / ("python.exe" if os.name == "nt" else "python")
        self.site = next(self.path.glob("[Ll]ib/**/site-packages"))

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def script(self, name):
        return self.bin / (f"{name}.exe" if WINDOWS else name)

    def say(self, code, **options):
        return run(self.python, "-B", "-c", code, **options).stdout.strip()

    def torch(self):
        """The version that really imports, or None."""
        return self.say("import torch; print(torch.__version__)", check=False) or None

    def packages(self):
        return {
            name.replace("_", "-"): version
            for name, version in (p.stem.split("-") for p in self.site.glob("*.dist-info"))
        }

    def pip(self, *words, **options):
        return run(
            sys.executable, "-m", "pip", "--python", self.python, "--disable-pip-version-check", *words, **options
        )

    def uv(self, *words):
        return run(uv.find_uv(), "pip", *words, "--python", self.python, "--link-mode=copy", env=uv_variables())

    def put(self, *wheels, site=None):
        """Unpacks wheels much as an installer would, and much faster."""
        for _, body in wheels:
            zipfile.ZipFile(io.BytesIO(body)).extractall(site or self.site)

    def leave_behind(self, name):
        """Installs a package as pip leaves one whose dependent has gone."""
        self.uv("install", name)
        next(self.site.glob(f"{name.replace('-', '_')}-*/REQUESTED")).unlink()

    def garble(self, path):
        """Spoils a source file in a way that its size does not show. The cache's copy, a hard link, stays whole."""
        source = self.site / path
        size = source.stat().st_size
        source.unlink()
        source.write_text("!" * size)
        shutil.rmtree(source.with_name("__pycache__"), ignore_errors=True)

    def snapshot(self):
        paths = (p for p in self.path.rglob("*") if not p.is_symlink() and "__pycache__" not in p.parts)
        return {str(p): p.is_file() and hashlib.sha256(p.read_bytes()).hexdigest() for p in paths}


def uv_variables():
    return os.environ | {"UV_DEFAULT_INDEX": os.environ["PIP_INDEX_URL"], "UV_PYTHON_DOWNLOADS": "never"}
