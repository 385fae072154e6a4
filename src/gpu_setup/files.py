"""Reads the text files that people write, and writes ours in one step."""

import codecs
import hashlib
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from gpu_setup.errors import InputError

MAX_TEXT = 8 << 20
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """Text as editors and PowerShell save it. Raises UnicodeError for anything else."""
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeError:
        if encoding:
            raise
        text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise UnicodeError("NUL in text")
    return re.sub(r"\r\n?", "\n", text).replace("\ufeff", "").rstrip("\x1a")


def read_text(path: Path, what: str) -> str:
    """`what` names the kind of file, such as "requirements", for the error's code and message."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_TEXT + 1)
        if len(data) > MAX_TEXT:
            message = f"The {what} file {path} is larger than {MAX_TEXT >> 20} MiB."
            raise InputError(f"{what}-invalid", message, "Check that it is the file you meant.")
        return decode(data)
    except UnicodeError:
        raise InputError(f"{what}-invalid", f"The {what} file {path} is not text.", "Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        message = f"Cannot read the {what} file {path}: {getattr(error, 'strerror', error)}."
        raise InputError(f"{what}-unreadable", message, "Check the path.") from None


def read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(read_text(path, "config"))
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
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def folder(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    return path


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
