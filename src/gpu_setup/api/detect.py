"""`detect`: the machine as found, and what would be made of each GPU."""

from dataclasses import dataclass

from gpu_setup.catalog import known
from gpu_setup.machine.host import Host
from gpu_setup.machine.probe import probe
from gpu_setup.model import Backend, Gpu, Machine
from gpu_setup.selection import wording
from gpu_setup.selection.select import select


@dataclass(frozen=True)
class GpuUse:
    gpu: Gpu
    used: bool
    reason: str | None = None
    """Why it is not used."""


@dataclass(frozen=True)
class Detection:
    machine: Machine
    backend: Backend
    gpus: tuple[GpuUse, ...]


def detection_of(machine: Machine) -> Detection:
    selection = select(machine, known.builds(machine.platform) if machine.gpus else ())
    reasons = {unused.gpu: wording.unused(unused) for unused in selection.unused}
    uses = (GpuUse(gpu, gpu not in reasons, reasons.get(gpu)) for gpu in machine.gpus)
    return Detection(machine, selection.backend, tuple(uses))


def detect(*, host: Host | None = None) -> Detection:
    """The hardware, drivers and host. Uses no network and no environment."""
    return detection_of(probe(host or Host()))
