"""Errors that a program meets in a package beside torch. Each function passes over those that arose in torch itself."""

import re

from gpu_setup import text
from gpu_setup.binaries import sonames
from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import COMPANIONS
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures import tools
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.model.codes import Code
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies

_OF_DRIVER = re.compile(r"libcuda\.so|libnvidia-|lib(rocdxg|dxcore)\.so")


def _torch(facts: Facts) -> str:
    return f"torch {facts.build.label}" if facts.build else "the installed torch"


def _cured_by_naming(code: Code, message: str, facts: Facts, name: str | None = None) -> Cause:
    """Naming a package lets `install` move it or torch, or add the library that it lacks."""
    name = name or facts.culprit
    if name in COMPANIONS:
        return Cause("companion-mismatch", message, command("install"), fixable=True)
    if name:
        return Cause(code, message, command("install", name), True, (name,))
    suspects = facts.installed.gpu_packages if facts.installed else ()
    fix = "The log does not say which package it is. Name it in an install"
    return Cause(code, message, f"{fix}: " + command("install", *suspects) if suspects else f"{fix}.")


def lacks_library(facts: Facts, found: re.Match[str]) -> Cause | None:
    name, who = next(filter(None, found.groups())), facts.subject
    if facts.culprit == "torch" or _OF_DRIVER.match(name):
        return None
    if facts.installed and sonames.without_minor(name) in facts.installed.shipped and not sonames.is_of_torch(name):
        message = f"{who} does not find {name}, which lies among torch's packages and off the loader's path."
        return _cured_by_naming("package-incompatible", message, facts)
    if sonames.is_known(name) or "cudnn" in name:
        message = f"{who} needs {name}, and does not find it beside {_torch(facts)}."
        return _cured_by_naming("package-incompatible", message, facts)
    fix = tools.for_library(name, stack.entry(facts.culprit), facts.constraints)
    return Cause("system-library-missing", f"{who} needs the system library {name}, which is not installed.", fix)


def for_another_torch(facts: Facts, _: re.Match[str]) -> Cause | None:
    if facts.culprit == "torch":
        return None
    message = f"{facts.subject} was compiled for another torch: it uses a function that {_torch(facts)} lacks."
    return _cured_by_naming("extension-mismatch", message, facts)


def dll_fails(facts: Facts, found: re.Match[str]) -> Cause | None:
    """Windows does not say what is missing, so only a package that is known to extend torch gets a cause."""
    is_extension = facts.installed is not None and facts.culprit in facts.installed.extensions
    if not is_extension or re.search("paging file|Application Control", found.string):
        return None
    message = f"The compiled part of {facts.culprit} does not load beside {_torch(facts)}, as if built for another."
    return _cured_by_naming("extension-mismatch", message, facts)


def xformers_is_off(facts: Facts, _: re.Match[str]) -> Cause:
    message = (
        f"xformers runs without its GPU code, which is absent or was built for another torch than {_torch(facts)}."
    )
    return _cured_by_naming("extension-mismatch", message, facts, "xformers")


def no_code(facts: Facts, _: re.Match[str]) -> Cause | None:
    """A kernel's failure is often raised only by torch's next call, so torch's own check decides if it is at fault."""
    is_torch_right = facts.verification is not None and facts.verification.on_gpu
    name = facts.culprit if facts.is_culprit_for_gpu else ""
    if not (name or is_torch_right):
        return None
    suspects = [name] if name else list(facts.installed.gpu_packages if facts.installed else ())
    if not suspects:
        return None
    who = suspects[0] if len(suspects) == 1 else f"One of {text.series(suspects)}"
    message = f"{who} has no working code for this GPU." + (" torch itself has." if is_torch_right else "")
    fix = "A newer release may have it: " + command("install", "--upgrade", *suspects)
    if len(suspects) == 1:
        fix += f"\nMany programs do without it: pip uninstall {who}"
    return Cause("package-incompatible", message, fix, packages=tuple(suspects))


def executable_stack(facts: Facts, _: re.Match[str]) -> Cause | None:
    if facts.culprit == "torch":
        return None
    message = f"{facts.subject} asks for an executable stack, which glibc 2.41 and some security policies refuse."
    fix = "Its newer releases may need none"
    fix = f"{fix}: " + command("install", "--upgrade", facts.culprit) if facts.culprit else f"{fix}."
    return Cause("package-incompatible", message, fix)


def for_older_numpy(facts: Facts, _: re.Match[str]) -> Cause | None:
    if facts.culprit == "torch":
        return None
    fix = "Take the NumPy that it was made for: " + command("install", "numpy<2")
    if facts.culprit and facts.culprit != "numpy":
        fix = command("install", "--upgrade", facts.culprit) + "\nIf it has no newer release: " + fix
    who = "A package" if facts.culprit == "numpy" else facts.subject
    return Cause("numpy-mismatch", f"{who} was compiled for another NumPy than the installed one.", fix)


def no_ffmpeg(facts: Facts, _: re.Match[str]) -> Cause:
    fix = remedies.install(facts.machine, "ffmpeg", "FFmpeg, and put its folder on PATH")
    return Cause("system-library-missing", "The program runs ffmpeg, which is not on its PATH.", fix)


def lacks_tool(facts: Facts, found: re.Match[str]) -> Cause:
    if "gpu-name" in found[0]:
        return Cause("compile-unavailable", "Triton's ptxas does not know this GPU.", remedies.newer_ptxas())
    if "Python.h" in found[0]:
        fix = remedies.python_headers(facts.machine, facts.constraints.python)
        return Cause("compile-unavailable", "Code is compiled at run time, and this Python lacks its headers.", fix)
    fix = remedies.compiler(facts.machine)
    if facts.machine.os == "windows":
        fix += "\nThen start the program from Visual Studio's x64 Native Tools prompt."
    return Cause("compile-unavailable", "Code is compiled at run time, and no compiler is on PATH.", fix)


def no_triton(facts: Facts, _: re.Match[str]) -> Cause:
    message = "The program needs Triton, as torch.compile does, and finds none that works."
    if facts.installed and facts.installed.removed_triton:
        return Cause("compile-unavailable", message, command("install", facts.installed.removed_triton))
    fix = "To run without torch.compile, set TORCHDYNAMO_DISABLE=1."
    if facts.machine.os == "windows":
        fix += " torch brings no Triton on Windows. For a community's build of it: " + command(
            "install", "triton-windows"
        )
    return Cause("compile-unavailable", message, fix)
