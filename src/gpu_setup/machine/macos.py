"""A Mac's version, real processor and GPUs."""

import re
from dataclasses import replace

from gpu_setup.hardware.identify import VENDORS, from_pci_id
from gpu_setup.machine.tools import Tools
from gpu_setup.model import Gpu, Machine
from gpu_setup.text import serial

_MIB_PER_UNIT = {"M": 1, "G": 1024}


def parse_displays(text: str) -> list[Gpu]:
    """Reads `system_profiler -json SPDisplaysDataType`. Raises ValueError."""
    try:
        rows = [{key: str(value) for key, value in row.items()} for row in serial.loads(text)["SPDisplaysDataType"]]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("not a list of displays") from error
    gpus = []
    for row in rows:
        name, vendor = row.get("sppci_model", "GPU"), row.get("spdisplays_vendor", "").lower()
        maker = next((maker for maker, known in VENDORS.items() if known in vendor), None)
        device = re.fullmatch(r"0x([0-9a-f]{4})", row.get("spdisplays_device-id", "").lower())
        memory = re.fullmatch(r"(\d{1,9}) ([GM])B", row.get("spdisplays_vram") or row.get("spdisplays_vram_shared", ""))
        if "apple" in vendor:
            gpu = Gpu("apple", name, "apple", integrated=True, attached=True)
        else:
            gpu = from_pci_id(f"{maker}:{device[1]}", name) if maker and device else Gpu("other", name)
            gpu = replace(gpu, attached=gpu.vendor == "amd")  # the Radeons' driver is part of macOS
        gpus.append(replace(gpu, memory_mib=int(memory[1]) * _MIB_PER_UNIT[memory[2]] if memory else None))
    return gpus


def system(tools: Tools, machine: Machine) -> Machine:
    version = re.match(r"\d+(\.\d+)*", tools.run("sw_vers", ["/usr/bin/sw_vers", "-productVersion"]).out)
    # Under Rosetta uname says x86_64, but this stays 1. Intel Macs lack the key, which is no fault.
    silicon = tools.host.run(["/usr/sbin/sysctl", "-n", "hw.optional.arm64"]).out.strip() == "1"
    virtual = tools.host.run(["/usr/sbin/sysctl", "-n", "kern.hv_vmm_present"]).out.strip() == "1"
    machine = replace(machine, virtual=virtual)
    return replace(machine, os_version=version[0] if version else None, arch="aarch64" if silicon else machine.arch)


def probe(tools: Tools, machine: Machine) -> Machine:
    done = tools.run("system_profiler", ["/usr/sbin/system_profiler", "-json", "SPDisplaysDataType"])
    try:
        gpus = parse_displays(done.out)
    except ValueError:
        tools.judge("system_profiler", done, understood=False)
        gpus = []
        if machine.arch == "aarch64":
            gpus.append(Gpu("apple", "Apple GPU", "apple", integrated=True, attached=True))
    else:
        tools.judge("system_profiler", done, understood=True)
    if any(gpu.vendor == "apple" for gpu in gpus):
        memory = tools.run("sysctl", ["/usr/sbin/sysctl", "-n", "hw.memsize"]).out.strip()
        if memory.isdecimal():
            gpus = [replace(gpu, memory_mib=int(memory) >> 20) if gpu.vendor == "apple" else gpu for gpu in gpus]
    return replace(machine, gpus=tuple(gpus))
