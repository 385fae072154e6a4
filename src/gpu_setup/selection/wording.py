"""The words for each typed reason. Rewording one changes nothing else."""

from gpu_setup.hardware import amd
from gpu_setup.model import Backend
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.reasons import Doubt, DoubtKind, Rejection, RejectionKind, UnusedGpu, UnusedKind
from gpu_setup.text import series

_MAKERS: dict[Backend, str] = {"cpu": "the CPU alone", "cuda": "NVIDIA", "rocm": "AMD", "xpu": "Intel", "mps": "Apple"}
REJECTIONS: dict[RejectionKind, str] = {
    "no-kernels": "has no code for {gpus}",
    "no-device-package": "lacks the device package for {gpus}",
    "known-fault": "fails on {gpus}: {detail}",
    "gpu-not-named": "comes per GPU, and none was named with --gpu",
    "other-backend": "is built for {maker}, so it cannot use {gpu_names}",
    "override-unset": f"runs on this card only with {amd.OVERRIDE}={{detail}}, which is not set",
    "driver-too-old": "needs NVIDIA driver {detail} or later",
    "driver-needs-windows-10": "needs Windows 10 or later, since NVIDIA has no driver {detail} for this one",
    "no-wheel-for-python": "has no wheel for Python {detail}",
    "glibc-too-old": "needs glibc {detail} or later",
    "macos-too-old": "needs macOS {detail} or later",
    "macos-too-old-for-gpu": "needs macOS {detail} to use the GPU",
    "executable-stack": "asks for an executable stack, which glibc 2.41 and later refuse",
    "no-wsl-runtime": "predates ROCm {detail}, the first to find the GPU under WSL by default",
    "windows-too-old": "needs Windows 10 or later to use {gpu_names}",
    "virtual-mac": "cannot use the GPU of a virtual Mac",
    "other-flavour": "is not the {detail} build that --backend asks for",
    "ruled-out-by-pin": "is ruled out by {detail}",
    "ruled-out-by-package": "does not suit {package}",
    "other-release": "is ruled out by {detail}",
    "requirements-conflict": "conflicts with the requirements",
    "not-listed": "is not on any source that could be reached, or was yanked",
    "other-hash": "has another hash than the requirements pin",
    "requires-other-python": "does not support Python {detail}",
    "dependency-not-listed": "lacks {package}{detail} on its sources",
    "device-package-not-listed": "has no device package for {detail}",
    "dependencies-conflict": "has vendor packages that contradict each other",
}
DOUBTS: dict[DoubtKind, str] = {
    "gpu-unknown": "{gpu} is newer than gpu-setup's tables",
    "toolkit-predates-gpu": "its CUDA predates {gpu}, so kernels compiled at run time may fail",
    "compiles-on-first-use": "it must compile its kernels for {gpu} on first use",
    "no-precompiled-kernels": "it has no precompiled kernels for {gpu}",
    "known-fault": "{detail}",
    "not-listed-for-wsl": "{gpu} is not among the cards that AMD lists for WSL, so ROCm may not find it there",
}
UNUSED: dict[UnusedKind, str] = {
    "display-adapter": "it is a server or virtual display adapter, or of a make PyTorch does not support",
    "passed-through": "{detail} holds it for a virtual machine",
    "tiny": "it is too small to beat the CPU",
    "disabled": "it is disabled",
    "not-in-container": "it is not passed into this container",
    "not-in-job": "it was not given to this job",
    "not-enumerated": "the compute driver does not see it",
    "other-backend": "the {detail} backend was asked for",
    "other-vendor": "one torch build serves one vendor, and {detail} was chosen",
    "integrated": "a discrete GPU is faster",
    "incompatible": "no build has code for both it and {detail}",
    "jetpack": "no official PyTorch build drives it under JetPack {detail}",
    "predates-rocm": "it is older than any card that ROCm supports",
    "unknown-architecture": "its architecture is not known, and no driver reports it",
    "predates-arc": "PyTorch supports Intel GPUs from Arc on",
    "no-build-for-platform": "PyTorch has no build for it on {detail}",
    "macos-too-old": "PyTorch needs macOS {detail} to use the GPU",
    "windows-too-old": "the driver that PyTorch needs for it exists only for Windows 10 and later",
    "virtual-mac": "this Mac is a virtual machine, as hosted CI runners are, and MPS does not work in one",
    "not-for-mps": "on a Mac, PyTorch drives only Apple's GPUs and Radeons",
    "every-build-fails": "every PyTorch build that lists it fails: {detail}",
    "no-kernels": "no PyTorch 2 build has code for it",
}


def subject(constraints: BuildConstraints) -> str:
    """What a build is wanted for."""
    python = constraints.python
    return series(gpu.label for gpu in constraints.selection.gpus) or f"Python {python.abi} on {python.platform}"


def rejection(reason: Rejection) -> str:
    """Completes a sentence that begins "torch 2.8.0+cu128"."""
    return REJECTIONS[reason.kind].format(
        detail=reason.detail,
        package=reason.package,
        maker=_MAKERS[reason.build.backend],
        gpus=series(gpu.label for gpu in reason.gpus),
        gpu_names=series(gpu.name for gpu in reason.gpus) or f"a {reason.detail} GPU",
    )


def doubt(reason: Doubt) -> str:
    return DOUBTS[reason.kind].format(gpu=reason.gpu.name, detail=reason.detail)


def unused(reason: UnusedGpu) -> str:
    return UNUSED[reason.kind].format(detail=reason.detail)
