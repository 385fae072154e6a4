"""Machines that the user describes instead of having them probed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpu_setup.model import Gpu, Machine, NvidiaDriver
from gpu_setup.model.errors import ResolutionError
from gpu_setup.model.machine import PLATFORMS
from gpu_setup.selection.drivers import installed_driver
from gpu_setup.selection.select import used_gpus
from gpu_setup.text import numbers, series


def like(here: Machine, gpus: Sequence[Gpu]) -> Machine:
    """This machine's operating system, with other GPUs."""
    return Machine(here.os, here.arch, tuple(gpus), here.os_version, here.distro, wsl=here.wsl, declared=True)


def on_platform(platform: str, gpus: Sequence[Gpu]) -> Machine:
    return Machine(*PLATFORMS[platform], tuple(gpus), declared=True)


def _oldest(versions: Iterable[str | None]) -> str | None:
    return min(filter(None, versions), key=numbers, default=None)


def combined(machines: Sequence[Machine], named: Sequence[Gpu]) -> Machine:
    """One machine that has every GPU to serve, and the oldest of everything else."""
    if len({machine.platform for machine in machines}) > 1:
        message = f"No one wheel runs on {series(machine.platform for machine in machines)}."
        raise ResolutionError("targets-conflict", message, "Run the command once for each platform.")
    gpus: list[Gpu] = []
    drivers = []
    for machine in machines:
        used = used_gpus(machine)
        gpus += used
        if used and used[0].vendor == "nvidia":
            drivers.append(installed_driver(machine))
    has_alpine = any(machine.is_alpine for machine in machines)
    return Machine(
        machines[0].os,
        machines[0].arch,
        tuple(replace(gpu, attached=False) for gpu in (*gpus, *named)),
        os_version=_oldest(machine.os_version for machine in machines),
        distro="alpine" if has_alpine else None,
        glibc=None if has_alpine else _oldest(machine.glibc for machine in machines),
        python_version=machines[0].python_version,
        nvidia=NvidiaDriver(_oldest(drivers)),
        wsl=any(machine.wsl for machine in machines),
        declared=True,
    )
