"""Which of a project's files say what it needs."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpu_setup import text
from gpu_setup.catalog.packages import name_of
from gpu_setup.inputs import pylock, pyproject, uv_sources
from gpu_setup.inputs.options import Options, PathLike
from gpu_setup.inputs.project import poetry, variants
from gpu_setup.inputs.pyproject import Pyproject
from gpu_setup.model.errors import InputError, UsageError
from gpu_setup.model.fix import command
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.system import files

TEAM_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")
_REQUIREMENTS = ("*[Rr]equirements*.txt", "requirements/*.txt", "[Rr]equirement.txt")
_OF_CONDA = ("env*.yml", "env*.yaml", "conda*.yml", "conda*.yaml", "*_env*.yml", "*_env*.yaml")
_PLAIN = re.compile(r"((requirements?|environment|env|conda|base|main|common|core|default|runtime|prod)[-_.]?)+")
_ASIDE = re.compile(r"(^|[-_.])(dev|develop|tests?|testing|docs?|lint|ci|build|optional|extras?|quality)($|[-_.])")


@dataclass(frozen=True)
class Project:
    root: Path
    pyproject: Pyproject | None
    """With Poetry's tables in the standard form."""
    lock: Path | None = None
    files: tuple[Path, ...] = ()
    """Its requirements files, or conda's."""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    is_package: bool = False
    """Whether it is to be installed itself."""
    is_whole: bool = True
    """False where only its lock was asked for."""

    @property
    def lists_dependencies(self) -> bool:
        return self.pyproject is not None and self.pyproject.is_static

    @property
    def used(self) -> list[Path]:
        own = [self.pyproject.path] if self.pyproject and (self.lists_dependencies or self.is_package) else []
        setup = [self.root / "setup.py"] if self.is_package and not self.lists_dependencies else []
        return [*filter(None, [self.lock]), *own, *filter(os.path.isfile, setup), *self.files]


def root_of(given: PathLike) -> Path:
    root = Path(given).expanduser()
    if not os.path.isdir(root):
        fix = "Give the project's folder. Packages to add go before --project."
        raise UsageError("usage", f"--project {root} is not a folder.", fix)
    return root


def read_pyproject(root: Path) -> Pyproject | None:
    path = root / "pyproject.toml"
    return poetry.in_standard_form(pyproject.read(path)) if os.path.isfile(path) else None


def lock_in(root: Path, own: Pyproject | None) -> Path | None:
    """A member of a uv workspace shares the root's."""
    paths = [root / name for name in (*TEAM_LOCKS, "pylock.toml")]
    paths += [uv_sources.workspace_of(own).path.with_name("uv.lock")] if own else []
    return next(filter(os.path.isfile, paths), None)


def _has_findable_module(root: Path, own: Pyproject) -> bool:
    """Unless they are told where it is, setuptools and Poetry refuse a folder of scripts."""
    backend = str(own.table("build-system").get("build-backend", "setuptools"))
    settings = {*own.table("tool", "setuptools"), *own.table("tool", "poetry")}
    if not backend.startswith(("setuptools", "poetry")) or settings & {"packages", "py-modules", "package-dir"}:
        return True
    module = own.name.replace("-", "_")
    folders = [path for path in root.iterdir() if path.is_dir() and path.name.isidentifier() and path.name != "tests"]
    is_named = any(path.stem.lower() in (module, "src") for path in (*folders, *root.glob("*.py")))
    return is_named or len(folders) == 1


def _is_package(root: Path, own: Pyproject | None) -> bool:
    """Many a setup.py is a script that sets a program up."""
    switches = (("uv", "package"), ("poetry", "package-mode"), ("pdm", "distribution"))
    if own and any(own.table("tool", tool).get(key) is False for tool, key in switches):
        return False
    setup = files.read_or_empty(root / "setup.py")
    if re.search(r"setuptools|distutils|skbuild", setup) and re.search(r"\bsetup\(", setup):
        return True
    if own is None:
        return False
    is_built = (
        "build-system" in own.content or own.table("tool", "setuptools") or own.table("tool", "uv").get("package")
    )
    if "[options]" in files.read_or_empty(root / "setup.cfg"):
        return bool(is_built)
    return bool(is_built and own.name) and _has_findable_module(root, own)


def _found(root: Path, patterns: Iterable[str]) -> list[Path]:
    paths = sorted({path for pattern in patterns for path in root.glob(pattern) if os.path.isfile(path)})
    return [path for path in paths if not _ASIDE.search(path.stem.lower())]


def _names_in(path: Path) -> set[str]:
    return set(map(canonicalize_name, re.findall(r"(?m)^[ -]*(\w[\w.-]*)", files.read_text(path, "requirements"))))


def _completes(variant: Path, plain: Path) -> bool:
    """Whether it adds to the plain file, as opposed to including it or standing in its place."""
    shared, own = _names_in(plain), _names_in(variant)
    return not files.mentions(variant, plain.name) and 2 * len(shared & own) < len(shared)


def _chosen_files(paths: Sequence[Path], root: Path, constraints: BuildConstraints) -> tuple[Path, ...]:
    by_stem = {path.stem: path for path in paths}
    plain = min(
        (path for path in paths if _PLAIN.fullmatch(path.stem.lower())), key=lambda p: len(str(p)), default=None
    )
    if stem := variants.for_this_machine(by_stem, constraints):
        return (plain, by_stem[stem]) if plain and _completes(by_stem[stem], plain) else (by_stem[stem],)
    if plain or len(paths) == 1:
        return (plain or paths[0],)
    fix = "Name the one that you want:"
    for path in paths:
        fix += "\n" + command("install", "--project", str(root), "-r", str(path))
    names = text.some([str(path.relative_to(root)) for path in paths])
    raise InputError("project-unclear", f"The project has {names}, and nothing says which is for this machine.", fix)


def _torch_pin(requirements: Iterable[Requirement]) -> SpecifierSet | None:
    return next((found.specifier for found in requirements if name_of(found) == "torch"), None)


def _with_variant(
    asked: Sequence[str], offered: dict[str, SpecifierSet | None], constraints: BuildConstraints
) -> tuple[str, ...]:
    """One that has no rival, and does not bring torch, is an option like any other: it may take an hour to compile."""
    if any(map(variants.variant, asked)) or (len(offered) < 2 and None in offered.values()):
        return tuple(asked)
    pins = {name: pin for name, pin in offered.items() if pin is not None}
    # The flavour is this machine's in any case, so an extra for another will do where only those bring torch.
    chosen = variants.for_this_machine(offered, constraints, pins) or min(pins, default=None)
    return (*asked, *filter(None, [chosen]))


def extras_for(own: Pyproject | None, options: Options, constraints: BuildConstraints) -> tuple[str, ...]:
    if own is None or not own.is_static:
        return tuple(options.extra)
    offered = {name: _torch_pin(own.of_extra(name)) for name in own.extras if variants.variant(name)}
    asked = [name for name in own.extras if name not in offered] if options.all_extras else []
    return _with_variant([*asked, *options.extra], offered, constraints)


def groups_for(own: Pyproject | None, options: Options, constraints: BuildConstraints) -> tuple[str, ...]:
    """With uv's default groups, but for dev, which is not needed to run a project."""
    if own is None:
        return tuple(options.group)
    names = list(own.table("dependency-groups"))
    offered = {name: _torch_pin(own.group(name)) for name in names if variants.variant(name)}
    defaults = own.table("tool", "uv").get("default-groups", ())
    usual = [name for name in names if name not in ("dev", *offered) and (defaults == "all" or name in defaults)]
    return _with_variant(list(dict.fromkeys((*usual, *options.group))), offered, constraints)


def _lock_asked_for(options: Options) -> Path | None:
    """By itself, a pylock.toml is installed exactly, with its own torch: see inputs/pylock.py."""
    given = [Path(path) for path in options.requirements]
    is_team = [path.name in TEAM_LOCKS or bool(options.project and pylock.is_lock(path.name)) for path in given]
    if sum(is_team) > 1:
        raise UsageError("usage", "Two locks are given, and each fixes every package.", "Give one.")
    return given[is_team.index(True)] if any(is_team) else None


def find(options: Options, constraints: BuildConstraints) -> Project | None:
    """None unless --project or a lock is given. Files that are named with -r take the place of those found."""
    lock = _lock_asked_for(options)
    if options.project is None and lock is None:
        return None
    root = root_of(options.project) if options.project is not None else (lock or Path()).parent
    own = read_pyproject(root)
    extras, groups = extras_for(own, options, constraints), groups_for(own, options, constraints)
    if options.project is None:
        return Project(root, own, lock, (), extras, groups, is_whole=False)
    lock = lock or (None if options.requirements else lock_in(root, own))
    is_package, paths = _is_package(root, own), []
    if not (lock or options.requirements or (own and own.is_static and own.dependencies(extras))):
        paths = _found(root, _REQUIREMENTS) or [p for p in _found(root, _OF_CONDA) if files.mentions(p, "dependencies")]
        if not (paths or is_package or options.packages or groups):
            message = f"{root.absolute()} has no lock, pyproject.toml, setup.py, requirements file or environment.yml."
            fix = "Give the project's folder to --project, or name its file or packages: "
            raise InputError("project-unclear", message, fix + command("install", "--project", str(root), "-r", "FILE"))
    return Project(
        root, own, lock, _chosen_files(paths, root, constraints) if paths else (), extras, groups, is_package
    )
