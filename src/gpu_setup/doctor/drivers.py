"""Is the vendor's driver there, loaded, and new enough?"""

import re
from collections.abc import Iterator

from gpu_setup.doctor.facts import Facts
from gpu_setup.model import Finding, Machine
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies
from gpu_setup.selection.drivers import first_driver, last_driver, oldest_driver
from gpu_setup.selection.rank import driver_upgrade, rank
from gpu_setup.text import numbers


def _output_of(machine: Machine, source: str) -> str:
    return next((e.detail for e in reversed(machine.evidence) if e.source == source and e.detail), "")


def _get_driver(facts: Facts) -> str:
    gpus, machine, fits = facts.selection.gpus, facts.machine, rank(facts.catalog, facts.constraints).fits
    oldest = oldest_driver(fits[0].build, gpus, machine) if fits else first_driver(gpus)
    return remedies.nvidia_driver(machine, oldest, last_driver(gpus, machine))


def _not_loaded(facts: Facts) -> Finding:
    machine, card = facts.machine, facts.chosen("nvidia")[0]
    evidence = f"kernel driver: {card.kernel_driver or 'none'}" if card.slot else _output_of(machine, "nvidia-smi")
    if machine.nvidia.module_on_disk and machine.secure_boot:
        fix = f"Turn Secure Boot off, or enrol the module's key and reboot: {remedies.enrol_key(machine)}"
        message = "The NVIDIA driver is installed but not loaded, and Secure Boot is on: it refuses unsigned modules."
        return Finding("nvidia-driver-missing", "error", message, evidence, fix)
    rival = card.kernel_driver if card.kernel_driver in ("nouveau", "nova_core", "nova") else None
    if machine.nvidia.module_on_disk:
        message = "The NVIDIA driver is installed but not loaded" + (
            f"; {rival} still holds the card." if rival else "."
        )
        return Finding("nvidia-driver-missing", "error", message, evidence, remedies.restart(machine))
    message = f"{card.name} runs on {rival}, which has no CUDA." if rival else f"{card.name} has no NVIDIA driver."
    return Finding("nvidia-driver-missing", "error", message, evidence, _get_driver(facts))


def _no_device(facts: Facts) -> Finding:
    machine, card = facts.machine, facts.chosen("nvidia")[0]
    last, output = last_driver([card], machine), _output_of(machine, "nvidia-smi")
    if last and numbers(machine.nvidia.version or "")[:1] > numbers(last):
        message = f"Driver {machine.nvidia.version} has dropped {card.name}."
        return Finding("nvidia-driver-missing", "error", message, output, _get_driver(facts))
    if machine.nvidia.open_module is False and numbers(card.arch or "") >= (10,):
        message = f"The proprietary kernel module is loaded, and only the open one drives {card.name}."
        fix = "Install the driver's open variant (nvidia-open, or nvidia-driver-NNN-open on Ubuntu) and reboot."
        return Finding("nvidia-driver-missing", "error", message, output, fix)
    fix = f"Check its power cable, and Above 4G Decoding in the firmware settings. {remedies.restart(machine)}"
    return Finding(
        "nvidia-driver-unresponsive", "error", f"The driver is loaded but cannot start {card.name}.", output, fix
    )


def _awaits_reboot(machine: Machine) -> bool:
    driver = machine.nvidia
    if driver.smi == "mismatch":
        return True
    libraries_differ = driver.version is not None and driver.library_version not in (None, driver.version)
    is_drivers_own = "libcuda.so.1" not in machine.library_origins and not machine.wsl and not machine.container
    return driver.smi == "absent" and libraries_differ and is_drivers_own


def _cannot_drive_card(facts: Facts) -> Finding | None:
    machine, card = facts.machine, facts.chosen("nvidia")[0]
    driver = machine.nvidia
    if _awaits_reboot(machine):
        evidence = f"kernel module {driver.version}, libraries {driver.library_version}"
        message = "The NVIDIA driver was upgraded, and the old kernel module is still loaded."
        return Finding("nvidia-driver-mismatch", "error", message, evidence, remedies.reboot(machine))
    if driver.smi == "hangs":
        evidence = f"nvidia-smi: {_output_of(machine, 'nvidia-smi')}"
        return Finding(
            "nvidia-driver-unresponsive",
            "error",
            "The NVIDIA driver does not answer.",
            evidence,
            remedies.restart(machine),
        )
    if facts.selection.driver_too_old:
        message = f"Driver {driver.version} is too old for every torch build that has code for {card.name}."
        return Finding("nvidia-driver-old", "error", message, fix=_get_driver(facts))
    if driver.version is None:
        return _not_loaded(facts)
    if card.attached:
        return None
    if card.problem_code:
        message, evidence = f"Windows could not start {card.name}.", f"problem code {card.problem_code}"
        return Finding("nvidia-driver-unresponsive", "error", message, evidence, remedies.restart(machine))
    if driver.smi == "no-driver" or card.kernel_driver == "nouveau":
        return _not_loaded(facts)
    return _no_device(facts)


def _smi_fails(facts: Facts) -> Finding | None:
    """For a card that the driver has taken."""
    machine, status, output = facts.machine, facts.machine.nvidia.smi, _output_of(facts.machine, "nvidia-smi")
    if status == "ok":
        return None
    if status == "no-driver" or (status == "failed" and re.search("NVML|device handle|fallen off", output)):
        fix = "Restart the container: it has lost its GPU." if machine.container else remedies.restart(machine)
        return Finding(
            "nvidia-driver-unresponsive", "error", "The NVIDIA driver is loaded but not working.", output, fix
        )
    if status == "no-library" and "libcuda.so.1" not in machine.libraries:
        message = "The NVIDIA kernel module is loaded, but the driver's libraries are not installed."
        return Finding("nvidia-driver-missing", "error", message, output, _get_driver(facts))
    message = "nvidia-smi is missing or does not work. torch does not need it, but it tells more about the cards."
    fix = remedies.nvidia_libraries(machine) if machine.os == "windows" else "Install the driver's utilities package."
    return Finding("nvidia-smi-missing", "warning", message, output, fix)


def nvidia_driver(facts: Facts) -> Iterator[Finding]:
    machine = facts.machine
    was_never_probed = machine.declared and not machine.evidence
    if not facts.chosen("nvidia") or machine.jetson or (was_never_probed and not facts.selection.driver_too_old):
        return
    if finding := _cannot_drive_card(facts) or _smi_fails(facts):
        yield finding


def newer_driver(facts: Facts) -> Iterator[Finding]:
    selection, machine = facts.selection, facts.machine
    if facts.chosen("nvidia") and (upgrade := driver_upgrade(facts.catalog, facts.constraints)):
        release = upgrade.unlocks.version
        message = f"Driver {selection.driver} works; {upgrade.driver} or later would unlock torch {release}."
        fix = remedies.nvidia_driver(machine, upgrade.driver, last_driver(selection.gpus, machine))
        yield Finding("nvidia-driver-old", "info", message, fix=f"{fix}\nThen: " + command("install", "--upgrade"))


def leftover_smi(facts: Facts) -> Iterator[Finding]:
    machine = facts.machine
    if machine.nvidia.smi not in ("ok", "absent") and not any(gpu.vendor == "nvidia" for gpu in machine.gpus):
        message = "nvidia-smi is installed, but there is no NVIDIA GPU for it to show."
        yield Finding("nvidia-smi-leftover", "info", message, _output_of(machine, "nvidia-smi"))


def linux_driver_in_wsl(facts: Facts) -> Iterator[Finding]:
    library = facts.machine.libraries.get("libcuda.so.1", "")
    if (
        facts.machine.wsl
        and not facts.machine.container
        and facts.chosen("nvidia")
        and library
        and "/wsl/" not in library
    ):
        message = "A Linux NVIDIA driver inside WSL hides the one that Windows supplies."
        fix = "Take its folder out of LD_LIBRARY_PATH, or: sudo apt purge 'libnvidia-compute-*' 'nvidia-driver-*'"
        yield Finding("wsl-linux-driver", "error", message, library, fix)


def amd_driver(facts: Facts) -> Iterator[Finding]:
    machine, cards = facts.machine, facts.chosen("amd")
    if not cards or cards[0].attached or not machine.evidence:
        return
    card, output = cards[0], _output_of(machine, "rocminfo")
    if machine.has_windows_drivers:
        message, fix = f"{card.name} has no working driver.", remedies.amd_driver_for_windows(machine)
    elif card.kernel_driver == "amdgpu":
        message = f"amdgpu drives {card.name} for display, but not for compute."
        fix = "Use a newer kernel, or a slot with PCIe atomics. The reason is in: sudo dmesg | grep -i kfd"
    else:
        message, output = f"amdgpu is not loaded for {card.name}.", f"kernel driver: {card.kernel_driver or 'none'}"
        fix = "Remove nomodeset and any amdgpu blacklist; a new card needs a recent kernel. Then: sudo modprobe amdgpu"
    yield Finding("amd-driver-missing", "error", message, output, fix)


def strix_halo_kernel(facts: Facts) -> Iterator[Finding]:
    kernel = facts.machine.kernel or ""
    ubuntu = re.match(r"6\.(14|17)\.0-(\d+)-", kernel) if remedies.family(facts.machine) == "ubuntu" else None
    backported = ubuntu and int(ubuntu[2]) >= {"14": 1018, "17": 19}[ubuntu[1]]
    halo = any(gpu.arch == "gfx1151" for gpu in facts.selection.gpus) and not facts.machine.wsl
    if halo and () < numbers(kernel) < (6, 18, 4) and not backported:
        fix = "sudo apt install linux-generic-hwe-24.04" if remedies.release(facts.machine) == "ubuntu 24.04" else ""
        message = "ROCm is unstable on Strix Halo with a kernel older than 6.18.4."
        yield Finding("kernel-too-old", "warning", message, f"kernel {kernel}", fix or "Upgrade the kernel and reboot.")


def intel_runtime(facts: Facts) -> Iterator[Finding]:
    machine, cards = facts.machine, facts.chosen("intel")
    if not cards or not machine.evidence:
        return
    absent = [name for name in ("libze_loader.so.1", "libze_intel_gpu.so.1") if name not in machine.libraries]
    if not cards[0].attached:
        fix = "Install Intel's graphics driver." if machine.os == "windows" else "Use a newer kernel: sudo modprobe xe"
        yield Finding("xpu-runtime-missing", "error", f"No driver has taken {cards[0].name}.", fix=fix)
    elif machine.os == "linux" and absent:
        fix = remedies.intel_runtime(machine)
        message = "Intel's Level Zero runtime is not installed, and torch's wheel does not bring it."
        yield Finding("xpu-runtime-missing", "error", message, f"not found: {', '.join(absent)}", fix)


def windows_runtime(facts: Facts) -> Iterator[Finding]:
    if facts.machine.vc_runtime is False and not (facts.verification and facts.verification.cpu_ok):
        message = "The Visual C++ runtime that torch's DLLs need is missing."
        fix = remedies.vc_runtime(facts.constraints.python)
        yield Finding(
            "vc-runtime-missing", "error" if facts.verification else "warning", message, "no msvcp140.dll", fix
        )


CHECKS = (
    nvidia_driver,
    newer_driver,
    leftover_smi,
    linux_driver_in_wsl,
    amd_driver,
    strix_halo_kernel,
    intel_runtime,
    windows_runtime,
)
