"""From a log as people have it to the lines that the program wrote."""

import json
import re
from pathlib import Path
from typing import IO, NamedTuple

from gpu_setup import text
from gpu_setup.model.errors import InputError

MOST_BYTES = 4 << 20
"""Of a log's end, which is where its error is."""
_MARK_BYTES = 4
"""A log's first bytes tell its encoding, and no character is longer."""
_LONGEST_LINE = 2000
_BAR = re.compile(r"^.{0,200}?\d%\|[^|]{0,400}\|[^\[]{0,60}\[[^\]]{0,300}\]?")
_RANK = r"\[(?:rank|default)\d+\]:|\(\w+ pid=\d+[^)]{0,40}\)|\[\d+,\d+\]<std\w+>:|\d{1,4}:(?= |$)|[\w.-]{1,60}-\d+ +\|"
_STAMP = (
    r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-]\d\d:?\d\d)?\]?(?: \|)?|#\d+ \d+\.\d+"
    r"|(?:ERROR|WARNING|INFO|CRITICAL) (?:\d\d-\d\d [\d:]{8} \[\S+\]|\| std(?:err|out) \|)|[EWI]\d{4} [\d:.]+ \d+ \S+\]"
    r"|[\w.-]{1,40} : (?=\S)|[│║┃>]"
)
_PREFIX = re.compile(rf"(?:({_RANK})|{_STAMP}) ?")
"""What launchers, loggers, containers, PowerShell and quoting put before a line."""
_ERROR_RECORD = re.compile(r"(?ms)^At [^\n]{1,300}:\d+ char:\d+\s*$.{0,3000}?NativeCommandError[^\n]*\n(?: ?\n)?")


class Line(NamedTuple):
    rank: str
    """Tells apart the processes that write to one log. Empty if it has no such prefix."""
    words: str


class Tail:
    """The end of a stream of any length."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, block: bytes) -> None:
        self._data += block
        if len(self._data) > 2 * MOST_BYTES:
            del self._data[_MARK_BYTES : (len(self._data) - MOST_BYTES) // _MARK_BYTES * _MARK_BYTES]

    @property
    def text(self) -> str:
        return self._data.decode(json.detect_encoding(bytes(self._data[:_MARK_BYTES])), "replace")


def read_stream(stream: IO[bytes], subject: str) -> str:
    tail = Tail()
    while block := stream.read(1 << 20):
        tail.add(block)
    log = tail.text
    if not log.strip():
        fix = "Python writes its errors to stderr, so save that too: python SCRIPT > log.txt 2>&1"
        raise InputError("log-invalid", f"{subject} is empty.", fix)
    if "\0" in log and log.count("\ufffd") > len(log) / 20:
        raise InputError("log-invalid", f"{subject} is not text.", "Give the program's output, unpacked.")
    return log


def read_file(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            return read_stream(file, f"The log {path}")
    except (OSError, ValueError) as error:
        message = f"Cannot read the log {str(path)[:200]}: {getattr(error, 'strerror', error)}."
        raise InputError("log-unreadable", message, "Check the path. To paste an error, use: --error -") from None


def _unwrapped(log: str) -> str:
    """Windows PowerShell breaks a program's lines at its window's width: after a space, or inside a long word."""
    lines = _ERROR_RECORD.sub("", log).split("\n")
    width = max(map(len, lines))

    def goes_on(line: str) -> bool:
        is_cut_in_word = len(line) == width and " " not in line[-40:]
        return 79 <= width <= 400 and bool(line.strip()) and (is_cut_in_word or line.endswith(" "))

    return "".join(line if goes_on(line) else f"{line}\n" for line in lines)


def _line(raw: str) -> Line:
    words, rank = _BAR.sub("", text.clean(raw[:_LONGEST_LINE])), ""
    while prefix := _PREFIX.match(words):
        words, rank = words[prefix.end() :], rank + (prefix[1] or "")
    return Line(rank, words.rstrip(" │"))


def lines_of(log: str) -> list[Line]:
    """Without colours, progress bars and prefixes."""
    log = re.sub(r"\r+\n", "\n", log[-MOST_BYTES:]).replace("\ufeff", "")
    if "NativeCommandError" in log:
        log = _unwrapped(log)
    pairs = ((raw, _line(raw)) for raw in re.split(r"[\r\n]", log))
    return [line for raw, line in pairs if line.words or "%|" not in raw]
