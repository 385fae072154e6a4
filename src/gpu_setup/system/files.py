"""Reads the text files that people write, and writes ours in one step."""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from gpu_setup.model.codes import Code
from gpu_setup.model.errors import InputError
from gpu_setup.recovery import disk
from gpu_setup.text import tables

MAX_TEXT = 8 << 20
FileKind = Literal["requirements", "machine", "config", "bundle"]
_CODES: dict[FileKind, tuple[Code, Code]] = {
    "requirements": ("requirements-invalid", "requirements-unreadable"),
    "machine": ("machine-invalid", "machine-unreadable"),
    "config": ("config-invalid", "config-unreadable"),
    "bundle": ("bundle-invalid", "bundle-unreadable"),
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_LEAVES_FOLDER = re.compile(r"^/|(^|/)\.\.(/|$)" + (r"|[:\\]|(^|/)[. ]+(/|$)" if os.name == "nt" else ""))
_COMMENT = re.compile(r"(^|\s)#.*|^\s*;.*")


def decode(data: bytes, unmarked: str = "utf-8") -> str:
    """UTF-8, -16 or -32, with plain newlines. A comment may be in any code page. Raises UnicodeError, saying why not.

    `unmarked` is the encoding of a file that shows no sign of being another.
    """
    detected = json.detect_encoding(data)
    encoding = unmarked if detected == "utf-8" else detected
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding, "surrogateescape").read()
    except UnicodeError:
        raise UnicodeError("is not text") from None
    if "\0" in text:
        raise UnicodeError("is not text")
    for number, line in enumerate(text.split("\n") if _UNDECODED.search(text) else (), 1):
        if _UNDECODED.search(_COMMENT.sub("", line)):
            raise UnicodeError(f"has a character in line {number} that is not {unmarked.upper()}")
    return _UNDECODED.sub("?", text).replace("\ufeff", "").rstrip("\x1a")


def checked_text(data: bytes, kind: FileKind, subject: str, unmarked: str = "utf-8") -> str:
    """`data` has been read up to one byte past MAX_TEXT. `subject` starts a sentence on where it is from."""
    invalid, _ = _CODES[kind]
    if len(data) > MAX_TEXT:
        raise InputError(invalid, f"{subject} is larger than {MAX_TEXT >> 20} MiB.", "Check that it is what you meant.")
    try:
        return decode(data, unmarked)
    except UnicodeError as problem:
        raise InputError(invalid, f"{subject} {problem}.", f"Save it as {unmarked.upper()}.") from None


def read_text(path: Path, kind: FileKind, unmarked: str = "utf-8") -> str:
    _, unreadable = _CODES[kind]
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_TEXT + 1)
    except (OSError, ValueError) as error:
        message = f"Cannot read the {kind} file {path}: {getattr(error, 'strerror', error)}."
        raise InputError(unreadable, message, "Check the path.") from None
    return checked_text(data, kind, f"The {kind} file {path}", unmarked)


def mentions(path: Path, word: str) -> bool:
    """Whether a file has this ASCII word, in any encoding. One that does not need not be fit to read."""
    try:
        with open(path, "rb") as file:
            return word.encode() in file.read(MAX_TEXT).replace(b"\0", b"")
    except OSError:
        return True  # reading it will say what is wrong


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


def data_table(name: str) -> dict[str, Any]:
    """One of our own TOML files under data/."""
    return parse_toml(Path(tables.DATA, f"{name}.toml").read_text("utf-8"))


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


def write_private(folder: Path, suffix: str, text: str) -> str:
    """A new scratch file that only this user can read, since it may hold a login."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, suffix=suffix, delete=False) as file:
        file.write(text)
    return file.name


def private_folder(parent: Path) -> Path:
    """Like `write_private`, for what another program writes. Nothing in it may be moved into an environment."""
    return Path(tempfile.mkdtemp(dir=parent))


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


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Into a folder that is made if need be. A symbolic link stays one."""
    source, target = disk.unlimited(source), disk.unlimited(target)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.islink(source) or not link(source, target):
        shutil.copy2(source, target, follow_symlinks=False)


def below(folder: str | Path) -> Iterator[str]:
    """Every file and symbolic link, however deep."""
    for parent, folders, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in names)
        yield from filter(os.path.islink, (os.path.join(parent, name) for name in folders))


def is_inside(name: str) -> bool:
    """Whether a path from an archive stays below the folder that it is put in."""
    return not _LEAVES_FOLDER.search(name)


def sha256(path: Path) -> str:
    return digest(path, "sha256")


def digest(path: Path, algorithm: str) -> str:
    hasher = hashlib.new(algorithm)
    with open(disk.unlimited(path), "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()
