"""pip as the engine, whether or not the environment has one."""

import importlib.util
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from gpu_setup import child
from gpu_setup.engines.base import (
    PLAINLY,
    ExactRequirement,
    ResolvedPackage,
    Resolving,
    SourceBuildSetting,
    build_flags,
    in_batches,
)
from gpu_setup.engines.runner import NO_TORCH, NO_VERSION, Runner
from gpu_setup.index.sources import Source, SourceSettings
from gpu_setup.model import EngineName, Python
from gpu_setup.model.errors import InstallError
from gpu_setup.net.links import Link, as_url
from gpu_setup.system import files, process
from gpu_setup.text import numbers

_OLDEST = (22, 2)  # the first with --dry-run and --report
_WITH_BUILD_CONSTRAINTS = (25, 3)
_INSTALLED = "import pip; print(pip.__path__[0])"
_BUNDLED = "import ensurepip, glob; print(glob.glob(ensurepip.__path__[0] + '/_bundled/pip-*.whl')[0] + '/pip')"


def default_index() -> str | None:
    """The default, from pip's help with the user's configuration switched off."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    argv = child.command(sys.executable, "-m", "pip", "install", "--help")
    help_text = process.run(argv, 60, variables | {"PIP_CONFIG_FILE": os.devnull, "COLUMNS": "400"}).out
    found = re.search(r"--index-url\s.*?default\s+(https://[^\s)]+)", help_text, re.S)
    return found[1] if found else None


def _reported_package(entry: dict[str, Any]) -> ResolvedPackage:
    """One entry of pip's installation report."""
    download = entry["download_info"]
    link = None
    if "archive_info" in download:
        digest = re.fullmatch(r"sha256=(\w+)", download["archive_info"].get("hash", ""))
        link = Link(unquote(download["url"].rpartition("/")[2]), (download["url"],), digest[1] if digest else None)
    return ResolvedPackage(None if entry["is_direct"] else entry["metadata"]["version"], link)


def _source_flags(sources: SourceSettings) -> list[str]:
    flags = [f"--trusted-host={host}" for host in sources.access.trusted_hosts]
    flags += [f"--{policy}={value}" if value else f"--{policy}" for policy, value in sources.policies]
    if sources.no_index:
        flags.append("--no-index")
    if sources.no_cache:
        flags.append("--no-cache-dir")
    return flags


class Pip:
    name: EngineName = "pip"

    def __init__(self, runner: Runner, empty_for: Python | None) -> None:
        """It resolves against the runner's environment, or for an empty one; `empty_for` must be that same Python."""
        self._runner, self._empty_for = runner, empty_for
        self.work = runner.work

    def _output_of(self, *words: str) -> str:
        environment = self._runner.environment
        variables = {**environment.variables, "PIP_CONFIG_FILE": os.devnull}  # a bad file stops even --version
        return process.run(child.command(environment.executable, *words), 60, variables).out.strip()

    def _copies(self) -> Iterator[str]:
        """Folders that Python can run as pip: the environment's, ours, then the one bundled with its Python."""
        yield self._output_of("-c", _INSTALLED)
        if (ours := importlib.util.find_spec("pip")) and ours.origin:
            yield os.path.dirname(ours.origin)
        yield self._output_of("-c", _BUNDLED)

    @property
    def _pip(self) -> list[str]:
        return self._command_and_version[0]

    @cached_property
    def _command_and_version(self) -> tuple[list[str], tuple[int, ...]]:
        python = str(self._runner.environment.executable)
        for folder in filter(None, self._copies()):
            runner_script = os.path.join(folder, "__pip-runner__.py")
            entry = runner_script if os.path.exists(runner_script) else folder
            if (version := numbers(self._output_of(entry, "--version").removeprefix("pip "))) >= _OLDEST:
                return child.command(python, entry, "--disable-pip-version-check", "--no-input"), version
        fix = "Leave out --installer pip, or install pip 22.2 or later in the environment."
        raise InstallError("engine-missing", f"No recent pip runs on {python}.", fix)

    def _variables(self, sources: SourceSettings) -> dict[str, str]:
        """A variable replaces the files' setting, but an empty one does not: hence the empty folder and file."""
        empty_folder = str(files.folder(self.work / "nothing"))
        lists = {
            "PIP_EXTRA_INDEX_URL": [*sources.uv_indexes, *sources.extra_index_urls] or [empty_folder],
            "PIP_FIND_LINKS": [*sources.find_links] or [empty_folder],
            "PIP_CONSTRAINT": [self._runner.write([])],  # the user's are merged into ours
        }
        if sources.build_constraints:
            # Before it had that setting, pip passed its constraints on to build environments.
            has_own = self._command_and_version[1] >= _WITH_BUILD_CONSTRAINTS
            lists["PIP_BUILD_CONSTRAINT" if has_own else "PIP_CONSTRAINT"] = [
                self._runner.write(sources.build_constraints)
            ]
        variables = self._runner.variables() | {"PIP_REQUIRE_HASHES": "0", "PIP_USER": "0"}
        for name, locations in lists.items():
            variables[name] = " ".join(map(as_url, locations))  # pip splits these at spaces
        access = sources.access
        optional = {"PIP_INDEX_URL": sources.index_url, "PIP_CERT": access.cert, "PIP_CLIENT_CERT": access.client_cert}
        optional["REQUESTS_CA_BUNDLE"] = access.cert  # in some releases of pip, this beats PIP_CERT
        return variables | {name: value for name, value in optional.items() if value}

    def resolve(
        self, requirements: Sequence[str], constraints: Sequence[str], sources: SourceSettings, how: Resolving = PLAINLY
    ) -> dict[str, ResolvedPackage]:
        words = ["-r", self._runner.write(requirements), "-c", self._runner.write(constraints)]
        if how.upgrade:
            words.append("--upgrade")
        if how.no_deps:
            words.append("--no-deps")
        return self._report([*words, "--ignore-installed"] if self._empty_for else words, sources)

    def locate(self, versions: Mapping[str, str], sources: SourceSettings) -> dict[str, ResolvedPackage]:
        file = self._runner.write(f"{name}=={version}" for name, version in versions.items())
        return self._report(["-r", file, "--no-deps", "--ignore-installed"], sources)

    def _report(self, arguments: Sequence[str], sources: SourceSettings) -> dict[str, ResolvedPackage]:
        report = self._runner.write([])
        words = ["--dry-run", "--report", report, *arguments, *build_flags(sources)]
        words += ["--src", str(files.private_folder(self.work))]  # even a dry run checks an editable repository out
        variables = self._variables(sources) | {"PIP_BREAK_SYSTEM_PACKAGES": "1"}
        if "build-constraint" not in sources.pip_only:  # pip has had this setting since 25.3
            variables["PIP_BUILD_CONSTRAINT"] = as_url(self._runner.write([NO_TORCH, *sources.build_constraints]))
        self._runner.run([*self._pip, "install", *words, *_source_flags(sources)], variables, "resolving")
        entries = json.loads(Path(report).read_text("utf-8"))["install"]
        return {canonicalize_name(entry["metadata"]["name"]): _reported_package(entry) for entry in entries}

    def can_read(self, source: Source, project: str, sources: SourceSettings) -> bool:
        alone = sources.with_only(source)
        words = ["-vv", "--dry-run", "--retries=0", project + NO_VERSION, *_source_flags(alone)]
        variables = self._variables(alone) | {"PIP_BREAK_SYSTEM_PACKAGES": "1"}
        output = self._runner.output_of([*self._pip, "install", *words], variables)
        return "No matching distribution" in output and not re.search(r"Could not fetch URL(?!.*\b404 Client)", output)

    def _install_command(self, prefix: Path) -> list[str]:
        # Without --ignore-installed, pip would uninstall the environment's copy although it installs elsewhere.
        words = ["--ignore-installed", "--no-deps", "--no-compile", "--no-warn-script-location"]
        return [*self._pip, "install", *words, "--prefix", str(prefix)]

    def _requirement_arguments(self, batch: Sequence[ExactRequirement], sources: SourceSettings) -> list[str]:
        """Settings on pip's command line apply only to the requirements there, so a file's lines carry their own.

        pip before 24 drops those of an editable line, so that goes on the command line.
        """
        settings = (*sources.config_settings, *batch[0].config_settings)
        quoted = [f"--config-settings={shlex.quote(setting)}" for setting in settings]
        lines, arguments = [], []
        for requirement in batch:
            if settings and requirement.text.startswith("-e "):
                arguments += shlex.split(requirement.text)
            else:
                lines.append(" ".join([str(requirement), *quoted]))
        if arguments:
            arguments += [f"--config-settings={setting}" for setting in settings]
        return ["-r", self._runner.write(lines), *arguments]

    def install(self, requirements: Sequence[ExactRequirement], prefix: Path, sources: SourceSettings) -> None:
        for batch in in_batches(requirements):
            argv = [
                *self._install_command(prefix),
                *self._requirement_arguments(batch, sources),
                *_source_flags(sources),
            ]
            argv += build_flags(replace(sources, config_settings=()))
            self._runner.run(argv, self._variables(sources), "installing")

    def build(
        self, source: ExactRequirement, prefix: Path, sources: SourceSettings, setting: SourceBuildSetting
    ) -> None:
        words = ["-v", "--no-build-isolation", "--use-pep517", *self._requirement_arguments([source], sources)]
        words += _source_flags(replace(sources, no_cache=setting.cache is None))
        if setting.cache:
            words += ["--cache-dir", str(setting.cache)]
        variables = self._variables(sources) | dict(setting.variables)
        self._runner.run([*self._install_command(prefix), *words], variables, "building", setting.on_output)

    def build_wheel(self, sdist: Path, into: Path, sources: SourceSettings) -> None:
        argv = [*self._pip, "wheel", "--no-deps", "-w", str(into), str(sdist), *_source_flags(sources)]
        self._runner.run(argv, self._variables(sources), f"building {sdist.name}")
