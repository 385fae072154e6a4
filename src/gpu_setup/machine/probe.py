"""Puts the probes together into one Machine."""

import re
import sys
from dataclasses import replace

from gpu_setup.machine import adapters, amd, linux, macos, nvidia, pci, windows
from gpu_setup.machine.host import Host
from gpu_setup.machine.tools import Tools
from gpu_setup.model import Gpu, Machine

_VARIABLES = re.compile(
    r"(CUDA|HIP|ROCR|NVIDIA)_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION(_\d+)?|HSA_ENABLE_DXG_DETECTION"
    r"|ZE_AFFINITY_MASK|LD_LIBRARY_PATH|PYTORCH(_CUDA)?_ALLOC_CONF"
    r"|NVIDIA_DRIVER_CAPABILITIES|SLURM_(JOB_GPUS|STEP_GPUS|GPUS_ON_NODE)"
)


def _is_free_threaded() -> bool:
    """sysconfig says so too, but is slow to import."""
    return "free-threading" in sys.version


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
        machine = adapters.probe(tools, machine)
    if not (machine.wsl and machine.nvidia.smi == "ok"):
        machine = amd.probe(tools, machine)
    return replace(machine, nodes=linux.nodes(host))


def _system(tools: Tools) -> Machine:
    host = tools.host
    machine = Machine(
        host.os,
        host.arch,
        (),
        python_version="{}.{}".format(*sys.version_info) + ("t" if _is_free_threaded() else ""),
        variables={name: value for name, value in sorted(host.variables.items()) if _VARIABLES.fullmatch(name)},
    )
    if host.os == "windows":
        return windows.system(host, machine)
    if host.os == "macos":
        return macos.system(tools, machine)
    return linux.system(host, machine)


def probe_system(host: Host) -> Machine:
    """The operating system alone. No GPU is looked for, so a driver that hangs costs nothing."""
    tools = Tools(host)
    machine = _system(tools)
    return replace(machine, evidence=tuple(tools.evidence))


def probe(host: Host) -> Machine:
    tools = Tools(host)
    machine = _system(tools)
    if host.os == "windows":
        machine = nvidia.probe(tools, adapters.probe(tools, machine))
    elif host.os == "macos":
        machine = macos.probe(tools, machine)
    else:
        machine = _linux_gpus(tools, machine)
    return replace(machine, evidence=tuple(tools.evidence))
