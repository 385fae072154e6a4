"""OpenCL, other GPU libraries, compiler headers and shared memory. torch computes without them, so all is info."""

from collections.abc import Iterator

from gpu_setup.doctor.facts import Facts
from gpu_setup.model import Finding, Vendor
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies
from gpu_setup.text import series

_TOO_LITTLE_SHARED_MIB = 256
"""Containers get 64 unless they are given more."""
_DRIVERS: dict[Vendor, str] = {
    "amd": "Mesa's Rusticl",
    "intel": "Intel's compute runtime",
    "nvidia": "the NVIDIA driver's OpenCL library",
}


def _no_opencl_device(facts: Facts, vendor: Vendor | None, empty_platforms: list[str]) -> Finding:
    if facts.machine.os == "windows" and vendor:
        fix = "Install the GPU's driver again, from its maker: OpenCL is part of it."
    elif vendor == "amd":
        fix = remedies.rusticl(facts.machine)
    else:
        fix = remedies.install(facts.machine, f"opencl-{vendor or 'cpu'}", _DRIVERS[vendor] if vendor else "PoCL")
    what = f"OpenCL's platform {series(empty_platforms)} has no device" if empty_platforms else "OpenCL has no platform"
    return Finding("opencl-no-device", "info", f"{what}. torch does not use OpenCL.", fix=fix)


def opencl(facts: Facts) -> Iterator[Finding]:
    if facts.toolchain is None or facts.toolchain.opencl is None:
        return
    gpus, other_devices, empty_platforms = [], [], []
    for platform in facts.toolchain.opencl:
        gpus += [f"{name} ({platform.name})" for name in platform.gpus]
        other_devices += [f"{name} ({platform.name}, not a GPU)" for name in platform.others]
        if not (platform.gpus or platform.others):
            empty_platforms.append(platform.name)
    if gpus or other_devices:
        yield Finding("opencl-devices", "info", f"OpenCL can use {series([*gpus, *other_devices])}.")
    if gpus:  # an empty platform beside a working one is only another vendor's driver
        return
    vendor = next((gpu.vendor for gpu in facts.machine.gpus if gpu.vendor in _DRIVERS), None)
    if not other_devices or (vendor and empty_platforms):
        yield _no_opencl_device(facts, vendor, empty_platforms)


def libraries(facts: Facts) -> Iterator[Finding]:
    for name, (works, answer) in facts.libraries.items():
        if works:
            yield Finding("library-gpu", "info", f"{name} reaches {answer}.")
        else:
            yield Finding("library-no-gpu", "info", f"{name} is installed but reaches no GPU.", answer)


def headers(facts: Facts) -> Iterator[Finding]:
    backend, toolchain = facts.selection.backend, facts.toolchain
    if toolchain and backend in ("cuda", "rocm"):
        name, folder = ("CUDA", toolchain.cuda_headers) if backend == "cuda" else ("HIP", toolchain.hip_headers)
        if folder:
            yield Finding("headers-found", "info", f"{name} headers for compiling extensions are in {folder}.")
        else:
            message = f"The system has no {name} headers. Wheels do not need them, and `install` fetches its own."
            yield Finding(
                "headers-missing", "info", message, fix="To compile by hand: " + command("install", "--toolkit")
            )


def shared_memory(facts: Facts) -> Iterator[Finding]:
    """Only doctor asks, since an image is rarely run where it is built."""
    size = facts.machine.shared_memory_mib
    if facts.toolchain and size is not None and size <= _TOO_LITTLE_SHARED_MIB:
        message = f"/dev/shm holds only {size} MB of shared memory, which DataLoader workers and NCCL soon fill."
        yield Finding("shared-memory-small", "info", message, fix=remedies.more_shared_memory(facts.machine))


CHECKS = (shared_memory, opencl, libraries, headers)
