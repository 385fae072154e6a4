"""Verification and findings for a given choice of GPUs, as install, verify and doctor all need them."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from gpu_setup.catalog import known
from gpu_setup.doctor.diagnose import REFUTABLE, diagnose
from gpu_setup.doctor.facts import Facts
from gpu_setup.model import COMPANIONS, Finding, Verification
from gpu_setup.resolver.rank import Wish
from gpu_setup.text import series
from gpu_setup.verifier.run import Job
from gpu_setup.workflows.session import Session


def facts_of(wish: Wish) -> Facts:
    return Facts(wish, tuple(known.builds(wish.python.platform)))


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def can_try_gpu(wish: Wish) -> bool:
    """Whether the GPUs are here, and no known fault makes running on them pointless or liable to hang."""
    if not wish.selection.gpus or wish.machine.declared:
        return False
    return {finding.code for finding in errors(diagnose(facts_of(wish)))} <= REFUTABLE


def job(session: Session, wish: Wish, on_gpu: bool, present: Collection[str], staged: Path | None = None) -> Job:
    """`present` names the packages that are installed, or will be."""
    selection, machine = wish.selection, wish.machine
    companions = tuple(name for name in ("numpy", *COMPANIONS) if name in present)
    base = Job(session.environment.executable, session.variables, companions=companions, staged=staged)
    if not on_gpu:
        return base
    masked = any(name.endswith(("_VISIBLE_DEVICES", "_AFFINITY_MASK")) for name in machine.variables)
    sliced = any(gpu.mig_instances is not None for gpu in selection.gpus)
    skip = {aside.gpu.arch for aside in selection.aside} - {gpu.arch for gpu in selection.gpus}
    expected = 1 if masked or sliced else len(selection.gpus)
    return replace(base, backend=selection.backend, expected=expected, skip=tuple(filter(None, skip)))


def summary(verification: Verification) -> str:
    """One line for a verification that passed."""
    steps = "matmul, convolution, half precision and gradients"
    places = [
        f"{check.device} ({check.name}{f', {check.memory_mib / 1024:.1f} GB' if check.memory_mib else ''})"
        for check in verification.devices[1:]
    ]
    if places:
        return f"torch {verification.torch}: {steps} on {series(places)} agree with the CPU"
    return f"torch {verification.torch}: {steps} are right on the CPU"
