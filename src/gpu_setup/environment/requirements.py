"""Reads requirements as people write and save them."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin

from packaging.requirements import InvalidRequirement, Requirement

from gpu_setup import files
from gpu_setup.environment.packages import name_of
from gpu_setup.errors import InputError, UsageError
from gpu_setup.net.links import local_path

MAX_DEPTH = 20
MAX_FILES = 500
MAX_LINES = 20_000
MAX_LINE = 200_000
MAX_REQUIREMENT = 4_000
_SHORT = {"-r": "requirement", "-c": "constraint", "-e": "editable", "-i": "index-url", "-f": "find-links"}
_FLAGS = ("no-index", "pre", "prefer-binary", "require-hashes")
_VALUED = ("index-url", "extra-index-url", "find-links", "trusted-host", "no-binary", "only-binary", "use-feature")
_PLACE = re.compile(r"[\w+]+://|file:|[.~/\\]|[A-Za-z]:[/\\]|[^\s<>=;@]+([/\\]|\.(whl|zip|tar\.gz)\b)")


@dataclass(frozen=True)
class Line:
    text: str
    """As an installer takes it, without hashes."""
    origin: str
    requirement: Requirement | None = None
    """None for a path, a bare URL or an editable."""
    hashes: tuple[str, ...] = ()

    @property
    def name(self) -> str | None:
        return name_of(self.requirement) if self.requirement else None

    @property
    def is_direct(self) -> bool:
        return self.requirement is None or self.requirement.url is not None


@dataclass
class Request:
    wanted: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    options: list[tuple[str, str]] = field(default_factory=list)
    """Source options found in the files, such as ("index-url", URL)."""


def _invalid(origin: str, problem: str, fix: str = "Correct that line.") -> InputError:
    return InputError("requirements-invalid", f"{origin}: {problem}.", fix)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    held: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        held.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(held).replace("\u00a0", " ").replace("\u200b", "").strip():
                yield number - len(held) + 1, joined
            held = []


def parse_line(text: str, origin: str) -> Line:
    text, *options = re.split(r"\s(?=--[a-z])", text)
    text, hashes = text.strip(), []
    for option in options:
        found = re.fullmatch(r"--hash[=\s]\s*(sha\d+:[0-9a-f]+)\s*", option.lower())
        if not found:
            raise _invalid(origin, f"{option.split()[0][:60]} is not supported here", "Install that package with pip.")
        hashes.append(found[1])
    if len(text) > MAX_REQUIREMENT or (not text.isprintable() and "\t" not in text):
        raise _invalid(origin, f"a requirement is over {MAX_REQUIREMENT} characters, or holds a control character")
    if _PLACE.match(text):
        return Line(text, origin, None, tuple(hashes))
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        raise _invalid(origin, f"{text[:120]!r} is not a requirement", "Write it like `torch>=2.8`.") from None
    return Line(str(requirement), origin, requirement, tuple(hashes))


class Reader:
    def __init__(self, variables: Mapping[str, str], fetch: Callable[[str], bytes]) -> None:
        self.request = Request()
        self._variables, self._fetch = variables, fetch
        self._files = self._lines = 0

    def add_arguments(self, arguments: Iterable[str]) -> None:
        for argument in arguments:
            if argument.endswith(".txt") and "://" not in argument:
                raise UsageError("usage", f"{argument} looks like a requirements file.", f"Pass it as -r {argument}.")
            try:
                self.request.wanted.append(parse_line(argument.strip(), "the command line"))
            except InputError as error:
                raise UsageError("usage", error.message.removeprefix("the command line: "), error.fix) from None

    def add_file(self, place: str, constraint: bool = False, parents: tuple[str, ...] = ()) -> None:
        path = local_path(place)
        identity = os.path.realpath(path) if path else place
        self._files += 1
        if identity in parents:
            raise _invalid(place, "it includes itself", "Remove the -r or -c line that closes the circle.")
        if len(parents) >= MAX_DEPTH or self._files > MAX_FILES:
            raise _invalid(place, f"files nest over {MAX_DEPTH} deep, or number over {MAX_FILES}", "Merge some.")
        try:
            text = files.read_text(path, "requirements") if path else files.decode(self._fetch(place))
        except UnicodeError:
            raise _invalid(place, "it is not text", "Check the address.") from None
        for number, line in _logical_lines(text):
            origin = f"{path or place}, line {number}"
            self._lines += 1
            if self._lines > MAX_LINES or len(line) > MAX_LINE:
                raise _invalid(
                    origin, f"past the limit of {MAX_LINES} lines of {MAX_LINE} characters", "Check the file."
                )
            line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: self._variables.get(found[1], found[0]), line)
            into = self.request.constraints if constraint else self.request.wanted
            if not line.startswith("-"):
                into.append(parse_line(line, origin))
                continue
            for name, value in _options(line, origin):
                beside = str(path.parent / value) if path and local_path(value) == Path(value) else value
                if name in ("requirement", "constraint"):
                    nested = beside if path else urljoin(place, value)
                    self.add_file(nested, constraint or name == "constraint", (*parents, identity))
                elif name == "editable":
                    into.append(Line(f"-e {shlex.quote(value) if ' ' in value else value}", origin))
                else:
                    self.request.options.append(
                        (name, beside if name == "find-links" and os.path.exists(beside) else value)
                    )


def _options(line: str, origin: str) -> Iterator[tuple[str, str]]:
    for part in re.split(r"\s(?=--[a-z]|-[rceif]\s)", line):
        found = re.fullmatch(r"(?:--([a-z-]+)[=\s]?|(-[rceif]))(.*)", part.strip(), re.S)
        name = (found[1] or _SHORT[found[2]]) if found else ""
        value = found[3].strip().strip("\"'") if found else ""
        if name not in (*_FLAGS, *_VALUED, *_SHORT.values()):
            raise _invalid(origin, f"{part.split()[0][:60]} is not an option of requirements files")
        if bool(value) == (name in _FLAGS):
            raise _invalid(origin, f"--{name} {'takes no' if value else 'needs a'} value")
        yield name, value
