"""Runs the checks, puts the root cause first, and holds back what merely follows from it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gpu_setup.doctor import access, beyond, drivers, hardware, packages, running
from gpu_setup.doctor.facts import Facts
from gpu_setup.model import Finding

_SEVERITIES = ("error", "warning", "info")
_DRIVER = ("nvidia-driver-missing", "nvidia-driver-unresponsive", "amd-driver-missing", "xpu-runtime-missing")
REFUTABLE = frozenset({"nvidia-driver-missing", "amd-driver-missing", "xpu-runtime-missing"})
"""Faults inferred from where files usually are. A GPU that computes disproves them."""
_EXPLAINS = {
    "container-no-gpu": (*_DRIVER, "nvidia-smi-missing", "device-permission", "gpu-hidden", "wsl-rocm"),
    "device-permission": ("nvidia-driver-unresponsive", "nvidia-smi-missing", "amd-driver-missing"),
    "nvidia-driver-missing": ("device-permission",),
    "interrupted-install": (
        "torch-missing",
        "files-damaged",
        "dependency-missing",
        "companion-mismatch",
        "wrong-build",
    ),
    "conda-mixed": ("files-damaged", "companion-mismatch"),
    "files-damaged": ("dependency-missing", "companion-mismatch", "torch-replaced"),
    "wrong-build": ("companion-mismatch", "igpu-in-the-way", "wsl-rocm"),
}


def _run(checks: Iterable[Callable[..., Iterator[Finding]]], *arguments: object) -> list[Finding]:
    findings: list[Finding] = []
    for check in checks:
        try:
            findings += check(*arguments)
        except Exception as error:
            message, fix = f"The check {check.__name__} crashed.", "Please report it, with: gpu-setup doctor --report"
            findings.append(Finding("check-crashed", "warning", message, f"{type(error).__name__}: {error}", fix))
    return findings


def softened(finding: Finding) -> Finding:
    return replace(finding, severity="warning") if finding.severity == "error" else finding


def _errors(findings: Iterable[Finding]) -> set[str]:
    return {finding.code for finding in findings if finding.severity == "error"}


def diagnose(facts: Facts, environment: bool = True) -> tuple[Finding, ...]:
    """With `environment` false, the packages are taken to be right, as they are straight after an install."""
    host = _run((*hardware.CHECKS, *drivers.CHECKS, *access.CHECKS), facts)
    state, build = facts.installed and facts.installed.state, facts.build
    if state and build and state.declared and (state.torch, build.backend) == (build.name, "cpu"):
        host = [f if f.code == "vc-runtime-missing" else softened(f) for f in host]  # --cpu chose no GPU
    if facts.verification and facts.verification.on_gpu:
        host = [finding for finding in host if finding.code not in REFUTABLE]
    files = (
        _run(packages.CHECKS if environment else (packages.shadowed,), facts, facts.installed)
        if facts.installed
        else []
    )
    # A failed run is news only when nothing accounts for it. The host accounts for the GPU failing, not the CPU.
    on_cpu = facts.verification and not facts.verification.cpu_ok
    accounted = _errors(files) or (_errors(host) & {"vc-runtime-missing"} if on_cpu else _errors(host))
    findings = [*host, *files, *([] if accounted else _run(running.CHECKS, facts)), *_run(beyond.CHECKS, facts)]
    held = {code for cause in _errors(findings) for code in _EXPLAINS.get(cause, ())}
    kept = [
        f
        for f in findings
        if f.code not in held and not (f.code == "nvidia-driver-old" and f.severity == "info" and _errors(host))
    ]
    return tuple(sorted(kept, key=lambda finding: _SEVERITIES.index(finding.severity)))
