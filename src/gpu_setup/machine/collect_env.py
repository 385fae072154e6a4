"""Reads the output of `python -m torch.utils.collect_env`, which is what bug reports hold."""

import re

from gpu_setup.hardware import names
from gpu_setup.model import Gpu, Machine, NvidiaDriver
from gpu_setup.model.machine import system_names

_DISTRIBUTIONS = {
    "ubuntu": "ubuntu debian",
    "mint": "linuxmint ubuntu debian",
    "pop!": "pop ubuntu debian",
    "debian": "debian",
    "fedora": "fedora",
    "red hat|rocky|alma|centos": "rhel",
    "arch|manjaro|endeavour|cachy": "arch",
    "suse": "suse",
    "nixos": "nixos",
}


def _field(report: str, name: str) -> str:
    """vLLM's version of the script puts spaces before the colon, and a quote in an issue begins with ">"."""
    found = re.search(rf"(?mi)^[> \t]*{name}[ \t]*:[ \t]*(.*)", report)
    return found[1].strip() if found else ""


def _first(pattern: str, words: str) -> str | None:
    found = re.search(pattern, words)
    return found[1] if found else None


def is_one(report: str) -> bool:
    return bool(_field(report, "PyTorch version") and (_field(report, "OS") or _field(report, "Python platform")))


def _gpus(report: str, os: str, arch: str) -> list[Gpu]:
    """Raises UsageError for a card that is not known."""
    if (os, arch) == ("macos", "aarch64"):
        return [names.parse("mps")]
    if nvidia := re.findall(r"\bGPU \d{1,3}: ([^\n(]{1,100})", report):
        by_name = {name: names.parse(name) for name in set(nvidia)}
        return [by_name[name] for name in nvidia[:1024]]
    if radeon := re.match(r"(.*?) *\((gfx\w+)", _field(report, "GPU models and configuration")):
        gpu = names.parse(radeon[2])
        return [Gpu("amd", radeon[1] or gpu.name, gpu.arch, integrated=gpu.integrated)]
    if radeon := re.match(r"(.+)NoGCNArchName", _field(report, "GPU models and configuration")):
        return [names.parse(radeon[1])]
    intel = re.findall(r"_XpuDeviceProperties\(name='([^']{1,100})'", report)
    return [names.parse(f"8086:{found}" if (found := _first(r"\[0x(\w{4})\]", name)) else name) for name in intel[:64]]


def _torch(report: str) -> str | None:
    """The default index's wheel has no flavour in its version."""
    version, cuda = _field(report, "PyTorch version"), _field(report, "CUDA used to build PyTorch")
    if not re.fullmatch(r"\d[\w.+]{0,60}", version):
        return None
    if "+" in version:
        return version
    return f"{version}+cu{cuda.replace('.', '')}" if re.fullmatch(r"\d+\.\d", cuda) else f"{version}+cpu"


def read(report: str) -> Machine:
    system, platform = _field(report, "OS"), _field(report, "Python platform")
    both = f"{system} {platform}"
    os = "windows" if "Windows" in both else "macos" if re.search(r"(?i)mac ?os|darwin", both) else "linux"
    arch = system_names("", _first(r"(?i)(x86_64|amd64|aarch64|arm64)", both) or "x86_64")[1]
    known = (distro for pattern, distro in _DISTRIBUTIONS.items() if re.search(rf"(?i)\b({pattern})", system))
    return Machine(
        os,
        arch,
        tuple(_gpus(report, os, arch)),
        os_version=_first(r"(10\.0\.\d+)", both) if os == "windows" else _first(r"\b(\d+(?:\.\d+)?)\b", system),
        distro=next(known, None),
        glibc=_first(r"glibc-?(\d+\.\d+)", f"{_field(report, 'Libc version')} {platform}"),
        python_version=_first(r"(3\.\d+)", _field(report, "Python version")),
        nvidia=NvidiaDriver(_first(r"^(\d{3,4}(?:\.\d+)*)", _field(report, "Nvidia driver version"))),
        wsl="microsoft-standard" in platform,
        declared=True,
        reported_torch=_torch(report),
    )
