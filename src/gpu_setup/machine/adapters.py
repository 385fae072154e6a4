"""Windows' display adapters: from its list of devices and the registry, or else from PowerShell, as inside WSL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_setup.hardware.identify import VENDORS, from_pci_id
from gpu_setup.hardware.nvidia import driver_from_windows
from gpu_setup.machine.host import Host
from gpu_setup.machine.tools import Tools
from gpu_setup.machine.windows import system_root
from gpu_setup.model import Gpu, Machine, NvidiaDriver
from gpu_setup.text import serial

# With @() and Stop, a machine without adapters prints [] and a failure exits 1, so silence is never an answer.
_QUERY = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; "
    "ConvertTo-Json -InputObject @(Get-CimInstance Win32_VideoController -ErrorAction Stop | "
    "Select-Object Name, PNPDeviceID, DriverVersion, AdapterRAM, ConfigManagerErrorCode)"
)
_DEVICES = r"SYSTEM\CurrentControlSet\Enum"
_DRIVERS = r"SYSTEM\CurrentControlSet\Control\Class"
_DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
_RAM_CEILING = 4293918720  # AdapterRAM and MemorySize have 32 bits


@dataclass(frozen=True)
class _Adapter:
    pci_id: str
    name: str | None
    """None unless its maker's driver is installed: Windows' own fallback names only itself."""
    driver_version: str
    memory_mib: int | None
    problem: int


def _pci_id(instance: str) -> str | None:
    """None for an adapter that is not on the PCI bus, as those of remote desktops are not."""
    found = re.match(r"pci\\ven_([0-9a-f]{4})&dev_([0-9a-f]{4})", instance.lower())
    return f"{found[1]}:{found[2]}" if found else None


def _mib(size: object, ceiling: int = 1 << 64) -> int | None:
    if isinstance(size, bytes):  # some drivers store the number as binary data
        size = int.from_bytes(size, "little")
    return size >> 20 if isinstance(size, int) and 0 < size < ceiling else None


def _is_display(host: Host, instance: str) -> bool | None:
    """None when the registry does not say. A card without a driver has no setup class, only its PCI class."""
    key = rf"{_DEVICES}\{instance}"
    setup_class = host.registry(key, "ClassGUID")
    if str(setup_class).lower() == _DISPLAY_CLASS:
        return True
    ids = [host.registry(key, name) for name in ("HardwareID", "CompatibleIDs")]
    if not (setup_class or any(ids)):
        return None
    return "CC_03" in str(ids).upper()


def _from_registry(host: Host, instance: str, pci_id: str, problem: int) -> _Adapter:
    """Each device names its own driver key, which tells it from a twin and from the cards that came before it."""
    driver = host.registry(rf"{_DEVICES}\{instance}", "Driver")
    key = rf"{_DRIVERS}\{driver}"
    name = host.registry(key, "DriverDesc") if driver else None
    if not isinstance(name, str) or str(host.registry(key, "ProviderName")).startswith("Microsoft"):
        return _Adapter(pci_id, None, "", None, problem)
    memory = _mib(host.registry(key, "HardwareInformation.qwMemorySize"))
    memory = memory or _mib(host.registry(key, "HardwareInformation.MemorySize"), _RAM_CEILING)
    return _Adapter(pci_id, name, str(host.registry(key, "DriverVersion")), memory, problem)


def _from_device_list(tools: Tools) -> list[_Adapter] | None:
    host, adapters = tools.host, []
    devices = host.present_pci_devices()
    if not devices:
        return None
    for instance, problem in devices.items():
        is_display, pci_id = _is_display(host, instance), _pci_id(instance)
        if pci_id and is_display is None and pci_id[:4] in VENDORS:
            return None
        if pci_id and is_display:
            adapters.append(_from_registry(host, instance, pci_id, problem))
    # A Host that replays another machine's registry may have inherited this machine's list of devices.
    if all(_is_display(host, instance) is None for instance in devices):
        return None
    tools.note("setupapi", "ok")
    return adapters


def _memory_by_name(host: Host, name: str) -> int | None:
    for number in range(16):
        key = rf"{_DRIVERS}\{_DISPLAY_CLASS}\{number:04}"
        if host.registry(key, "DriverDesc") != name:
            continue
        if memory := _mib(host.registry(key, "HardwareInformation.qwMemorySize")):
            return memory
    return None


def _parse_controllers(host: Host, text: str) -> list[_Adapter]:
    """Raises ValueError."""
    rows, adapters = serial.loads(text), []
    for row in rows if isinstance(rows, list) else [rows]:
        if not isinstance(row, dict):
            raise ValueError("not a list of adapters")
        if pci_id := _pci_id(str(row.get("PNPDeviceID"))):
            name, problem = str(row.get("Name") or ""), row.get("ConfigManagerErrorCode")
            has_own_driver = bool(name) and "Microsoft" not in name  # else "Basic Display Adapter", in any language
            adapter = _Adapter(
                pci_id,
                name if has_own_driver else None,
                str(row.get("DriverVersion")),
                _memory_by_name(host, name) or _mib(row.get("AdapterRAM"), _RAM_CEILING),
                problem if isinstance(problem, int) else 0,
            )
            adapters.append(adapter)
    return adapters


def _from_powershell(tools: Tools, machine: Machine) -> list[_Adapter] | None:
    host, place = tools.host, r"System32\WindowsPowerShell\v1.0\powershell.exe"
    usual = "/mnt/c/Windows/" + place.replace("\\", "/") if machine.wsl else rf"{system_root(host)}\{place}"
    shell = host.tool("powershell.exe", usual) or host.tool("pwsh.exe")
    if not shell:
        tools.note("powershell", "failed", "not found")
        return None
    done = tools.run("powershell", [shell, "-NoProfile", "-NonInteractive", "-Command", _QUERY])
    text = done.out.lstrip("\ufeff").strip()
    if done.code == 0 and not done.text.strip():
        tools.note("powershell", "unreadable", "it printed nothing")
        return None
    try:
        adapters = _parse_controllers(host, text)
    except ValueError:
        tools.judge("powershell", done, understood=False)
        return None
    tools.judge("powershell", done, understood=True)
    return adapters


def _gpu(adapter: _Adapter) -> Gpu:
    return replace(
        from_pci_id(adapter.pci_id, adapter.name),
        attached=bool(adapter.name) and not adapter.problem,
        memory_mib=adapter.memory_mib,
        problem_code=adapter.problem or None,
    )


def _nvidia_driver(adapters: Sequence[_Adapter]) -> str | None:
    """That of a disabled card counts too, since the build must suit it once the card is enabled."""
    versions = (driver_from_windows(a.driver_version) for a in adapters if a.name and a.pci_id.startswith("10de"))
    return next(filter(None, versions), None)


def probe(tools: Tools, machine: Machine) -> Machine:
    adapters = None if machine.wsl else _from_device_list(tools)
    if adapters is None:
        adapters = _from_powershell(tools, machine)
    if adapters is None:
        if not machine.wsl:
            tools.note("setupapi", "failed", "Windows' list of devices is empty, or could not be read")
        return machine
    # Working cards come first, since nvidia-smi's rows are matched with twins in this order.
    adapters.sort(key=lambda adapter: not adapter.name or bool(adapter.problem))
    driver = _nvidia_driver(adapters)
    return replace(machine, gpus=tuple(map(_gpu, adapters)), nvidia=NvidiaDriver(driver) if driver else machine.nvidia)
