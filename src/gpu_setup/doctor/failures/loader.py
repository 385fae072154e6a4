"""The errors of the Linux, macOS and Windows loaders."""

import re

from gpu_setup import text
from gpu_setup.binaries import sonames
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures import package
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.model.codes import Code
from gpu_setup.model.fix import REPORT, command
from gpu_setup.selection import remedies


def not_found(facts: Facts, found: re.Match[str]) -> Cause:
    name, machine = found[1], facts.machine
    is_of_wheels = sonames.is_of_torch(name) or sonames.is_known(name)
    if is_of_wheels and not (facts.build and facts.build.is_foreign):
        return Cause("torch-broken", f"The loader cannot find {name}, which torch's own packages should bring.", REPORT)
    if remedies.is_nixos(machine):
        message = f"torch needs {name}, and NixOS keeps its libraries off the loader's path."
        return Cause("system-library-missing", message, remedies.nix_library(name))
    message = f"torch needs the system library {name}, which is not installed."
    return Cause("system-library-missing", message, remedies.library(machine, name))


def old_libstdcxx(facts: Facts, found: re.Match[str]) -> Cause:
    message = f"{found[1]} is too old for {facts.in_sentence}: it lacks {found[2]}."
    if found[1].startswith(("/usr/lib", "/lib")):
        return Cause("system-library-missing", message, "Use a newer system or image, or an older release.")
    if re.search("conda|forge|mamba|/envs/", found[1]):
        return Cause("system-library-missing", message, "conda install -c conda-forge libstdcxx-ng")
    return Cause("library-shadowed", message, "Take its folder off the loader's path, so that the system's is used.")


def new_mkl(facts: Facts, _: re.Match[str]) -> Cause:
    fix = (
        "conda install 'mkl<2024.1'" if facts.installed and facts.installed.conda else command("install", "mkl<2024.1")
    )
    message = "This torch needs a symbol that MKL has not had since 2024.1."
    return Cause("system-library-missing", message, fix)


def executable_stack(facts: Facts, _: re.Match[str]) -> Cause:
    if text.numbers(facts.machine.glibc or "") >= (2, 41):
        message = "This build asks for an executable stack, which glibc 2.41 and later refuse."
        return Cause("wrong-build", message, command("install", "--upgrade"))
    message = "This build asks for an executable stack, which SELinux, WSL 1 or another policy here refuses."
    return Cause("library-blocked", message, "Newer builds need none: " + command("install", "--upgrade"))


def cannot_map(facts: Facts, _: re.Match[str]) -> Cause:
    message = "The loader may not map torch's libraries: their disk is mounted noexec, or virtual memory is limited."
    mounts = text.command(["findmnt", "-T", facts.installed.site if facts.installed and facts.installed.site else "."])
    return Cause(
        "library-blocked", message, f"Move the environment, or lift the limit. To tell which: {mounts}; ulimit -v"
    )


def old_c_library(facts: Facts, _: re.Match[str]) -> Cause:
    message = f"This system's C library is musl, or too old for {facts.in_sentence}."
    code: Code = "torch-broken" if facts.culprit == "torch" else "package-incompatible"
    return Cause(code, message, "Use a newer glibc system or image, or an older release.")


def static_tls(facts: Facts, found: re.Match[str]) -> Cause:
    fix = f"export {text.command([f'LD_PRELOAD={found[1]}'])}"
    return Cause("library-blocked", f"A library of {facts.in_sentence} can be loaded only as the process starts.", fix)


def other_dll(facts: Facts, found: re.Match[str]) -> Cause | None:
    """In another package, the same error comes of being built for another torch."""
    if facts.culprit != "torch":
        return package.dll_fails(facts, found)
    message = "Windows loaded another program's DLL, of another version or bitness, in place of one of torch's."
    fix = "Take other CUDA, cuDNN and conda folders off PATH. To list them: where.exe cublas64* cudnn* libiomp*"
    return Cause("library-shadowed", message, fix)


def no_dylib(facts: Facts, found: re.Match[str]) -> Cause:
    name = found[1].rpartition("/")[2]
    if sonames.is_of_torch(name):
        return Cause("torch-broken", f"The loader cannot find {name}, which torch should bring.", REPORT)
    fix = "brew install libomp" if name == "libomp.dylib" else f"Install the package that has {name}."
    return Cause("system-library-missing", f"{facts.subject} needs {name}, which is not installed.", fix)


def fbgemm(facts: Facts, _: re.Match[str]) -> Cause | None:
    if facts.build and facts.build.version != "2.4.0":
        return None
    return Cause("wrong-build", "torch 2.4.0 needs a DLL that it does not ship.", command("install", "torch>=2.4.1"))


def no_vc_runtime(facts: Facts, found: re.Match[str]) -> Cause | None:
    if facts.culprit != "torch":
        return package.dll_fails(facts, found)
    if facts.is_of_program and facts.verification and facts.verification.cpu_ok:
        message = (
            "torch loads by itself here, so the program has first loaded an older Visual C++ runtime, as PyQt does."
        )
        return Cause("library-shadowed", message, "Have it import torch before any other package.")
    fix = remedies.vc_runtime(facts.constraints.python)
    return Cause("vc-runtime-missing", "The Visual C++ runtime is missing or too old.", fix)


def no_dll(facts: Facts, found: re.Match[str]) -> Cause | None:
    """Windows does not say which is missing. An old Visual C++ runtime gives another error, and a missing one this."""
    if not facts.machine.vc_runtime:
        return None
    message = f"Windows cannot find a DLL that {found[1] or 'torch'} needs, although the Visual C++ runtime is there."
    fix = f"Update that runtime, which may lack a newer part: {remedies.vc_runtime(facts.constraints.python)}"
    if facts.build and facts.build.backend != "cpu":
        fix = f"Install or update the GPU's driver, which brings some of them. {fix}"
    return Cause("system-library-missing", message, fix)


def signature(facts: Facts, _: re.Match[str]) -> Cause:
    site = facts.installed.site if facts.installed and facts.installed.site else "."
    command = text.command(["xattr", "-dr", "com.apple.quarantine", site])
    fix = f"Use a Python that is not part of a signed app. If the files came through a browser or AirDrop: {command}"
    return Cause("library-blocked", "macOS refuses to load torch's libraries into this Python.", fix)
