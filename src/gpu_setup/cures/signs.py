"""Signs that a wheel has a module or a name, read by Range.

Reading gives only a guess, since names can be compiled or made up as they are asked for. The next import proves it.
"""

import ast
import contextlib
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpu_setup.cache import cache
from gpu_setup.cache.store import Store, member_text
from gpu_setup.imports.statements import module_of
from gpu_setup.net.links import Link
from gpu_setup.net.remote_zip import NoRange

_MOST_FILES = 8
"""Of one wheel. Star imports can lead through thousands."""
_LARGEST_WHOLE = 30 << 20
"""A wheel up to this size is downloaded, from a server that takes no Range."""


@dataclass(frozen=True)
class _Signs:
    kinds: tuple[str, ...]


def _at_module_level(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            yield from _at_module_level(ast.iter_child_nodes(node))


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node.name == name
    if isinstance(node, ast.alias):
        return (node.asname or node.name) == name
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name


class _Wheel:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._paths = set(archive.namelist())
        self._modules = set(filter(None, map(module_of, self._paths)))

    def has_module(self, module: str) -> bool:
        return module in self._modules or any(other.startswith(f"{module}.") for other in self._modules)

    def _sources(self, module: str) -> Iterator[tuple[str, ast.Module]]:
        """Its code and its stub, each with the package that its relative imports start from."""
        stem = module.replace(".", "/")
        for start, package in ((f"{stem}/__init__", module), (stem, module.rpartition(".")[0])):
            for path in self._paths.intersection((f"{start}.py", f"{start}.pyi")):
                with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    yield package, ast.parse(member_text(self._archive, path))

    def signs(self, module: str, name: str) -> Iterator[str]:
        if self.has_module(f"{module}.{name}"):
            yield "submodule"
        queue = [module]
        for number, current in enumerate(queue):
            for package, tree in self._sources(current) if number < _MOST_FILES else ():
                for node in _at_module_level(tree.body):
                    if _binds(node, name):
                        yield f"bound in {current}"
                    elif isinstance(node, ast.Constant) and node.value == name:  # as in a table of lazy names
                        yield f"spelled in {current}"
                    elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                        base = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
                        starred = ".".join([*base, *filter(None, [node.module])])
                        queue += [starred] if starred not in queue and self.has_module(starred) else []


def _open(store: Store, wheel: Link) -> zipfile.ZipFile:
    try:
        return store.peek(wheel)
    except NoRange:
        if store.size(wheel) > _LARGEST_WHOLE:
            raise
        return zipfile.ZipFile(store.get(wheel))


def signs(store: Store, wheel: Link, module: str, name: str = "") -> frozenset[str]:
    """Empty if there is none, or the wheel cannot be read."""

    def read() -> _Signs:
        with _open(store, wheel) as archive:
            contents = _Wheel(archive)
            if not name:
                return _Signs(("module",) if contents.has_module(module) else ())
            return _Signs(tuple(sorted(set(contents.signs(module, name)))))

    found = store.remembered(wheel, f"signs1-{cache.key(module, name)[:12]}", _Signs, read)
    return frozenset(found.kinds if found else ())
