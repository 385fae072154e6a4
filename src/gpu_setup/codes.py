"""Every code that an error or a finding can carry. Programs match on them: add to them, never rename or remove.

docs/troubleshooting.md explains each, and a test holds it to that.
"""

from typing import Literal

HardwareCode = Literal[
    "gpu-unsupported",
    "gpu-unofficial",
    "gpu-too-small",
    "gpu-left-aside",
    "gpu-not-enumerated",
    "igpu-in-the-way",
    "no-gpu",
    "login-node",
    "probe-failed",
]
DriverCode = Literal[
    "nvidia-driver-missing",
    "nvidia-driver-mismatch",
    "nvidia-driver-unresponsive",
    "nvidia-driver-old",
    "nvidia-smi-missing",
    "nvidia-smi-leftover",
    "wsl-linux-driver",
    "amd-driver-missing",
    "kernel-too-old",
    "xpu-runtime-missing",
    "vc-runtime-missing",
]
AccessCode = Literal[
    "container-no-gpu",
    "device-permission",
    "device-access-temporary",
    "gpu-hidden",
    "mig-no-instance",
    "hsa-override",
    "wsl-rocm",
]
EnvironmentCode = Literal[
    "torch-missing",
    "dependency-missing",
    "wrong-build",
    "torch-replaced",
    "build-declared",
    "gpu-build-unused",
    "companion-mismatch",
    "numpy-mismatch",
    "extension-mismatch",
    "files-damaged",
    "interrupted-install",
    "leftover-packages",
    "conda-mixed",
    "torch-shadowed",
    "library-shadowed",
    "long-paths",
]
StackCode = Literal[
    "package-incompatible",
    "package-failed",
    "package-overwritten",
    "runtime-moved",
    "compile-unavailable",
    "feature-failed",
]
RunningCode = Literal[
    "torch-broken",
    "gpu-check-failed",
    "system-library-missing",
    "gpu-busy",
    "gpu-fault",
    "pcie-atomics",
    "allocator-setting",
]
BeyondTorchCode = Literal[
    "opencl-devices",
    "opencl-no-device",
    "library-gpu",
    "library-no-gpu",
    "headers-found",
    "headers-missing",
]
CheckCode = Literal[HardwareCode, DriverCode, AccessCode, EnvironmentCode, StackCode, RunningCode, BeyondTorchCode]
"""What doctor's checks find."""

OtherFindingCode = Literal[
    "check-crashed",
    "target-declared",
    "package-held-back",
    "compiler-missing",
    "uv-extra",
    "uv-project",
    "gpu-required",
]
ErrorCode = Literal[
    "usage",
    "gpu-unknown",
    "gpu-ambiguous",
    "requirements-invalid",
    "requirements-unreadable",
    "machine-invalid",
    "machine-unreadable",
    "config-invalid",
    "config-unreadable",
    "bundle-invalid",
    "bundle-unreadable",
    "url-invalid",
    "python-not-found",
    "python-broken",
    "python-managed",
    "python-read-only",
    "conda-torch",
    "torch-editable",
    "platform-mismatch",
    "python-32-bit",
    "python-rosetta",
    "python-unsupported",
    "platform-unsupported",
    "pin-conflict",
    "pin-flavour",
    "pin-hash",
    "requirements-conflict",
    "targets-conflict",
    "no-build",
    "no-wheel",
    "no-source",
    "unreachable",
    "login-required",
    "http-error",
    "page-too-large",
    "download-corrupt",
    "hash-mismatch",
    "bundle-damaged",
    "bundle-mismatch",
    "no-space",
    "files-locked",
    "cache-unwritable",
    "os-error",
    "engine-missing",
    "engine-failed",
    "build-failed",
    "install-incomplete",
    "verify-failed",
    "bench-failed",
    "cancelled",
    "interrupted",
    "internal",
]
Code = Literal[CheckCode, OtherFindingCode, ErrorCode]
"""Errors and findings share their codes, since one fault can be met as either."""
