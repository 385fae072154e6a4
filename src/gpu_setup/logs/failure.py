"""Finds the error that ended a program, among warnings, errors that were handled, and echoes of the real one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpu_setup.logs.reading import Line, lines_of

_HEADER = re.compile(r"Traceback \(most recent call last\)")
_FRAME = re.compile(r"""File ["']?([^"'\n]+?\.py[wx]?)["']?(?:, line |:)\d|^\s*(\S+\.py)(?::\d+)? in \S""")
_EXCEPTION = re.compile(
    r"\s{0,8}((?:\w+\.)*(?:[A-Z_]\w*)?(?:Error|Exception|Interrupt|Exit|Failed|Missing|NotFound))(?::\s*(.*)|$)"
)
_ANY_EXCEPTION = re.compile(r"((?:\w+\.)*[A-Z]\w*)(?::\s*(.*)|$)")
"""Right after a traceback's frames, a class of any name."""
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct cause")
_AFTERMATH = re.compile(r"wandb:|Exception ignored|\s|$")
_OF_ONE_LINE = ("ModuleNotFoundError", "KeyError", "NameError", "FileNotFoundError", "IndexError")
_ECHO = re.compile(
    r"ChildFailedError|CalledProcessError|returned non-zero exit status|Process(Exited|Raised)Exception|SignalException"
    r"|KeyboardInterrupt|BrokenPipeError|EOFError|Connection (closed|reset) by peer|remote process exited"
    r"|\) exited unexpectedly|Engine core initialization failed|EngineDeadError"
    r"|initialization failed due to an exception|miopenStatus|Error building extension|subprocess-exited-with-error"
)
"""An error that says only that something before it has failed."""
_FATAL = re.compile(
    r"Fatal Python error|Windows fatal exception|terminate called|what\(\):|\(core dumped\)"
    r"|Segmentation fault|Bus error"
    r"|Illegal instruction|^(.*\d+ +)?(Killed|Aborted)( {2,}.*)?$|^zsh: |killed by SIG|crashed with 0x|oom[-_]kill"
    r"|^(CUDA|HIP|rocBLAS) error|^OMP: Error|Memory access fault by GPU|^Could not (load|locate) \S+ ?\S*\.(so|dll)"
    r"|^Unable to load any of|Watchdog caught"
)
_IN_MID_RUN = re.compile(r"Killed|killed|SIGKILL|oom[-_]kill|SIGSEGV|Segmentation fault|Illegal instruction|SIGILL")
_SIGNALLED = re.compile(r"exitcode *: -(?!15\b)\d|with signal SIG(?!TERM)|died with <Signals")
_ASIDE = re.compile(r"(?i)warning\b|\bW tensorflow|^\[?(W\d*|INFO|DEBUG)\b|^\s*(frame )?#\d|^Extension modules:")
_NEXT_OUTPUT = re.compile(r"^\[?\d{2,4}[-:/]\d\d|^\[?(INFO|DEBUG|WARN\w*|[EWI]\d{3,4})\b|^(PS )?\S*[$>] |Warning: ")
_LONGEST_MESSAGE, _SHORT_LOG, _LAST_WORDS, _FURTHEST_ECHO = 40, 12, 8, 400
"""All in lines."""


@dataclass(frozen=True)
class Raised:
    kind: str
    """Its class; empty for words that are no Python exception."""
    message: str
    files: tuple[str, ...] = ()
    """Those of its frames, the innermost last."""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.kind, self.message)))


@dataclass(frozen=True)
class Failure:
    chain: tuple[Raised, ...]
    """The last error, and then those behind it."""

    @property
    def text(self) -> str:
        return "\n".join(map(str, reversed(self.chain)))

    @property
    def files(self) -> list[str]:
        """The first error's innermost frame comes first."""
        return [file for raised in reversed(self.chain) for file in reversed(raised.files)]


@dataclass
class _Traceback:
    """One exception while its lines are read."""

    begins: int
    ends: int
    rank: str
    cause: "_Traceback | None" = None
    files: list[str] = field(default_factory=list)
    kind: str = ""
    message: list[str] = field(default_factory=list)
    is_open: bool = True
    is_in_handler: bool = False
    """Whether its `cause` is only the error that was being handled."""
    is_ignored: bool = False
    """By Python, as one in a destructor is."""
    source: str = ""
    """The line of its innermost frame."""

    @property
    def _stands_for_cause(self) -> bool:
        """A handler may restate its error. Or it may recover, and fail for a reason of its own."""
        restates = (
            self.source.startswith("raise") and self.cause is not None and self.cause.files[:1] == self.files[-1:]
        )
        return not self.is_in_handler or restates or bool(_ECHO.search(f"{self.kind} {self.message[:1]}"))

    @property
    def chain(self) -> list["_Traceback"]:
        found = [self]
        while found[-1].cause and found[-1]._stands_for_cause:
            found.append(found[-1].cause)
        return [one for one in found if one.kind]

    @property
    def raised(self) -> Raised:
        return Raised(self.kind, "\n".join(self.message).strip(), tuple(self.files))

    @property
    def is_echo(self) -> bool:
        return all(_ECHO.search(f"{one.kind} {' '.join(one.message[:3])}") for one in self.chain)


def _file_of_frame(words: str) -> str | None:
    found = _FRAME.search(words)
    return (found[1] or found[2]) if found else None


class _Reader:
    """Follows one process's lines."""

    def __init__(self, found: list[_Traceback]) -> None:
        self._found = found
        self._last: _Traceback | None = None
        self._preface = ""
        """The line that introduces the next traceback, if there is one."""

    def _begin(self, number: int, line: Line) -> _Traceback:
        preface, self._preface = self._preface, ""
        self._last = _Traceback(number, number, line.rank, self._last if _CHAINED.search(preface) else None)
        self._last.is_in_handler, self._last.is_ignored = "During handling" in preface, "ignored" in preface
        return self._last

    def _raise(self, traceback: _Traceback, number: int, found: re.Match[str]) -> None:
        traceback.kind, traceback.message, traceback.ends = found[1], [found[2] or ""], number
        traceback.is_open = traceback.kind not in _OF_ONE_LINE
        if not traceback.is_ignored:
            self._found.append(traceback)

    def read(self, number: int, line: Line) -> None:
        last, words = self._last, line.words
        in_frames = last is not None and not last.kind and number - last.ends < _LONGEST_MESSAGE
        in_message = last is not None and bool(last.kind) and last.is_open
        if _CHAINED.search(words) or words.startswith("Exception ignored"):
            self._preface = words
        elif _HEADER.search(words):
            self._begin(number, line)
        elif file := _file_of_frame(words):
            traceback = last if last and in_frames else self._begin(number, line)
            traceback.files.append(file)
            traceback.ends, traceback.source = number, ""
        elif last and in_frames and words.startswith("    "):
            last.source = last.source or words.strip()
        elif last and in_frames and (found := _EXCEPTION.match(words) or (last.files and _ANY_EXCEPTION.match(words))):
            self._raise(last, number, found)
        elif last and in_message and not (_NEXT_OUTPUT.search(words) or _FATAL.search(words)):
            last.message.append(words)
            last.ends, last.is_open = number, len(last.message) < _LONGEST_MESSAGE
        elif found := _EXCEPTION.match(words):
            self._raise(self._begin(number, line), number, found)
        elif last and in_message:
            last.is_open = False


def _tracebacks(lines: Sequence[Line]) -> list[_Traceback]:
    """In the order of their last lines. One that is another's cause is only in that one's chain."""
    found: list[_Traceback] = []
    readers = {rank: _Reader(found) for rank in {line.rank for line in lines}}
    for number, line in enumerate(lines):
        readers[line.rank].read(number, line)
    causes = {id(traceback.cause) for traceback in found}
    return [traceback for traceback in found if id(traceback) not in causes]


def _last_words(lines: Sequence[Line]) -> Raised:
    """For what ends without a Python exception. faulthandler lists a crash's frames the innermost first."""
    words = [line.words for line in lines if line.words.strip()]
    crash = next((at for at, line in enumerate(words) if line.startswith("Current thread")), None)
    files = list(filter(None, map(_file_of_frame, words if crash is None else words[crash:][:_LONGEST_MESSAGE])))
    said = [line for line in words if not (_file_of_frame(line) or re.match(r"(Current t|T)hread 0x", line))]
    if len(said) > _SHORT_LOG or any(map(_FATAL.search, said)):  # in a short paste, a warning is what is asked about
        said = [line for line in said if not _ASIDE.search(line) or _FATAL.search(line)][-_LAST_WORDS:]
    return Raised("", "\n".join(said), tuple(files if crash is None else reversed(files)))


def _of_traceback(traceback: _Traceback) -> Failure:
    return Failure(tuple(one.raised for one in traceback.chain))


def _was_survived(traceback: _Traceback, after: Sequence[Line], *, is_whole: bool) -> bool:
    """Whether the program went on, and ended later. Many also crash as they exit from a real error."""
    if traceback.is_echo or traceback.rank:
        return False
    words = [line.words for line in after]
    words = words[: next((at for at, line in enumerate(words) if line.startswith("Exception ignored")), len(words))]
    fatal = list(filter(_FATAL.search, words))
    ordinary = [line for line in words if not (_FATAL.search(line) or _ASIDE.search(line) or _AFTERMATH.match(line))]
    if is_whole and ordinary and traceback.kind in _OF_ONE_LINE:
        return True
    has_gone_on = bool(ordinary) or len(traceback.message) > 1
    return bool(fatal) and (len(ordinary) > _LAST_WORDS or (has_gone_on and any(map(_IN_MID_RUN.search, fatal))))


def find(log: str, *, is_whole: bool = False) -> Failure:
    """`is_whole` says that it is all that one Python wrote, with no shell's or reader's words after it."""
    lines = lines_of(log)
    tracebacks = _tracebacks(lines)
    if not tracebacks:
        return Failure((_last_words(lines),))
    last = tracebacks[-1]
    if _was_survived(last, lines[last.ends + 1 :], is_whole=is_whole):
        return Failure((_last_words(lines[last.ends + 1 :]),))
    first = last
    for traceback in reversed(tracebacks):
        if first.chain[-1].begins - traceback.ends > _FURTHEST_ECHO:
            break
        if not traceback.is_echo:
            is_handled = not traceback.rank and _SIGNALLED.search("\n".join(last.message))
            if traceback is last or not is_handled:
                return _of_traceback(traceback)
            break
        first = traceback
    begins = first.chain[-1].begins
    earlier = max((one.ends + 1 for one in tracebacks if one.ends < begins), default=0)
    before = _last_words(lines[max(earlier, begins - _FURTHEST_ECHO) : begins])
    return Failure((*_of_traceback(last).chain, *([before] if before.message else [])))
