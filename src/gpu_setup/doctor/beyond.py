"""OpenCL, other GPU libraries and compiler headers. None of it bears on torch, so all of it is info."""

from collections.abc import Iterator

from gpu_setup.doctor import remedies
from gpu_setup.doctor.facts import Facts
from gpu_setup.model import Finding
from gpu_setup.text import series

_DRIVERS = {"amd": "Mesa's Rusticl", "intel": "Intel's compute runtime", "nvidia": "the NVIDIA driver's OpenCL library"}
_RUSTICL = "; then set RUSTICL_ENABLE=radeonsi"


def opencl(facts: Facts) -> Iterator[Finding]:
    platforms = facts.toolchain.opencl if facts.toolchain else None
    if platforms is None:
        return
    devices = [f"{name} ({platform.name})" for platform in platforms for name in platform.gpus]
    devices += [f"{name} ({platform.name}, not a GPU)" for platform in platforms for name in platform.others]
    if devices:
        yield Finding("opencl-devices", "info", f"OpenCL can use {series(devices)}.")
    vendor = next((gpu.vendor for gpu in facts.machine.gpus if gpu.vendor in _DRIVERS), None)
    empty = [platform.name for platform in platforms if not (platform.gpus or platform.others)]
    # An empty platform beside a working one is only another vendor's driver.
    if not any(platform.gpus for platform in platforms) and (not devices or (vendor and empty)):
        fix = remedies.install(facts.machine, f"opencl-{vendor or 'cpu'}", _DRIVERS.get(vendor or "", "PoCL"))
        what = f"OpenCL's platform {series(empty)} has no device" if empty else "OpenCL has no platform"
        yield Finding(
            "opencl-no-device", "info", f"{what}. torch does not use OpenCL.", fix=fix + _RUSTICL * (vendor == "amd")
        )


def libraries(facts: Facts) -> Iterator[Finding]:
    for name, (works, said) in facts.libraries.items():
        if works:
            yield Finding("library-gpu", "info", f"{name} reaches {said}.")
        else:
            yield Finding("library-no-gpu", "info", f"{name} is installed but reaches no GPU.", said)


def headers(facts: Facts) -> Iterator[Finding]:
    backend, toolchain = facts.selection.backend, facts.toolchain
    if toolchain and backend in ("cuda", "rocm"):
        name, folder = ("CUDA", toolchain.cuda_headers) if backend == "cuda" else ("HIP", toolchain.hip_headers)
        if folder:
            yield Finding("headers-found", "info", f"{name} headers for compiling extensions are in {folder}.")
        else:
            kit = "the CUDA Toolkit of torch's major version" if backend == "cuda" else "ROCm's HIP SDK (rocm[devel])"
            message = f"No {name} headers are installed. Wheels do not need them; compiling an extension does."
            yield Finding("headers-missing", "info", message, fix=f"Only for that, install {kit}.")


CHECKS = (opencl, libraries, headers)
