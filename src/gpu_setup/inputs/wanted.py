"""Everything that the options ask for, from arguments, requirements files, projects and locks."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from gpu_setup.binaries.metadata import applies, with_extras
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, has_trait, name_of
from gpu_setup.environment.interpreter import Environment, markers
from gpu_setup.index import tags
from gpu_setup.index.listing import Listings
from gpu_setup.index.sources import Source
from gpu_setup.index.vendors import is_vendor_index
from gpu_setup.inputs import conda, pylock, pyproject
from gpu_setup.inputs.options import Options, PathLike
from gpu_setup.inputs.project import lock_lines, locks, python_version
from gpu_setup.inputs.project.layout import Project
from gpu_setup.inputs.pylock import Lock
from gpu_setup.inputs.pyproject import Pyproject
from gpu_setup.inputs.requirement_line import Origin
from gpu_setup.inputs.requirements_file import ParsedRequirements, Reader, local_source
from gpu_setup.inputs.settings import Configuration
from gpu_setup.inputs.uv_sources import UvSources
from gpu_setup.model import Finding, Python
from gpu_setup.model.errors import InputError, ResolutionError, UsageError
from gpu_setup.model.fix import command
from gpu_setup.net.client import Client
from gpu_setup.net.failures import http_error
from gpu_setup.net.links import local_path
from gpu_setup.system import files


def _texts(paths: Sequence[PathLike]) -> list[str]:
    return [os.fspath(path) for path in paths]


def read_lock(options: Options, python: Python, variables: Mapping[str, str]) -> Lock | None:
    locks = [file for file in _texts(options.requirements) if pylock.is_lock(file)]
    if not locks or options.project is not None:
        return None
    if len(options.requirements) > 1 or options.packages or options.editable or options.unpin:
        message = f"{locks[0]} fixes every package, so it goes with no other requirement, and not with --unpin."
        raise UsageError("usage", message, "Install it by itself, and the rest afterwards.")
    return pylock.read(Path(locks[0]), python, options.extra, options.group, variables)


@dataclass(frozen=True)
class Wanted:
    parsed: ParsedRequirements
    findings: tuple[Finding, ...] = ()
    flavour: str | None = None
    file_hashes: Mapping[tuple[str, bool], str] = field(default_factory=dict)
    """Both are as in Requirements."""


class _Collector:
    def __init__(
        self, options: Options, configuration: Configuration, environment: Environment, python: Python
    ) -> None:
        self._options, self._python, self._variables = options, python, environment.variables
        self.findings: list[Finding] = []
        self.flavour: str | None = None
        self.file_hashes: dict[tuple[str, bool], str] = {}
        self._client = Client(configuration.sources.access)
        self.reader = Reader(environment.variables, markers(python), self._fetch)
        self._uv_sources = UvSources(markers(python), environment.variables, self._newest_file)

    def _check_online(self, url: str) -> None:
        if self._options.offline and local_path(url) is None:
            raise InputError("requirements-unreadable", f"{url} cannot be read offline.", "Give a local copy.")

    def _fetch(self, url: str) -> bytes:
        self._check_online(url)
        response = self._client.open(url)
        if response.status_code != 200:
            raise http_error(url, response.status_code)
        return self._client.read(response, files.MAX_TEXT)

    def _newest_file(self, requirement: Requirement, index: Mapping[str, Any]) -> str:
        self._check_online(index["url"])
        source = Source(index["url"], flat=index.get("format") == "flat")
        links = Listings(self._client).links(source, name_of(requirement), self._python, requirement.specifier)
        allowed = set(requirement.specifier.filter(link.version for link in links))
        if link := next((link for link in links if link.version in allowed), None):
            return self._client.with_login(link.urls[0])
        message = f"{index['url']}, the source that the project names for it, has no {requirement} for this Python."
        raise ResolutionError("requirements-conflict", message, "Check the version, and that index's login.")

    def _add_from(self, project: Pyproject, requirements: Sequence[Requirement], chosen: Sequence[str]) -> None:
        redirected = self._uv_sources.lines(project, requirements, chosen)
        lines = {redirected.get(name_of(requirement), str(requirement)): requirement for requirement in requirements}
        for line, requirement in lines.items():
            name = name_of(requirement).replace("-", "[-_.]")
            self.reader.add_line(line, project.origin_of(name, str(requirement.specifier)))

    def _add_file(self, file: str) -> None:
        path = local_path(file) if file != "-" else None
        if path is None or not conda.is_environment_file(path):
            self.reader.add_file(file)
            return
        found = conda.read(path)
        self.findings += conda.left_out(path, found)
        self.flavour = found.cuda or self.flavour
        with self.reader.paths_from(path.parent):  # where conda runs pip
            for line, origin in found.lines:
                self.reader.add_line(line, origin, file=file)

    def _add_lock(self, project: Project, lock: Path, declared: Sequence[Requirement]) -> None:
        """What the project declares is added by name alone, unless the lock is too old to have it."""
        packages, numbers = locks.read(project, lock, self._python, self._variables), locks.line_numbers(lock)
        for package in packages:
            line, role = lock_lines.line_of(package)
            self.reader.add_locked(line, Origin(str(lock), numbers.get(package.name, 0)), role, package.index)
        self.flavour = (lock_lines.torch_of(packages, self._python) or "").partition("+")[2] or None
        self.file_hashes = lock_lines.file_hashes(packages)
        locked = {package.name for package in packages}
        for requirement in (found for found in declared if name_of(found) in locked):
            if applies(requirement, markers(self._python)) and not has_trait(name_of(requirement), "vendor"):
                extras = () if name_of(requirement) in TORCH_AND_COMPANIONS else requirement.extras
                self.reader.add_line(with_extras(requirement.name, extras), Origin(str(lock)))
        if project.pyproject:
            unlocked = [requirement for requirement in declared if name_of(requirement) not in locked]
            self._add_from(project.pyproject, unlocked, (*project.extras, *project.groups))

    def _add_indexes_of_poetry_and_pdm(self, own: Pyproject) -> None:
        for source in (source for tool in ("poetry", "pdm") for source in own.table("tool", tool).get("source", ())):
            url = source.get("url") if isinstance(source, dict) else None
            if isinstance(url, str) and not is_vendor_index(url):
                self.reader.add_line(f"--extra-index-url {shlex.quote(url)}", own.origin_of("url", url))

    def add_project(self, project: Project) -> None:
        own, declared = project.pyproject, list[Requirement]()
        python_version.check(project, self._python)
        if own:
            self._add_indexes_of_poetry_and_pdm(own)
            declared += own.dependencies(project.extras) if own.is_static else ()
            declared += (requirement for name in project.groups for requirement in own.group(name))
        elif project.groups and not project.lock:
            raise UsageError("usage", "--group picks from a pyproject.toml, and the project has none.", "Leave it out.")
        if project.lock:
            self._add_lock(project, project.lock, declared)
        elif own:
            self._add_from(own, declared, (*project.extras, *project.groups))
        with self.reader.paths_from(project.root):
            for path in project.files:
                self._add_file(str(path))
        root = project.root.resolve()
        if project.is_package and not any(folder == root for folder, _ in self._local_sources()):
            extras = () if project.lists_dependencies or project.lock else project.extras
            self.reader.add_line(f"-e {with_extras(root.as_uri(), extras)}", Origin(str(project.root)))

    def _note_python(self, project: Pyproject) -> None:
        wanted = str(project.table("project").get("requires-python", ""))
        if not tags.allows(wanted, self._python):
            self.reader.note(f"{project.path} asks for Python {wanted}. For another one: --venv DIR --python VERSION")

    def add_files(self, project: Project | None) -> None:
        """Those of -r. A `project` has taken its lock from among them, and the extras and groups."""
        options, projects = self._options, []
        for file in _texts(options.requirements):
            if project and Path(file) == project.lock:
                continue
            if Path(file).name in ("setup.py", "setup.cfg"):
                raise UsageError(
                    "usage", f"Only a build can read {file}.", command("install", "-e", str(Path(file).parent))
                )
            if file.lower().endswith(".toml") and (path := local_path(file)):
                projects.append(pyproject.read(path))
            else:
                with self.reader.paths_from(project.root) if project and project.is_whole else nullcontext():
                    self._add_file(file)
        if project is None or projects:
            self._add_pyprojects(projects)

    def _add_pyprojects(self, projects: Sequence[Pyproject]) -> None:
        options = self._options
        if (options.extra or options.all_extras) and not projects:
            fix = "Add --project or -r pyproject.toml, or put the extras after the project's path, as in -e '.[dev]'."
            raise UsageError("usage", "--extra picks from a pyproject.toml, and none is given.", fix)
        for project in projects:
            self._note_python(project)
            extras = project.extras if options.all_extras else options.extra
            self._add_from(project, project.dependencies(extras), extras)
        for group in options.group:
            file, _, name = group.rpartition(":")
            is_in_given = projects and not file and not os.path.exists("pyproject.toml")
            project = projects[0] if is_in_given else pyproject.read(Path(file or "pyproject.toml"))
            self._add_from(project, project.group(name), [name])

    def _local_sources(self) -> set[tuple[Path, frozenset[str]]]:
        lines = self.reader.parsed.requirements
        return {(path.resolve(), line.extras) for line in lines if (path := local_source(line))}

    def add_sources_of_folders(self) -> None:
        """What a local project's [tool.uv.sources] say of its dependencies, and theirs of theirs."""
        done: set[tuple[Path, frozenset[str]]] = set()
        while pending := self._local_sources() - done:
            done |= pending
            for folder, extras in sorted(pending, key=str):
                path = folder / "pyproject.toml"
                if os.path.isfile(path) and (project := pyproject.read(path)).is_static:
                    self._note_python(project)
                    known = [extra for extra in project.extras if extra in extras]
                    for line in self._uv_sources.lines(project, project.dependencies(known), known).values():
                        self.reader.add_line(line, Origin(str(path)))


def read(
    options: Options,
    configuration: Configuration,
    environment: Environment,
    python: Python,
    lock: Lock | None,
    project: Project | None,
) -> Wanted:
    collector = _Collector(options, configuration, environment, python)
    if lock:
        for line in lock.lines:
            collector.reader.add_line(line, Origin(str(lock.path)))
        return Wanted(collector.reader.parsed)
    collector.reader.add_arguments(options.packages, _texts(options.editable))
    collector.add_files(project)
    if project:
        collector.add_project(project)
    if not (options.no_deps or (project and project.lock)):
        collector.add_sources_of_folders()
    for path in (*options.constraints, *configuration.constraint_files):
        collector.reader.add_file(os.fspath(path), "constraint")
    return Wanted(collector.reader.parsed, tuple(collector.findings), collector.flavour, collector.file_hashes)
