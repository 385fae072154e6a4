"""What one verification is to do."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpu_setup.catalog.packages import IMPORTED_WITH_TORCH
from gpu_setup.environment.interpreter import Environment
from gpu_setup.model import Backend
from gpu_setup.selection.constraints import BuildConstraints

TIME_LIMIT = 300.0
"""For one child. A first ROCm convolution compiles its kernels, which can take minutes."""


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
    staged: Path | None = None
    """A site-packages to import from in place of the environment's."""
    time_limit: float = TIME_LIMIT


def on_cpu(environment: Environment, packages: Collection[str], staged: Path | None = None) -> Job:
    """`packages` names those that are installed or staged."""
    companions = tuple(name for name in IMPORTED_WITH_TORCH if name in packages)
    return Job(environment.executable, environment.variables, companions=companions, staged=staged)


def with_gpus(job: Job, constraints: BuildConstraints) -> Job:
    """The same job, on each selected GPU as well."""
    selection = constraints.selection
    is_masked = any(name.endswith(("_VISIBLE_DEVICES", "_AFFINITY_MASK")) for name in constraints.machine.variables)
    is_sliced = any(gpu.mig_instances is not None for gpu in selection.gpus)
    expected = 1 if is_masked or is_sliced or selection.backend == "mps" else len(selection.gpus)
    skip = {unused.gpu.arch for unused in selection.unused} - {gpu.arch for gpu in selection.gpus}
    return replace(job, backend=selection.backend, expected=expected, skip=tuple(filter(None, skip)))
