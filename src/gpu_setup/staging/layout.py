"""Makes an installed package of a wheel's bare files: its scripts, its .data folder and its RECORD.

The rules are pypa/installer's. It is shown only the members that must move, since the rest lie in place already.
"""

import configparser
import csv
import io
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import RecordEntry as Row
from installer.scripts import Script
from installer.sources import WheelSource
from installer.utils import Scheme
from packaging.utils import canonicalize_name

from gpu_setup.cache.unpacked import Member, with_execute_bits
from gpu_setup.engines import prefix
from gpu_setup.environment.distributions import Distribution, RecordEntry, record_hash
from gpu_setup.environment.interpreter import Environment
from gpu_setup.net.download import Corrupt
from gpu_setup.recovery import disk
from gpu_setup.system import files
from gpu_setup.system.files import is_inside

if TYPE_CHECKING:
    from installer.scripts import LauncherKind, ScriptSection

INSTALLER = "gpu-setup"
_LONGEST_SHEBANG = 127


def _launcher(environment: Environment) -> "LauncherKind":
    if os.name != "nt":
        return "posix"
    return "win-arm64" if environment.python.platform == "win_arm64" else "win-amd64"


def _shebang(environment: Environment) -> bytes:
    """The kernel takes no long path and none with a space, and a relocatable venv of uv's wants no path at all."""
    python = str(environment.executable)
    if os.name == "nt":
        return f"#!{python}".encode()
    if re.search(r"(?m)^relocatable *= *true", files.read_or_empty(environment.prefix / "pyvenv.cfg")):
        python = '"$(dirname -- "$(realpath -- "$0")")"/' + shlex.quote(environment.executable.name)
    elif len(os.fsencode(python)) + 3 > _LONGEST_SHEBANG or re.search(r"\s", python):
        python = shlex.quote(python)
    else:
        return os.fsencode(f"#!{python}")
    return os.fsencode(f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''")


class _Source(WheelSource):
    def __init__(self, site: Path, project: str, members: Sequence[Member]) -> None:
        folders = {member.name.partition("/")[0] for member in members}
        own = [name for name in folders if name.endswith(".dist-info")]
        own = [name for name in own if canonicalize_name(name).startswith(f"{project}-")]
        if len(own) != 1:
            raise Corrupt(f"it must have one .dist-info folder for {project}, and has {len(own)}")
        name, _, version = own[0].removesuffix(".dist-info").rpartition("-")
        super().__init__(name, version)
        self._site = site
        self.package = Distribution(project, version, site / own[0])
        self.to_move = [member for member in members if member.name.startswith(f"{self.data_dir}/")]

    @property
    def dist_info_filenames(self) -> list[str]:
        return os.listdir(self.package.folder)

    def read_dist_info(self, filename: str) -> str:
        return self.package.read(filename)

    def get_contents(self) -> Iterator[tuple[tuple[str, str, str], BinaryIO, bool]]:
        for member in self.to_move:
            if member.name.count("/") < 2:
                raise Corrupt(f"its member {member.name!r} belongs nowhere")
            # The destination moves the file, which Windows refuses while it is open.
            yield (member.name, "", ""), _Unopened(self._site / member.name), member.is_executable


class _Unopened(io.BytesIO):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path


class _Destination(WheelDestination):
    def __init__(self, folder: Path, source: _Source, environment: Environment) -> None:
        self._environment, site = environment, prefix.site(folder)
        headers = Path("include", "site", f"python{environment.python.minor}")
        if not environment.is_venv and environment.include.is_relative_to(environment.data):
            headers = environment.include.relative_to(environment.data)
        self._folders = {
            "purelib": site,
            "platlib": site,
            "scripts": prefix.scripts(folder),
            "data": folder,
            "headers": folder / headers / source.package.name,
        }
        self.written: dict[Path, Path | None] = {}
        """Each new path, with the member's that was moved there unchanged."""

    def _place(self, scheme: str, name: str) -> Path:
        if not is_inside(name):
            raise Corrupt(f"its script {name!r} would leave the folder")
        path = self._folders[scheme] / name
        os.makedirs(disk.unlimited(path.parent), exist_ok=True)
        disk.discard(path, self._environment.work)  # it may be a hard link into the cache
        self.written[path] = None
        return path

    def _write_script(self, name: str, content: bytes) -> None:
        if content.startswith(b"#!python"):
            content = _shebang(self._environment) + b"\n" + content.partition(b"\n")[2]
        path = self._place("scripts", name)
        path.write_bytes(content)
        path.chmod(with_execute_bits(path.stat().st_mode))

    def write_script(self, name: str, module: str, attr: str, section: "ScriptSection") -> Row:
        kind = _launcher(self._environment)
        python = "python" if kind == "posix" else str(self._environment.executable)
        self._write_script(*Script(name, module, attr, section).generate(python, kind))
        return Row(name, None, None)

    def write_file(self, scheme: Scheme, path: "str | os.PathLike[str]", stream: BinaryIO, is_executable: bool) -> Row:  # noqa: FBT001
        name = os.fspath(path)
        if not isinstance(stream, _Unopened):
            self._place(scheme, name).write_bytes(stream.read())
        elif scheme == "scripts":
            self._write_script(name, stream.path.read_bytes())
        else:
            place = self._place(scheme, name)
            disk.rename(stream.path, place)
            self.written[place] = stream.path
        return Row(name, None, None)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, Row]]
    ) -> None:
        """`arrange` writes the RECORD, which lists more than was seen here."""


def _record(source: _Source, members: Sequence[Member], written: dict[Path, Path | None]) -> list[RecordEntry]:
    """Some wheels come with a RECORD that does not match their files, which would later look like damage."""
    site, listed = source.package.site, {entry.path: entry for entry in source.package.record}

    def entry(name: str, size: int, listed_as: str | None) -> RecordEntry:
        given = listed.get(listed_as or "")
        if given and given.size == str(size) and given.hash:
            return given if name == listed_as else given._replace(path=name)
        return RecordEntry(name, record_hash(site / name), str(size))

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, site)).as_posix()

    own = f"{source.dist_info_dir}/RECORD"
    not_in_place = {own, *map(relative, written), *(member.name for member in source.to_move)}
    entries = [entry(member.name, member.size, member.name) for member in members if member.name not in not_in_place]
    for path, origin in written.items():
        entries.append(
            entry(relative(path), os.stat(disk.unlimited(path)).st_size, relative(origin) if origin else None)
        )
    return sorted([*entries, RecordEntry(own, "", "")])


def arrange(
    folder: Path, project: str, members: Sequence[Member], environment: Environment, *, is_requested: bool
) -> None:
    """`folder` is a prefix whose site-packages holds the members. Raises Corrupt."""
    source = _Source(prefix.site(folder), project, members)
    destination = _Destination(folder, source, environment)
    notes = {"INSTALLER": f"{INSTALLER}\n".encode()} | ({"REQUESTED": b""} if is_requested else {})
    try:
        installer.install(source, destination, notes)
    except (InstallerError, configparser.Error, AssertionError) as error:  # the last is installer's, for an entry point
        raise Corrupt(
            str(error.args[-1]).rstrip(".") if error.args else "one of its entry points is malformed"
        ) from None
    if source.to_move:
        disk.remove(source.package.site / source.data_dir)
    entries = _record(source, members, destination.written)
    disk.remove(source.package.folder / "RECORD")  # it may be a hard link into the cache
    with open(source.package.folder / "RECORD", "w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(entries)
