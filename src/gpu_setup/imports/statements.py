"""Which imports show whether a package works.

Its main module must import. That shows little of a package that imports lazily, so deeper imports follow. On a healthy
package some of those fail too, for want of an optional dependency, so their failures count only with more evidence.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, name_of
from gpu_setup.environment.distributions import Distribution
from gpu_setup.system import files

_STRAY = re.compile(
    r"_.*|(.*_)?(tests?|testing)(_.*)?|conftest|setup|docs?|examples?|demos?|samples?|tutorials?|notebooks?|scripts?"
    r"|bench(marks?)?|tools|build|bin|cli|commands|apps?|main|third_party|vendor(ed)?|contrib|experimental|deprecated|legacy"
)
"""Folders that are shipped by accident, are programs, or are not expected to work."""
_MODULE_FILE = re.compile(r"((?:[^\W\d]\w*/)*[^\W\d]\w*)(?:\.py|(?:\.(?:cp|abi3)[\w-]*)?\.(?:so|pyd))")
_IN_README = re.compile(r"(?m)^(?:>>> )?(?:from ([\w.]+) import (\w+(?:, *\w+)*)\s*$|import ([\w.]+))")
_FROM_IMPORT = re.compile(r"(?m)^from (\.*)([\w.]+) import ")
_IMPORTS_TORCH = re.compile(r"(?m)^(import|from) torch\b")
_MOST_OF_README, _MOST_SUBPACKAGES, _MOST_IMPORTED = 8, 40, 8
_HEAD = 8 << 10
"""Characters of a source file, which hold its imports."""


@dataclass(frozen=True)
class Statement:
    package: str
    module: str
    names: tuple[str, ...] = ()
    is_main: bool = False
    origin: str = ""
    """Where a project has it, such as "train.py, line 3". Each of those is tried, whatever becomes of the others."""

    def __str__(self) -> str:
        return f"from {self.module} import {', '.join(self.names)}" if self.names else f"import {self.module}"


def uses_torch(package: Distribution) -> bool:
    """Under any extra, since that is how many declare it."""
    if not package.may_require(["torch"]):
        return False
    return any(name_of(requirement) in TORCH_AND_COMPANIONS for requirement in package.metadata.requires)


def module_of(path: str) -> str | None:
    """For a path below site-packages. A package's ends in ".__init__"."""
    found = _MODULE_FILE.fullmatch(path)
    return found[1].replace("/", ".") if found else None


def _modules(package: Distribution) -> dict[str, str]:
    """Each with its path. A library that is no Python module has no tag in its name, or begins with "lib"."""
    paths = (entry.path for entry in package.record if not re.search(r"(^|/)lib[^/.]*\.so$", entry.path))
    return {module: path for path in paths if (module := module_of(path))}


def _top_modules(modules: dict[str, str]) -> Counter[str]:
    """With the number of modules in each. A folder without __init__.py is a namespace, and is descended into."""
    tops: Counter[str] = Counter()
    for module in modules:
        parts = module.split(".")
        parents = (".".join(parts[:count]) for count in range(1, len(parts)))
        tops[next((parent for parent in parents if f"{parent}.__init__" in modules), module)] += 1
    return tops


def is_stray(module: str) -> bool:
    return any(map(_STRAY.fullmatch, module.split(".")))


def _main_module(package: Distribution, modules: dict[str, str], tops: Counter[str]) -> str | None:
    """The one named like the package, else its largest."""
    if named := stack.entry(package.name).module:
        return named
    for module in modules:
        bare = module.removesuffix(".__init__")
        if re.sub(r"[._]", "-", bare.lower()) == package.name:
            return bare
    return next((top for top, _ in tops.most_common() if not is_stray(top)), None)


def _of_editable(package: Distribution) -> list[Statement]:
    """Its files are elsewhere, so its module is a guess unless setuptools has listed it."""
    listed = [name for name in package.read("top_level.txt").split() if name.isidentifier() and not is_stray(name)]
    own = package.name.replace("-", "_")
    return [Statement(package.name, listed[0] if listed and own not in listed else own, is_main=True)]


def _of_readme(package: Distribution, main: str) -> Iterator[Statement]:
    for origin, names, plain in _IN_README.findall(package.read("METADATA")):
        if f"{origin or plain}.".startswith(f"{main}.") and (origin or plain != main):
            yield Statement(package.name, origin or plain, tuple(re.findall(r"\w+", names)))


def _most_imported(package: Distribution, main: str, modules: dict[str, str]) -> list[str]:
    """Of its modules that import torch, those on which most of the others stand."""
    own = {module: path for module, path in modules.items() if module.startswith(f"{main}.") and path.endswith(".py")}
    counts: Counter[str] = Counter()
    with_torch = set()
    for module, path in own.items():
        source = files.read_or_empty(Path(package.absolute(path)))[:_HEAD]
        if _IMPORTS_TORCH.search(source):
            with_torch.add(module.removesuffix(".__init__"))
        for dots, name in _FROM_IMPORT.findall(source):
            counts[".".join([*module.split(".")[: -len(dots)], name]) if dots else name] += 1
    return [module for module, _ in counts.most_common() if module in with_torch][:_MOST_IMPORTED]


def _subpackages(main: str, modules: dict[str, str]) -> list[str]:
    packages = (module.removesuffix(".__init__") for module in modules if module.endswith(".__init__"))
    return sorted(name for name in packages if name.rpartition(".")[0] == main)[:_MOST_SUBPACKAGES]


def statements(package: Distribution) -> list[Statement]:
    """The main one first. None for a package without a module, such as one that only requires others."""
    if package.is_editable:
        return _of_editable(package)
    modules = _modules(package)
    tops = _top_modules(modules)
    main = _main_module(package, modules, tops)
    if main is None:
        return []
    deeper = list(dict.fromkeys(_of_readme(package, main)))[:_MOST_OF_README]
    if uses_torch(package):
        others = [top for top in tops if f"{top}.__init__" in modules and not f"{main}.".startswith(f"{top}.")]
        names = (*_most_imported(package, main, modules), *_subpackages(main, modules), *others[:_MOST_SUBPACKAGES])
        deeper += [Statement(package.name, name) for name in names if not is_stray(name.removeprefix(f"{main}."))]
    return [Statement(package.name, main, is_main=True), *dict.fromkeys(deeper)]
