"""Collects requirements from the command line and from files, as people write and save them."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO, Literal
from urllib.parse import unquote, urljoin, urlsplit

from packaging.requirements import Requirement

from gpu_setup.binaries.metadata import MeaninglessMarker, holds
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.index.vendors import is_vendor_index, is_vendors
from gpu_setup.inputs import conda, requirement_line
from gpu_setup.inputs.requirement_line import BadLine, Origin, RequirementLine
from gpu_setup.model.errors import GpuSetupError, InputError, UsageError
from gpu_setup.net.links import Link, local_path
from gpu_setup.system import files
from gpu_setup.text import variables

MAX_DEPTH = 20
MAX_FILES = 500
MAX_LINES = 20_000
MAX_LINE = 200_000
_MOST_SHOWN = 40

FileRole = Literal["requirement", "constraint"]


@dataclass(frozen=True)
class ParsedRequirements:
    requirements: tuple[RequirementLine, ...] = ()
    constraints: tuple[RequirementLine, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    """Source options found in the files, such as ("index-url", URL)."""
    notes: tuple[str, ...] = ()
    """What was passed over."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """Where the value of each option stands."""
    has_hashes: bool = False
    """As in pip, a line counts even if it is for another platform. A project's lock does not."""


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and joined where they end in a backslash; each with the number of its first line."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).replace("\u00a0", " ").replace("\u200b", "").strip():
                yield number - len(parts) + 1, joined
            parts = []


def expanded(line: str, values: Mapping[str, str]) -> str:
    """With each ${VARIABLE} filled in. A vendor's public address holds no secret, though it may hold a flavour."""
    for word in line.split() if "${" in line else ():
        address = re.search(r"\w+://.*", variables.expand(word, values))
        if address and not is_vendors(address[0]):
            variables.remember(word, values)
    return variables.expand(line, values)


def _relative_to(file: str, location: str) -> str:
    """Where a path or URL that is written in `file` points."""
    path = local_path(file)
    if path is None:
        return urljoin(file, location)
    if local_path(location) == Path(location):
        return str(path.parent / location)
    return location


@cache
def _all_of(stream: IO[bytes]) -> bytes:
    """A command may read its request more than once."""
    return stream.read(files.MAX_TEXT + 1)


def _as_version(line: RequirementLine) -> RequirementLine:
    """`pip freeze` writes a torch that came from a vendor's address as that address."""
    filename = unquote(urlsplit(line.location).path).rpartition("/")[2] if is_vendor_index(line.location) else ""
    if line.project not in TORCH_AND_COMPANIONS or not filename.endswith(".whl"):
        return line
    try:
        requirement = Requirement(f"{line.project}=={Link(filename, ()).version}")
    except ValueError:
        return line
    requirement.marker = line.marker
    return replace(line, text=str(requirement), requirement=requirement)


def _is_this_tool(line: RequirementLine) -> bool:
    return line.project == "gpu-setup" or bool(re.search(r"[#&]egg=gpu[-_]setup\b(?![-_])", line.text))


def local_source(line: RequirementLine) -> Path | None:
    """The file or folder that it names, if it names one."""
    location = line.location.partition("#")[0] if line.location.startswith("file:") else line.location
    return local_path(location) if line.is_direct and location and not re.match(r"\w+\+\w+[:@]", location) else None


def _is_missing(path: Path) -> bool:
    """A clone leaves an empty folder for each submodule."""
    return not os.path.exists(path) or (os.path.isdir(path) and not os.listdir(path))


def _from_folder(line: RequirementLine, folder: Path) -> RequirementLine:
    path = local_source(line)
    if path is None or path.is_absolute():
        return line
    before, _, after = line.text.rpartition(line.location) if line.requirement else line.text.partition(line.location)
    text = before + (folder / path).resolve().as_uri() + after
    return replace(line, text=text, requirement=Requirement(text) if line.requirement else None)


def is_built_afresh(line: RequirementLine) -> bool:
    """pip builds a folder each time. An editable one in a file is spared that, as in uv, since its code is live."""
    path = local_source(line)
    return bool(path and path.is_dir() and not (line.is_editable and line.origin.file))


def _error(problems: Sequence[tuple[Origin, BadLine]]) -> GpuSetupError:
    origin, first = problems[0]
    if origin.file is None:
        return UsageError("usage", f"{first.problem}.", first.fix)
    if len(problems) == 1:
        return InputError("requirements-invalid", f"{origin}: {first.problem}.", first.fix)
    lines = [f"{origin}: {bad.problem}" for origin, bad in problems[:_MOST_SHOWN]]
    if len(problems) > _MOST_SHOWN:
        lines.append(f"and {len(problems) - _MOST_SHOWN} more")
    fix = "\n".join(dict.fromkeys(bad.fix for _, bad in problems))
    return InputError(
        "requirements-invalid", f"{len(problems)} lines of {origin.file} cannot be used.", fix, "\n".join(lines)
    )


class Reader:
    """Collects arguments and files, with the files that those include."""

    def __init__(self, variables: Mapping[str, str], markers: Mapping[str, str], fetch: Callable[[str], bytes]) -> None:
        self._variables, self._markers, self._fetch = variables, markers, fetch
        self._lines: dict[FileRole, list[RequirementLine]] = {"requirement": [], "constraint": []}
        self._options: list[tuple[str, str]] = []
        self._origins: dict[str, Origin] = {}
        self._has_hashes = False
        self._notes: list[str] = []
        self._problems: list[tuple[Origin, BadLine]] = []
        self._open_files: list[str] = []
        self._file_count = self._line_count = 0
        self._folder: Path | None = None

    @contextlib.contextmanager
    def paths_from(self, folder: Path) -> Iterator[None]:
        """For files that are meant to be installed from that folder. pip takes a path from the working one."""
        earlier, self._folder = self._folder, folder
        try:
            yield
        finally:
            self._folder = earlier

    @property
    def parsed(self) -> ParsedRequirements:
        """Raises one error for all the lines that are bad."""
        if self._problems:
            raise _error(self._problems)
        wanted, constraints = (tuple(self._lines[role]) for role in ("requirement", "constraint"))
        return ParsedRequirements(
            wanted, constraints, tuple(self._options), tuple(self._notes), self._origins, self._has_hashes
        )

    def note(self, message: str) -> None:
        self._notes += [] if message in self._notes else [message]

    def add_arguments(self, arguments: Iterable[str], editables: Iterable[str] = ()) -> None:
        for argument in map(str.strip, arguments):
            if argument.lower().endswith((".txt", ".toml")) and "://" not in argument:
                raise UsageError("usage", f"{argument} looks like a requirements file.", f"Pass it as -r {argument}.")
            if not argument or argument.startswith("-"):
                raise UsageError("usage", f"{argument!r} is not a requirement.", 'Write it like "torch>=2.8".')
            self.add_line(argument, Origin())
        for location in editables:
            self._add(requirement_line.editable(location, Origin()), "requirement")

    def add_file(self, file: str, role: FileRole = "requirement") -> None:
        """`file` is a path, a URL, or "-" for standard input."""
        path = local_path(file)
        identity = os.path.realpath(path) if path else file
        self._file_count += 1
        if identity in self._open_files:
            fix = "Remove the -r or -c line that closes the circle."
            raise InputError("requirements-invalid", f"{file}: it includes itself.", fix)
        if len(self._open_files) >= MAX_DEPTH or self._file_count > MAX_FILES:
            message = f"{file}: files nest over {MAX_DEPTH} deep, or number over {MAX_FILES}."
            raise InputError("requirements-invalid", message, "Merge some.")
        name = "standard input" if file == "-" else str(path or file)
        text = files.read_text(path, "requirements") if path and file != "-" else self._received(file)
        self._open_files.append(identity)
        for number, line in _logical_lines(text):
            self._line_count += 1
            if self._line_count > MAX_LINES or len(line) > MAX_LINE:
                message = f"{name}, line {number}: past the limit of {MAX_LINES} lines of {MAX_LINE} characters."
                raise InputError("requirements-invalid", message, "Check the file.")
            line = expanded(line, self._variables)
            if "://" in line and (unset := variables.VARIABLE.search(line)) and unset[1] != "PROJECT_ROOT":  # uv's own
                self.note(f"{name}, line {number} has {unset[0]}, and that variable is not set.")
            self.add_line(line, Origin(name, number), role, file)
        self._open_files.pop()

    def _received(self, file: str) -> str:
        if file == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise UsageError("usage", "-r - reads standard input, and nothing is piped to it.", "Give a file instead.")
        if file == "-":
            return files.checked_text(_all_of(sys.stdin.buffer), "requirements", "Standard input")
        return files.checked_text(self._fetch(file), "requirements", f"The requirements file {file}")

    def add_line(self, line: str, origin: Origin, role: FileRole = "requirement", file: str = "-") -> None:
        """Paths in its options are relative to `file`."""
        try:
            parsed = requirement_line.parse(line, origin)
        except BadLine as bad:
            self._problems.append((origin, bad))
            return
        if parsed.requirement:
            self._add(_as_version(parsed.requirement), role)
        for name, value in parsed.options:
            if parsed.requirement and not is_vendor_index(value):
                self._notes.append(f"Ignoring --{name} in {origin}: as in pip, it needs a line of its own.")
            else:
                self._origins[value] = origin
                self._add_option(name, value, file, role)

    def add_locked(self, line: str, origin: Origin, role: FileRole, index: str | None) -> None:
        try:
            if parsed := requirement_line.parse(line, origin).requirement:
                self._add(replace(parsed, is_locked=True, locked_from=index), role)
        except BadLine as bad:
            self._problems.append((origin, bad))

    def _add_missing_path(self, line: RequirementLine, path: Path) -> None:
        is_frozen = line.location.startswith("file:")
        if not (is_frozen and line.name and conda.is_build_path(str(path))):
            fix = "For a frozen file without such paths: pip list --format=freeze" if is_frozen else "Check the path."
            if os.path.isfile((self._folder or Path()) / ".gitmodules"):
                fix = "If it is a submodule: git submodule update --init --recursive"
            self._problems.append((line.origin, BadLine(f"there is nothing at {path}", fix)))
        elif not conda.is_condas_own(line.name):
            self.note(f"{line.origin.file} has paths of conda's build machines, so those packages are taken by name.")
            wheel = re.fullmatch(r"[^-]+-([^-]+)-.+\.whl", path.name)
            self.add_line(f"{line.name}=={wheel[1]}" if wheel else line.name, line.origin)

    def _add(self, line: RequirementLine, role: FileRole) -> None:
        self._has_hashes |= bool(line.hashes) and not line.is_locked
        line = _from_folder(line, self._folder) if self._folder else line
        try:
            if line.marker and not holds(line.marker, {**self._markers, "extra": ""}):
                return
        except MeaninglessMarker as problem:
            self._problems.append((line.origin, BadLine(str(problem), 'Write it like python_version >= "3.10".')))
            return
        if line.origin.file and _is_this_tool(line):
            self._notes.append(f"Leaving out gpu-setup itself ({line.origin}).")
        elif role == "requirement" and (path := local_source(line)) and _is_missing(path):
            self._add_missing_path(line, path)
        else:
            self._lines[role].append(line)

    def _add_option(self, name: str, value: str, file: str, role: FileRole) -> None:
        if name == "requirement":
            self.add_file(_relative_to(file, value), role)
        elif name == "constraint":
            self.add_file(_relative_to(file, value), "constraint")
        elif name == "find-links" and os.path.exists(_relative_to(file, value)):
            self._options.append((name, _relative_to(file, value)))
        elif (name, value) == ("all-releases", ":all:"):
            self._options.append(("pre", ""))
        elif name in ("all-releases", "only-final"):
            self._notes.append(f"Ignoring --{name} {value}: ask for a pre-release by its version, or with --pre.")
        else:
            self._options.append((name, value))
