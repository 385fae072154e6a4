"""A CUDA or ROCm toolkit, and what an install does about one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpu_setup.catalog.packages import TOOLKIT_PROJECT
from gpu_setup.model import Backend, Finding
from gpu_setup.model.errors import InstallError
from gpu_setup.net.links import Link

NAMES: dict[Backend, str] = {"cuda": "CUDA", "rocm": "ROCm"}
PROGRAMS: dict[Backend, str] = {"cuda": "nvcc", "rocm": "hipcc"}
HOME_VARIABLES: dict[Backend, tuple[str, ...]] = {
    "cuda": ("CUDA_HOME", "CUDA_PATH"),
    "rocm": ("ROCM_HOME", "ROCM_PATH"),
}
"""In the order in which torch reads them."""


def program_in(home: str, backend: Backend) -> str:
    return os.path.join(home, "bin", PROGRAMS[backend] + (".exe" if os.name == "nt" else ""))


@dataclass(frozen=True)
class Toolkit:
    backend: Backend
    version: str
    """Empty if it does not tell."""
    host_variables: Mapping[str, str] = field(default_factory=dict)
    """They name the C++ compiler that it takes, if that is not the usual one."""
    home: str = ""
    """Its folder. One that is fetched has none until it is put together."""
    cache_name: str = ""
    """For one that is fetched."""
    files: tuple[Link, ...] = ()
    """Those to fetch; none if the cache has it."""

    @property
    def label(self) -> str:
        return f"{NAMES[self.backend]} {self.version}".strip()

    def variables(self, users: Mapping[str, str]) -> dict[str, str]:
        """Those that make a build use it. They beat the user's, which may name a toolkit that was passed over."""

        def joined(*folders: str | None) -> str:
            return os.pathsep.join(filter(None, folders))

        variables = {**dict.fromkeys(HOME_VARIABLES[self.backend], self.home), **self.host_variables}
        variables["PATH"] = joined(os.path.join(self.home, "bin"), users.get("PATH"))
        if self.backend == "cuda":
            variables |= {"CUDACXX": program_in(self.home, "cuda"), "CUDAToolkit_ROOT": self.home}  # for CMake
            variables["LIBRARY_PATH"] = joined(users.get("LIBRARY_PATH"), os.path.join(self.home, "lib64", "stubs"))
        return variables


@dataclass(frozen=True)
class ToolkitChoice:
    for_builds: Toolkit | None = None
    is_only_one: bool = False
    """Whether pip, which fetches none, would build without any."""
    to_keep: Toolkit | None = None
    """To put in the environment, in place of any that it has."""
    ninja: Link | None = None
    """Goes with that, since torch compiles at run time through it."""
    drops_kept: bool = False
    targets: tuple[str, ...] = ()
    """The compute capabilities or gfx names to compile for."""
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    """An error means that going on could only fail."""

    @property
    def files(self) -> list[Link]:
        """All that must be fetched."""
        toolkits = filter(None, (self.for_builds, self.to_keep))
        links = [link for toolkit in toolkits for link in toolkit.files]
        return list(dict.fromkeys([*links, *filter(None, [self.ninja])]))

    @property
    def removed(self) -> frozenset[str]:
        """The packages that leave the environment."""
        return frozenset([TOOLKIT_PROJECT] if self.drops_kept else [])

    def raise_if_stopped(self) -> None:
        for finding in self.findings:
            if finding.severity == "error":
                raise InstallError(finding.code, finding.message, finding.fix)


class Unobtainable(Exception):
    """No toolkit can be fetched. `reason` is a clause that says why."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.reason, self.fix = reason, fix
