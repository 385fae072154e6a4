"""torch's own report serves as a machine file."""

from pathlib import Path

import pytest
from support.venvs import codes

import gpu_setup

LINUX = """Collecting environment information...
PyTorch version: {torch}
CUDA used to build PyTorch: 12.6

OS: Ubuntu 24.04.1 LTS (x86_64)
Libc version: glibc-2.39

Python version: 3.12.3 (main, Nov  6 2025) [GCC 13.2.0] (64-bit runtime)
Python platform: Linux-6.8.0-51-generic-x86_64-with-glibc2.39
GPU models and configuration: {gpus}
Nvidia driver version: 580.95.05
"""
TWO = "\nGPU 0: NVIDIA GeForce RTX 5090\nGPU 1: NVIDIA GeForce RTX 5090\n"
WINDOWS = """PyTorch version: 2.8.0+cpu
OS: Microsoft Windows 11 Pro (10.0.26100 64-bit)
Python version: 3.11.9 (tags/v3.11.9) [MSC v.1938 64 bit (AMD64)] (64-bit runtime)
Python platform: Windows-10-10.0.26100-SP0
GPU models and configuration: GPU 0: NVIDIA GeForce RTX 4060 Laptop GPU
Nvidia driver version: 581.15
"""
MAC = "PyTorch version: 2.8.0\nOS: macOS 13.6.1 (arm64)\nPython version: 3.12.1\nPython platform: macOS-13.6-arm64\n"
RADEON = LINUX.format(torch="2.8.0+rocm6.4", gpus="AMD Radeon Graphics (gfx1100)")


def diagnosed(report, encoding="utf-8"):
    Path("report.txt").write_text(report, encoding)
    return gpu_setup.diagnose(gpu_setup.Options(machine="report.txt"))


@pytest.mark.parametrize(
    ("report", "platform", "arches", "python", "errors"),
    [
        (LINUX.format(torch="2.8.0+cu128", gpus=TWO), "linux_x86_64", ["12.0"] * 2, "3.12", []),
        (LINUX.format(torch="2.8.0", gpus=TWO), "linux_x86_64", ["12.0"] * 2, "3.12", ["wrong-build"]),
        (RADEON, "linux_x86_64", ["gfx1100"], "3.12", []),
        (RADEON.replace("Graphics (gfx1100)", "PRO W6800NoGCNArchName"), "linux_x86_64", ["gfx1030"], "3.12", []),
        (WINDOWS, "win_amd64", ["8.9"], "3.11", ["wrong-build"]),
        (MAC, "macos_arm64", ["apple"], "3.12", []),
    ],
)
def test_the_machine_and_its_torch_are_judged(report, platform, arches, python, errors):
    found = diagnosed(report)
    assert (found.machine.platform, [gpu.arch for gpu in found.machine.gpus]) == (platform, arches)
    assert (found.machine.python_version, codes(found, "error")) == (python, errors)


def test_it_may_be_quoted_in_an_issue_and_saved_by_powershell():
    issue = "It fails.\n\n### Versions\n\n" + "".join(f"> {line}\r\n" for line in WINDOWS.splitlines())
    assert diagnosed(issue, "utf-16").machine == diagnosed(WINDOWS).machine
