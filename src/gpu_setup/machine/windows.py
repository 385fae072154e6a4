"""Windows' display adapters, asked of PowerShell, from Windows itself or from inside WSL."""

import re
from dataclasses import replace

from gpu_setup import serial
from gpu_setup.hardware.identify import from_pci_id
from gpu_setup.machine.host import Host
from gpu_setup.machine.tools import Tools
from gpu_setup.model import Gpu, Machine, NvidiaDriver

_QUERY = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; Get-CimInstance Win32_VideoController | "
    "Select-Object Name, PNPDeviceID, DriverVersion, AdapterRAM, ConfigManagerErrorCode | ConvertTo-Json"
)
_DISPLAY_CLASS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_RAM_CEILING = 4293918720  # AdapterRAM has 32 bits


def nvidia_version(windows_version: str) -> str | None:
    """NVIDIA's own number is the last five digits of Windows': 32.0.15.7216 is 572.16."""
    found = re.fullmatch(r"\d+\.\d+\.1(\d)\.(\d{1,4})", windows_version)
    digits = found and found[1] + found[2].zfill(4)
    return f"{digits[:3]}.{digits[3:]}" if digits else None


def _memory(host: Host, name: str, reported: object) -> int | None:
    for number in range(16):
        key = rf"{_DISPLAY_CLASS}\{number:04}"
        if host.registry(key, "DriverDesc") == name:
            exact = host.registry(key, "HardwareInformation.qwMemorySize")
            if isinstance(exact, int):
                return exact >> 20
    return reported >> 20 if isinstance(reported, int) and 0 < reported < _RAM_CEILING else None


def parse_adapters(host: Host, text: str) -> tuple[list[Gpu], str | None]:
    """The adapters on the PCI bus, which leaves out virtual ones, and the NVIDIA driver. Raises ValueError."""
    rows = serial.loads(text.lstrip("\ufeff") or "[]")
    gpus, driver = [], None
    for row in rows if isinstance(rows, list) else [rows]:
        if not isinstance(row, dict):
            raise ValueError("not a list of adapters")
        found = re.match(r"pci\\ven_([0-9a-f]{4})&dev_([0-9a-f]{4})", str(row.get("PNPDeviceID")).lower())
        if not found:
            continue
        name = str(row.get("Name") or "")
        own_driver = bool(name) and "Microsoft" not in name  # else the "Basic Display Adapter", in any language
        gpu = from_pci_id(f"{found[1]}:{found[2]}", name if own_driver else None)
        attached = own_driver and not row.get("ConfigManagerErrorCode")
        gpus.append(replace(gpu, attached=attached, memory_mib=_memory(host, name, row.get("AdapterRAM"))))
        if gpu.vendor == "nvidia" and attached:
            driver = nvidia_version(str(row.get("DriverVersion")))
    return gpus, driver


def probe(tools: Tools, machine: Machine) -> Machine:
    host, place = tools.host, r"System32\WindowsPowerShell\v1.0\powershell.exe"
    usual = "/mnt/c/Windows/" + place.replace("\\", "/") if machine.wsl else rf"{system_root(host)}\{place}"
    shell = host.tool("powershell.exe", usual) or host.tool("pwsh.exe")
    if not shell:
        tools.note("powershell", "failed", "not found")
        return machine
    done = tools.run("powershell", [shell, "-NoProfile", "-NonInteractive", "-Command", _QUERY])
    try:
        gpus, driver = parse_adapters(host, done.out.strip())
    except ValueError:
        tools.judge("powershell", done, understood=False)
        return machine
    tools.judge("powershell", done, understood=True)
    return replace(machine, gpus=tuple(gpus), nvidia=NvidiaDriver(driver) if driver else machine.nvidia)


def system_root(host: Host) -> str:
    return host.variables.get("SYSTEMROOT", r"C:\Windows")


def system(host: Host, machine: Machine) -> Machine:
    build = host.registry(r"SOFTWARE\Microsoft\Windows NT\CurrentVersion", "CurrentBuildNumber")
    return replace(
        machine,
        os_version=f"10.0.{build}" if build else None,
        long_paths=bool(host.registry(r"SYSTEM\CurrentControlSet\Control\FileSystem", "LongPathsEnabled")),
        vc_runtime=host.exists(rf"{system_root(host)}\System32\msvcp140.dll"),
    )
