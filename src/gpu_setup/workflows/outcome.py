"""The findings and the exit code that an install ends with."""

from dataclasses import replace

from gpu_setup.doctor.diagnose import diagnose, softened
from gpu_setup.doctor.facts import Installed
from gpu_setup.model import Finding, Verification
from gpu_setup.resolver.rank import Wish
from gpu_setup.workflows import checks
from gpu_setup.workflows.choose import Choice
from gpu_setup.workflows.options import Options


def _is_news(finding: Finding, choice: Choice, options: Options) -> bool:
    """The reasons for the choice have told of a newer driver already, and of a plain machine with no GPU."""
    if finding.code in ("no-gpu", "login-node"):
        return bool(finding.fix) and not (options.declared or choice.keep)
    return (finding.code, finding.severity) != ("nvidia-driver-old", "info")


def conclude(
    options: Options,
    choice: Choice,
    wish: Wish | None = None,
    verification: Verification | None = None,
    shadowing: tuple[str, ...] = (),
) -> tuple[tuple[Finding, ...], int]:
    """`wish` describes the GPUs that were checked, where those are not the ones chosen for."""
    wish, build = wish or choice.wish, choice.fit.build
    if choice.fit.devices and not choice.keep:
        build = replace(build, targets=choice.fit.devices)
    installed = Installed(build=build, present=True, shadowing=shadowing, has_hook=wish.machine.os == "linux")
    facts = replace(checks.facts_of(wish), installed=installed, verification=verification)
    findings = [finding for finding in diagnose(facts, environment=False) if _is_news(finding, choice, options)]
    faults = {finding.code for finding in checks.errors(findings)}
    gpu_is_here = bool(wish.selection.gpus) and not wish.machine.declared
    failed = verification and verification.failure
    if options.require_gpu and not gpu_is_here:
        findings.insert(0, Finding("gpu-required", "error", "No GPU for this build is here.", fix="gpu-setup doctor"))
    elif (options.declared or "container-no-gpu" in faults) and not (failed or options.require_gpu):
        # Image builds must pass.
        findings = list(map(softened, findings))
    if options.declared and wish.selection.backend != "cpu" and (faults or not gpu_is_here):
        message = f"torch {build.name} is for the declared target, and has not run on a GPU here."
        findings.append(Finding("target-declared", "info", message, fix="On that machine, run: gpu-setup verify"))
    return tuple(findings), 3 if checks.errors(findings) else 0
