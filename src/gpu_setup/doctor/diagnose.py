"""Runs the checks, puts the root cause first, and holds back what merely follows from it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gpu_setup.doctor import access, beyond, drivers, hardware, import_findings, libcuda, packages, running, stack
from gpu_setup.doctor.facts import Facts
from gpu_setup.model import Finding, Severity
from gpu_setup.model.codes import Code
from gpu_setup.model.fix import REPORT
from gpu_setup.selection.constraints import BuildConstraints

Checks = Iterable[Callable[..., Iterator[Finding]]]
_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
_DRIVER: tuple[Code, ...] = (
    "nvidia-driver-missing",
    "nvidia-driver-unresponsive",
    "amd-driver-missing",
    "xpu-runtime-missing",
)
_REFUTABLE: set[Code] = {"nvidia-driver-missing", "amd-driver-missing", "xpu-runtime-missing", "libcuda-shadowed"}
"""Faults inferred from where files usually are. A GPU that computes disproves them."""
_STACK: tuple[Code, ...] = ("extension-mismatch", "package-incompatible", "package-failed", "import-failed")
_EXPLAINS: dict[Code, tuple[Code, ...]] = {
    "container-no-gpu": (
        *_DRIVER,
        "nvidia-smi-missing",
        "device-permission",
        "gpu-hidden",
        "container-no-compute",
    ),
    "container-no-compute": ("nvidia-driver-missing", "nvidia-smi-missing"),
    "gpu-disabled": (*_DRIVER, "nvidia-smi-missing"),
    "job-no-gpu": ("nvidia-driver-unresponsive", "amd-driver-missing", "device-permission", "gpu-hidden"),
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
    "files-damaged": ("dependency-missing", "companion-mismatch", "torch-replaced", *_STACK),
    "wrong-build": ("companion-mismatch", "igpu-in-the-way", "wsl-rocm", *_STACK),
}


def _run(checks: Checks, *arguments: object) -> list[Finding]:
    findings: list[Finding] = []
    for check in checks:
        try:
            findings += check(*arguments)
        except Exception as error:
            message, fix = f"The check {check.__name__} crashed.", REPORT
            findings.append(Finding("check-crashed", "warning", message, f"{type(error).__name__}: {error}", fix))
    return findings


def softened(finding: Finding) -> Finding:
    return replace(finding, severity="warning") if finding.severity == "error" else finding


def error_codes(findings: Iterable[Finding]) -> set[Code]:
    return {finding.code for finding in findings if finding.severity == "error"}


def _cpu_was_asked_for(facts: Facts) -> bool:
    state, build = facts.installed.state if facts.installed else None, facts.build
    return bool(state and build and state.declared and state.torch == build.name and build.backend == "cpu")


def _has_closer_cause_than_wsl(facts: Facts, of_host: list[Finding]) -> bool:
    """`wsl-rocm` says only that no GPU was found, so it yields to any other fault, and to an error that says more."""
    of_error = error_codes(_run(running.CHECKS, facts)) - {"amd-driver-missing", "gpu-check-failed"}
    return bool(of_error or error_codes(of_host) - {"wsl-rocm"})


def _host_findings(facts: Facts) -> list[Finding]:
    findings = _run((*hardware.CHECKS, *drivers.CHECKS, *libcuda.CHECKS, *access.CHECKS), facts)
    if _cpu_was_asked_for(facts):  # then no GPU's fault is an error
        findings = [finding if finding.code == "vc-runtime-missing" else softened(finding) for finding in findings]
    verification = facts.verification
    has_proven_cause = verification and verification.cpu_ok and verification.passes_with
    if has_proven_cause or (verification and verification.on_gpu):
        findings = [finding for finding in findings if finding.code not in _REFUTABLE]
    if "wsl-rocm" in error_codes(findings) and _has_closer_cause_than_wsl(facts, findings):
        findings = [finding for finding in findings if finding.code != "wsl-rocm"]
    if error_codes(findings):  # a newer torch that a newer driver would allow is beside the point
        findings = [f for f in findings if (f.code, f.severity) != ("nvidia-driver-old", "info")]
    return findings


def _is_failure_explained(facts: Facts, of_host: list[Finding], of_packages: list[Finding]) -> bool:
    """The host accounts for a GPU failing, but hardly ever for the CPU."""
    if error_codes(of_packages):
        return True
    if facts.verification and not facts.verification.cpu_ok:
        return "vc-runtime-missing" in error_codes(of_host)
    return bool(error_codes(of_host))


def _diagnose(facts: Facts, package_checks: Checks, stack_checks: Checks) -> tuple[Finding, ...]:
    of_host = _host_findings(facts)
    of_packages = _run(package_checks, facts, facts.installed) if facts.installed else []
    if facts.build and facts.build.is_foreign and error_codes(of_host) - _REFUTABLE:  # only a run could tell
        of_packages = [finding for finding in of_packages if finding.code != "wrong-build"]
    findings = [*of_host, *of_packages]
    if not _is_failure_explained(facts, of_host, of_packages):
        findings += _run(running.CHECKS, facts)
    findings += _run(stack_checks, facts, facts.installed) if facts.installed else []
    findings += _run(beyond.CHECKS, facts)
    consequences = {code for cause in error_codes(findings) for code in _EXPLAINS.get(cause, ())}
    causes = [finding for finding in findings if finding.code not in consequences]
    return tuple(sorted(causes, key=lambda finding: _SEVERITIES.index(finding.severity)))


def diagnose(facts: Facts) -> tuple[Finding, ...]:
    return _diagnose(facts, packages.CHECKS, (*stack.CHECKS, *import_findings.CHECKS))


def diagnose_after_install(facts: Facts) -> tuple[Finding, ...]:
    """torch's own packages are taken to be right."""
    return _diagnose(facts, [packages.shadowed], [stack.packages, stack.triton, stack.toolkit, *import_findings.CHECKS])


def obstacle_to_trying(constraints: BuildConstraints) -> Finding | None:
    """A known fault that makes running on the GPUs pointless or liable to hang."""
    errors = (finding for finding in diagnose(Facts(constraints)) if finding.severity == "error")
    return next((finding for finding in errors if finding.code not in _REFUTABLE), None)


def can_try_gpus(constraints: BuildConstraints) -> bool:
    are_here = bool(constraints.selection.gpus) and not constraints.machine.declared
    return are_here and obstacle_to_trying(constraints) is None
