"""The errors with which CUDA fails to start. The numbers are those of `cudaError_t`."""

import re

from gpu_setup.doctor import libcuda
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.gpu import kept_from_gpu
from gpu_setup.doctor.failures.known import Cause, KnownError
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies

_KERNEL_MESSAGES = "-E 'NVRM|Xid'"
_RELOAD_UVM = "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm"
_RESTART_WSL = "Update the NVIDIA driver in Windows, then run there: wsl --update; wsl --shutdown"


def _wrong_library(facts: Facts, *, versions_clash: bool = False) -> Cause | None:
    """A newer library than the driver may well work, so it is blamed only when CUDA says that they clash."""
    found = libcuda.in_use(facts)
    if found and (found.cannot_work or (versions_clash and (found.is_compat or found.differs_by_choice))):
        return Cause("libcuda-shadowed", found.problem, found.fix)
    return None


def _stub(facts: Facts, _: re.Match[str]) -> Cause:
    fix = "Take the toolkit's stubs folder off the loader's path. To find it: ldconfig -p | grep libcuda"
    message = "torch loaded the CUDA toolkit's stub of libcuda, which is only for linking, and not the driver's."
    return _wrong_library(facts) or Cause("libcuda-shadowed", message, fix)


def _mismatch(facts: Facts, _: re.Match[str]) -> Cause:
    message = "The driver's libraries and its kernel module are of different versions."
    if facts.machine.container:
        fix = "Remove NVIDIA's driver packages from the image, which must take the host's. Then restart the container."
    else:
        fix = f"If the driver was upgraded since the last start: {remedies.reboot(facts.machine)}"
    return _wrong_library(facts, versions_clash=True) or Cause("nvidia-driver-mismatch", message, fix)


def _too_old(facts: Facts, _: re.Match[str]) -> Cause:
    """The runtime says this too when it finds no libcuda, or an older one than the driver's."""
    message = "This torch needs a newer NVIDIA driver than is installed."
    if cause := _wrong_library(facts):
        return cause
    if facts.build and facts.build.is_foreign:
        start = "Take" if facts.machine.predates_windows_10 else "Update the driver, or take"
        return Cause(
            "wrong-build", message, f"{start} a build that suits the driver: " + command("install", "--upgrade")
        )
    return Cause("wrong-build", message, command("install"), fixable=True)


def _lacks_feature(facts: Facts, _: re.Match[str]) -> Cause:
    message = "This torch uses something that the driver is too old for."
    return Cause("nvidia-driver-old", message, remedies.newer_nvidia_driver(facts.machine))


def _no_library(facts: Facts, _: re.Match[str]) -> Cause:
    machine, message = facts.machine, "torch cannot load libcuda, the NVIDIA driver's library."
    if cause := _wrong_library(facts):
        return cause
    if machine.container:
        return Cause("container-no-compute", f"{message} The container lacks it.", remedies.pass_in_libcuda(machine))
    if machine.wsl:
        return Cause("nvidia-driver-missing", f"{message} Windows supplies it in /usr/lib/wsl/lib.", _RESTART_WSL)
    if remedies.is_nixos(machine):
        fix = "export LD_LIBRARY_PATH=/run/opengl-driver/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        return Cause("nvidia-driver-missing", f"{message} NixOS keeps it off the loader's path.", fix)
    return Cause("nvidia-driver-missing", message, remedies.nvidia_libraries(machine))


def _bad_state(facts: Facts, _: re.Match[str]) -> Cause:
    machine = facts.machine
    if machine.has_windows_drivers:
        fix = _RESTART_WSL if machine.wsl else "Restart Windows. If it persists, reinstall the NVIDIA driver."
        return Cause("nvidia-driver-unresponsive", "The NVIDIA driver is in a bad state.", fix)
    if machine.container:
        fix = f"Restart the container. If it persists, run on its host: {_RELOAD_UVM}"
        return Cause("nvidia-driver-unresponsive", "The driver cannot be started from this container.", fix)
    if machine.node("/dev/nvidiactl") and not machine.node("/dev/nvidia-uvm"):
        message = "CUDA needs /dev/nvidia-uvm, which is not there."
        return Cause("nvidia-driver-unresponsive", message, "sudo modprobe nvidia_uvm && sudo nvidia-smi")
    fix = f"Reboot, or: {_RELOAD_UVM}"
    return Cause("nvidia-driver-unresponsive", "The driver is in a bad state, as it can be after suspend.", fix)


def _no_device(facts: Facts, found: re.Match[str]) -> Cause:
    return _wrong_library(facts) or kept_from_gpu(facts) or _bad_state(facts, found)


def _fabric(facts: Facts, _: re.Match[str]) -> Cause:
    machine = facts.machine
    message = "NVSwitch's fabric manager is not running. It starts only if its version is exactly the driver's"
    message += f", {machine.nvidia.version}." if machine.nvidia.version else "."
    return Cause("nvidia-driver-unresponsive", message, remedies.fabric_manager(machine))


def _os_call(facts: Facts, _: re.Match[str]) -> Cause:
    message = "A sandbox or a security policy denies a system call that CUDA needs."
    if facts.machine.wsl:
        return Cause("gpu-restricted", f"{message} WSL 1 has no GPU at all.", "In Windows, see: wsl --list --verbose")
    if facts.machine.os == "windows":
        return Cause("gpu-restricted", message, "Run it outside the sandbox or service, or ask your administrator.")
    if facts.machine.container:
        return Cause(
            "gpu-restricted", message, "To confirm it, start the container with: --security-opt seccomp=unconfined"
        )
    return Cause(
        "gpu-restricted",
        message,
        "Run it outside the snap, service or sandbox. For the denial: sudo dmesg | grep -i denied",
    )


def _old_container_toolkit(facts: Facts, _: re.Match[str]) -> Cause | None:
    if not facts.machine.container:
        return None
    message = "The container toolkit is too old for this driver, and leaves out one of its libraries."
    return Cause("container-no-compute", message, "Update Docker Desktop, or the NVIDIA Container Toolkit on the host.")


def _no_memory_to_start(facts: Facts, _: re.Match[str]) -> Cause:
    if facts.machine.wsl:
        message = "CUDA cannot map memory through WSL, which happens with several GPUs."
        return Cause("resources-low", message, "Show it fewer: export CUDA_VISIBLE_DEVICES=0")
    message = "CUDA cannot reserve address space as it starts; the GPU's own memory is not the cause."
    if facts.machine.os == "windows":
        return Cause("resources-low", message, "Close other programs, or enlarge Windows' paging file.")
    return Cause(
        "resources-low", message, "Lift the limit on virtual memory, in the job's request or with: ulimit -v unlimited"
    )


def _not_supported(facts: Facts, _: re.Match[str]) -> Cause:
    for name, value in facts.machine.variables.items():
        if "expandable_segments" in value:
            message = "This virtual GPU refuses expandable memory segments."
            return Cause("allocator-setting", message, remedies.unset(facts.machine, name))
    message = "This GPU refuses a CUDA feature, as a virtual GPU without a compute profile or licence does."
    return Cause("gpu-restricted", message, "Ask its administrator for a Q or C profile. To see yours: nvidia-smi -q")


def _one_gpu_fails(facts: Facts, _: re.Match[str]) -> Cause:
    message = "One of the GPUs fails to start, and takes the others with it."
    return Cause("nvidia-driver-unresponsive", message, remedies.restart(facts.machine, _KERNEL_MESSAGES))


def _hardware_error(facts: Facts, _: re.Match[str]) -> Cause:
    return Cause("gpu-fault", "The GPU reports a hardware error.", remedies.restart(facts.machine, _KERNEL_MESSAGES))


def _no_licence(facts: Facts, _: re.Match[str]) -> Cause:
    search = "findstr /i" if facts.machine.os == "windows" else "grep -i"
    fix = f"Tell its administrator. See: nvidia-smi -q | {search} licen"
    return Cause("gpu-restricted", "This virtual GPU has no licence.", fix)


def _sharing_service(facts: Facts, _: re.Match[str]) -> Cause | None:
    if facts.machine.os == "windows":  # the service exists only for Linux
        return None
    message = "The GPU is shared through NVIDIA's MPS service, which is down, full, or another user's."
    return Cause("gpu-restricted", message, "Restart the service, or stop it: echo quit | sudo nvidia-cuda-mps-control")


ERRORS: tuple[KnownError, ...] = (
    (r"[Ee]rror \(?34\b|is a stub library", _stub),
    (r"[Ee]rror \(?80[34]\b|forward compatibility|unsupported display driver", _mismatch),
    (r"driver on your system is too old|insufficient for CUDA runtime", _too_old),
    (
        r"not supported in the installed CUDA driver|PTX was compiled with an unsupported toolchain",  # 36, 222
        _lacks_feature,
    ),
    (
        r"Found no NVIDIA driver|(libcuda|libnvidia-\w+)\.so[.\d]*: cannot open|PTX JIT compiler library not found",
        _no_library,
    ),
    (r"No CUDA GPUs are available|no CUDA-capable device", _no_device),  # 100
    (r"[Ee]rror \(?802\b|system not yet initialized", _fabric),
    (r"OS call failed", _os_call),  # 304
    (r"Error 500: named symbol not found", _old_container_toolkit),
    (r"cudaGetDeviceCount.*Error 2: out of memory", _no_memory_to_start),
    (r"Error 101: invalid device ordinal", _one_gpu_fails),
    (r"valid Grid license|NOT_LICENSED", _no_licence),  # 102
    (r"[Ee]rror \(?(80[5-9]|810)\b|MPS (client|server|control)", _sharing_service),
    (r"uncorrectable (ECC|NVLink)|or a hardware error", _hardware_error),  # 214, 220, 226
    (r"CUDA (driver )?error: operation not supported|Error 801:", _not_supported),
    (
        r"CUDA unknown error|CUDA error: (unknown|initialization) error|Error (3|999):"
        r"|CUDA driver initialization failed",
        _bad_state,
    ),
    (
        r"cuDNN version incompatib|SUBLIBRARY_(VERSION_MISMATCH|LOADING)",
        Cause(
            "library-shadowed",
            "A system cuDNN was loaded in place of the wheel's.",
            "Take CUDA's folders out of LD_LIBRARY_PATH, or remove the system cuDNN.",
        ),
    ),
)
