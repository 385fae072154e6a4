"""`detect`: the machine as found, and what would be made of each GPU."""

from dataclasses import dataclass

from gpu_setup.catalog import known
from gpu_setup.host import Host
from gpu_setup.model import Gpu, Machine
from gpu_setup.probe.machine import probe
from gpu_setup.resolver.select import select


@dataclass(frozen=True)
class GpuUse:
    gpu: Gpu
    used: bool
    reason: str | None = None
    """Why it is not used."""


@dataclass(frozen=True)
class Detection:
    machine: Machine
    backend: str
    gpus: tuple[GpuUse, ...]


def assess(machine: Machine) -> Detection:
    selection = select(machine, known.builds(machine.platform) if machine.gpus else ())
    reasons = {aside.gpu: aside.reason for aside in selection.aside}
    uses = (GpuUse(gpu, gpu not in reasons, reasons.get(gpu)) for gpu in machine.gpus)
    return Detection(machine, selection.backend, tuple(uses))


def detect(*, host: Host | None = None) -> Detection:
    """The hardware, drivers and host. Uses no network and no environment."""
    return assess(probe(host or Host()))
