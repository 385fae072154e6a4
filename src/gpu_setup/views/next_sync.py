"""In a project that uv, Poetry or PDM manages: what its next sync would undo, and a lock that was passed by."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from gpu_setup import text
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import HOOK_PROJECT, PRELOAD_PROJECT, TOOLKIT_PROJECT, goes_with_torch
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.pythons import project_manager
from gpu_setup.inputs import config
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.project import layout, lock_lines, locks, variants
from gpu_setup.inputs.project.layout import Project
from gpu_setup.inputs.project.locks import LockedPackage
from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirements_file import local_source
from gpu_setup.model import Build, Finding
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.model.fix import command
from gpu_setup.pin import hook
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection import rank
from gpu_setup.selection.fit import Fit
from gpu_setup.text import numbers

_COMMANDS = {"poetry": ("poetry install", "poetry sync"), "pdm": ("pdm install", "pdm sync --clean")}
"""The one that puts the locked versions back, and the one that also removes what is not locked."""


def _fitting_build(pins: Sequence[Requirement], resolution: Resolution) -> Build | None:
    """The build that an extra's pins of torch name, if it runs here."""
    constraints = resolution.constraints
    version, _, flavour = str(pins[0].specifier).removeprefix("==").partition("+")
    build: Build | None = resolution.build
    if (version, flavour or "cpu") != (resolution.build.version, resolution.build.flavour):
        build = known.find(version, flavour or "cpu", constraints.python.platform)
    if build is None or not rank.serves(build, constraints.selection.backend):
        return None
    verdict = rank.judge(build, constraints)
    extras = {extra for pin in pins for extra in pin.extras}
    return build if isinstance(verdict, Fit) and extras.issuperset(verdict.device_extras) else None


def _of_uv_without_lock(path: Path, resolution: Resolution) -> Finding:
    builds = {extra: _fitting_build(pins, resolution) for extra, pins in config.torch_extras(path).items()}
    if fitting := [(numbers(build.version), extra) for extra, build in builds.items() if build]:
        _, extra = max(fitting)
        message = f"In this uv project, the extra for this machine is {extra}."
        return Finding("uv-extra", "info", message, fix=f"uv sync --extra {extra}")
    message = "This uv project has no torch extra for this machine, so `uv sync` or `uv run` may replace this torch."
    return Finding(
        "uv-project", "warning", message, fix="Merge the output of `gpu-setup export uv` into pyproject.toml."
    )


def _replaced(locked: Sequence[LockedPackage], resolution: Resolution, *, with_others: bool) -> list[str]:
    """What the lock would put in place of ours."""
    torch = lock_lines.torch_of(locked, resolution.target.python)
    found = [f"torch {torch}"] if torch not in (None, resolution.build.name, resolution.build.label) else []
    for package in locked if with_others else ():
        is_other = resolution.versions.get(package.name) not in (None, str(package.version))
        found += [f"{package.name} {package.version}"] if is_other and not goes_with_torch(package.name) else []
    return found


def _added(resolution: Resolution) -> list[str]:
    """The packages that nothing asked for."""
    added = [line.partition("=")[0] for line in resolution.additions]
    added += (limit.name for limit in resolution.limits if not limit.parsed.specifier)
    added += [HOOK_PROJECT] if hook.wanted(resolution.fit, resolution.constraints).variables else []
    added += [PRELOAD_PROJECT] if resolution.preloads else []
    return [*added, TOOLKIT_PROJECT] if resolution.toolkit.to_keep else added


def _removed(locked: Sequence[LockedPackage], resolution: Resolution) -> list[str]:
    """What a sync that keeps to the lock would take out."""
    return [name for name in ("torch", *_added(resolution)) if all(package.name != name for package in locked)]


def _undoing(replaced: Sequence[str], removed: Sequence[str]) -> str:
    parts = [f"install {text.some(replaced)} instead"] if replaced else []
    return ", and ".join([*parts, *([f"remove {text.some(removed)}"] if removed else [])])


def _of_uv(
    project: Project, lock: Path, resolution: Resolution, request: Request, environment: Environment
) -> Iterator[Finding]:
    def undone_by(given: Project) -> str:
        locked = locks.read(given, lock, resolution.target.python, environment.variables)
        replaced = _replaced(locked, resolution, with_others=request.project is not None)
        return _undoing(replaced, _removed(locked, resolution))

    def is_as_good(given: Project) -> bool:
        """Without --project, only torch's flavour is our doing."""
        python = resolution.target.python
        torch = lock_lines.torch_of(locks.read(given, lock, python, environment.variables), python)
        has_our_flavour = torch is not None and torch.partition("+")[2] == resolution.build.flavour
        return (request.project is None and has_our_flavour and not _added(resolution)) or not undone_by(given)

    extras, groups = ([name for name in names if variants.variant(name)] for names in (project.extras, project.groups))
    by_default = project.pyproject.table("tool", "uv").get("default-groups", ()) if project.pyproject else ()
    plain = undone_by(replace(project, extras=(), groups=tuple(by_default) if isinstance(by_default, list) else ()))
    if not plain:
        return
    if (extras or groups) and is_as_good(project):
        flags = [*(f"--extra {name}" for name in extras), *(f"--group {name}" for name in groups)]
        flags += [f"--no-group {name}" for name in by_default if variants.variant(name) and name not in groups]
        yield Finding("uv-extra", "info", f"A plain `uv sync` would {plain}.", fix=" ".join(["uv sync", *flags]))
    else:
        fix = "Activate the environment or use `uv run --no-sync`, and in place of `uv sync`: "
        yield Finding("uv-project", "warning", f"`uv sync` would {plain}.", fix=fix + _install_project(project))


def _of_poetry_or_pdm(
    manager: str, project: Project, resolution: Resolution, request: Request, environment: Environment
) -> Iterator[Finding]:
    locked = locks.read(project, project.lock, resolution.target.python, environment.variables) if project.lock else []
    restores, removes = _COMMANDS[manager]
    fix = "Use this in its place: " + _install_project(project)
    if replaced := _replaced(locked, resolution, with_others=request.project is not None):
        yield Finding("project-sync", "warning", f"`{restores}` would {_undoing(replaced, ())}.", fix=fix)
    elif removed := _removed(locked, resolution):
        message = f"`{removes}` would {_undoing((), removed)}, which the project does not lock."
        yield Finding("project-sync", "warning" if "torch" in removed else "info", message, fix=fix)


def _install_project(project: Project) -> str:
    return command("install", "--project", *([] if project.root.resolve() == Path.cwd() else [str(project.root)]))


def _project_in(root: Path, resolution: Resolution) -> Project:
    own = layout.read_pyproject(root)
    extras, groups = (
        choose(own, Options(), resolution.constraints) for choose in (layout.extras_for, layout.groups_for)
    )
    return Project(root, own, layout.lock_in(root, own), (), extras, groups)


def _passed_by(request: Request) -> Iterator[Finding]:
    """The lock of the working folder's project, or of a folder or file that is being installed."""
    given = [Path(file) for file in request.requirement_files if "://" not in file]
    folders = [path for path in map(local_source, request.requirements.others) if path and path.is_dir()]
    roots = [*(path.parent for path in given), *folders, (config.find_from_here() or Path("pyproject.toml")).parent]
    found = (root / name for root in roots for name in (*layout.TEAM_LOCKS, "pylock.toml") if (root / name).is_file())
    if lock := next(found, None):
        message = f"This install does not keep to {lock}, which has the versions that the project was tried with."
        yield Finding("lock-unused", "info", message, fix=_install_project(Project(lock.parent, None)))


def _of_next_sync(resolution: Resolution, request: Request, environment: Environment) -> Iterator[Finding]:
    path = config.of_folder(request.project.root) if request.project else config.find_from_here()
    if path is None:
        return
    manager, is_uvs = project_manager(path.parent), config.is_uv_project(path)
    if not (manager or is_uvs or request.project):
        return
    project = request.project if request.project and request.project.lock else _project_in(path.parent, resolution)
    if project.lock and project.lock.name == "uv.lock":
        yield from _of_uv(project, project.lock, resolution, request, environment)
    elif manager:
        yield from _of_poetry_or_pdm(manager, project, resolution, request, environment)
    elif is_uvs:
        yield _of_uv_without_lock(path, resolution)


def advice(resolution: Resolution, request: Request, environment: Environment) -> list[Finding]:
    """A project that is only nearby may be broken, which is no business of this install's."""
    is_locked = request.sources.lock or (request.project and request.project.lock)
    found = [] if is_locked else list(_passed_by(request))
    with contextlib.suppress(GpuSetupError):
        found += _of_next_sync(resolution, request, environment)
    return found
