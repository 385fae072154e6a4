"""--project: which environment it goes into, and which Python a new one gets."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from gpu_setup import text
from gpu_setup.api.resources import open_index, scratch_folder
from gpu_setup.environment import pythons
from gpu_setup.environment.interpreter import describe, find_environment, is_one_activated
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.project import layout, python_version
from gpu_setup.inputs.request import find_project, read_request
from gpu_setup.machine.host import Host, user_variables
from gpu_setup.model.errors import TargetError
from gpu_setup.model.progress import Reporter
from gpu_setup.planning import project_python
from gpu_setup.planning.target import find_target


def _is_version(python: object) -> bool:
    return isinstance(python, str) and bool(pythons.VERSION.fullmatch(python)) and not os.path.exists(python)


def _names_environment(options: Options) -> bool:
    """A version, or an interpreter outside every environment, is only the Python to make .venv from."""
    if options.system or options.python is None:
        return options.system or is_one_activated(user_variables())
    if _is_version(options.python):
        return False
    found = find_environment(options.python)
    return found.is_venv or (found.prefix / "conda-meta").is_dir() or bool(pythons.path_file(found.executable))


def with_venv(options: Options) -> Options:
    if options.project is None:
        return options
    root = layout.root_of(options.project)
    return options if options.venv is not None or _names_environment(options) else replace(options, venv=root / ".venv")


def _versions(options: Options, host: Host, reporter: Reporter) -> list[list[str]]:
    """Best first, in groups of equals."""
    if _is_version(options.python):
        return [[str(options.python)]]
    own = describe(Path(sys.executable), user_variables())
    target = find_target(options, own, host)
    project = find_project(options, target)
    wishes = python_version.wishes(project, list(map(Path, options.requirements))) if project else []
    versions = project_python.allowed_versions(wishes, own.python.minor)
    request = read_request(options, own, project_python.target_with(target, versions[0]))
    with scratch_folder(reporter) as work, open_index(request, work, reporter) as index:
        return project_python.best_first(versions, wishes, request.requirements, target, index)


def with_python(options: Options, host: Host, reporter: Reporter, *, is_dry_run: bool = False) -> Options:
    """For a venv that is yet to be made. A dry run fetches no Python, and answers as for another machine's."""
    if options.project is None or options.venv is None or Path(options.venv, "pyvenv.cfg").expanduser().exists():
        return options
    if options.python_version or (options.python is not None and not _is_version(options.python)):
        return options
    reporter.status("Choosing a Python")
    variables = user_variables() | ({"UV_OFFLINE": "1"} if options.offline else {})
    failure: TargetError | None = None
    for equals in _versions(options, host, reporter):
        found = next(filter(None, (pythons.installed(version, variables) for version in equals)), None)
        if found is None and failure is None:
            if is_dry_run:
                reporter.notice(f"An install would have uv fetch Python {equals[0]}.")
                return replace(options, python=None, venv=None, python_version=equals[0])
            reporter.status(f"Fetching Python {equals[0]}")
            try:
                found = pythons.fetch(equals[0], layout.root_of(options.project), variables)
            except TargetError as error:
                failure = error
        if found and failure:
            reporter.notice(f"{failure.message} Trying another. {text.excerpt(failure.evidence, 1)}")
        if found:
            return replace(options, python=found)
    raise failure or TargetError("python-not-found", "No Python was found for the project.", "Name one with --python.")
