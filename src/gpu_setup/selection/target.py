"""The machine and Python to choose for, and the constraints that they put on a build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_setup.model import Backend, Build, Machine, Python
from gpu_setup.model.build import backend_for
from gpu_setup.model.errors import ResolutionError
from gpu_setup.selection import fit, wording
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.rank import is_flavour
from gpu_setup.selection.select import Selection, select
from gpu_setup.text import series


@dataclass(frozen=True)
class Target:
    machine: Machine
    python: Python
    backend: Backend | None = None
    """The one asked for, if any; likewise `flavour`."""
    flavour: str | None = None
    is_explicit: bool = False
    """Whether the user named it, with --cpu, --backend, --gpu or --machine."""
    is_foreign: bool = False
    """Whether `python` is of another platform or version than the environment's."""
    needs_every_gpu: bool = False
    """Whether leaving out any of its GPUs is a refusal, because each was named."""
    local_machine: Machine | None = None
    """This machine, where `machine` is only described and --require-gpu asks for a check on the real one."""

    def constraints(self, builds: Sequence[Build], installed: Backend | None = None) -> BuildConstraints:
        """Which GPUs can be served depends on the `builds` that exist. The `installed` backend wins a tie."""
        if self.backend == "cpu":
            return BuildConstraints(self.machine, Selection("cpu"), self.python)
        selection = select(self.machine, builds, self.python, self.backend, installed)
        if self.needs_every_gpu:
            selection = self._with_every_gpu(selection, builds)
        if self._flavour_is_for_elsewhere(selection, builds):
            selection = Selection(selection.backend)
        return BuildConstraints(self.machine, selection, self.python, flavour=self.flavour)

    def _flavour_is_for_elsewhere(self, selection: Selection, builds: Sequence[Build]) -> bool:
        """Whether the flavour asked for cannot run on the GPUs here, and so must be meant for another machine."""
        if not self.flavour or self.machine.declared:
            return False
        of_flavour = [build for build in builds if is_flavour(build, self.flavour)]
        return bool(of_flavour) and not fit.any_runs(of_flavour, selection.gpus, selection.driver, self.machine)

    def _with_every_gpu(self, selection: Selection, builds: Sequence[Build]) -> Selection:
        gpus = self.machine.gpus
        if len({gpu.vendor for gpu in gpus}) == 1:  # an integrated GPU that was named counts like any other
            as_discrete = replace(self.machine, gpus=tuple(replace(gpu, integrated=False) for gpu in gpus))
            selection = select(as_discrete, builds, self.python, backend_for(gpus[0], self.machine.platform))
        if not selection.unused:
            return selection
        unused = selection.unused[0]
        reason = "one torch build serves one vendor" if unused.is_outranked else wording.unused(unused)
        message = f"No one build serves {series(gpu.label for gpu in gpus)}."
        if unused.kind != "incompatible":
            message += f" As for {unused.gpu.name}, {reason}."
        fix = (
            "Name only the GPU to compute on, or use an environment for each; "
            "`gpu-setup export uv` writes one project for a mixed team."
        )
        raise ResolutionError("targets-conflict", message, fix)
