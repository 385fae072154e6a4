"""Which toolkit an install compiles with, and which it keeps. All is settled before anything is downloaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpu_setup.building import obstacles
from gpu_setup.building.compilers import Compilers, CxxCompiler
from gpu_setup.building.source_builds import SourcePackage
from gpu_setup.building.toolkits import installed, nvidia, probe
from gpu_setup.building.toolkits.toolkit import HOME_VARIABLES, NAMES, PROGRAMS, Toolkit, ToolkitChoice, Unobtainable
from gpu_setup.cache import toolkits
from gpu_setup.catalog import publishers, stack
from gpu_setup.catalog.packages import TOOLKIT_PROJECT
from gpu_setup.environment.inventory import Inventory
from gpu_setup.index.index import Index
from gpu_setup.index.sources import Source
from gpu_setup.machine.host import Host
from gpu_setup.model import Build, Finding, Machine, Severity
from gpu_setup.model.fix import command
from gpu_setup.net.links import Link
from gpu_setup.selection import remedies

_HOST_COMPILERS = {"gcc": "g++", "clang": "clang", "msvc": "Visual Studio"}
_NINJA = SpecifierSet(">=1.11.1.2")
"""From there on, its wheel has the program among its scripts."""


class _TooNew(Unobtainable):
    """The host's C++ compiler is."""


def kept_version(toolkit: Toolkit, build: Build) -> str:
    """That of the generated package. It holds links to the libraries of this very torch."""
    return f"{toolkit.version}+torch.{build.version}.{build.flavour}"


@dataclass(frozen=True, kw_only=True)
class Chooser:
    build: Build
    build_packages: Mapping[str, str]
    """The versions of those that the environment is to have."""
    keeps_torch: bool
    targets: Sequence[str]
    inventory: Inventory
    machine: Machine
    host: Host
    index: Index
    vendor_sources: Sequence[Source]
    """The build's own."""
    may_ask_nvidia: bool
    work: Path

    @cached_property
    def _compilers(self) -> Compilers:
        return Compilers(self.host)

    @cached_property
    def _of_user(self) -> list[Toolkit]:
        found = installed.of_user(self.build, self.inventory, self.host)
        return [nvidia.with_host_compiler(toolkit, self._compilers) for toolkit in found]

    @cached_property
    def _kept(self) -> Toolkit | None:
        """Only if it was put together for the torch that stays."""
        kept = installed.kept(self.inventory, self.build.backend) if self.keeps_torch else None
        is_current = kept and self.inventory.by_name[TOOLKIT_PROJECT].version == kept_version(kept, self.build)
        return nvidia.with_host_compiler(kept, self._compilers) if kept and is_current else None

    def _fault_of(self, toolkit: Toolkit) -> str:
        return probe.fault_of(toolkit, self.targets, self.host.variables, self.work)

    def _cuda(self, cxx: CxxCompiler) -> Toolkit:
        """A later release than torch's may take a newer host compiler."""
        releases, python = nvidia.releases_for(self.build), self.inventory.environment.python
        options = [(release, found) for release in releases if (found := self._compilers.cxx_within(release))]
        if not options:
            name, limit = _HOST_COMPILERS[cxx.kind], releases[-1][cxx.kind]
            reason = f"CUDA {self.build.toolkit[0]} takes {name} {limit} at most, and yours is {cxx.version[0]}"
            fix = remedies.older_compiler(self.machine, releases[-1]["gcc"])
            raise _TooNew(reason, fix + ("\nAnd unset CXX." if self.host.variables.get("CXX") else ""))
        release, chosen = options[0]
        libraries = nvidia.lacking_libraries(self.build_packages)
        name = " ".join(["cuda", release["cuda"], python.platform, *libraries])
        toolkit = Toolkit("cuda", release["cuda"], chosen.variables, cache_name=name)
        if toolkits.find(self.index.store.cache, name):
            return toolkit
        files = nvidia.Files(release, self.index, python, self.may_ask_nvidia)
        return replace(toolkit, files=tuple(files.links(libraries)))

    def _rocm_wheel(self, version: str) -> Link:
        """Only from the build's own index: elsewhere that name is a stranger's."""
        python, wanted = self.inventory.environment.python, SpecifierSet(f"=={version}")
        for source in self.vendor_sources:
            for link in self.index.links(source, "rocm-sdk-devel", python, wanted):
                if link.is_wheel and wanted.contains(link.version, prereleases=True):
                    return link
        reason = f"the index of torch {self.build.name} has no rocm-sdk-devel {version}"
        raise Unobtainable(reason, "Give that wheel with --find-links.")

    def _rocm(self) -> Toolkit:
        version = self.build_packages.get("rocm-sdk-core")
        if version is None:
            fix = "For a torch that has one: " + command("install", "--upgrade", "torch")
            raise Unobtainable(f"AMD has no wheel of it for torch {self.build.name}", fix)
        parts = sorted(name for name in self.build_packages if name.startswith("rocm"))
        name = " ".join(["rocm", version, self.build.platform, self.build.index, *parts])
        files = () if toolkits.find(self.index.store.cache, name) else (self._rocm_wheel(version),)
        return Toolkit("rocm", version.partition("+")[0], cache_name=name, files=files)

    def _fetched(self) -> Toolkit:
        """Raises Unobtainable."""
        if self._compilers.cxx is None:
            raise Unobtainable("there is no C++ compiler for it to work with", remedies.compiler(self.machine))
        return self._cuda(self._compilers.cxx) if self.build.backend == "cuda" else self._rocm()

    def _without_one(self, source: SourcePackage, problem: Unobtainable, other: Toolkit | None) -> Finding:
        """`other` is the user's, of another major version, which the build would find and fail with."""
        program, backend = PROGRAMS[self.build.backend], self.build.backend
        fix = problem.fix
        if not isinstance(problem, _TooNew):
            own = f"{NAMES[backend]} {self.build.toolkit[0]}"
            fix += f"\nOr install {own} yourself, and set {HOME_VARIABLES[backend][0]} to its folder."
        if offer := publishers.offer(source.name, self.build) if source.link else "":
            fix += f"\n{offer}"
        severity: Severity = "error"
        if isinstance(problem, _TooNew):
            message = f"{source.name} must be compiled, but {problem.reason}."
        elif other or stack.entry(source.name).backends:
            yours = f"yours is of {other.label}" if other else "there is none"
            message = f"{source.name} must be compiled for torch {self.build.name}. That needs {program}, and {yours}."
            message += f" None can be fetched: {problem.reason}."
        else:
            severity = "warning"
            message = f"There is no {program}, and none can be fetched: {problem.reason}."
            message += f" So {source.name} is compiled without its GPU code, if it can be."
        return Finding("compiler-missing", severity, message, fix=fix, packages=(source.name,))

    def _for_builds(self, sources: Sequence[SourcePackage]) -> ToolkitChoice:
        is_bound = any(source.tree.uses_torch for source in sources)
        own = [*filter(None, [self._kept]), *self._of_user]
        suitable = [toolkit for toolkit in own if not (is_bound and installed.is_of_other_major(toolkit, self.build))]
        notes = [
            f"Not the {toolkit.label} in {toolkit.home}: torch needs version {self.build.toolkit[0]}."
            for toolkit in own
            if toolkit not in suitable
        ]
        for toolkit in suitable:
            if not (fault := self._fault_of(toolkit)):
                return ToolkitChoice(toolkit)
            notes.append(f"Not the {toolkit.label} in {toolkit.home}, which fails a test: {fault}")
        try:
            return ToolkitChoice(self._fetched(), is_only_one=not own, notes=tuple(notes))
        except Unobtainable as problem:
            if suitable and not isinstance(problem, _TooNew):  # the package may need less than the test does
                message = f"The {suitable[0].label} in {suitable[0].home} fails a test, and is used all the same."
                message += f" No other can be fetched: {problem.reason}."
                warning = Finding("compiler-missing", "warning", message, notes[-1].partition("test: ")[2], problem.fix)
                return ToolkitChoice(suitable[0], findings=(warning,))
            other = next(iter(own), None)
            return ToolkitChoice(findings=tuple(self._without_one(source, problem, other) for source in sources))

    def _overruled(self) -> list[Finding]:
        name = HOME_VARIABLES[self.build.backend][0]
        if not self.host.variables.get(name):
            return []
        message = f"Your {name} wins over the environment's toolkit, so programs use {self.host.variables[name]}."
        return [Finding("toolkit-missing", "warning", message, fix=remedies.unset(self.machine, name))]

    def _keeping(self, choice: ToolkitChoice, *, is_asked_for: bool) -> ToolkitChoice:
        """One that an earlier install has kept follows torch."""
        has_one = TOOLKIT_PROJECT in self.inventory.by_name
        if self.build.backend not in NAMES:
            note = f"No toolkit is kept: torch {self.build.name} compiles for neither CUDA nor ROCm."
            return replace(choice, drops_kept=has_one, notes=(*choice.notes, note))
        choice = replace(choice, findings=(*choice.findings, *(self._overruled() if is_asked_for else ())))
        if self._kept and not (is_asked_for and self._fault_of(self._kept)):
            return choice
        try:
            toolkit = self._fetched()
        except Unobtainable as problem:
            message = f"The environment can get no toolkit for torch {self.build.name}: {problem.reason}."
            finding = Finding("compiler-missing", "error" if is_asked_for else "warning", message, fix=problem.fix)
            return replace(choice, drops_kept=has_one, findings=(*choice.findings, finding))
        ninja = nvidia.find_wheel(self.index, self.inventory.environment.python, "ninja", _NINJA)
        return replace(choice, to_keep=toolkit, ninja=ninja, is_only_one=False)

    def choose(self, sources: Sequence[SourcePackage], *, is_asked_for: bool) -> ToolkitChoice:
        """`is_asked_for` is --toolkit."""
        found = tuple(obstacles.of_host(sources, self.inventory.environment, self.machine, self._compilers))
        for_gpu = [source for source in sources if source.needs_toolkit and self.build.backend in NAMES]
        choice = self._for_builds(for_gpu) if for_gpu and not found else ToolkitChoice(findings=found)
        if is_asked_for or TOOLKIT_PROJECT in self.inventory.by_name:
            choice = self._keeping(choice, is_asked_for=is_asked_for)
        return replace(choice, targets=tuple(self.targets))
