"""Can each package around torch work beside it?"""

import re
from collections.abc import Iterator

from gpu_setup import text
from gpu_setup.catalog import stack
from gpu_setup.compat import wording
from gpu_setup.compat.model import Conflict, ConflictKind
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.model import Build, Finding, Machine, PackageCheck, Severity, Verification
from gpu_setup.model.fix import command
from gpu_setup.model.report import CheckStatus
from gpu_setup.selection import remedies
from gpu_setup.text import numbers

_OF_THE_GPU: tuple[ConflictKind, ...] = ("gpu-too-old", "no-kernels", "other-backend", "driver-too-old")
_OF_AN_EXTENSION: tuple[ConflictKind, ...] = ("cuda-major", "rocm-major", "torch-release", "symbols")
_OLDEST_FOR_TRITON = "7.0"
_HOW: dict[CheckStatus, str] = {"crashed": "crashes", "timeout": "hangs"}


def _way_out(conflict: Conflict, build: Build) -> str:
    """For when no release of it and no torch were found to fit."""
    name, entry = conflict.package.name, conflict.package.entry
    if conflict.kind == "driver-too-old":
        return "Update the NVIDIA driver."
    if conflict.kind == "runtime-missing":
        return "Once your sources have it: " + command("install", *conflict.runtimes)
    if conflict.kind in _OF_THE_GPU:
        fix = f"Many programs do without it, or run it on the CPU. To remove it: pip uninstall {name}"
    else:
        fix = (
            f"No release fits a torch that the machine and your requirements allow. To remove it: pip uninstall {name}"
        )
    for maker in entry.makers if conflict.kind == "other-backend" else ():
        if build.backend in maker.backends and "{" not in maker.url:
            fix += f". Its makers' builds for this GPU are at {maker.url}, and need a torch or Python of their own"
    if entry.elsewhere and build.backend == "cuda" and conflict.kind not in _OF_THE_GPU:
        fix += f". A third party has wheels at {entry.elsewhere.format(flavour=build.flavour)}"
    return fix


def _consequence(conflict: Conflict, build: Build) -> str:
    if conflict.is_harmless:
        return f"so its compiled part stays off beside torch {build.name}"
    if conflict.kind in _OF_THE_GPU and not (conflict.kind == "other-backend" and conflict.package.links_torch):
        return "so it cannot use the GPU"
    return f"so it cannot work beside torch {build.name}"


def incurable(conflict: Conflict, build: Build) -> Finding:
    package = conflict.package
    is_extension = conflict.kind in _OF_AN_EXTENSION and (package.links_torch or "torch" in package.requires)
    return Finding(
        "extension-mismatch" if is_extension else "package-incompatible",
        "info" if conflict.is_harmless else "warning",
        f"{wording.conflict(conflict)}, {_consequence(conflict, build)}.",
        conflict.evidence,
        _way_out(conflict, build),
        packages=(package.name,),
    )


def curable(conflict: Conflict, build: Build) -> Finding:
    """Naming the package lets `install` move it or torch. Nothing moves a card, or puts a runtime on another's GPU."""
    finding, package = incurable(conflict, build), conflict.package
    is_wrong_card = conflict.kind == "other-backend" and not (package.links_torch or package.entry.makers)
    if conflict.is_harmless or is_wrong_card or conflict.kind in ("gpu-too-old", "driver-too-old"):
        return finding
    return Finding(
        finding.code,
        "warning",
        finding.message,
        finding.evidence,
        command("install", package.name),
        True,
        finding.packages,
    )


def is_disproved(name: str, verification: Verification | None) -> bool:
    """A real call on the GPU outranks what the files suggest."""
    checks = verification.packages if verification else ()
    return any(check.name == name and check.status == "ok" and check.device != "cpu" for check in checks)


def failed(check: PackageCheck, machine: Machine, severity: Severity = "warning") -> Finding:
    entry = stack.entry(check.name)
    what = f"its smallest call on {check.device}" if check.kind == "call" else "loading"
    message = f"{entry.label or check.name} {check.version} {_HOW.get(check.status, 'fails')} at {what}."
    fix = f"Install it anew, and do without it if that fails too: pip uninstall -y {check.name}; "
    fix += command("install", check.name)
    for need in entry.system_needs:
        if re.search(need.sign, check.detail):
            fix = remedies.install(machine, need.name, need.name)
    return Finding("package-failed", severity, message, check.detail, fix, packages=(check.name,))


def packages(facts: Facts, found: Installed) -> Iterator[Finding]:
    named = {name for pair in found.rivals for name in pair}
    for conflict in found.conflicts if found.build else ():
        if found.build and not is_disproved(conflict.package.name, facts.verification):
            named.add(conflict.package.name)
            was_tried = f"{conflict.package.name}=={conflict.package.version}" in found.known_unfixable
            yield incurable(conflict, found.build) if was_tried else curable(conflict, found.build)
    verification = facts.verification
    for check in verification.packages if verification else ():
        is_told = check.name in named or (verification and verification.devices[0].package == check.name)
        if check.has_failed and not is_told:
            yield failed(check, facts.machine)


def rivals(facts: Facts, found: Installed) -> Iterator[Finding]:
    for pair in found.rivals:
        for_gpu = max(pair, key=lambda name: (bool(stack.entry(name).stands_for), name))
        message = f"{text.series(pair)} own the same files, so whichever came last has overwritten the other."
        yield Finding("package-overwritten", "warning", message, "", command("install", for_gpu), True, (for_gpu,))


def compiling(facts: Facts, found: Installed) -> Iterator[Finding]:
    """Only information: most programs never call torch.compile."""
    toolchain, build = facts.toolchain, found.build
    if toolchain is None or build is None:
        return
    on_gpu = build.backend in ("cuda", "rocm", "xpu") and bool(facts.selection.gpus)
    if not (toolchain.has_c_compiler if on_gpu else toolchain.has_cxx_compiler):
        compiler = "a C compiler" if on_gpu else "a C++ compiler"
        fix = remedies.install(facts.machine, "compiler", compiler)
        yield Finding("compile-unavailable", "info", f"torch.compile needs {compiler}, and none is on PATH.", fix=fix)
    if not found.has_python_headers:
        fix = remedies.python_headers(facts.machine, facts.constraints.python)
        yield Finding("compile-unavailable", "info", "torch.compile needs Python.h, which this Python lacks.", fix=fix)
    for gpu in facts.chosen("nvidia"):
        if on_gpu and gpu.arch and numbers(gpu.arch) < numbers(_OLDEST_FOR_TRITON):
            message = f"torch.compile cannot use {gpu.label}: Triton needs compute {_OLDEST_FOR_TRITON} or higher."
            yield Finding("compile-unavailable", "info", message, fix="Run with TORCHDYNAMO_DISABLE=1.")
            break


def triton(facts: Facts, found: Installed) -> Iterator[Finding]:
    if found.removed_triton:
        message = (
            f"{found.removed_triton} has been removed, so torch.compile cannot use the GPU. The rest of torch can."
        )
        yield Finding("compile-unavailable", "warning", message, fix=command("install", found.removed_triton))


def features(facts: Facts, found: Installed) -> Iterator[Finding]:
    for check in facts.verification.features if facts.verification else ():
        if check.status != "ok":
            message = f"{check.step} {_HOW.get(check.status, 'fails')} on {check.device}."
            fix = command("doctor") + " names what is missing, if it is a compiler, a header or a library."
            yield Finding("feature-failed", "error", message, check.detail, fix)


CHECKS = (packages, rivals, compiling, triton, features)
