"""Display and compute devices on the PCI bus: from sysfs, or from lspci where that is not mounted."""

import re
from dataclasses import replace
from typing import Any

from gpu_setup.hardware.identify import from_pci_id
from gpu_setup.machine.host import Host
from gpu_setup.machine.tools import Tools
from gpu_setup.model import Gpu

DEVICES = "/sys/bus/pci/devices"
_LSPCI = re.compile(r"(\S+) [^\[]*\[([0-9a-f]{4})\]: .*\[([0-9a-f]{4}:[0-9a-f]{4})\]")


def slot(text: str) -> str | None:
    """A bus address in the kernel's spelling, from that of lspci or nvidia-smi."""
    found = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", text.strip().lower())
    return f"{int(found[1] or '0', 16):04x}:{found[2]}" if found else None


def _is_gpu(pci_class: str, pci_id: str) -> bool:
    return pci_class.startswith("03") or (pci_class == "1200" and pci_id.startswith("1002"))  # Instinct


def _hex(host: Host, path: str) -> str:
    return (host.read(path) or "").strip().lower().removeprefix("0x")


def _from_sysfs(tools: Tools, slots: list[str]) -> list[Gpu]:
    host, gpus = tools.host, []
    for address in slots:
        folder = f"{DEVICES}/{address}"
        pci_class = _hex(host, f"{folder}/class")[:4]
        if not pci_class.startswith(("03", "12")) or host.exists(f"{folder}/physfn"):
            continue
        pci_id = f"{_hex(host, f'{folder}/vendor')}:{_hex(host, f'{folder}/device')}"
        if not re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{4}", pci_id):
            tools.note("sysfs", "unreadable", f"{address} has no valid PCI id")
        elif _is_gpu(pci_class, pci_id):
            render = next((name for name in host.children(f"{folder}/drm") if name.startswith("renderD")), None)
            memory = re.fullmatch(r"(\d{1,20})\s*", host.read(f"{folder}/mem_info_vram_total") or "")
            gpus.append(
                replace(
                    from_pci_id(pci_id),
                    slot=address,
                    kernel_driver=host.link_name(f"{folder}/driver"),
                    render_node=render and f"/dev/dri/{render}",
                    memory_mib=int(memory[1]) >> 20 if memory else None,
                )
            )
    tools.note("sysfs", "ok")
    return gpus


def parse_lspci(text: str) -> list[Gpu]:
    """Reads `lspci -nnk`."""
    gpus = []
    for entry in re.split(r"\n(?=\S)", text):
        found = _LSPCI.match(entry[:1000])
        if found and _is_gpu(found[2], found[3]):
            driver = re.search(r"Kernel driver in use: (\S+)", entry)
            gpus.append(
                replace(from_pci_id(found[3]), slot=slot(found[1]), kernel_driver=driver[1] if driver else None)
            )
    return gpus


def probe(tools: Tools) -> list[Gpu]:
    if slots := tools.host.children(DEVICES):
        return _from_sysfs(tools, slots)
    lspci = tools.host.tool("lspci", "/usr/sbin/lspci", "/sbin/lspci")
    if not lspci:
        return []
    done = tools.run("lspci", [lspci, "-nnk"])
    tools.judge("lspci", done, understood=not done.out.strip() or bool(_LSPCI.match(done.out[:1000])))
    return parse_lspci(done.out)


def merge(gpus: list[Gpu], seen: list[Gpu]) -> list[Gpu]:
    """Adds what a compute driver reports to the cards on the bus, so that each is listed once.

    Addresses match first. A sandbox or Windows gives none, or its own, so the PCI id comes next.
    """
    merged, free = list(gpus), list(range(len(gpus)))

    def take(gpu: Gpu, key: str) -> bool:
        value = getattr(gpu, key)
        at = next((i for i in free if value and getattr(gpus[i], key) == value and gpus[i].vendor == gpu.vendor), None)
        if at is not None:
            free.remove(at)
            told: dict[str, Any] = {name: new for name, new in vars(gpu).items() if new or type(new) is int}
            merged[at] = replace(gpus[at], **told)
        return at is not None

    for key in ("slot", "pci_id"):
        seen = [gpu for gpu in seen if not take(gpu, key)]
    seen = [gpu for gpu in seen if gpu.pci_id or gpu.slot or not take(gpu, "vendor")]
    return merged + [replace(gpu, name=gpu.name or _table_name(gpu)) for gpu in seen]


def _table_name(gpu: Gpu) -> str:
    return from_pci_id(gpu.pci_id).name if gpu.pci_id else f"{gpu.vendor.upper()} GPU"
