"""The GPU packages that an environment holds, and how they stand with its torch, from files alone."""

import os
import posixpath
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from itertools import combinations

from gpu_setup.binaries import sonames
from gpu_setup.binaries.library import is_stable
from gpu_setup.binaries.torch_symbols import TorchSymbols
from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import COMPANIONS, GENERATED_PROJECTS, is_part_of_torch, name_of
from gpu_setup.compat import judge
from gpu_setup.compat.model import Conflict, GpuPackage, Surroundings
from gpu_setup.environment import compiled
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.system import process
from gpu_setup.text import numbers


def clashes(foreign: Mapping[str, Iterable[str]], own: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Each of the `foreign` packages that has a path of one of the `own`, with that one."""
    owners = {path: name for name, paths in own.items() for path in paths}
    return {name: owners[path] for name, paths in foreign.items() for path in paths if path in owners}


def _system_libraries(variables: Mapping[str, str]) -> frozenset[str]:
    """The file names that the loader finds outside the environment."""
    names = set(process.run(["/sbin/ldconfig", "-p"], 5).out.split()) if os.name != "nt" else set()
    for folder in variables.get("PATH" if os.name == "nt" else "LD_LIBRARY_PATH", "").split(os.pathsep):
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            names.update(os.listdir(folder))
    return frozenset(filter(sonames.backend_of, names))


class Survey:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self._contents = cache(compiled.contents)

    @cached_property
    def foreign_runtimes(self) -> frozenset[str]:
        """NVIDIA's runtime packages that are no part of torch's build."""
        inventory = self.inventory
        runtimes = {name for name in inventory.by_name if sonames.cuda_major_of_package(name)}
        return frozenset(runtimes - inventory.build_packages.keys()) if runtimes else frozenset()

    def describe(self, package: Distribution) -> GpuPackage:
        """Nothing records which extras were chosen. One counts unless torch explains the runtime that it names."""
        requires = set(map(name_of, package.metadata.requires))
        if not stack.is_known(package.name):
            requires -= self.inventory.build_packages.keys()
        requires.update(map(name_of, package.metadata.requirements(self.inventory.markers)))
        return GpuPackage(package.name, package.version, self._contents(package), frozenset(requires))

    def _bears_on_gpu(self, package: Distribution) -> bool:
        if is_part_of_torch(package.name) or package.name in (*self.foreign_runtimes, *GENERATED_PROJECTS):
            return False
        if stack.is_known(package.name) or "cu1" in package.version or self._contents(package).libraries:
            return True
        return package.may_require(["nvidia-c"]) and any(
            map(sonames.cuda_major_of_package, self.describe(package).requires)
        )

    @cached_property
    def packages(self) -> dict[str, GpuPackage]:
        """Those that link torch or a GPU runtime, require such a runtime, or are in the table."""
        installed = self.inventory.by_name
        return {
            name: self.describe(installed[name]) for name in sorted(installed) if self._bears_on_gpu(installed[name])
        }

    @cached_property
    def symbols(self) -> TorchSymbols:
        torch = self.inventory.torch
        return compiled.torch_symbols(torch) if torch else TorchSymbols()

    @cached_property
    def companions_lacking_symbols(self) -> dict[str, str]:
        """Each companion that needs a symbol which torch lacks, with that symbol. Its metadata may well allow torch."""
        found = {}
        for package in map(self.describe, self.inventory.companions):
            if package.symbols and (lacking := self.symbols.lacks(package.symbols)):
                found[package.name] = lacking[0]
        return found

    def built_for(self, package: GpuPackage) -> str:
        """The minor release of the installed torch, if the package works with it through its C++ interface."""
        torch = self.inventory.torch
        if torch is None or all(map(is_stable, package.symbols)) or self.symbols.lacks(package.symbols):
            return ""
        return "{}.{}".format(*numbers(torch.version), 0)

    def library_paths(self, names: Iterable[str]) -> dict[str, tuple[str, ...]]:
        return {name: compiled.library_paths(self.inventory.by_name[name]) for name in names}

    @cached_property
    def loaded_runtimes(self) -> frozenset[str]:
        """NVIDIA's packages that hold a library which some package other than torch links or opens."""
        platform, names = self.inventory.environment.python.platform, set[str]()
        for package in (package for name, package in self.packages.items() if name not in COMPANIONS):
            names.update(name for library in package.contents.libraries for name in library.needs)
            names.update(name for facts in stack.facts(package.name, package.version, platform) for name in facts.opens)
        loaded = {provider.package for name in names for provider in sonames.providers(name)}
        installed = self.inventory.by_name
        queue = sorted(loaded & installed.keys())
        for name in queue:
            queue += sorted(set(map(name_of, installed[name].metadata.requires)) & installed.keys() - set(queue))
        return frozenset(queue)

    @cached_property
    def leftovers(self) -> list[Distribution]:
        """Runtime packages that nothing requires or loads, and that no installer records as asked for by name."""
        return [package for package in self._unused if not (package.folder / "REQUESTED").exists()]

    @cached_property
    def possible_leftovers(self) -> list[Distribution]:
        """uv records every package as asked for, so of its packages that cannot be told."""
        return [p for p in self._unused if p not in self.leftovers and p.installer == "uv"]

    @cached_property
    def _unused(self) -> list[Distribution]:
        return [package for package in self.inventory.leftovers if package.name not in self.loaded_runtimes]

    @cached_property
    def rivals(self) -> list[tuple[str, str]]:
        """Pairs of installed packages that own the same files."""
        standing_in = [name for name, package in self.packages.items() if package.entry.stands_for]
        names = {*standing_in, *(stack.entry(name).stands_for for name in standing_in)} & self.inventory.by_name.keys()
        return [(one, other) for one, other in combinations(sorted(names), 2) if stack.are_rivals(one, other)]

    @cached_property
    def system_libraries(self) -> frozenset[str]:
        return _system_libraries(self.inventory.environment.variables)

    @cached_property
    def _libraries(self) -> frozenset[str]:
        torch = self.inventory.torch
        of_torch = compiled.library_paths(torch) if torch else ()
        return self.system_libraries.union(map(posixpath.basename, of_torch))

    def surroundings(self, constraints: BuildConstraints) -> Surroundings | None:
        """None without a torch."""
        inventory = self.inventory
        if inventory.build is None:
            return None
        around = Surroundings(inventory.build, constraints, {name: p.version for name, p in inventory.by_name.items()})
        if any(package.symbols for package in self.packages.values()):
            around = replace(around, symbols=self.symbols)
        if self.foreign_runtimes:
            own = self.library_paths(inventory.build_packages.keys() - {"torch"})
            around = replace(around, clashes=clashes(self.library_paths(self.foreign_runtimes), own))
        if not constraints.machine.declared and any(judge.judge(package, around) for package in self.packages.values()):
            around = replace(around, libraries=self._libraries)  # a toolkit on this machine may have what is missing
        return around

    def conflicts(self, constraints: BuildConstraints) -> tuple[Conflict, ...]:
        """Those of the companions aside, which are replaced with torch."""
        around = self.surroundings(constraints) if self.packages else None
        if around is None:
            return ()
        packages = [package for name, package in self.packages.items() if name not in COMPANIONS]
        found = filter(None, (judge.judge(package, around) for package in packages))
        return tuple(replace(conflict, held_by=self.holder_of(conflict.package.name)) for conflict in found)

    def holder_of(self, name: str) -> tuple[str, str] | None:
        """An installed package that puts a ceiling on this one, with its requirement."""
        for package in (package for package in self.inventory.by_name.values() if package.may_require([name])):
            for requirement in package.metadata.requirements(self.inventory.markers):
                has_ceiling = any(clause.operator in ("<", "<=", "==", "~=") for clause in requirement.specifier)
                if has_ceiling and name_of(requirement) == name:
                    return package.name, f"{name}{requirement.specifier}"
        return None
