"""Finds a machine's GPU, installs the PyTorch build that runs on it, and proves that it computes.

The names in `__all__` are the public API; the modules below are not. They load on first use, so that the command
line starts quickly and can recover an environment in which our own dependencies are half replaced.
"""

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpu_setup.api.detect import Detection, GpuUse, detect
    from gpu_setup.api.diagnose import Diagnosis, diagnose, explain, verify
    from gpu_setup.api.download import Bundle, download
    from gpu_setup.api.install import InstallResult, install
    from gpu_setup.api.plan import plan
    from gpu_setup.api.repair import repair
    from gpu_setup.api.undo import UndoResult, undo
    from gpu_setup.inputs.options import Options
    from gpu_setup.model import (
        Benchmark,
        DeviceCheck,
        Event,
        Finding,
        Gpu,
        Machine,
        PackageChange,
        PackageCheck,
        Progress,
        Speed,
        Verification,
    )
    from gpu_setup.model.errors import (
        GpuSetupError,
        InputError,
        InstallError,
        NetworkError,
        ResolutionError,
        TargetError,
        UsageError,
    )
    from gpu_setup.views.plan import ChosenBuild, Plan, RejectedBuild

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
    "PackageChange",
    "PackageCheck",
    "Plan",
    "Progress",
    "RejectedBuild",
    "ResolutionError",
    "Speed",
    "TargetError",
    "UndoResult",
    "UsageError",
    "Verification",
    "detect",
    "diagnose",
    "download",
    "explain",
    "install",
    "plan",
    "repair",
    "undo",
    "verify",
]


_MODULES = {
    "model.errors": "GpuSetupError InputError InstallError NetworkError ResolutionError TargetError UsageError",
    "model": "Benchmark DeviceCheck Event Finding Gpu Machine PackageChange PackageCheck Progress Speed Verification",
    "inputs.options": "Options",
    "views.plan": "ChosenBuild Plan RejectedBuild",
    "api.detect": "Detection GpuUse detect",
    "api.diagnose": "Diagnosis diagnose explain verify",
    "api.download": "Bundle download",
    "api.install": "InstallResult install",
    "api.plan": "plan",
    "api.repair": "repair",
    "api.undo": "UndoResult undo",
}
"""Where each public name lives. No subpackage may share such a name, or importing it would hide the function."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        import importlib

        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
