"""Reads the text files that people write, and writes ours in one step."""

import codecs
import contextlib
import hashlib
import io
import locale
import math
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from gpu_setup import disk
from gpu_setup.codes import Code
from gpu_setup.errors import InputError

MAX_TEXT = 8 << 20
MANY_SMALL = threading.Lock()
"""Two threads on small files spend their time handing each other the GIL, and are slower than one."""
FileKind = Literal["requirements", "machine", "config", "bundle"]
_CODES: dict[FileKind, tuple[Code, Code]] = {
    "requirements": ("requirements-invalid", "requirements-unreadable"),
    "machine": ("machine-invalid", "machine-unreadable"),
    "config": ("config-invalid", "config-unreadable"),
    "bundle": ("bundle-invalid", "bundle-unreadable"),
}
# The library's own ranking is made for prose, and takes a short UTF-8 file that holds "Radeon™" for Windows-1252.
_ENCODING_RANK = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "cp1252": 1, "latin_1": 2, "utf_16_le": 3, "utf_16_be": 3}


def decode(data: bytes) -> str:
    """Text as editors and PowerShell save it, with plain newlines. Raises UnicodeError for anything else."""
    from charset_normalizer import from_bytes  # slow to import, and `detect` reads no such file

    # pip reads its files in the locale's encoding, which on Windows is seldom UTF-8.
    rank = {codecs.lookup(locale.getpreferredencoding(False)).name.replace("-", "_"): 0.5, **_ENCODING_RANK}
    readings = from_bytes(data, cp_isolation=list(rank), threshold=math.inf, preemptive_behaviour=False)
    texts = [reading for reading in readings if "\0" not in str(reading)]
    if not texts:
        raise UnicodeError("not text")
    best = min(texts, key=lambda reading: rank.get(reading.encoding, 0.5))
    return io.StringIO(str(best), newline=None).read().replace("\ufeff", "").rstrip("\x1a")


def read_text(path: Path, kind: FileKind) -> str:
    invalid, unreadable = _CODES[kind]
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_TEXT + 1)
        if len(data) > MAX_TEXT:
            message = f"The {kind} file {path} is larger than {MAX_TEXT >> 20} MiB."
            raise InputError(invalid, message, "Check that it is the file you meant.")
        return decode(data)
    except UnicodeError:
        raise InputError(invalid, f"The {kind} file {path} is not text.", "Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        message = f"Cannot read the {kind} file {path}: {getattr(error, 'strerror', error)}."
        raise InputError(unreadable, message, "Check the path.") from None


def read_or_empty(path: Path) -> str:
    """A UTF-8 file that an installer wrote; "" when it cannot be read."""
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path, "config"))
    except (ValueError, RecursionError) as error:
        raise InputError("config-invalid", f"{path} is not valid TOML: {error}.", "Correct the file.") from None


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a reader or a crash never meets half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        draft.write_text(text, encoding="utf-8")
        if path.exists():
            draft.chmod(path.stat().st_mode)
        disk.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def folder(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    return path


def new_folder(parent: Path) -> Path:
    """With a short name. On Windows, `mkdtemp` would give all inside an owner-only ACL, which outlasts a rename."""
    while True:
        with contextlib.suppress(FileExistsError):
            (path := parent / os.urandom(2).hex()).mkdir()
            return path


@contextlib.contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A new folder for the length of the block."""
    path = new_folder(parent)
    try:
        yield path
    finally:
        disk.remove_what_can_be(path)


def can_write(folder: Path) -> bool:
    """On Windows, `os.access` says yes to every folder."""
    if os.name != "nt":
        return os.access(folder, os.R_OK | os.W_OK | os.X_OK)
    try:
        with scratch(folder):
            return True
    except OSError:
        return False


def link(source: str | Path, target: str | Path) -> bool:
    """Makes a hard link. False where that cannot be: on another disk, or on one that has none."""
    try:
        os.link(disk.unlimited(source), disk.unlimited(target))
    except OSError:
        return False
    return True


def can_link(source: Path, target: Path) -> bool:
    """Between two folders. Only a try tells: two mounts of one disk take no links from each other."""
    try:
        with scratch(source) as here, scratch(target) as there:
            (here / "probe").touch()
            return link(here / "probe", there / "probe")
    except OSError:
        return False


def sha256(path: Path) -> str:
    return digest(path, "sha256")


def digest(path: Path, algorithm: str) -> str:
    hasher = hashlib.new(algorithm)
    with open(disk.unlimited(path), "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()
