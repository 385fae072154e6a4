"""A project's own code, as a package whose imports can be tried. Its scripts are read, and never run."""

import ast
import contextlib
import copy
import json
import os
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory
from gpu_setup.imports.statements import Statement, is_stray
from gpu_setup.model.limit import PROJECT, PROJECT_VERSION
from gpu_setup.system import files, process

_OF_TOOLS = ("setup", "conftest", "noxfile", "fabfile", "tasks", "versioneer", "hatch_build", "build", "dodo")
_MOST_SCRIPTS, _MOST_SUBPACKAGES = 200, 40


def _parsed(script: Path) -> ast.Module:
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if script.stat().st_size < files.MAX_TEXT:
            return ast.parse(script.read_bytes())
    return ast.Module([], [])


def _unconditional(script: ast.Module) -> Iterator[tuple[str, tuple[str, ...], int]]:
    for node in script.body:
        if isinstance(node, ast.Import):
            yield from ((alias.name, (), node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level and node.module != "__future__":
            yield node.module, tuple(alias.name for alias in node.names if alias.name != "*"), node.lineno


def _packages_in(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/__init__.py") if path.parent.name.isidentifier())


@dataclass(frozen=True)
class ProjectCode(Distribution):
    root: Path
    requires: tuple[str, ...]
    wanted: tuple[str, ...] = ()
    """The imports of --import."""

    @cached_property
    def _scripts(self) -> list[Path]:
        return sorted(path for path in self.root.glob("*.py") if os.path.isfile(path))

    @cached_property
    def _packages(self) -> list[Path]:
        return [*_packages_in(self.root), *_packages_in(self.root / "src")]

    @property
    def import_paths(self) -> list[str]:
        """As when one of its scripts is run."""
        return [str(self.root), *(str(self.root / "src") for _ in _packages_in(self.root / "src")[:1])]

    def read(self, name: str) -> str:
        """What the metadata of an editable install would say."""
        tops = [*(path.stem for path in self._scripts), *(path.name for path in self._packages)]
        return {
            "METADATA": "".join(f"Requires-Dist: {name}\n" for name in self.requires),
            "top_level.txt": "\n".join(top for top in tops if top.isidentifier() and not top.startswith("__")),
            "direct_url.json": json.dumps({"url": self.root.as_uri(), "dir_info": {"editable": True}}),
        }.get(name, "")

    @property
    def is_direct(self) -> bool:
        return True

    @cached_property
    def day(self) -> str:
        """That of its last commit; empty if it is no clone."""
        argv = ["git", "-C", str(self.root), "log", "-1", "--no-show-signature", "--format=%cs"]
        return process.run(argv, 10).out.strip() if (self.root / ".git").exists() else ""

    def beside(self, inventory: Inventory) -> Inventory:
        """It comes first, as its folder does among a script's import paths."""
        wider = copy.copy(inventory)
        wider.by_name = {self.name: self, **inventory.by_name}
        return wider

    def _lies_deeper(self, top: str) -> bool:
        patterns = (f"{'[!.]*/' * depth}{top}{ending}" for depth in (1, 2, 3) for ending in ("", ".py"))
        return any(next(self.root.glob(pattern), None) for pattern in patterns)

    def _of_script(self, script: Path) -> Iterator[Statement]:
        """Another script is read in its turn. What this one adds to sys.path is not known without running it."""
        parsed, siblings = _parsed(script), {path.stem for path in self._scripts}
        changes_path = any(
            isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.path" for node in ast.walk(parsed)
        )
        for module, names, line in _unconditional(parsed):
            top = module.partition(".")[0]
            if top not in siblings and not (changes_path and not (self.root / top).is_dir() and self._lies_deeper(top)):
                yield Statement(self.name, module, names, True, f"{script.relative_to(self.root)}, line {line}")

    @cached_property
    def statements(self) -> list[Statement]:
        """Its packages, and then what its scripts import. Subpackages may be optional, as any package's."""
        packages = [path for path in self._packages if not is_stray(path.name)]
        found = [Statement(self.name, path.name, (), True, str(path.relative_to(self.root))) for path in packages]
        scripts = [path for path in self._scripts if path.stem not in _OF_TOOLS and not path.stem.startswith("test_")]
        scripts += filter(os.path.isfile, (path / "__main__.py" for path in packages))
        found += (statement for script in scripts[:_MOST_SCRIPTS] for statement in self._of_script(script))
        below = [inner for path in packages for inner in _packages_in(path) if not is_stray(inner.name)]
        for inner in below[:_MOST_SUBPACKAGES]:
            found.append(
                Statement(self.name, f"{inner.parent.name}.{inner.name}", origin=str(inner.relative_to(self.root)))
            )
        for module, _, name in (wanted.partition(":") for wanted in self.wanted):
            found.append(Statement(self.name, module, (name,) if name else (), True, "--import"))
        first: dict[object, Statement] = {}
        for statement in found:
            first.setdefault((statement.module, statement.names), statement)
        return list(first.values())


def code_in(root: Path, requires: Collection[str], wanted: Collection[str] = ()) -> ProjectCode:
    """`root` need not be there, for a project that is nothing but the `wanted` imports."""
    root, required = root.resolve(), tuple(sorted({"torch", *requires}))
    return ProjectCode(PROJECT, PROJECT_VERSION, root / "unwritten.dist-info", root, required, tuple(wanted))
