"""Whether the torch that is already there suits the machine."""

from dataclasses import replace

from gpu_setup.model import VENDOR_BACKENDS, Build
from gpu_setup.selection import fit
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.fit import Fit
from gpu_setup.selection.rank import serves
from gpu_setup.selection.reasons import Rejection


def has_no_gpu_here(build: Build, constraints: BuildConstraints) -> bool:
    """Whether it is a GPU build, and there is no GPU to judge it by."""
    return constraints.selection.backend == "cpu" and not serves(build, "cpu")


def _judge_without_usable_gpu(build: Build, constraints: BuildConstraints) -> Fit | Rejection:
    """With no GPU in sight the build is for another machine, or the card is unplugged. Beside one, it is wrong."""
    unsupported = [unused.gpu for unused in constraints.selection.unused if unused.is_unsupported]
    cards = [gpu for gpu in unsupported if not gpu.integrated or VENDOR_BACKENDS[gpu.vendor] == build.backend]
    if not cards or build.basis == "unconfirmed":
        return Fit(build)
    verdict = fit.on_gpus(build, cards, constraints.machine)
    return verdict if isinstance(verdict, Rejection) else Fit(build)


def judge(build: Build, constraints: BuildConstraints) -> Fit | Rejection:
    """Like the verdict on a build to install, but requirements aside, and lenient where its files do not tell."""
    machine, selection = constraints.machine, constraints.selection
    if has_no_gpu_here(build, constraints):
        return _judge_without_usable_gpu(build, constraints)
    if not serves(build, selection.backend):
        return Rejection(build, "other-backend", selection.backend, selection.gpus)
    targets_are_unknown = build.backend in ("cuda", "rocm") and not build.targets and not build.per_device
    if not selection.gpus or targets_are_unknown:
        return Fit(build)
    # JetPack's own builds follow JetPack's driver rules, not the desktop's.
    driver = None if machine.jetson else selection.driver
    verdict = fit.check(build, selection.gpus, driver, machine, constraints.python)
    if isinstance(verdict, Rejection) and verdict.kind == "no-kernels" and build.per_device:
        return replace(verdict, kind="no-device-package")
    return verdict
