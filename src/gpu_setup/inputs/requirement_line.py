"""One line of requirements, read as pip reads it."""

import contextlib
import optparse
import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from gpu_setup.catalog.packages import name_of
from gpu_setup.net.hashes import ALGORITHMS

MAX_REQUIREMENT = 4_000

_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes")
_VALUED = (
    *("--requirement -r", "--constraint -c", "--editable -e", "--index-url -i --pypi-url", "--find-links -f"),
    *("--extra-index-url", "--trusted-host", "--no-binary", "--only-binary", "--all-releases", "--only-final"),
    *("--use-feature", "--hash", "--config-settings -C"),
)
_OF_A_REQUIREMENT = ("editable", "hash", "config-settings")
_ARCHIVE = r"\.(whl|zip|tgz|tbz|txz|tar(\.\w+)?)(?![\w.-])"
_PATH_OR_URL = re.compile(rf"[\w+]+://|file:|[.~/\\]|[A-Za-z]:[/\\]|[^\s<>=;@]+([/\\]|{_ARCHIVE})")
_DIRECT = re.compile(r"""(-e\s+)?(["']?)([\w.-]+\s+@\s+)?(?P<location>.+?)(\[(?P<extras>[\w.,\s-]*)\])?\2(\s*;\s.*)?""")


class BadLine(Exception):
    def __init__(self, problem: str, fix: str = "Correct that line.") -> None:
        super().__init__(problem, fix)
        self.problem, self.fix = problem, fix


@dataclass(frozen=True)
class Origin:
    file: str | None = None
    """None for the command line."""
    line: int = 0

    def __str__(self) -> str:
        if self.file and self.line:
            return f"{self.file}, line {self.line}"
        return self.file or "the command line"


@dataclass(frozen=True)
class RequirementLine:
    text: str
    """As an installer takes it, without hashes."""
    origin: Origin
    requirement: Requirement | None = None
    """None for a path, a bare URL or an editable."""
    hashes: tuple[str, ...] = ()
    config_settings: tuple[str, ...] = ()
    is_locked: bool = False
    """Whether a project's lock has it, which also lists what nobody asked for by name."""
    locked_from: str | None = None
    """As `index` in LockedPackage."""

    @property
    def name(self) -> str | None:
        return name_of(self.requirement) if self.requirement else None

    @property
    def project(self) -> str | None:
        """The name, also where it stands only in a wheel's file name."""
        filename = re.search(r"[^/\\\s]+\.whl\b", unquote(self.text))
        if self.requirement is None and filename:
            with contextlib.suppress(ValueError):
                return parse_wheel_filename(filename[0])[0]
        return self.name

    @property
    def exact_version(self) -> str | None:
        """If it allows one version alone."""
        clauses = self.requirement.specifier if self.requirement else ()
        exact = (clause.version for clause in clauses if clause.operator in ("==", "==="))
        return next((version for version in exact if not version.endswith("*")), None)

    @property
    def is_exact(self) -> bool:
        return self.exact_version is not None

    @property
    def is_direct(self) -> bool:
        """Whether it names a path or URL instead of leaving that to an index."""
        return self.requirement is None or self.requirement.url is not None

    @property
    def location(self) -> str:
        """That path or URL, or ""."""
        return (self.requirement.url or "") if self.requirement else self._parts["location"]

    @property
    def all_hashes(self) -> tuple[str, ...]:
        """With the one at the end of its URL."""
        in_url = re.findall(rf"[#&]({'|'.join(ALGORITHMS)})=([0-9a-f]+)", self.location)
        return (*self.hashes, *(f"{algorithm}:{digest}" for algorithm, digest in in_url))

    @property
    def is_editable(self) -> bool:
        return self.text.startswith("-e")

    @property
    def marker(self) -> Marker | None:
        if self.requirement:
            return self.requirement.marker
        found = re.search(r"(?:;\s|\s;)(.*)", self.text)
        with contextlib.suppress(InvalidMarker):
            return Marker(found[1]) if found else None
        return None

    @property
    def extras(self) -> frozenset[str]:
        if self.requirement:
            return frozenset(self.requirement.extras)
        return frozenset(re.findall(r"[\w.-]+", self._parts["extras"] or ""))

    @property
    def _parts(self) -> dict[str, str]:
        found = _DIRECT.fullmatch(self.text)
        return found.groupdict() if found else {"location": "", "extras": ""}


@dataclass(frozen=True)
class ParsedLine:
    requirement: RequirementLine | None
    options: tuple[tuple[str, str], ...]
    """Those that are about the whole file, by their long names, such as ("index-url", URL)."""


class _OptionParser(optparse.OptionParser):
    """pip uses optparse too, so abbreviations and joined values mean the same."""

    def __init__(self) -> None:
        super().__init__(add_help_option=False)
        self.found: list[tuple[str, str]] = []
        for names in (*_FLAGS, *_VALUED):
            kind = "string" if names in _VALUED else None
            self.add_option(*names.split(), action="callback", callback=self._take, type=kind)

    def _take(self, option: optparse.Option, spelled: str, value: str | None, parser: object) -> None:
        if value == "":
            self.error(f"{spelled} needs a value")
        self.found.append((option.get_opt_string().removeprefix("--"), value or ""))

    def error(self, msg: str) -> NoReturn:
        raise BadLine(msg[:120])


def _options(text: str) -> list[tuple[str, str]]:
    parser = _OptionParser()
    try:
        _, rest = parser.parse_args(shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text))
    except ValueError:
        raise BadLine("a quotation mark is not closed") from None
    if rest and parser.found and parser.found[-1][0] in ("requirement", "constraint", "editable", "find-links"):
        name, value = parser.found.pop()  # a path with spaces, or an editable's marker, without quotes
        parser.found.append((name, " ".join([value, *rest])))
    return parser.found


def _checked_hash(value: str) -> str:
    if not re.fullmatch(rf"({'|'.join(ALGORITHMS)}):[0-9a-f]+", value.lower()):
        raise BadLine(f"{value[:30]} is not a hash that pip takes", "Write it as --hash=sha256:DIGEST.")
    return value.lower()


def _is_path_with_spaces(text: str) -> bool:
    """Only its being there tells it from a line of prose."""
    return bool(re.search(rf"[/\\]|{_ARCHIVE}", text)) and os.path.exists(re.split(r"\[|\s*;\s", text)[0])


def _requirement(text: str) -> Requirement | None:
    if len(text) > MAX_REQUIREMENT or not text.replace("\t", " ").isprintable():
        raise BadLine(f"a requirement is over {MAX_REQUIREMENT} characters, or holds a control character")
    if _PATH_OR_URL.match(text):
        return None
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        raise BadLine(f"{text[:120]!r} is not a requirement", _how_to_write(text)) from None


def _how_to_write(text: str) -> str:
    if text.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return "That is the mark of a merge conflict. Resolve it in that file."
    if re.fullmatch(r"[\w.-]+=[\w.+!]+=\w+", text):
        return "That is conda's form; for pip's: pip list --format=freeze"
    if text.startswith("'") or (text.endswith("'") and text.count("'") == 1):
        return "Leave out the single quotes. Windows' cmd does not know them: use double quotes there."
    return 'Write it like torch>=2.8, which a command line needs in quotes: "torch>=2.8".'


def _without_spaces(location: str) -> str:
    """A path with spaces becomes a URL, since pip and uv differ on where it needs quotes."""
    found = re.fullmatch(r"(.*?)(\[[\w.,\s-]*\])?(\s*;\s.*)?", location, re.S)
    place, extras, marker = found.groups(default="") if found else (location, "", "")
    if " " in place:
        place = place.replace(" ", "%20") if "://" in place else Path(place).absolute().as_uri()
    return f"{place}{extras.replace(' ', '')}{marker and ' ' + marker.lstrip()}"


def editable(location: str, origin: Origin) -> RequirementLine:
    return RequirementLine(f"-e {_without_spaces(location)}", origin)


def parse(line: str, origin: Origin) -> ParsedLine:
    """Raises BadLine."""
    text, *rest = re.split(r"(?:^|\s)(?=--?[A-Za-z])", line, maxsplit=1)
    options = _options(rest[0]) if rest else []

    def values(wanted: str) -> tuple[str, ...]:
        return tuple(value for name, value in options if name == wanted)

    found = None
    if text := text.strip():
        if not _PATH_OR_URL.match(text) and _is_path_with_spaces(text):
            text = _without_spaces(text)
        requirement = _requirement(text)
        found = RequirementLine(str(requirement or text), origin, requirement)
    elif values("editable"):
        found = editable(values("editable")[0], origin)
    if found:
        found = replace(
            found, hashes=tuple(map(_checked_hash, values("hash"))), config_settings=values("config-settings")
        )
    return ParsedLine(found, tuple(option for option in options if option[0] not in _OF_A_REQUIREMENT))
