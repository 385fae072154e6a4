"""Can each package around torch work beside it?"""

import re
from collections.abc import Iterator

from gpu_setup import text
from gpu_setup.catalog import publishers, stack
from gpu_setup.compat import wording
from gpu_setup.compat.model import Conflict, ConflictKind
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.doctor.failures import gpu as gpu_errors
from gpu_setup.doctor.failures import table, tools
from gpu_setup.model import Build, Finding, PackageCheck, Verification
from gpu_setup.model.fix import REPORT, command
from gpu_setup.model.report import CheckStatus
from gpu_setup.selection import remedies
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.text import numbers

_OF_THE_GPU: tuple[ConflictKind, ...] = ("gpu-too-old", "no-kernels", "other-backend", "driver-too-old", "ptx-too-new")
_OF_THE_DRIVER: tuple[ConflictKind, ...] = ("driver-too-old", "ptx-too-new")
_OF_AN_EXTENSION: tuple[ConflictKind, ...] = ("cuda-major", "rocm-major", "torch-release", "symbols")
_PTX_TOO_NEW = r"PTX was compiled with an unsupported toolchain|UNSUPPORTED_PTX_VERSION"
_OLDEST_FOR_TRITON = "7.0"
_HOW: dict[CheckStatus, str] = {"crashed": "crashes", "timeout": "hangs"}


def _way_out(conflict: Conflict, build: Build) -> str:
    """For when no release of it and no torch were found to fit."""
    name, entry = conflict.package.name, conflict.package.entry
    if conflict.kind in _OF_THE_DRIVER:
        return "Update the NVIDIA driver."
    if conflict.held_by:
        holder, requirement = conflict.held_by
        fix = f"{holder} holds it back, by requiring {requirement}. A newer {holder} may allow a release that fits: "
        return fix + command("install", "--upgrade", holder, name)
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
    if conflict.kind not in _OF_THE_GPU and (offer := publishers.offer(name, build)):
        fix += f"\n{offer}"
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
    if conflict.is_harmless or is_wrong_card or conflict.kind in ("gpu-too-old", *_OF_THE_DRIVER):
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


def is_disproved(conflict: Conflict, verification: Verification | None) -> bool:
    """A real call on the GPU outranks what the files suggest, but says nothing of another library's PTX."""
    checks = verification.packages if verification and conflict.kind != "ptx-too-new" else ()
    return any(
        check.name == conflict.package.name and check.status == "ok" and check.device != "cpu" for check in checks
    )


def _cure_of_call(check: PackageCheck, constraints: BuildConstraints) -> tuple[str, str]:
    """The cause, if it is known, and the fix. A reinstall is offered only where another copy of the file could help."""
    name = check.name
    if fix := tools.for_error(check.detail, stack.entry(name), constraints):
        return "", fix
    if re.search(_PTX_TOO_NEW, check.detail):
        return ": its GPU code is newer than the driver", remedies.newer_nvidia_driver(constraints.machine)
    if re.search(gpu_errors.NO_CODE, check.detail):
        fix = "A newer release may have it: " + command("install", f"{name}>{check.version.partition('+')[0]}")
        return ": it has no code for this GPU", fix + f"\nMany programs do without it: pip uninstall {name}"
    return "", f"Install it anew, and do without it if that fails too: pip uninstall -y {name}; " + command(
        "install", name
    )


def failed(check: PackageCheck, constraints: BuildConstraints) -> Finding:
    what = f"its smallest call on {check.device}" if check.kind == "call" else "loading"
    cause, fix = _cure_of_call(check, constraints)
    subject = f"{stack.entry(check.name).label or check.name} {check.version}"
    message = f"{subject} {_HOW.get(check.status, 'fails')} at {what}{cause}."
    return Finding("package-failed", "warning", message, check.detail, fix, packages=(check.name,))


def packages(facts: Facts, found: Installed) -> Iterator[Finding]:
    named = {name for pair in found.rivals for name in pair} | {failure.package for failure in facts.import_failures}
    for conflict in found.conflicts if found.build else ():
        if found.build and not is_disproved(conflict, facts.verification):
            named.add(conflict.package.name)
            was_tried = f"{conflict.package.name}=={conflict.package.version}" in found.known_unfixable
            yield incurable(conflict, found.build) if was_tried else curable(conflict, found.build)
    verification = facts.verification
    for check in verification.packages if verification else ():
        is_told = check.name in named or (verification and verification.devices[0].package == check.name)
        if check.has_failed and not is_told:
            yield failed(check, facts.constraints)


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
    too_old = {gpu.label for gpu in facts.chosen("nvidia") if numbers(gpu.arch or "0") < numbers(_OLDEST_FOR_TRITON)}
    if cards := [label for label in found.unknown_to_triton if label not in too_old]:
        message = (
            f"Triton's ptxas does not know {text.series(cards)}, so torch.compile and Triton's kernels fail there."
        )
        yield Finding("compile-unavailable", "warning", message, fix=remedies.newer_ptxas())


def toolkit(facts: Facts, found: Installed) -> Iterator[Finding]:
    if lack := found.lacks_toolkit:
        verb = "compiles its" if len(lack.packages) == 1 else "compile their"
        message = f"{text.series(lack.packages)} {verb} GPU code at run time, and {lack.problem}."
        fix = command("install", "--toolkit")
        if lack.variable:
            fix = remedies.unset(facts.machine, lack.variable) + "\nAnd then, if this is still said: " + fix
        yield Finding("toolkit-missing", "warning", message, lack.evidence, fix, fixable=not lack.variable)


def _fix_of_feature(error: str, facts: Facts) -> str:
    if fix := tools.for_error(error, stack.Entry(), facts.constraints):
        return fix
    if known := table.explain(error, facts, "program"):
        _, cause = known
        return f"{cause.message} " + cause.fix
    return REPORT


def features(facts: Facts, found: Installed) -> Iterator[Finding]:
    for check in facts.verification.features if facts.verification else ():
        message = f"{check.step} {_HOW.get(check.status, 'fails')} on {check.device}."
        if check.passes_with:
            message += f" It passes with {check.passes_with}, so the GPUs cannot reach each other's memory directly."
            yield Finding("peer-to-peer", "error", message, check.detail, remedies.no_peer_to_peer())
        elif check.status != "ok":
            yield Finding("feature-failed", "error", message, check.detail, _fix_of_feature(check.detail, facts))


CHECKS = (packages, rivals, compiling, triton, toolkit, features)
