"""From a PCI id to a GPU."""

from gpu_setup.hardware import amd, nvidia
from gpu_setup.model import Gpu, Vendor
from gpu_setup.text.tables import by_pci_id, table

VENDORS: dict[str, Vendor] = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_BRANDS = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}
_DISPLAY_ONLY = {
    "1013": "Cirrus virtual display",
    "102b": "Matrox server display",
    "1234": "QEMU virtual display",
    "1414": "Microsoft virtual display",
    "15ad": "VMware virtual display",
    "1a03": "ASPEED server display",
    "1af4": "Virtio virtual display",
    "1b36": "QXL virtual display",
    "1d0f": "Amazon virtual display",
    "80ee": "VirtualBox virtual display",
}
_SYSTEM_ON_CHIP = ("11.0", "12.1")


def from_pci_id(pci_id: str, name: str | None = None) -> Gpu:
    """An id that no table knows is still a GPU, with `arch` None."""
    maker, device = pci_id.split(":")
    vendor = VENDORS.get(maker, "other")
    arch, integrated, fallback = None, False, f"{_BRANDS.get(vendor, 'Unknown')} GPU {pci_id}"
    if vendor == "nvidia":
        arch = nvidia.capability(device)
        integrated = arch in _SYSTEM_ON_CHIP
    elif vendor == "amd":
        arch = amd.target(device)
        integrated = amd.is_integrated(arch)
    elif vendor == "intel" and (row := by_pci_id("intel", device)):
        arch, integrated, fallback = row["target"], row["kind"] != "discrete", f"Intel {row['family']}"
    if name is None and vendor in _BRANDS:
        listed = next((row["name"] for row in table("names") if row["pci_id"] == pci_id), None)
        name = listed and f"{_BRANDS[vendor]} {listed}"
    return Gpu(vendor, name or _DISPLAY_ONLY.get(maker, fallback), arch, pci_id, integrated=integrated)


def _facts(gpu: Gpu) -> dict[str, str]:
    if gpu.vendor == "intel" and gpu.pci_id:
        return by_pci_id("intel", gpu.pci_id[5:]) or {}
    return amd.facts(gpu.arch)


def predates_compute(gpu: Gpu) -> bool:
    """Whether it is a Radeon that the name table knows but that is older than every gfx target listed."""
    return gpu.vendor == "amd" and not gpu.arch and any(row["pci_id"] == gpu.pci_id for row in table("names"))


def is_tiny(gpu: Gpu) -> bool:
    """Whether it is an integrated GPU too small to beat the CPU beside it."""
    return _facts(gpu).get("kind") == "tiny"


def is_unofficial(gpu: Gpu) -> bool:
    """Whether its maker leaves it off the list of cards supported for compute."""
    return _facts(gpu).get("official") == ""


def is_listed_for_wsl(gpu: Gpu) -> bool:
    """Whether ROCm is known to take this AMD card under WSL. One that is named only by its target goes by that."""
    if gpu.pci_id:
        return by_pci_id("amd_wsl", gpu.pci_id[5:]) is not None
    return any(row["target"] == gpu.arch for row in table("amd_wsl"))
