"""Errors that mean the same with every make of GPU, and those of Intel's and Apple's."""

import re

from gpu_setup import text
from gpu_setup.doctor import access
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.known import Cause, KnownError
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies

NO_CODE = (
    r"no kernel image|invalid device function|NoBinaryForGpu|InvalidImage|kernel image is invalid|STATUS_ARCH_MISMATCH"
    r"|INVALID_ISA"
)


def kept_from_gpu(facts: Facts) -> Cause | None:
    """Where the runtime finds no device, what stands between this process and the hardware."""
    machine = facts.machine
    if machine.job and not access.job_has_gpus(machine):
        return Cause("job-no-gpu", f"This {machine.job} job was given no GPU.", remedies.ask_for_gpu(machine))
    if machine.container:
        fix = remedies.pass_in(facts.selection.backend, machine)
        return Cause("container-no-gpu", "This container was not given the GPU, or has lost it.", fix)
    return None


def _busy(facts: Facts, _: re.Match[str]) -> Cause:
    if facts.gpu_users:
        message = f"The GPU or its memory is held by {text.some(facts.gpu_users)}."
        return Cause("gpu-busy", message, "Wait for those programs, or stop them.")
    message = "Other programs hold the GPU or its memory."
    if facts.machine.container or facts.machine.wsl:
        return Cause(
            "gpu-busy", f"{message} They cannot be seen from in here.", "Find them on the host, and stop them."
        )
    return Cause("gpu-busy", message, "Close the other programs that use the GPU.")


def _virtual_mac(facts: Facts, _: re.Match[str]) -> Cause | None:
    if not facts.machine.is_virtual_mac:
        return None
    message = "This Mac is a virtual machine, as CI runners are, and torch cannot compute on its GPU."
    return Cause("gpu-restricted", message, "Use the CPU here: " + command("install", "--cpu"))


def _no_xpu(facts: Facts, _: re.Match[str]) -> Cause:
    message = "Intel's Level Zero driver is missing, or too old for this GPU."
    return kept_from_gpu(facts) or Cause("xpu-runtime-missing", message, remedies.newer_intel_runtime(facts.machine))


ERRORS: tuple[KnownError, ...] = (
    (r"MPS backend|Metal|MTL|MPSNDArray", _virtual_mac),
    (
        r"MPS backend is supported on [Mm]acOS (\d+)",
        lambda _, found: Cause(
            "gpu-unsupported", f"This torch needs macOS {found[1]} to use the GPU.", "Update macOS."
        ),
    ),
    (r"No XPU devices|XPU device count is zero|UR_RESULT_ERROR_(UNINITIALIZED|ADAPTER_SPECIFIC)", _no_xpu),
    (
        rf"{NO_CODE}|TensileLibrary|not compiled with|HIP error: shared object initialization failed",
        Cause("wrong-build", "This torch has no code for the GPU.", command("install", "--upgrade")),
    ),
    (r"out of memory|busy or unavailable|STATUS_ALLOC_FAILED|OUT_OF_DEVICE_MEMORY", _busy),
)
