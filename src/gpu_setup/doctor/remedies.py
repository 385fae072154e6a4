"""Commands that cure a fault, for the user's own distribution or OS."""

import os
import re
from dataclasses import replace

from gpu_setup import text
from gpu_setup.inputs.options import Options
from gpu_setup.model import Finding, Machine

_FAMILIES = ("ubuntu", "debian", "rhel", "fedora", "arch", "suse")
_INSTALL = {
    "ubuntu": "sudo apt install",
    "debian": "sudo apt install",
    "fedora": "sudo dnf install",
    "rhel": "sudo dnf install",
    "arch": "sudo pacman -S",
    "suse": "sudo zypper install",
}
_PACKAGES = {
    "compiler": {
        "ubuntu": "build-essential",
        "debian": "build-essential",
        "fedora": "gcc gcc-c++",
        "rhel": "gcc gcc-c++",
        "arch": "gcc",
        "suse": "gcc gcc-c++",
    },
    "python-headers": {
        "ubuntu": "python{python}-dev",
        "debian": "python{python}-dev",
        "fedora": "python{python}-devel",
        "rhel": "python{python}-devel",
    },
    "ffmpeg": {"ubuntu": "ffmpeg", "debian": "ffmpeg", "fedora": "ffmpeg-free", "arch": "ffmpeg"},
    "xpu": {
        "ubuntu": "libze1 libze-intel-gpu1 intel-opencl-icd",
        "debian": "libze1 libze-intel-gpu1 intel-opencl-icd",
        "fedora": "oneapi-level-zero intel-level-zero intel-opencl",
        "arch": "level-zero-loader intel-compute-runtime",
        "suse": "level-zero intel-opencl",
    },
    "opencl-amd": {
        "ubuntu": "mesa-opencl-icd",
        "debian": "mesa-opencl-icd",
        "fedora": "mesa-libOpenCL",
        "arch": "opencl-mesa",
        "suse": "Mesa-libRusticlOpenCL",
    },
    "opencl-intel": {
        "ubuntu": "intel-opencl-icd",
        "debian": "intel-opencl-icd",
        "fedora": "intel-opencl",
        "arch": "intel-compute-runtime",
        "suse": "intel-opencl",
    },
    "opencl-nvidia": {"debian": "nvidia-opencl-icd", "fedora": "xorg-x11-drv-nvidia-cuda", "arch": "opencl-nvidia"},
    "opencl-cpu": {
        "ubuntu": "pocl-opencl-icd",
        "debian": "pocl-opencl-icd",
        "fedora": "pocl",
        "arch": "pocl",
        "suse": "pocl",
    },
}
_NVIDIA = {
    "ubuntu": "sudo ubuntu-drivers install",
    "debian": "sudo apt install linux-headers-amd64 nvidia-driver  # from non-free, or from NVIDIA for a recent card",
    "fedora": "sudo dnf install akmod-nvidia xorg-x11-drv-nvidia-cuda  # from RPM Fusion",
    "rhel": "sudo dnf install nvidia-open  # from NVIDIA's CUDA repository",
    "arch": "sudo pacman -S nvidia-open nvidia-utils",
    "suse": "sudo zypper install-new-recommends  # with NVIDIA's repository added",
}


def family(machine: Machine) -> str | None:
    return next((name for name in _FAMILIES if name in (machine.distro or "")), None)


def install(machine: Machine, what: str, otherwise: str) -> str:
    distribution = family(machine) or ""
    names = _PACKAGES.get(what, {}).get(distribution)
    return f"{_INSTALL[distribution]} {names}" if names else f"Install {otherwise}."


def nvidia_driver(machine: Machine, oldest: str, newest: str | None) -> str:
    which = f"driver {newest}, the last for this card" if newest else f"driver {oldest} or later"
    if machine.has_windows_drivers:
        fix = f"In Windows, install NVIDIA {which}, from nvidia.com/drivers"
        return f"{fix}, then run: wsl --shutdown" if machine.wsl else fix
    if machine.declared and not machine.evidence:  # named with --gpu, so its distribution is not known
        return f"On that machine, install NVIDIA {which}, and reboot."
    if machine.container:
        return f"On the container's host, install NVIDIA {which}."
    distribution = family(machine) or ""
    command = _NVIDIA.get(distribution)
    if newest and distribution != "debian":  # the default packages have dropped this card
        command = f"sudo apt install nvidia-driver-{newest}" if distribution == "ubuntu" else None
    return f"Install NVIDIA {which}, and reboot" + (f": {command}" if command else ".")


def with_flags(finding: Finding, options: Options) -> Finding:
    """A cure must, when pasted, mean the environment that was examined, and the target too unless it names one."""

    def completed(command: re.Match[str]) -> str:
        names_target = re.match(r" --(cpu|gpu|backend|machine)\b", finding.fix[command.end() :])
        flags = ["--python", os.fspath(options.python)] if options.python else []
        flags += [] if names_target else options.target_flags
        return f"{command[0]} {text.command(flags)}" if flags else command[0]

    # A second environment is by its nature not the one examined.
    if finding.code == "gpu-left-aside":
        return finding
    return replace(finding, fix=re.sub(r"gpu-setup (install|verify|doctor)\b", completed, finding.fix))


def unset(machine: Machine, name: str) -> str:
    if machine.os == "windows":
        return f"Remove-Item Env:{name}, and delete it under Settings > Environment Variables."
    return (
        f"unset {name}, and remove it from wherever it is set: grep -s {name} "
        "~/.bashrc ~/.profile ~/.zshrc /etc/environment"
    )
