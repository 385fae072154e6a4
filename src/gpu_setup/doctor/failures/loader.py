"""The errors of the Linux, macOS and Windows loaders."""

import re

from gpu_setup import text
from gpu_setup.binaries import sonames
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.known import Cause, KnownError
from gpu_setup.model.fix import REPORT, command
from gpu_setup.selection import remedies


def _not_found(facts: Facts, found: re.Match[str]) -> Cause:
    name, machine = found[1], facts.machine
    is_of_wheels = sonames.is_of_torch(name) or sonames.is_known(name)
    if is_of_wheels and not (facts.build and facts.build.is_foreign):
        return Cause("torch-broken", f"The loader cannot find {name}, which torch's own packages should bring.", REPORT)
    if remedies.is_nixos(machine):
        message = f"torch needs {name}, and NixOS keeps its libraries off the loader's path."
        return Cause("system-library-missing", message, remedies.nix_library(name))
    message = f"torch needs the system library {name}, which is not installed."
    return Cause("system-library-missing", message, remedies.library(machine, name))


def _old_libstdcxx(facts: Facts, found: re.Match[str]) -> Cause:
    message = f"{found[1]} is too old for this torch: it lacks {found[2]}."
    if found[1].startswith(("/usr/lib", "/lib")):
        return Cause("system-library-missing", message, "Use a newer system or image, or an older torch.")
    if re.search("conda|forge|mamba|/envs/", found[1]):
        return Cause("system-library-missing", message, "conda install -c conda-forge libstdcxx-ng")
    return Cause("library-shadowed", message, "Take its folder off the loader's path, so that the system's is used.")


def _new_mkl(facts: Facts, _: re.Match[str]) -> Cause:
    fix = (
        "conda install 'mkl<2024.1'" if facts.installed and facts.installed.conda else command("install", "mkl<2024.1")
    )
    message = "This torch needs a symbol that MKL has not had since 2024.1."
    return Cause("system-library-missing", message, fix)


def _executable_stack(facts: Facts, _: re.Match[str]) -> Cause:
    if text.numbers(facts.machine.glibc or "") >= (2, 41):
        message = "This build asks for an executable stack, which glibc 2.41 and later refuse."
        return Cause("wrong-build", message, command("install", "--upgrade"))
    message = "This build asks for an executable stack, which SELinux, WSL 1 or another policy here refuses."
    return Cause("library-blocked", message, "Newer builds need none: " + command("install", "--upgrade"))


def _cannot_map(facts: Facts, _: re.Match[str]) -> Cause:
    message = "The loader may not map torch's libraries: their disk is mounted noexec, or virtual memory is limited."
    mounts = text.command(["findmnt", "-T", facts.installed.site if facts.installed and facts.installed.site else "."])
    return Cause(
        "library-blocked", message, f"Move the environment, or lift the limit. To tell which: {mounts}; ulimit -v"
    )


def _other_architecture(facts: Facts, found: re.Match[str]) -> Cause:
    message = f"This torch is for {found[1]}, and its Python is running as {found[2]}."
    return Cause(
        "wrong-build", message, "Make the environment again with an arm64 Python, in a terminal without Rosetta."
    )


def _no_dylib(facts: Facts, found: re.Match[str]) -> Cause:
    name = found[1].rpartition("/")[2]
    if sonames.is_of_torch(name):
        return Cause("torch-broken", f"The loader cannot find {name}, which torch should bring.", REPORT)
    fix = "brew install libomp" if name == "libomp.dylib" else f"Install the package that has {name}."
    return Cause("system-library-missing", f"torch needs {name}, which is not installed.", fix)


def _fbgemm(facts: Facts, _: re.Match[str]) -> Cause | None:
    if facts.build and facts.build.version != "2.4.0":
        return None
    return Cause("wrong-build", "torch 2.4.0 needs a DLL that it does not ship.", command("install", "torch>=2.4.1"))


def _no_vc_runtime(facts: Facts, _: re.Match[str]) -> Cause:
    fix = remedies.vc_runtime(facts.constraints.python)
    return Cause("vc-runtime-missing", "The Visual C++ runtime is missing or too old.", fix)


def _no_dll(facts: Facts, found: re.Match[str]) -> Cause | None:
    """Windows does not say which is missing. An old Visual C++ runtime gives another error, and a missing one this."""
    if not facts.machine.vc_runtime:
        return None
    message = f"Windows cannot find a DLL that {found[1] or 'torch'} needs, although the Visual C++ runtime is there."
    fix = f"Update that runtime, which may lack a newer part: {remedies.vc_runtime(facts.constraints.python)}"
    if facts.build and facts.build.backend != "cpu":
        fix = f"Install or update the GPU's driver, which brings some of them. {fix}"
    return Cause("system-library-missing", message, fix)


def _signature(facts: Facts, _: re.Match[str]) -> Cause:
    site = facts.installed.site if facts.installed and facts.installed.site else "."
    command = text.command(["xattr", "-dr", "com.apple.quarantine", site])
    fix = f"Use a Python that is not part of a signed app. If the files came through a browser or AirDrop: {command}"
    return Cause("library-blocked", "macOS refuses to load torch's libraries into this Python.", fix)


_LINUX: tuple[KnownError, ...] = (
    (r"executable stack", _executable_stack),
    (r"([\w+.-]+\.so[.\d]*): cannot open shared object file(?!: Permission)", _not_found),
    (r"(/\S*libstdc\+\+\.so[.\d]*): version `((?:GLIBCXX|CXXABI)_[\d.]+)' not found", _old_libstdcxx),
    (
        r"Error relocating|GLIBC_[\d.]+' not found",
        Cause(
            "torch-broken",
            "This system's C library is musl, or too old for this torch.",
            "Use a newer glibc system or image.",
        ),
    ),
    (r"undefined symbol: iJIT_", _new_mkl),
    (
        r"undefined symbol: (__nvJitLink|nccl|cu[a-z]+[A-Z])",
        Cause(
            "library-shadowed",
            "One of torch's CUDA libraries is of another version than torch was built for.",
            "Take CUDA's folders off the loader's path, and look for copies in /etc/ld.so.conf.d.",
        ),
    ),
    (r"failed to map segment|cannot map zero-fill pages|cannot restore segment prot", _cannot_map),
    (
        r"(/\S+): cannot allocate memory in static TLS block",
        lambda _, found: Cause(
            "library-blocked",
            "A library of torch's can be loaded only as the process starts.",
            f"export {text.command([f'LD_PRELOAD={found[1]}'])}",
        ),
    ),
    (
        r"ELF load command .*align",
        Cause("wrong-build", "This torch is not made for this kernel's page size.", command("install", "--upgrade")),
    ),
)
_MACOS: tuple[KnownError, ...] = (
    (r"incompatible architecture \(have '?(\w+)'?, need '?(\w+)", _other_architecture),
    (r"code signature|not valid for use in process|library load (disallowed|denied) by system policy", _signature),
    (
        r"built for (?:macOS|Mac OS X) ([\d.]+)",
        lambda _, found: Cause(
            "wrong-build", f"This torch needs macOS {found[1]}.", "Update macOS, or ask for an older torch."
        ),
    ),
    (r"Library not loaded: '?([^\s']+)", _no_dylib),
)
_WINDOWS: tuple[KnownError, ...] = (
    (r"WinError (1114|126)\b.*fbgemm", _fbgemm),
    (r'WinError 126\b(?:.*Error loading "[^"]*?([^"\\]+)")?', _no_dll),
    (r"WinError (1114|126)\b", _no_vc_runtime),
    (
        r"WinError (127|182|193)\b|STATUS_(ENTRYPOINT_NOT_FOUND|ORDINAL_NOT_FOUND|INVALID_IMAGE_FORMAT)",
        Cause(
            "library-shadowed",
            "Windows loaded another program's DLL, of another version or bitness, in place of one of torch's.",
            "Take other CUDA, cuDNN and conda folders off PATH. To list them: where.exe cublas64* cudnn* libiomp*",
        ),
    ),
    (
        r"WinError (1455|8)\b|paging file is too small|STATUS_NO_MEMORY|STATUS_COMMITMENT_LIMIT",
        Cause(
            "resources-low",
            "Windows has too little virtual memory for torch's DLLs: its paging file is too small.",
            "Close programs, or let Windows manage the paging file's size: SystemPropertiesPerformance.exe",
        ),
    ),
    (
        r"WinError (4551|1260|577|225|5)\b|Application Control policy",
        Cause(
            "library-blocked",
            "Smart App Control, a company policy or a virus scanner blocks torch's DLLs, which are not signed.",
            "Allow the environment's folder in Windows Security, or ask your administrator to.",
        ),
    ),
    (
        r"WinError 206\b",
        Cause(
            "long-paths",
            "A path, or the list of DLL folders, is too long for Windows.",
            "Make the environment in a shorter folder.",
        ),
    ),
)
ERRORS = (*_LINUX, *_MACOS, *_WINDOWS)
