"""Turns the verifier's failure, and the error texts that people know it by, into a cause."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpu_setup.catalog.packages import COMPANIONS
from gpu_setup.codes import Code
from gpu_setup.doctor.facts import Facts
from gpu_setup.model import DeviceCheck, Finding
from gpu_setup.model.report import CheckStatus

_INSTALL = "gpu-setup install"


class KnownError(NamedTuple):
    pattern: str
    code: Code
    message: str
    fix: str
    fixable: bool = False


# ruff: noqa: E501 - one known error a line
KNOWN_ERRORS = (
    KnownError(r"WinError (1114|126)\b.*fbgemm", "torch-broken", "torch 2.4.0 needs a DLL that it does not ship.", f"{_INSTALL} 'torch>=2.4.1'"),
    KnownError(r"WinError (1114|126)\b", "vc-runtime-missing", "The Visual C++ runtime is missing or too old.", "winget install Microsoft.VCRedist.2015+.x64"),
    KnownError(r"executable stack", "wrong-build", "This ROCm build cannot load under glibc 2.41 or later.", f"{_INSTALL} --upgrade"),
    KnownError(r"lib(atomic|quadmath)\.so", "system-library-missing", "A system library that AMD's wheels need is missing.", "Install libatomic1 and libquadmath0 (libatomic, libquadmath on Fedora)."),
    KnownError(r"Error relocating|GLIBC_[\d.]+' not found", "torch-broken", "This system's C library is musl, or too old for this torch.", "Use a newer glibc system or image."),
    KnownError(r"torchvision::nms|compiled with different CUDA", "companion-mismatch", "A companion was built for another torch.", _INSTALL, fixable=True),
    KnownError(r"Numpy is not available|_ARRAY_API", "numpy-mismatch", "torch cannot use the installed NumPy.", f"{_INSTALL} 'numpy<2'"),
    KnownError(r"no kernel image|invalid device function|NoBinaryForGpu|InvalidImage|kernel image is invalid|TensileLibrary|not compiled with", "wrong-build", "This torch has no code for the GPU.", f"{_INSTALL} --upgrade"),
    KnownError(r"driver on your system is too old|insufficient for CUDA runtime", "wrong-build", "This torch needs a newer NVIDIA driver than is installed.", _INSTALL, fixable=True),
    KnownError(r"[Ee]rror \(?80[34]\b|forward compatibility", "nvidia-driver-mismatch", "The driver's libraries and kernel module differ.", "Reboot, and take any cuda/compat folder out of LD_LIBRARY_PATH."),
    KnownError(r"[Ee]rror \(?802\b|system not yet initialized", "nvidia-driver-unresponsive", "NVSwitch's fabric manager is not running.", "sudo systemctl start nvidia-fabricmanager"),
    KnownError(r"Found no NVIDIA driver", "nvidia-driver-missing", "torch cannot load the NVIDIA driver's library.", "Install the driver's libraries (libcuda.so.1); in a container, pass --gpus all."),
    KnownError(r"CUDA unknown error", "nvidia-driver-unresponsive", "The driver is in a bad state, as it can be after suspend.", "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm, or reboot."),
    KnownError(r"cuDNN version incompatib|SUBLIBRARY_(VERSION_MISMATCH|LOADING)|__nvJitLink", "library-shadowed", "A system CUDA library was loaded in place of the wheel's.", "Take CUDA's folders out of LD_LIBRARY_PATH, or remove the system cuDNN."),
    KnownError(r"CUDA driver error: operation not supported", "allocator-setting", "This virtual GPU refuses expandable memory segments.", "Remove expandable_segments from PYTORCH_CUDA_ALLOC_CONF."),
    KnownError(r"out of memory|busy or unavailable", "gpu-busy", "Other programs hold the GPU or its memory.", "Find them with nvidia-smi or rocm-smi, and stop them."),
    KnownError(r"cannot be performed in the present state|[Pp]cie atomics", "pcie-atomics", "The card's slot lacks PCIe atomics.", "Move it to a slot wired to the processor, without a riser."),
    KnownError(r"Memory access fault by GPU", "gpu-fault", "The GPU faulted on its first kernels, which points at its firmware.", "Update the kernel and linux-firmware (not 20251125), and reboot."),
    KnownError(r"No XPU devices|XPU device count is zero", "xpu-runtime-missing", "Intel's Level Zero driver is missing or too old.", "Install a current Intel compute runtime."),
)  # fmt: skip
_HOW: dict[CheckStatus, str] = {
    "wrong-result": "gives wrong numbers in",
    "crashed": "crashes during",
    "timeout": "hangs during",
    "unavailable": "fails at",
    "error": "fails during",
}


def cause(failure: DeviceCheck) -> Finding:
    evidence = f"{failure.device}, {failure.step}: {failure.detail}"
    for known in KNOWN_ERRORS:
        if re.search(known.pattern, failure.detail, re.S):
            return Finding(known.code, "error", known.message, evidence, known.fix, known.fixable)
    if failure.package in COMPANIONS:
        return Finding(
            "companion-mismatch", "error", f"{failure.package} does not load.", evidence, _INSTALL, fixable=True
        )
    what = f"{_HOW[failure.status]} {failure.step or 'start-up'}"
    if failure.device == "cpu":
        return Finding("torch-broken", "error", f"torch {what}.", evidence, f"{_INSTALL} --reinstall", fixable=True)
    fix = "Update the GPU's driver and reboot; then try gpu-setup install --upgrade. Until then, --cpu is safe."
    return Finding("gpu-check-failed", "error", f"{failure.name or 'The GPU'} {what}.", evidence, fix)


def verified(facts: Facts) -> Iterator[Finding]:
    checks = facts.verification.devices if facts.verification else ()
    yield from {finding.code: finding for finding in (cause(c) for c in reversed(checks) if c.status != "ok")}.values()


CHECKS = (verified,)
