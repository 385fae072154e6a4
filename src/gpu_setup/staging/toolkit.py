"""Puts a fetched toolkit together: for this install's builds, and as a package for --toolkit."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup.building.toolkits import cuda_home, fetch, probe
from gpu_setup.building.toolkits.choice import kept_version
from gpu_setup.building.toolkits.installed import KEPT_FOLDER, ROCM_FOLDER
from gpu_setup.building.toolkits.toolkit import HOME_VARIABLES, Toolkit, ToolkitChoice
from gpu_setup.cache.store import Store
from gpu_setup.catalog.packages import TOOLKIT_PROJECT
from gpu_setup.environment.inventory import Inventory
from gpu_setup.model.errors import InstallError
from gpu_setup.model.progress import Reporter
from gpu_setup.pin import hook
from gpu_setup.system import files


def _link_all(source: Path, target: Path) -> None:
    for path in files.below(source):
        files.link_or_copy(path, target / os.path.relpath(path, source))


def _among_scripts(name: str) -> str | None:
    found = re.fullmatch(r"[^/]+\.data/scripts/([^/]+)", name)
    return f"bin/{found[1]}" if found else None


@dataclass(frozen=True)
class ToolkitStager:
    choice: ToolkitChoice
    inventory: Inventory
    """The environment with the stage."""
    store: Store
    reporter: Reporter

    def _ready(self, toolkit: Toolkit) -> Toolkit:
        """With a home, for the length of this run. Raises if it does not work."""
        environment = self.inventory.environment
        cached = fetch.into_cache(toolkit, self.inventory, self.store, self.reporter)
        self.reporter.status(f"Trying {toolkit.label}")
        home = cached / ROCM_FOLDER
        if toolkit.backend == "cuda":
            home = files.new_folder(environment.work)
            _link_all(cached, home)
            cuda_home.complete(home, toolkit, self.inventory)
        toolkit = replace(toolkit, home=str(home))
        if fault := probe.fault_of(toolkit, self.choice.targets, environment.variables, environment.work):
            message = f"The fetched {toolkit.label} cannot compile a test here, so the environment stays as it was."
            fix = (
                f"Check CC, CXX and NVCC_*, or install a toolkit yourself and set {HOME_VARIABLES[toolkit.backend][0]}."
            )
            raise InstallError("compiler-missing", message, fix, fault)
        return toolkit

    def _keep(self, toolkit: Toolkit, site: Path) -> None:
        folder, build = site / KEPT_FOLDER, self.inventory.build
        assert build is not None
        _link_all(fetch.into_cache(toolkit, self.inventory, self.store, self.reporter), folder)
        home = folder if toolkit.backend == "cuda" else folder / ROCM_FOLDER
        if toolkit.backend == "cuda":
            cuda_home.complete(home, toolkit, self.inventory, self.inventory.environment.site / KEPT_FOLDER)
        if self.choice.ninja:
            fetch.unpack(self.choice.ninja, self.store, home, _among_scripts)
        source = hook.finding_toolkit(
            home.relative_to(site).as_posix(), HOME_VARIABLES[toolkit.backend], toolkit.host_variables
        )
        hook.write(TOOLKIT_PROJECT, source, site, kept_version(toolkit, build), folder)

    def run(self, site: Path) -> Toolkit | None:
        """Returns the one for the builds. `site` is the stage's."""
        for_builds, to_keep = self.choice.for_builds, self.choice.to_keep
        if to_keep and to_keep != for_builds:
            self._ready(to_keep)
        if for_builds and not for_builds.home:
            for_builds = self._ready(for_builds)
        if to_keep:
            self._keep(to_keep, site)
        return for_builds
