"""The findings and the exit code that an install ends with."""

from dataclasses import replace

from gpu_setup.doctor.diagnose import diagnose
from gpu_setup.doctor.facts import Installed
from gpu_setup.model import Finding, Verification
from gpu_setup.resolver.rank import Wish
from gpu_setup.workflows import checks
from gpu_setup.workflows.choose import Choice
from gpu_setup.workflows.session import Session


def conclude(
    session: Session, choice: Choice, wish: Wish, verification: Verification | None, found: Installed | None
) -> tuple[tuple[Finding, ...], int]:
    """What is to be said once the build is in place, and the exit code that follows from it."""
    options = session.options
    found = replace(found or Installed(), build=choice.fit.build, present=True, has_hook=wish.machine.os == "linux")
    if choice.fit.devices and not choice.keep:
        found = replace(found, build=replace(choice.fit.build, targets=_devices(choice)))
    findings = list(
        diagnose(replace(checks.facts_of(wish), installed=found, verification=verification), environment=False)
    )
    quiet = {"nvidia-driver-old"} | ({"no-gpu", "login-node"} if options.declared or choice.keep else set())
    findings = [
        f for f in findings if not (f.code in quiet and f.severity != "error") and f.message != "No GPU was found."
    ]
    here = can_compute = bool(wish.selection.gpus) and not wish.machine.declared
    codes = {finding.code for finding in checks.errors(findings)}
    if options.require_gpu and not here:
        findings.insert(0, Finding("gpu-required", "error", "No GPU for this build is here.", fix="gpu-setup doctor"))
    elif (options.declared and not (verification and verification.failure)) or "container-no-gpu" in codes:
        if not options.require_gpu:  # image builds must pass
            findings = [replace(f, severity="warning") if f.severity == "error" else f for f in findings]
        can_compute = here and not codes
    if options.declared and not can_compute and choice.fit.build.backend != "cpu" and not options.wants_cpu:
        message = f"torch {choice.fit.build.name} is for the declared target, and has not run on a GPU here."
        findings.append(Finding("target-declared", "info", message, fix="On that machine, run: gpu-setup verify"))
    return tuple(findings), 3 if checks.errors(findings) else 0


def _devices(choice: Choice) -> tuple[str, ...]:
    return (
        tuple(extra.removeprefix("device-") for extra in choice.stack["torch"].extras)
        if choice.stack
        else choice.fit.devices
    )
