"""Is the right torch installed, whole, and in agreement with its neighbours?"""

from collections.abc import Iterator

from gpu_setup import text
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.model import Finding
from gpu_setup.resolver.installed import misfit
from gpu_setup.resolver.rank import serves

_INSTALL = "gpu-setup install"
_LONGEST_IN_TORCH = 170


def _ours(code: str, severity: str, message: str, evidence: str, found: Installed) -> Finding:
    """A fault that `install` cures, unless conda owns torch."""
    if found.conda:
        return Finding(code, severity, message, evidence, f"conda remove pytorch, then: {_INSTALL}")
    return Finding(code, severity, message, evidence, _INSTALL, fixable=True)


def presence(facts: Facts, found: Installed) -> Iterator[Finding]:
    if found.interrupted:
        yield _ours("interrupted-install", "error", "An install was cut off halfway.", found.site, found)
    elif found.abandoned:
        message = "An install is running, or was stopped and left its temporary files."
        yield _ours("interrupted-install", "warning", message, found.site, found)
    if found.conda_mixed:
        fix = f"pip uninstall -y torch; conda remove pytorch; then: {_INSTALL}"
        yield Finding("conda-mixed", "error", "conda and pip have both installed torch here.", found.conda or "", fix)
    if found.damage:
        more = f"\nand {len(found.damage) - 3} more" * (len(found.damage) > 3)
        yield _ours("files-damaged", "error", "torch's files are damaged.", "\n".join(found.damage[:3]) + more, found)
    elif not found.present:
        yield _ours("torch-missing", "error", "torch is not installed in this environment.", found.site, found)
    if found.missing:
        yield _ours("dependency-missing", "error", f"torch lacks {text.series(found.missing)}.", "", found)
    if found.impostor:
        message = f"`import torch` finds {found.impostor} before this environment's torch."
        yield Finding("torch-shadowed", "error", message, fix="Rename or remove it, or take its folder off PYTHONPATH.")


def right_build(facts: Facts, found: Installed) -> Iterator[Finding]:
    build, state = found.build, found.state
    if not build:
        return
    swapped = state and state.torch != build.name
    evidence = f"gpu-setup installed {state.torch}; something replaced it" if state and swapped else ""
    evidence = "; ".join(filter(None, (evidence, *found.pinned_by)))
    reason = misfit(build, facts.wish, found.has_hook)
    works = facts.verification and facts.verification.on_gpu
    if reason and state and state.declared and not swapped:
        message = f"torch {build.name} {reason}, but it was asked for by name."
        yield Finding("build-declared", "info", message, fix=f"For this machine's own build: {_INSTALL}")
    elif reason and not works:
        # With no GPU to lose, a build for another machine wastes disk and nothing else.
        severity = "error" if facts.selection.gpus else "warning"
        yield _ours("wrong-build", severity, f"torch {build.name} {reason}.", evidence, found)
    elif state and swapped and state.pinned:
        yield _ours(
            "torch-replaced", "warning", f"torch {state.torch} has been replaced by {build.name}.", evidence, found
        )
    elif state and swapped:
        yield Finding(
            "torch-replaced", "info", f"torch {state.torch} has been replaced by {build.name}, which fits too."
        )
    elif not facts.selection.gpus and not serves(build, "cpu") and not (state and state.declared):
        message = f"torch {build.name} is a GPU build, and no GPU for it is seen here. It runs on the CPU."
        yield Finding("gpu-build-unused", "info", message, fix=f"To save gigabytes: {_INSTALL} --cpu")


def neighbours(facts: Facts, found: Installed) -> Iterator[Finding]:
    for mismatch in found.mismatches:
        yield _ours("companion-mismatch", "error", f"{mismatch}.", f"torch {found.build and found.build.name}", found)
    if found.numpy_too_new and found.build:
        message = f"torch {found.build.version} was built for NumPy 1 and cannot exchange arrays with NumPy 2."
        yield _ours("numpy-mismatch", "error", message, f"numpy {found.numpy_too_new}", found)
    if found.extensions and found.build:
        message = f"{text.series(found.extensions)} was compiled for another CUDA than torch {found.build.name}."
        fix = f"Reinstall it for this torch, or take its CUDA instead: {_INSTALL} --backend cuNNN"
        yield Finding("extension-mismatch", "warning", message, fix=fix)
    if found.leftovers:
        message = (
            f"{len(found.leftovers)} GPU packages ({text.size(sum(found.leftovers.values()))}) are required by nothing."
        )
        yield Finding(
            "leftover-packages", "warning", message, ", ".join(found.leftovers), "gpu-setup doctor --fix", True
        )


def shadowed(facts: Facts, found: Installed) -> Iterator[Finding]:
    if not found.shadowing:
        return
    failure = facts.verification and facts.verification.failure
    blamed = failure and (
        failure.status == "crashed" or any(s in failure.detail.lower() for s in (".so", "cudnn", "cublas"))
    )
    severity = "error" if blamed else "info" if facts.verification else "warning"
    message = (
        "LD_LIBRARY_PATH holds system copies of libraries that torch brings itself, and they may be loaded instead."
    )
    fix = "Take that folder out of LD_LIBRARY_PATH; the wheel needs no system CUDA or ROCm."
    yield Finding("library-shadowed", severity, message, "\n".join(found.shadowing[:3]), fix)


def long_paths(facts: Facts, found: Installed) -> Iterator[Finding]:
    if facts.machine.long_paths is False and len(found.site) + _LONGEST_IN_TORCH > 260:
        fix = (
            r"As administrator: reg add HKLM\SYSTEM\CurrentControlSet\Control\FileSystem "
            r"/v LongPathsEnabled /t REG_DWORD /d 1 /f"
        )
        message = "Some of torch's paths may pass Windows' limit of 260 characters in a folder this deep."
        yield Finding("long-paths", "warning", message, found.site, fix)


CHECKS = (presence, right_build, neighbours, shadowed, long_paths)
