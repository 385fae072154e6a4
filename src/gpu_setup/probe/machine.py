"""Puts the probes together into one Machine."""

import re
import sys
from dataclasses import replace

from gpu_setup.host import Host
from gpu_setup.model import Gpu, Machine
from gpu_setup.probe import amd, linux, macos, nvidia, pci, windows
from gpu_setup.probe.tools import Tools

_VARIABLES = re.compile(
    r"(CUDA|HIP|ROCR|NVIDIA)_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION(_\d+)?|HSA_ENABLE_DXG_DETECTION"
    r"|ZE_AFFINITY_MASK|LD_LIBRARY_PATH|PYTORCH(_CUDA)?_ALLOC_CONF"
)


def _intel(host: Host, machine: Machine, gpu: Gpu) -> Gpu:
    if gpu.vendor != "intel" or gpu.kernel_driver not in ("i915", "xe"):
        return gpu
    passed_in = not machine.container or not gpu.render_node or host.exists(gpu.render_node)
    # Every GPU since Battlemage uses the xe driver, so one that the table lacks is newer than it.
    arch = gpu.arch or ("xe" if gpu.kernel_driver == "xe" else None)
    return replace(gpu, attached=passed_in, arch=arch, integrated=gpu.integrated or gpu.slot == "0000:00:02.0")


def _linux_gpus(tools: Tools, machine: Machine) -> Machine:
    host = tools.host
    # WSL shows each GPU as a Microsoft adapter, which is neither a GPU nor worth listing.
    gpus = [gpu for gpu in pci.probe(tools) if not (machine.wsl and (gpu.pci_id or "").startswith("1414"))]
    machine = nvidia.probe(tools, replace(machine, gpus=tuple(_intel(host, machine, gpu) for gpu in gpus)))
    if machine.wsl and not machine.gpus:
        machine = windows.probe(tools, machine)
    if not (machine.wsl and machine.nvidia.smi == "ok"):
        machine = amd.probe(tools, machine)
    return replace(machine, nodes=linux.nodes(host))


def probe(host: Host, gpus: bool = True) -> Machine:
    """The machine behind `host`. With `gpus` false, only the operating system is looked at."""
    tools = Tools(host)
    machine = Machine(
        host.os,
        host.arch,
        (),
        python_version="{}.{}".format(*sys.version_info),
        variables={name: value for name, value in sorted(host.variables.items()) if _VARIABLES.fullmatch(name)},
    )
    if host.os == "windows":
        machine = windows.system(host, machine)
        machine = nvidia.probe(tools, windows.probe(tools, machine)) if gpus else machine
    elif host.os == "macos":
        machine = macos.system(tools, machine)
        machine = macos.probe(tools, machine) if gpus else machine
    else:
        machine = linux.system(host, machine)
        machine = _linux_gpus(tools, machine) if gpus else machine
    return replace(machine, evidence=tuple(tools.evidence))
