"""The errors with which ROCm fails to start."""

import re

from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.gpu import kept_from_gpu
from gpu_setup.doctor.failures.known import Cause, KnownError
from gpu_setup.selection import remedies


def _no_device(facts: Facts, _: re.Match[str]) -> Cause:
    if facts.machine.has_windows_drivers:
        message = "HIP finds no GPU, as happens with a driver that is older than this torch."
        return Cause("amd-driver-missing", message, remedies.amd_driver_for_windows(facts.machine))
    message = "ROCm finds no GPU that it can open through the kernel's KFD driver."
    fix = "A newer kernel and firmware usually cure it. For the reason: sudo dmesg | grep -iE 'kfd|amdgpu'"
    return kept_from_gpu(facts) or Cause("amd-driver-missing", message, fix)


def _fault(facts: Facts, _: re.Match[str]) -> Cause:
    message = "The GPU faulted on its first kernels, which points at its firmware."
    if facts.machine.has_windows_drivers:
        return Cause("gpu-fault", message, remedies.amd_driver_for_windows(facts.machine))
    return Cause("gpu-fault", message, "Update the kernel and linux-firmware (not 20251125), and reboot.")


def _unwritable_database(facts: Facts, _: re.Match[str]) -> Cause:
    message = "MIOpen cannot write its kernel database, as in a read-only or networked home folder."
    if facts.machine.os == "windows":
        fix = r'$env:MIOPEN_USER_DB_PATH = $env:MIOPEN_CUSTOM_CACHE_DIR = "$env:TEMP\miopen"'
    else:
        fix = "export MIOPEN_USER_DB_PATH=/tmp/miopen-$UID MIOPEN_CUSTOM_CACHE_DIR=/tmp/miopen-$UID"
    return Cause("gpu-restricted", message, fix)


def _no_headers(facts: Facts, found: re.Match[str]) -> Cause:
    message = f"MIOpen compiles some kernels as they are needed, and does not find the C++ header <{found[1]}>."
    if facts.machine.os == "windows":
        fix = "Install Visual Studio's Build Tools, with the workload for C++."
    else:
        fix = remedies.install(facts.machine, "compiler", "g++, which brings the C++ standard headers")
    return Cause("compile-unavailable", message, fix)


ERRORS: tuple[KnownError, ...] = (
    (r"(?i)\A(?=.*(?:hiprtc|miopen)).*fatal error: '(\w+)' file not found", _no_headers),
    (
        r"No HIP GPUs are available|hipError(NoDevice|InsufficientDriver|NotInitialized)|no ROCm-capable device"
        r"|HIP error: initialization error|hsa_init failed|HSA_STATUS_ERROR_OUT_OF_RESOURCES(?!.*[Ff]ree mem)"
        r"|Cannot load lib(rocdxg|dxcore)\.so",
        _no_device,
    ),
    (
        r"cannot be performed in the present state|[Pp]cie atomics",
        Cause(
            "pcie-atomics",
            "The card's slot lacks PCIe atomics.",
            "Move it to a slot wired to the processor, without a riser.",
        ),
    ),
    (
        r"Memory access fault by GPU|HW Exception by GPU|GPU Hang",
        _fault,
    ),
    (
        r"(?i)miopen.*(readonly database|(cannot|unable to) open database|database is locked|disk I/O error)",
        _unwritable_database,
    ),
)
