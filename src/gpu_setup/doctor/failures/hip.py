"""The errors with which ROCm fails to start."""

import re

from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.gpu import kept_from_gpu
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies


def no_device(facts: Facts, _: re.Match[str]) -> Cause:
    if facts.machine.has_windows_drivers:
        message = "HIP finds no GPU, as happens with a driver that is older than this torch."
        return Cause("amd-driver-missing", message, remedies.amd_driver_for_windows(facts.machine))
    message = "ROCm finds no GPU that it can open through the kernel's KFD driver."
    if facts.is_of_program and not facts.chosen("amd"):
        return Cause(
            "wrong-build", "This torch is for AMD's GPUs, and none that it can use is here.", command("install")
        )
    fix = "A newer kernel and firmware usually cure it. For the reason: sudo dmesg | grep -iE 'kfd|amdgpu'"
    return kept_from_gpu(facts) or Cause("amd-driver-missing", message, fix)


def fault(facts: Facts, _: re.Match[str]) -> Cause:
    message = "The GPU faulted on its first kernels, which points at its firmware."
    if facts.machine.has_windows_drivers:
        return Cause("gpu-fault", message, remedies.amd_driver_for_windows(facts.machine))
    return Cause("gpu-fault", message, "Update the kernel and linux-firmware (not 20251125), and reboot.")


def unwritable_database(facts: Facts, _: re.Match[str]) -> Cause:
    message = "MIOpen cannot write its kernel database, as in a read-only or networked home folder."
    if facts.machine.os == "windows":
        fix = r'$env:MIOPEN_USER_DB_PATH = $env:MIOPEN_CUSTOM_CACHE_DIR = "$env:TEMP\miopen"'
    else:
        fix = "export MIOPEN_USER_DB_PATH=/tmp/miopen-$UID MIOPEN_CUSTOM_CACHE_DIR=/tmp/miopen-$UID"
    return Cause("gpu-restricted", message, fix)


def no_headers(facts: Facts, found: re.Match[str]) -> Cause:
    message = f"MIOpen compiles some kernels as they are needed, and does not find the C++ header <{found[1]}>."
    if facts.machine.os == "windows":
        fix = "Install Visual Studio's Build Tools, with the workload for C++."
    else:
        fix = remedies.install(facts.machine, "compiler", "g++, which brings the C++ standard headers")
    return Cause("compile-unavailable", message, fix)
