"""The errors with which CUDA fails to start."""

import re

from gpu_setup import text
from gpu_setup.doctor import access, libcuda
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.gpu import kept_from_gpu
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies

_KERNEL_MESSAGES = "-E 'NVRM|Xid'"
_IN_WSL = "/usr/lib/wsl/lib"
_RELOAD_UVM = "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm"
_RESTART_WSL = "Update the NVIDIA driver in Windows, then run there: wsl --update; wsl --shutdown"


def _wrong_library(facts: Facts, *, versions_clash: bool = False) -> Cause | None:
    """A newer library than the driver may well work, so it is blamed only when CUDA says that they clash."""
    found = libcuda.in_use(facts)
    if found and (found.cannot_work or (versions_clash and (found.is_compat or found.differs_by_choice))):
        return Cause("libcuda-shadowed", found.problem, found.fix)
    return None


def _no_card(facts: Facts) -> Cause | None:
    """For a program that insists on CUDA. A container or a login node may only not see the card."""
    machine, gpus = facts.machine, facts.selection.gpus
    if (
        any(gpu.vendor == "nvidia" for gpu in machine.gpus)
        or facts.selection.backend == "rocm"
        or not facts.is_of_program
    ):
        return None
    if not gpus and (machine.container or machine.wsl or machine.scheduler or machine.failed_gpu_lists):
        return None
    device = facts.selection.backend if gpus else "cpu"
    fix = f'Have it use the device "{device}", in its options or in place of "cuda" and .cuda(), and in map_location.'
    return Cause("program-fault", "The program asks for CUDA, and this machine has no NVIDIA GPU.", fix)


def not_available(facts: Facts, found: re.Match[str]) -> Cause | None:
    if cause := _no_card(facts):
        return cause
    if "deserialize" in found[0]:  # torch is then for CUDA or not, and only the probes can tell which
        return None
    message = "The program asks for the GPU, and this torch is a build for the CPU alone."
    if facts.selection.gpus:
        return Cause("wrong-build", message, command("install"), fixable=True)
    return Cause(
        "wrong-build", message, "No GPU is seen here. Run it on the CPU, or name yours in an install, with --gpu."
    )


def unversioned_library(facts: Facts, found: re.Match[str]) -> Cause:
    """The driver's own name is libcuda.so.1. cuDNN 8 and Triton ask for libcuda.so, which is only a link to it."""
    machine = facts.machine
    path = machine.libraries.get("libcuda.so.1", f"{_IN_WSL}/libcuda.so.1" if machine.wsl else "")
    if not path:
        return no_library(facts, found)
    message = "A library asks for libcuda.so, and only libcuda.so.1, the driver's own name, is found."
    if machine.wsl:
        name = "LIBRARY_PATH" if "-lcuda" in found[0] else "LD_LIBRARY_PATH"
        fix = f"WSL has both, off the loader's path: export {name}={_IN_WSL}${{{name}:+:${name}}}"
    else:
        fix = ("" if machine.container else "sudo ") + text.command(
            ["ln", "-s", "libcuda.so.1", path.removesuffix(".1")]
        )
    return Cause("system-library-missing", message, fix)


def old_cufft(facts: Facts, _: re.Match[str]) -> Cause | None:
    build = facts.build
    if (
        build is None
        or build.toolkit >= (11, 8)
        or not any(gpu.arch in ("8.9", "9.0") for gpu in facts.chosen("nvidia"))
    ):
        return None
    message = f"The cuFFT of torch {build.name} does not work on this GPU. That of CUDA 11.8 does."
    return Cause("wrong-build", message, command("install", "--backend", "cu118"))


def stub(facts: Facts, _: re.Match[str]) -> Cause:
    fix = "Take the toolkit's stubs folder off the loader's path. To find it: ldconfig -p | grep libcuda"
    message = "torch loaded the CUDA toolkit's stub of libcuda, which is only for linking, and not the driver's."
    return _wrong_library(facts) or Cause("libcuda-shadowed", message, fix)


def mismatch(facts: Facts, _: re.Match[str]) -> Cause:
    message = "The driver's libraries and its kernel module are of different versions."
    if facts.machine.container:
        fix = "Remove NVIDIA's driver packages from the image, which must take the host's. Then restart the container."
    else:
        fix = f"If the driver was upgraded since the last start: {remedies.reboot(facts.machine)}"
    return _wrong_library(facts, versions_clash=True) or Cause("nvidia-driver-mismatch", message, fix)


def too_old(facts: Facts, _: re.Match[str]) -> Cause:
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


def lacks_feature(facts: Facts, _: re.Match[str]) -> Cause:
    message = f"{facts.subject} uses something that the driver is too old for."
    return Cause("nvidia-driver-old", message, remedies.newer_nvidia_driver(facts.machine))


def no_library(facts: Facts, _: re.Match[str]) -> Cause:
    machine, message = facts.machine, "torch cannot load libcuda, the NVIDIA driver's library."
    if cause := _no_card(facts) or _wrong_library(facts):
        return cause
    if machine.container:
        return Cause("container-no-compute", f"{message} The container lacks it.", remedies.pass_in_libcuda(machine))
    if machine.wsl:
        return Cause("nvidia-driver-missing", f"{message} Windows supplies it in /usr/lib/wsl/lib.", _RESTART_WSL)
    if remedies.is_nixos(machine):
        fix = "export LD_LIBRARY_PATH=/run/opengl-driver/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        return Cause("nvidia-driver-missing", f"{message} NixOS keeps it off the loader's path.", fix)
    return Cause("nvidia-driver-missing", message, remedies.nvidia_libraries(machine))


def bad_state(facts: Facts, _: re.Match[str]) -> Cause:
    machine = facts.machine
    if machine.has_windows_drivers:
        fix = _RESTART_WSL if machine.wsl else "Restart Windows. If it persists, reinstall the NVIDIA driver."
        return Cause("nvidia-driver-unresponsive", "The NVIDIA driver is in a bad state.", fix)
    if access.lacks_uvm(machine):
        return Cause("container-no-compute", access.NO_UVM, remedies.pass_in_uvm())
    if machine.container:
        fix = f"Restart the container. If it persists, run on its host: {_RELOAD_UVM}"
        return Cause("nvidia-driver-unresponsive", "The driver cannot be started from this container.", fix)
    if machine.node("/dev/nvidiactl") and not machine.node("/dev/nvidia-uvm"):
        message = "CUDA needs /dev/nvidia-uvm, which is not there."
        return Cause("nvidia-driver-unresponsive", message, "sudo modprobe nvidia_uvm && sudo nvidia-smi")
    fix = f"Reboot, or: {_RELOAD_UVM}"
    return Cause("nvidia-driver-unresponsive", "The driver is in a bad state, as it can be after suspend.", fix)


def no_device(facts: Facts, found: re.Match[str]) -> Cause:
    return _wrong_library(facts) or kept_from_gpu(facts) or _no_card(facts) or bad_state(facts, found)


def fabric(facts: Facts, _: re.Match[str]) -> Cause:
    machine = facts.machine
    message = "NVSwitch's fabric manager is not running. It starts only if its version is exactly the driver's"
    message += f", {machine.nvidia.version}." if machine.nvidia.version else "."
    return Cause("nvidia-driver-unresponsive", message, remedies.fabric_manager(machine))


def os_call(facts: Facts, _: re.Match[str]) -> Cause:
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


def old_container_toolkit(facts: Facts, _: re.Match[str]) -> Cause | None:
    if not facts.machine.container:
        return None
    message = "The container toolkit is too old for this driver, and leaves out one of its libraries."
    return Cause("container-no-compute", message, "Update Docker Desktop, or the NVIDIA Container Toolkit on the host.")


def no_memory_to_start(facts: Facts, _: re.Match[str]) -> Cause:
    if facts.machine.wsl:
        message = "CUDA cannot map memory through WSL, which happens with several GPUs."
        return Cause("resources-low", message, "Show it fewer: export CUDA_VISIBLE_DEVICES=0")
    message = "CUDA cannot reserve address space as it starts; the GPU's own memory is not the cause."
    if facts.machine.os == "windows":
        return Cause("resources-low", message, "Close other programs, or enlarge Windows' paging file.")
    return Cause(
        "resources-low", message, "Lift the limit on virtual memory, in the job's request or with: ulimit -v unlimited"
    )


def not_supported(facts: Facts, _: re.Match[str]) -> Cause:
    for name, value in facts.machine.variables.items():
        if "expandable_segments" in value:
            message = "This virtual GPU refuses expandable memory segments."
            return Cause("allocator-setting", message, remedies.unset(facts.machine, name))
    if facts.is_of_program:
        message = "This GPU refuses a CUDA feature. Virtual and old GPUs refuse the newer memory allocators."
        fix = "Look in the program for expandable_segments or cudaMallocAsync, and turn that off."
        return Cause("gpu-restricted", message, fix)
    message = "This GPU refuses a CUDA feature, as a virtual GPU without a compute profile or licence does."
    return Cause("gpu-restricted", message, "Ask its administrator for a Q or C profile. To see yours: nvidia-smi -q")


def one_gpu_fails(facts: Facts, _: re.Match[str]) -> Cause:
    message = "One of the GPUs fails to start, and takes the others with it."
    return Cause("nvidia-driver-unresponsive", message, remedies.restart(facts.machine, _KERNEL_MESSAGES))


def hardware_error(facts: Facts, _: re.Match[str]) -> Cause:
    return Cause("gpu-fault", "The GPU reports a hardware error.", remedies.restart(facts.machine, _KERNEL_MESSAGES))


def no_licence(facts: Facts, _: re.Match[str]) -> Cause:
    search = "findstr /i" if facts.machine.os == "windows" else "grep -i"
    fix = f"Tell its administrator. See: nvidia-smi -q | {search} licen"
    return Cause("gpu-restricted", "This virtual GPU has no licence.", fix)


def sharing_service(facts: Facts, _: re.Match[str]) -> Cause | None:
    if facts.machine.os == "windows":  # the service exists only for Linux
        return None
    message = "The GPU is shared through NVIDIA's MPS service, which is down, full, or another user's."
    return Cause("gpu-restricted", message, "Restart the service, or stop it: echo quit | sudo nvidia-cuda-mps-control")
