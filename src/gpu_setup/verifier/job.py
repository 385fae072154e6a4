"""What one verification is to do."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpu_setup import child
from gpu_setup.catalog.packages import IMPORTED_WITH_TORCH
from gpu_setup.environment.interpreter import Environment
from gpu_setup.model import Backend
from gpu_setup.selection.constraints import BuildConstraints

TIME_LIMIT = 300.0
"""For one child. A first ROCm convolution compiles its kernels, which can take minutes."""


NO_GPUS = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1", "ROCR_VISIBLE_DEVICES": ""}


@dataclass(frozen=True)
class Staged:
    """How a child is to see the environment as it will be."""

    site: Path
    """The stage's own site-packages."""
    shown: tuple[Path, ...]
    """What it imports from in place of `hidden`, which are the environment's."""
    hidden: tuple[Path, ...]
    scripts: Path


@dataclass(frozen=True)
class Job:
    executable: Path
    variables: Mapping[str, str] = field(repr=False)
    backend: Backend = "cpu"
    expected: int = 1
    """How many GPUs torch must see at least."""
    skip: tuple[str, ...] = ()
    """Architectures of GPUs that are not used."""
    companions: tuple[str, ...] = ()
    local_modules: tuple[str, ...] = ()
    """Files and folders of the user's, of which to tell whether torch imports a module of that name."""
    project_paths: tuple[str, ...] = ()
    """The folders of a project whose imports are to be tried."""
    staged: Staged | None = None
    time_limit: float = TIME_LIMIT

    def command(self, script: str, *arguments: str) -> list[str]:
        """For a stage, the script itself sets sys.path up, so that no .pth file which is leaving runs."""
        return child.command(self.executable, *(["-S"] if self.staged else []), script, *arguments)

    @property
    def child_variables(self) -> dict[str, str]:
        return {**self.variables, **(NO_GPUS if self.backend == "cpu" else {})}

    @property
    def staged_as_json(self) -> dict[str, object] | None:
        if self.staged is None:
            return None
        site, shown, hidden = self.staged.site, self.staged.shown, self.staged.hidden
        return {"site": str(site), "shown": list(map(str, shown)), "hidden": list(map(str, hidden))}


def on_cpu(environment: Environment, packages: Collection[str], staged: Staged | None = None) -> Job:
    """`packages` names those that are installed or staged."""
    companions = tuple(name for name in IMPORTED_WITH_TORCH if name in packages)
    # Packages run programs that were installed with them, such as ninja, and the venv need not be activated.
    folders = [*([str(staged.scripts)] if staged else []), str(environment.scripts), environment.variables.get("PATH")]
    variables = {**environment.variables, "PATH": os.pathsep.join(filter(None, folders))}
    return Job(environment.executable, variables, companions=companions, staged=staged)


def with_gpus(job: Job, constraints: BuildConstraints) -> Job:
    """The same job, on each selected GPU as well."""
    selection = constraints.selection
    is_masked = any(name.endswith(("_VISIBLE_DEVICES", "_AFFINITY_MASK")) for name in constraints.machine.variables)
    is_sliced = any(gpu.mig_instances is not None for gpu in selection.gpus)
    expected = 1 if is_masked or is_sliced or selection.backend == "mps" else len(selection.gpus)
    skip = {unused.gpu.arch for unused in selection.unused} - {gpu.arch for gpu in selection.gpus}
    return replace(job, backend=selection.backend, expected=expected, skip=tuple(filter(None, skip)))
