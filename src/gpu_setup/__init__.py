"""Finds a machine's GPU, installs the PyTorch build that runs on it, and proves that it computes.

The names in `__all__` are the public API; the modules below are not. They load on first use, so that the command
line starts quickly and can recover an environment in which our own dependencies are half replaced.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpu_setup.errors import (
        GpuSetupError,
        InputError,
        InstallError,
        NetworkError,
        ResolutionError,
        TargetError,
        UsageError,
    )
    from gpu_setup.model import Benchmark, DeviceCheck, Event, Finding, Gpu, Machine, Progress, Speed, Verification
    from gpu_setup.workflows.detect import Detection, GpuUse, detect
    from gpu_setup.workflows.download import Bundle, download
    from gpu_setup.workflows.examine import Diagnosis, diagnose, repair, verify
    from gpu_setup.workflows.install import InstallResult, install, plan
    from gpu_setup.workflows.options import Options
    from gpu_setup.workflows.plans import ChosenBuild, Plan, RejectedBuild

__all__ = [
    "Benchmark",
    "Bundle",
    "ChosenBuild",
    "Detection",
    "DeviceCheck",
    "Diagnosis",
    "Event",
    "Finding",
    "Gpu",
    "GpuSetupError",
    "GpuUse",
    "InputError",
    "InstallError",
    "InstallResult",
    "Machine",
    "NetworkError",
    "Options",
    "Plan",
    "Progress",
    "RejectedBuild",
    "ResolutionError",
    "Speed",
    "TargetError",
    "UsageError",
    "Verification",
    "detect",
    "diagnose",
    "download",
    "install",
    "plan",
    "repair",
    "verify",
]


_MODULES = (
    "errors",
    "model",
    *(f"workflows.{name}" for name in ("options", "detect", "plans", "examine", "install", "download")),
)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        import importlib

        for place in _MODULES if name in __all__ else ():
            module = importlib.import_module(f"{__name__}.{place}")
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
