"""AMD cards: the kernel's KFD topology, which no override can fool, then rocminfo."""

import re
from dataclasses import replace

from gpu_setup.hardware import amd
from gpu_setup.hardware.identify import from_pci_id
from gpu_setup.machine import pci
from gpu_setup.machine.host import Host
from gpu_setup.machine.tools import Tools
from gpu_setup.model import Gpu, Machine
from gpu_setup.text import clean

NODES = "/sys/class/kfd/kfd/topology/nodes"
_MISLEADING = (amd.OVERRIDE, "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


def _gpu(device: int, arch: str | None, name: str = "") -> Gpu:
    known = from_pci_id(f"1002:{device:04x}", name or None) if 0 < device <= 0xFFFF else Gpu("amd", name)
    arch = arch or known.arch
    return replace(known, arch=arch, attached=True, integrated=amd.is_integrated(arch))


def parse_node(text: str) -> Gpu | None:
    """One KFD node's `properties`; None for a CPU."""
    values = {key: int(value) for key, value in re.findall(r"^(\w+) (\d{1,20})\s*$", text, re.M)}
    if not values.get("simd_count") or values.get("vendor_id") != 0x1002:
        return None
    version, place = values.get("gfx_target_version", 0), values.get("location_id", 0)
    arch = amd.from_kfd(version)
    minor = values.get("drm_render_minor")
    return replace(
        _gpu(values.get("device_id", 0), arch if amd.TARGET.fullmatch(arch) and version >= 10000 else None),
        # The low three bits, the PCI function, number the partitions of one card.
        slot=f"{values.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.0",
        render_node=f"/dev/dri/renderD{minor}" if minor else None,
    )


def _from_kfd(tools: Tools) -> list[Gpu]:
    cards: dict[str | None, Gpu] = {}
    for number in sorted(filter(str.isdecimal, tools.host.children(NODES)), key=int):
        text = tools.host.read(f"{NODES}/{number}/properties")
        if text is None or "simd_count" not in text:
            tools.note("kfd", "unreadable", f"node {number} is denied or garbled")
        elif gpu := parse_node(text):
            bank = re.search(
                r"size_in_bytes (\d{1,20})", tools.host.read(f"{NODES}/{number}/mem_banks/0/properties") or ""
            )
            # An APU computes in system memory, which KFD counts and the PCI device's VRAM figure does not.
            cards.setdefault(gpu.slot, replace(gpu, memory_mib=int(bank[1]) >> 20) if bank and gpu.integrated else gpu)
    if cards:
        tools.note("kfd", "ok")
    return list(cards.values())


def parse_rocminfo(text: str) -> list[Gpu]:
    gpus = []
    for agent in re.split(r"^Agent \d+\s*$", clean(text), flags=re.M)[1:]:
        values = dict(reversed(re.findall(r"^ {2}(\w[\w ]*):[ \t]*(.*)", agent, re.M)))
        arch = amd.TARGET.match(values.get("Name", ""))
        if values.get("Device Type", "").strip() != "GPU" or not arch:
            continue
        chip, place = (re.match(r"\d{1,9}", values.get(key, "")) for key in ("Chip ID", "BDFID"))
        memory = re.search(r"Size:\s+(\d{1,15})(?:\(\w+\))? ?KB", agent)
        gpu = _gpu(int(chip[0]) if chip else 0, arch[0], values.get("Marketing Name", "").strip())
        address = int(place[0]) if place else 0
        gpus.append(
            replace(
                gpu,
                slot=f"0000:{address >> 8:02x}:{address >> 3 & 31:02x}.0" if address else None,
                memory_mib=int(memory[1]) >> 10 if memory else None,
                integrated=gpu.integrated or "APU" in values.get("Memory Properties", ""),
            )
        )
    return gpus


def _from_rocminfo(tools: Tools) -> list[Gpu]:
    host = tools.host
    roots = [host.variables.get("ROCM_PATH", "/opt/rocm")]
    roots += [f"/opt/{name}" for name in host.children("/opt") if name.startswith("rocm")]
    rocminfo = host.tool("rocminfo", *(f"{root}/bin/rocminfo" for root in roots))
    if not rocminfo:
        return []
    done = tools.run("rocminfo", [rocminfo], unset=_MISLEADING)
    tools.judge("rocminfo", done, understood="Agent" in done.out)
    return parse_rocminfo(done.out)


def _not_passed_in(host: Host, machine: Machine, gpu: Gpu) -> bool:
    return bool(machine.container and gpu.vendor == "amd" and gpu.render_node and not host.exists(gpu.render_node))


def _enumerated(tools: Tools, machine: Machine) -> list[Gpu]:
    """The cards that the compute driver has. rocminfo is asked only where KFD leaves a gap."""
    seen = _from_kfd(tools)
    if seen:
        has_gap = not all(gpu.arch for gpu in seen)
    else:
        has_gap = any(gpu.vendor == "amd" for gpu in machine.gpus) or machine.wsl or tools.host.exists("/dev/kfd")
    if has_gap:
        return _from_rocminfo(tools) or seen
    return seen


def probe(tools: Tools, machine: Machine) -> Machine:
    host, seen = tools.host, _enumerated(tools, machine)
    gpus = pci.merge(list(machine.gpus), seen)
    if not seen and not host.children(NODES) and host.exists("/dev/kfd"):  # no sysfs to ask
        gpus = [replace(gpu, attached=True) if gpu.kernel_driver == "amdgpu" else gpu for gpu in gpus]
    gpus = [replace(gpu, attached=False) if _not_passed_in(host, machine, gpu) else gpu for gpu in gpus]
    return replace(machine, gpus=tuple(gpus))
