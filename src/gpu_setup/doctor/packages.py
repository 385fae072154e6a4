"""Is the right torch installed, whole, and in agreement with its neighbours?"""

from collections.abc import Iterator

from gpu_setup import text
from gpu_setup.binaries import sonames
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.hardware import amd
from gpu_setup.model import Build, Finding, Severity
from gpu_setup.model.codes import Code
from gpu_setup.model.fix import command
from gpu_setup.selection import installed, wording
from gpu_setup.selection.rank import serves
from gpu_setup.selection.reasons import Rejection

_LONGEST_IN_TORCH = 170


def _ours(code: Code, severity: Severity, message: str, evidence: str, found: Installed) -> Finding:
    """A fault that `install` cures, unless conda owns torch."""
    if found.conda:
        return Finding(code, severity, message, evidence, "conda remove pytorch, then: " + command("install"))
    if found.build and found.build.is_foreign and code in ("wrong-build", "files-damaged"):
        fix = "It is not a build of PyTorch's or AMD's, so no index has it. For one that is: "
        return Finding(code, severity, message, evidence, fix + command("install", "--upgrade"))
    return Finding(code, severity, message, evidence, command("install"), fixable=True)


def presence(facts: Facts, found: Installed) -> Iterator[Finding]:
    if found.interrupted:
        yield _ours("interrupted-install", "error", "An install was cut off halfway.", found.site, found)
    elif found.abandoned:
        message = (
            "An install is running, or was stopped and left its temporary files. To resume it, repeat it with the "
            "options and packages that it had."
        )
        yield _ours("interrupted-install", "warning", message, found.abandoned, found)
    if found.conda_mixed:
        fix = "pip uninstall -y torch; conda remove pytorch; then: " + command("install")
        yield Finding("conda-mixed", "error", "conda and pip have both installed torch here.", found.conda or "", fix)
    if found.damage:
        evidence = list(found.damage[:3])
        if len(found.damage) > 3:
            evidence.append(f"and {len(found.damage) - 3} more")
        yield _ours("files-damaged", "error", "torch's files are damaged.", "\n".join(evidence), found)
    elif not found.present:
        yield _ours("torch-missing", "error", "torch is not installed in this environment.", found.site, found)
    if found.missing:
        yield _ours("dependency-missing", "error", f"torch lacks {text.series(found.missing)}.", "", found)
    runtimes = {moved.requirement for moved in found.moved}
    if outdated := tuple(requirement for requirement in found.outdated if requirement not in runtimes):
        message = f"torch requires {text.series(outdated)}, and another version is installed."
        fix = command("install", *outdated)
        yield Finding("dependency-missing", "error", message, fix=fix, fixable=True, packages=outdated)


def impostors(facts: Facts, found: Installed) -> Iterator[Finding]:
    if hidden := facts.verification.hidden_modules if facts.verification else ():
        message = (
            f"For scripts in this folder, your {text.series(hidden)} takes the place of a module that torch imports."
        )
        yield Finding("torch-shadowed", "warning", message, fix="Rename it.")
    if found.impostor:
        message = f"`import torch` finds {found.impostor} before this environment's torch."
        yield Finding("torch-shadowed", "error", message, fix="Rename or remove it, or take its folder off PYTHONPATH.")


def _misfit(build: Build, facts: Facts, found: Installed) -> Rejection | None:
    """Why it will not run as the environment stands."""
    verdict = installed.judge(build, facts.constraints)
    if isinstance(verdict, Rejection):
        return verdict
    if verdict.override and not found.has_hook and amd.OVERRIDE not in facts.machine.variables:
        return Rejection(build, "override-unset", verdict.override)
    return None


def _how_it_got_here(build: Build, found: Installed) -> str:
    clues = list(found.pinned_by)
    if found.state and found.state.torch != build.name:
        clues.insert(0, f"gpu-setup installed {found.state.torch}; something replaced it")
    return "; ".join(clues)


def _wrong_build(build: Build, facts: Facts, found: Installed) -> Finding | None:
    misfit, state = _misfit(build, facts, found), found.state
    if misfit is None:
        return None
    problem = f"torch {build.label} {wording.rejection(misfit)}"
    if state and state.declared and state.torch == build.name:
        flag = "--cpu" if build.backend == "cpu" else "--gpu, --machine or --backend"
        fix = "For the build that suits this GPU: " + command("install")
        return Finding("build-declared", "info", f"{problem}, but it was installed with {flag}.", fix=fix)
    if facts.verification and facts.verification.on_gpu:
        return None
    # With no GPU to lose, a build for another machine wastes disk and nothing else.
    severity: Severity = "error" if facts.selection.gpus else "warning"
    return _ours("wrong-build", severity, f"{problem}.", _how_it_got_here(build, found), found)


def _replaced(build: Build, found: Installed) -> Finding | None:
    state = found.state
    if state is None or state.torch == build.name:
        return None
    change = f"torch {state.torch} has been replaced by {build.name}"
    if state.pinned:
        return _ours("torch-replaced", "warning", f"{change}.", _how_it_got_here(build, found), found)
    return Finding("torch-replaced", "info", f"{change}, which fits too.")


def right_build(facts: Facts, found: Installed) -> Iterator[Finding]:
    build = found.build
    if build is None:
        return
    if finding := _wrong_build(build, facts, found) or _replaced(build, found):
        yield finding
    elif not facts.selection.gpus and not serves(build, "cpu") and not (found.state and found.state.declared):
        message = f"torch {build.label} is a GPU build, and no GPU for it is seen here. It runs on the CPU."
        yield Finding("gpu-build-unused", "info", message, fix="To save gigabytes: " + command("install", "--cpu"))


def mismatched_packages(facts: Facts, found: Installed) -> Iterator[Finding]:
    for mismatch in found.mismatches:
        yield _ours("companion-mismatch", "error", f"{mismatch}.", f"torch {found.build and found.build.name}", found)
    if found.numpy_too_new and found.build:
        message = f"torch {found.build.version} was built for NumPy 1 and cannot exchange arrays with NumPy 2."
        yield _ours("numpy-mismatch", "error", message, f"numpy {found.numpy_too_new}", found)


def moved_runtimes(facts: Facts, found: Installed) -> Iterator[Finding]:
    """People also do this on purpose, so it is no warning once torch has computed on the GPU."""
    for moved in found.moved:
        severity: Severity = "info" if facts.verification and facts.verification.on_gpu else "warning"
        if moved.requirement in found.outdated:
            severity = "error"
        message = f"torch requires {moved.requirement}, and {moved.version} is installed."
        evidence = f"{text.series(moved.movers)} requires another version" if moved.movers else ""
        requirements = (moved.requirement, *moved.movers)
        fix = command("install", *requirements)
        yield Finding("runtime-moved", severity, message, evidence, fix, severity != "info", requirements)


def leftovers(facts: Facts, found: Installed) -> Iterator[Finding]:
    if found.leftovers:
        message = (
            f"{len(found.leftovers)} GPU packages ({text.size(sum(found.leftovers.values()))}) are required by nothing."
        )
        yield Finding(
            "leftover-packages",
            "warning",
            message,
            ", ".join(found.leftovers),
            command("doctor", "--fix"),
            fixable=True,
        )
    if unsure := found.possible_leftovers:
        message = f"{len(unsure)} GPU packages ({text.size(sum(unsure.values()))}) are required by nothing."
        fix = f"uv does not record whether you asked for them. If you did not: uv pip uninstall {' '.join(unsure)}"
        yield Finding("leftover-packages", "info", message, fix=fix)


def _severity_of_shadowing(facts: Facts) -> Severity:
    if facts.verification is None:
        return "warning"
    failure = facts.verification.failure
    if failure is None:
        return "info"
    names_a_library = any(sign in failure.detail.lower() for sign in (".so", "cudnn", "cublas"))
    return "error" if failure.status == "crashed" or names_a_library else "info"


def shadowed(facts: Facts, found: Installed) -> Iterator[Finding]:
    if facts.verification and facts.verification.passes_with:
        return
    from_system = facts.verification.system_libraries if facts.verification else ()
    if loaded := [path for path in from_system if sonames.without_minor(path.rpartition("/")[2]) in found.shipped]:
        message = "torch loaded system libraries in place of those that its wheels bring."
        fix = "Take their folder out of LD_LIBRARY_PATH and LD_PRELOAD; the wheel needs no system CUDA or ROCm."
        severity: Severity = "error" if _severity_of_shadowing(facts) == "error" else "warning"
        yield Finding("library-shadowed", severity, message, "\n".join(loaded[:3]), fix)
    if loaded or not found.shadowing or facts.variables_were_tried:
        return
    message = (
        "LD_LIBRARY_PATH holds system copies of libraries that torch brings itself, and they may be loaded instead."
    )
    fix = "Take that folder out of LD_LIBRARY_PATH; the wheel needs no system CUDA or ROCm."
    yield Finding("library-shadowed", _severity_of_shadowing(facts), message, "\n".join(found.shadowing[:3]), fix)


def long_paths(facts: Facts, found: Installed) -> Iterator[Finding]:
    if facts.machine.long_paths is False and len(found.site) + _LONGEST_IN_TORCH > 260:
        fix = (
            r"As administrator: reg add HKLM\SYSTEM\CurrentControlSet\Control\FileSystem "
            r"/v LongPathsEnabled /t REG_DWORD /d 1 /f"
        )
        message = "Some of torch's paths may pass Windows' limit of 260 characters in a folder this deep."
        yield Finding("long-paths", "warning", message, found.site, fix)


def pin(facts: Facts, found: Installed) -> Iterator[Finding]:
    if found.dead_pin:
        message = "pip.conf holds an earlier gpu-setup's pin, which is gone or another environment's. pip may fail."
        yield Finding("pin-broken", "warning", message, found.dead_pin, command("install"), fixable=True)


CHECKS = (presence, impostors, right_build, mismatched_packages, moved_runtimes, leftovers, shadowed, long_paths, pin)
