"""Builds source packages against the torch that is being installed, and adds them to the stage."""

import os
import re
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from gpu_setup import child, text
from gpu_setup.binaries import sonames
from gpu_setup.binaries.metadata import without_marker
from gpu_setup.building import workarounds
from gpu_setup.building.failure import first_error
from gpu_setup.building.source_builds import SourceBuild
from gpu_setup.building.toolkits.toolkit import Toolkit
from gpu_setup.building.workarounds import Workaround
from gpu_setup.cache.cache import Cache, key
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, has_trait, name_of
from gpu_setup.engines import prefix, stubs
from gpu_setup.engines.base import Engine, ExactRequirement, SourceBuildFailure, SourceBuildSetting
from gpu_setup.environment import compiled, pythons
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.index.sources import SourceSettings
from gpu_setup.model import Finding
from gpu_setup.model.errors import InstallError, ResolutionError
from gpu_setup.model.progress import Reporter
from gpu_setup.recovery import disk
from gpu_setup.system import files

_TAKEN_FOR_GRANTED = ("setuptools", "wheel", "packaging")
"""What setup.py files import without declaring it, since they expect to be built without isolation."""
_MEMORY_FOR_A_JOB = 8 << 30
_SECONDS_BETWEEN_REPORTS = 30


class _Progress:
    def __init__(self, name: str, reporter: Reporter) -> None:
        self._name, self._reporter = name, reporter
        self._began = self._reported = time.monotonic()

    def __call__(self, output: str) -> None:
        now = time.monotonic()
        # The pauses grow, so that an hour's build does not fill a log.
        if now - self._reported < max(_SECONDS_BETWEEN_REPORTS, (self._reported - self._began) / 4):
            return
        self._reported = now
        minutes, seconds = divmod(round(now - self._began), 60)
        counts = re.findall(r"\[(\d+)/(\d+)\] ", output)  # as ninja prints them
        done = "{} of {} files".format(*counts[-1]) if counts else "still compiling"
        self._reporter.step("", f"{self._name}: {done} after {minutes}:{seconds:02}")


def _duration(build: SourceBuild) -> str:
    if build.is_long:
        return "; this can take an hour or more"
    return "; this can take ten minutes or more" if build.compiles else ""


def _empty_if_cut_off(folder: Path) -> None:
    """The engine would fail each time at a build whose files a power cut has left empty."""
    telltales = (path for pattern in ("*.whl", "*.so", "*.pyd", "WHEEL", "RECORD") for path in folder.rglob(pattern))
    if any(map(disk.is_empty_file, telltales)):
        disk.remove(folder)
        folder.mkdir()


def _jobs() -> int:
    """One nvcc can take gigabytes, and ninja would start one for each core."""
    if sys.platform == "win32":
        return 4
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(os.cpu_count() or 1, memory // _MEMORY_FOR_A_JOB))


@dataclass(frozen=True)
class SourceBuilder:
    stage: Path
    environment: Environment
    engine: Engine
    sources: SourceSettings
    cache: Cache
    reporter: Reporter
    toolkit: Toolkit | None

    def _inventory(self) -> Inventory:
        return Inventory(self.environment, prefix.site(self.stage))

    def _install(self, requirements: Sequence[str], fixed: Collection[str]) -> Path:
        """Into a new prefix, without what the environment has. The `fixed` packages count as they are staged."""
        present, folder = self._inventory().by_name, prefix.create(self.engine.work)
        work = self.engine.work
        stand_ins = [
            stubs.requirement(work, name, present[name].version, present[name].metadata.of_extras) for name in fixed
        ]
        resolved = self.engine.resolve([*stand_ins, *requirements], [], self.sources) if requirements else {}
        new = {name: package.version for name, package in resolved.items() if name not in fixed}
        installed = Inventory(self.environment).by_name
        for name in {name_of(Requirement(line)) for line in requirements} - {*resolved, *fixed}:
            if name in installed and name in present and present[name].version != installed[name].version:
                new[name] = installed[name].version  # the engine is content with it, but the stage's would hide it
        if stray := sorted(name for name in new if name in TORCH_AND_COMPANIONS or has_trait(name, "reserved")):
            message = f"A source package turns out to need {text.series(stray)}."
            raise ResolutionError("requirements-conflict", message, f"Name {stray[0]} on the command line too.")
        if new:
            urls = {name_of(given): given.url for given in map(Requirement, requirements) if given.url}
            exact = [ExactRequirement(f"{n} @ {urls[n]}" if n in urls else f"{n}=={v}") for n, v in new.items()]
            self.engine.install(exact, folder, self.sources)
        return folder

    def _build_tools(self, build: SourceBuild, applied: Sequence[Workaround]) -> Path:
        inventory = self._inventory()
        of_torch = inventory.build_packages.keys()
        lines = [*build.build_requires, *(line for workaround in applied for line in workaround.requires)]
        wanted = [given for given in map(Requirement, lines) if name_of(given) not in of_torch]
        unmet = {name_of(given) for given in wanted if not inventory.meets(given)}
        declared = [str(given) for given in wanted if name_of(given) in unmet]
        usual = [*_TAKEN_FOR_GRANTED, "ninja"] if build.compiles else _TAKEN_FOR_GRANTED
        try:
            return self._install([*declared, *(name for name in usual if name not in inventory.by_name)], of_torch)
        except ResolutionError:  # the sources need not have what it does not declare
            return self._install(declared, of_torch)

    def _check_can_be_shown(self, build: SourceBuild, tools: Path) -> None:
        """An embedded Python ignores PYTHONPATH, so it would build against the old torch, or none."""
        python = self.environment.executable
        unseen = [package.name for package in prefix.packages(tools)]
        if pythons.path_file(python) and (unseen or (prefix.site(self.stage) / "torch").exists()):
            message = f"{build.name} must be compiled, and an embedded Python can do so only with what it has already."
            first = text.command(["gpu-setup", "install", "--python", str(python), "torch", *unseen])
            raise InstallError("build-failed", message, f"Take a wheel of it, or try again after: {first}")

    def _seeing_gpus(self, build: SourceBuild, tools: Path) -> list[Path]:
        """The folder of a sitecustomize that shows the build its GPUs, if it is to compile for them."""
        if not (self.toolkit and build.targets):
            return []
        folder, source = files.new_folder(tools), child.filled("sees_gpus", TARGETS=list(build.targets))
        (folder / "sitecustomize.py").write_text(source, "utf-8")
        return [folder]

    def _setting(self, build: SourceBuild, tools: Path, applied: Sequence[Workaround]) -> SourceBuildSetting:
        users = self.environment.variables
        variables = {name: users.get(name, value) for name, value in build.variables.items()}
        kept_in = None
        if build.cache_key and not self.sources.no_cache:
            of_users = sorted(item for item in users.items() if re.search("CUDA|FLAGS|CMAKE|FORCE|^CC$|^CXX$", item[0]))
            settings = (*self.sources.config_settings, *build.requirement.config_settings)
            compiler = self.toolkit.label if self.toolkit else None
            kept_in = self.cache.private("builds", key(build.cache_key, variables, of_users, settings, compiler))
            _empty_if_cut_off(kept_in)
        if build.is_long:
            variables["MAX_JOBS"] = users.get("MAX_JOBS", str(_jobs()))
        # setuptools would reuse the objects in a folder's build/, which may be of another torch.
        setup_cfg = tools / "setup.cfg"
        setup_cfg.write_text(f"[build]\nbuild_base = {tools / 'build'}\nforce = 1\n".replace("%", "%%"), "utf-8")

        def ahead_of(name: str, folders: Iterable[Path]) -> str:
            return os.pathsep.join(filter(None, (*map(str, folders), variables.get(name, users.get(name)))))

        variables |= self.toolkit.variables(users) if self.toolkit else {}
        variables |= workarounds.variables_for(applied, {**users, **variables}, tools)
        variables |= {
            "DIST_EXTRA_CONFIG": str(setup_cfg),
            "PYTHONPATH": ahead_of(
                "PYTHONPATH", [*self._seeing_gpus(build, tools), *map(prefix.site, (tools, self.stage))]
            ),
            "PATH": ahead_of("PATH", [*map(prefix.scripts, (tools, self.stage)), self.environment.scripts]),
        }
        return SourceBuildSetting(variables, kept_in, _Progress(build.name, self.reporter))

    def _add_what_it_turns_out_to_need(self, built: Path, extras: Collection[str]) -> None:
        """A setup.py may compute its requirements, and only the built package tells them. They cannot move torch."""
        inventory = self._inventory()
        unmet = []
        for package in prefix.packages(built):
            for requirement in package.metadata.requirements(inventory.markers, extras):
                if requirement.extras or not inventory.meets(requirement):
                    unmet.append(without_marker(requirement))
        staged = {package.name for package in prefix.packages(self.stage)}
        try:
            prefix.merge(self._install(unmet, staged | inventory.build_packages.keys()), self.stage)
        except ResolutionError as conflict:
            message = f"Once built, a source package turns out to require {text.series(unmet)}, which does not fit."
            fix = "Name those on the command line too, so that they count when torch is chosen."
            raise ResolutionError("requirements-conflict", message, fix, conflict.evidence) from None

    def _attempt(self, build: SourceBuild, applied: Sequence[Workaround]) -> Path:
        built, tools = prefix.create(self.engine.work), self._build_tools(build, applied)
        self._check_can_be_shown(build, tools)
        self.engine.build(build.requirement, built, self.sources, self._setting(build, tools, applied))
        return built

    def _built(self, build: SourceBuild) -> Path:
        """Each workaround is tried once, when a failure calls for it."""
        applied: list[Workaround] = []
        while True:
            try:
                return self._attempt(build, applied)
            except SourceBuildFailure as failure:
                if not (further := workarounds.for_failure(failure.output, applied)):
                    raise
            applied += further
            words = text.series(workaround.words for workaround in further)
            self.reporter.notice(f"{build.name} does not build as it is. Trying again with {words}.")

    def _built_as_pip_would(self, build: SourceBuild, failure: SourceBuildFailure) -> tuple[Path, Finding]:
        """Without a toolkit, many packages leave their GPU code out. Raises the `failure` if this one does not."""
        if build.without_toolkit is None or self.toolkit is None:
            raise failure
        try:
            built = replace(self, toolkit=None)._built(replace(build, variables=build.without_toolkit))
        except SourceBuildFailure:
            raise failure from None
        message = f"{build.name} is installed without its GPU code, which does not compile with {self.toolkit.label}."
        fix = "If you need that code, try another release of it, or an older torch. --strict keeps the whole log."
        evidence = first_error(failure.output)
        return built, Finding("build-failed", "warning", message, evidence, fix, packages=(build.name,))

    def _lacking_gpu_code(self, build: SourceBuild, built: Path) -> list[Finding]:
        """For a package that has compiled something against torch, and has chosen to leave its GPU code out."""
        if self.toolkit is None:
            return []
        libraries = [one for package in prefix.packages(built) for one in compiled.contents(package).libraries]
        has_some = any(one.kernels != () or any(map(sonames.backend_of, one.needs)) for one in libraries)
        if has_some or not libraries:
            return []
        message = f"{build.name} has compiled no GPU code, although it was given {self.toolkit.label} and the cards."
        fix = "Its setup.py may want a variable of its own, such as USE_CUDA=1. Set that, and install it again."
        return [Finding("build-failed", "warning", message, fix=fix, packages=(build.name,))]

    def add(self, build: SourceBuild) -> list[Finding]:
        """Returns the warnings."""
        torch, warnings = self._inventory().build, list[Finding]()
        line = f"{build.name} against torch {torch.name}" if torch else build.name
        self.reporter.step(
            "Compile", line + (f", with {self.toolkit.label}" if self.toolkit else "") + _duration(build)
        )
        self.reporter.status(f"Compiling {build.name}")
        try:
            built = self._built(build)
        except SourceBuildFailure as failure:
            failure.message = f"Compiling {line} fails, so the environment stays as it was."
            failure.subject, failure.is_against_torch = build.name, True
            failure.advice += filter(None, [build.offer])
            built, warning = self._built_as_pip_would(build, failure)
            warnings.append(warning)
        if not prefix.packages(built):
            message = f"{self.engine.name} did not install {build.name}, so the environment stays as it was."
            raise InstallError("install-incomplete", message, "Try the other --installer.")
        warnings = warnings or self._lacking_gpu_code(build, built)
        if build.needs_dependencies:
            self._add_what_it_turns_out_to_need(built, build.extras)
        prefix.merge(built, self.stage)
        return warnings
