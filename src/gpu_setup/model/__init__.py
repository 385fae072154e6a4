"""The frozen values that pass between stages."""

from gpu_setup.model.build import COMPANIONS, FAMILY, VENDOR_BACKENDS, Build, Python
from gpu_setup.model.machine import DeviceNode, Evidence, Gpu, Machine, NvidiaDriver
from gpu_setup.model.report import Benchmark, DeviceCheck, Event, Finding, Progress, Speed, Verification

__all__ = [
    "COMPANIONS",
    "FAMILY",
    "VENDOR_BACKENDS",
    "Benchmark",
    "Build",
    "DeviceCheck",
    "DeviceNode",
    "Event",
    "Evidence",
    "Finding",
    "Gpu",
    "Machine",
    "NvidiaDriver",
    "Progress",
    "Python",
    "Speed",
    "Verification",
]
