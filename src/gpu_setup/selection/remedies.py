"""Commands that cure a fault, for the user's own distribution or OS."""

import shlex

from gpu_setup import text
from gpu_setup.model import Backend, Machine, Python
from gpu_setup.selection import containers
from gpu_setup.selection.drivers import LAST_BEFORE_WINDOWS_10

_FAMILIES = ("ubuntu", "debian", "rhel", "fedora", "arch", "suse")
_INSTALL = {
    "ubuntu": "sudo apt install",
    "debian": "sudo apt install",
    "fedora": "sudo dnf install",
    "rhel": "sudo dnf install",
    "arch": "sudo pacman -S",
    "suse": "sudo zypper install",
}
_PACKAGES = {
    "compiler": {
        "ubuntu": "build-essential",
        "debian": "build-essential",
        "fedora": "gcc gcc-c++",
        "rhel": "gcc gcc-c++",
        "arch": "gcc",
        "suse": "gcc gcc-c++",
    },
    "older-compiler": {
        "ubuntu": "g++-{gcc}",
        "debian": "g++-{gcc}",
        "fedora": "gcc{gcc}-c++",
        "suse": "gcc{gcc}-c++",
    },
    "python-headers": {
        "ubuntu": "python{python}-dev",
        "debian": "python{python}-dev",
        "fedora": "python{python}-devel",
        "rhel": "python{python}-devel",
    },
    "libpython": {"ubuntu": "libpython{python}", "debian": "libpython{python}"},
    "ffmpeg": {"ubuntu": "ffmpeg", "debian": "ffmpeg", "fedora": "ffmpeg-free", "arch": "ffmpeg"},
    "xpu": {
        "ubuntu": "libze1 libze-intel-gpu1 intel-opencl-icd",
        "debian": "libze1 libze-intel-gpu1 intel-opencl-icd",
        "fedora": "oneapi-level-zero intel-level-zero intel-opencl",
        "arch": "level-zero-loader intel-compute-runtime",
        "suse": "level-zero libze_intel_gpu1 intel-opencl",
    },
    "opencl-amd": {
        "ubuntu": "mesa-opencl-icd",
        "debian": "mesa-opencl-icd",
        "fedora": "mesa-libOpenCL",
        "arch": "opencl-mesa",
        "suse": "Mesa-libRusticlOpenCL",
    },
    "opencl-intel": {
        "ubuntu": "intel-opencl-icd",
        "debian": "intel-opencl-icd",
        "fedora": "intel-opencl",
        "arch": "intel-compute-runtime",
        "suse": "intel-opencl",
    },
    "opencl-nvidia": {"debian": "nvidia-opencl-icd", "fedora": "xorg-x11-drv-nvidia-cuda", "arch": "opencl-nvidia"},
    "opencl-cpu": {
        "ubuntu": "pocl-opencl-icd",
        "debian": "pocl-opencl-icd",
        "fedora": "pocl",
        "arch": "pocl",
        "suse": "pocl",
    },
}
_LIBRARIES = {
    "libstdc++": {"debian": "libstdc++6", "fedora": "libstdc++", "arch": "gcc-libs", "suse": "libstdc++6"},
    "libatomic": {
        "debian": "libatomic1 libquadmath0",
        "fedora": "libatomic libquadmath",
        "arch": "gcc-libs",
        "suse": "libatomic1 libquadmath0",
    },
    "libquadmath": {"debian": "libquadmath0", "fedora": "libquadmath", "arch": "gcc-libs", "suse": "libquadmath0"},
    "libgomp": {"debian": "libgomp1", "fedora": "libgomp", "arch": "gcc-libs", "suse": "libgomp1"},
    "libnuma": {"debian": "libnuma1", "fedora": "numactl-libs", "arch": "numactl", "suse": "libnuma1"},
    "libGL": {"debian": "libgl1", "fedora": "mesa-libGL", "arch": "libglvnd", "suse": "Mesa-libGL1"},
    "libglib-2.0": {"debian": "libglib2.0-0", "fedora": "glib2", "arch": "glib2", "suse": "libglib-2_0-0"},
    "libgthread-2.0": {"debian": "libglib2.0-0", "fedora": "glib2", "arch": "glib2", "suse": "libgthread-2_0-0"},
    "libsndfile": {"debian": "libsndfile1", "fedora": "libsndfile", "arch": "libsndfile", "suse": "libsndfile1"},
    "libportaudio": {"debian": "libportaudio2", "fedora": "portaudio", "arch": "portaudio", "suse": "libportaudio2"},
    "libz": {"debian": "zlib1g", "fedora": "zlib", "arch": "zlib", "suse": "libz1"},
    "libzstd": {"debian": "libzstd1", "fedora": "libzstd", "arch": "zstd", "suse": "libzstd1"},
    "libopenblas": {"debian": "libopenblas0", "fedora": "openblas", "arch": "openblas"},
}
"""Ubuntu's are Debian's, and RHEL's Fedora's."""
_NIX_PACKAGES = {"libz": "zlib", "libzstd": "zstd.out", "libnuma": "numactl"}
_NOT_PACKAGED = {
    "debian 12": ("xpu",),
    "debian 13": ("xpu", "opencl-intel"),
    "ubuntu 20.04": ("xpu",),
    "ubuntu 22.04": ("xpu",),
}
_INTELS_RELEASES = "https://github.com/intel/compute-runtime/releases"
_NVIDIA = {
    "ubuntu": ("", "sudo ubuntu-drivers install"),
    "fedora": (" from RPM Fusion", "sudo dnf install akmod-nvidia xorg-x11-drv-nvidia-cuda"),
    "rhel": (" from NVIDIA's CUDA repository", "sudo dnf install nvidia-open"),
    "arch": ("", "sudo pacman -S nvidia-open nvidia-utils"),
    "suse": (" from NVIDIA's repository", "sudo zypper install-new-recommends"),
}
"""Where the driver comes from, and the command."""
_DEBIANS_DRIVER = {"debian 12": "535", "debian 13": "550"}
_KEYRING = "https://developer.download.nvidia.com/compute/cuda/repos/{}/{}/cuda-keyring_1.1-1_all.deb"
_MODULE_KEYS = {
    "ubuntu": "/var/lib/shim-signed/mok/MOK.der",
    "fedora": "/etc/pki/akmods/certs/public_key.der",
}
_GPU_REQUESTS = {
    "Slurm": "srun --gres=gpu:1 --pty bash",
    "PBS": "qsub -I -l select=1:ngpus=1",
    "LSF": "bsub -Is -gpu num=1 bash",
    "HTCondor": "condor_submit -interactive request_gpus=1",
}


def family(machine: Machine) -> str | None:
    return next((name for name in _FAMILIES if name in (machine.distro or "")), None)


def release(machine: Machine) -> str:
    """Such as "debian 12"."""
    return f"{(machine.distro or '').partition(' ')[0]} {machine.os_version}"


def is_nixos(machine: Machine) -> bool:
    return "nixos" in (machine.distro or "")


def install(machine: Machine, what: str, otherwise: str) -> str:
    distribution = family(machine) or ""
    names = None if what in _NOT_PACKAGED.get(release(machine), ()) else _PACKAGES.get(what, {}).get(distribution)
    return f"{_INSTALL[distribution]} {names}" if names else f"Install {otherwise}."


def compiler(machine: Machine) -> str:
    """For C and C++."""
    if machine.os == "windows":
        workload = "--passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"
        return f'winget install Microsoft.VisualStudio.2022.BuildTools --override "{workload}"'
    return "xcode-select --install" if machine.os == "macos" else install(machine, "compiler", "a C and C++ compiler")


def older_compiler(machine: Machine, gcc: str) -> str:
    """It goes beside the system's own, and is then found by its name."""
    if machine.os == "windows":
        return f"{compiler(machine)}\nThen, in that release's Native Tools prompt: set DISTUTILS_USE_SDK=1"
    return install(machine, "older-compiler", "GCC {gcc}, with its C++ compiler on PATH as g++-{gcc}").format(gcc=gcc)


def python_headers(machine: Machine, python: Python) -> str:
    if machine.os == "windows":  # only an embedded Python comes without them
        return f"Copy the folders include and libs from a full Python {python.minor} next to this python.exe."
    return install(machine, "python-headers", "your Python's development package").format(python=python.minor)


def shared_python(machine: Machine, python: Python) -> str:
    """Debian's and Ubuntu's `python` holds the interpreter itself, and the library is a package of its own."""
    otherwise = "a Python that comes with its shared library, libpython, and make the environment with that"
    return install(machine, "libpython", otherwise).format(python=python.minor)


def newer_ptxas() -> str:
    return "Take a newer torch, or set TRITON_PTXAS_PATH to the ptxas of a CUDA Toolkit that knows this GPU."


def library(machine: Machine, filename: str) -> str:
    distribution = family(machine) or ""
    like = {"ubuntu": "debian", "rhel": "fedora"}.get(distribution, distribution)
    if names := _LIBRARIES.get(filename.partition(".so")[0], {}).get(like):
        return f"{_INSTALL[distribution]} {names}"
    if like == "fedora":
        return f"sudo dnf install '{filename}()(64bit)'"
    return f"Install the package that has {filename}, or add its folder to LD_LIBRARY_PATH."


def nix_library(filename: str) -> str:
    stem = filename.partition(".so")[0]
    if stem not in _NIX_PACKAGES and _LIBRARIES.get(stem, {}).get("arch") != "gcc-libs":
        return f"Add the package that has {filename} to LD_LIBRARY_PATH in your shell.nix."
    folder = f"$(nix-build '<nixpkgs>' --no-out-link -A {_NIX_PACKAGES.get(stem, 'stdenv.cc.cc.lib')})/lib"
    return f"export LD_LIBRARY_PATH={folder}:/run/opengl-driver/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"


def restart(machine: Machine, log_pattern: str = "NVRM") -> str:
    """For an NVIDIA driver that has stopped working."""
    if machine.has_windows_drivers:
        return (
            "Restart Windows. If it persists, look for the reason in Device Manager, and reinstall the NVIDIA driver."
        )
    return f"Reboot. If it persists, look for the reason with: sudo dmesg | grep {log_pattern}"


def reboot(machine: Machine) -> str:
    return "Restart-Computer" if machine.os == "windows" else "sudo reboot"


def newer_nvidia_driver(machine: Machine) -> str:
    if machine.predates_windows_10:
        return f"NVIDIA's drivers for this Windows end at {LAST_BEFORE_WINDOWS_10}; a later one needs Windows 10."
    return "Update the NVIDIA driver."


def amd_driver_for_windows(machine: Machine) -> str:
    if machine.predates_windows_10:
        return "Upgrade Windows: AMD's current driver needs Windows 10 or later."
    return "In Windows, install AMD's current Adrenalin driver."


def vc_runtime(python: Python) -> str:
    return f"winget install Microsoft.VCRedist.2015+.{'arm64' if python.platform == 'win_arm64' else 'x64'}"


def rusticl(machine: Machine) -> str:
    command = install(machine, "opencl-amd", "Mesa's Rusticl")
    return f"{command}{' Then:' if command.endswith('.') else ';'} export RUSTICL_ENABLE=radeonsi"


def intel_runtime(machine: Machine) -> str:
    return install(machine, "xpu", f"Intel's compute runtime ({_INTELS_RELEASES}) and the Level Zero loader, libze1")


def newer_intel_runtime(machine: Machine) -> str:
    if machine.predates_windows_10:
        return "Upgrade Windows: Intel's current driver needs Windows 10 or later."
    if machine.os == "windows":
        return "Install Intel's current graphics driver."
    return f"Install a current compute runtime, from {_INTELS_RELEASES}"


def _on_debian(machine: Machine, oldest: str, newest: str | None) -> tuple[str, str] | None:
    """Its own driver is often too old. NVIDIA's repository for Debian 13 has none for cards before Turing."""
    own, headers = _DEBIANS_DRIVER.get(release(machine)), "linux-headers-$(uname -r)"
    if own is None:
        return None
    if text.numbers(oldest)[:1] <= text.numbers(own) <= text.numbers(newest or own):
        return " from non-free", f"sudo apt install {headers} nvidia-driver"
    if newest and release(machine) != "debian 12":
        return None
    keyring = _KEYRING.format(release(machine).replace(" ", ""), "sbsa" if machine.arch == "aarch64" else machine.arch)
    steps = [f"wget -O /tmp/cuda-keyring.deb {keyring}", "sudo dpkg -i /tmp/cuda-keyring.deb", "sudo apt update"]
    steps.append(f"sudo apt install {headers} {f'cuda-drivers-{newest}' if newest else 'nvidia-open'}")
    return f" from NVIDIA's repository, since Debian's is {own}", " && ".join(steps)


def _driver_command(machine: Machine, oldest: str, newest: str | None) -> tuple[str, str] | None:
    distribution = family(machine) or ""
    if distribution == "debian":
        return _on_debian(machine, oldest, newest)
    if newest:  # the default packages have dropped this card
        return ("", f"sudo apt install nvidia-driver-{newest}") if distribution == "ubuntu" else None
    return _NVIDIA.get(distribution)


def nvidia_driver(machine: Machine, oldest: str, newest: str | None) -> str:
    which = f"driver {oldest} or later"
    if newest:
        which += f" (at most {newest}, the last for this {'Windows' if newest == LAST_BEFORE_WINDOWS_10 else 'card'})"
    if machine.has_windows_drivers:
        fix = f"In Windows, install NVIDIA {which}, from nvidia.com/drivers"
        return f"{fix}, then run: wsl --shutdown" if machine.wsl else fix
    if machine.declared and not machine.evidence:  # named with --gpu, so its distribution is not known
        return f"On that machine, install NVIDIA {which}, and reboot."
    if machine.container:
        return f"On the container's host, install NVIDIA {which}."
    if found := _driver_command(machine, oldest, newest):
        return f"Install NVIDIA {which}{found[0]}, and reboot: {found[1]}"
    return f"Install NVIDIA {which}, and reboot."


def _branch(machine: Machine) -> str:
    return (machine.nvidia.version or "").partition(".")[0]


def nvidia_libraries(machine: Machine) -> str:
    if machine.os == "windows":
        return "Install the NVIDIA driver again, from nvidia.com/drivers"
    packages = {"debian": "libcuda1", "fedora": "xorg-x11-drv-nvidia-cuda-libs", "arch": "nvidia-utils"}
    if _branch(machine):
        packages["ubuntu"] = f"libnvidia-compute-{_branch(machine)}"
    distribution = family(machine) or ""
    if distribution in packages:
        return f"{_INSTALL[distribution]} {packages[distribution]}"
    return "Install the NVIDIA driver's compute libraries."


def fabric_manager(machine: Machine) -> str:
    if machine.container or machine.job or machine.os == "windows":
        return "Ask the machine's administrator to install that version of nvidia-fabricmanager, and to start it."
    start = "sudo systemctl enable --now nvidia-fabricmanager"
    return f"Install that version of nvidia-fabricmanager from where the driver came, then: {start}"


def enrol_key(machine: Machine) -> str:
    return f"sudo mokutil --import {_MODULE_KEYS.get(family(machine) or '', '/var/lib/dkms/mok.pub')}"


def pass_in(backend: Backend, machine: Machine) -> str:
    docker = " ".join(containers.flags(backend, "docker", machine))
    podman = " ".join(containers.flags(backend, "podman", machine))
    distrobox = "--nvidia" if backend == "cuda" else '--additional-flags "--group-add keep-groups"'
    ways = {
        "docker": f"docker run {docker}",
        "podman": f"podman run {podman}",
        "distrobox": f"distrobox create {distrobox}",
        "apptainer": f"apptainer run {'--nv' if backend == 'cuda' else '--rocm'}",
        "kubernetes": "a GPU in the pod's resources.limits",
    }
    own = ways.get(machine.container or "", ways["docker"])
    others = "; ".join(ways[name] for name in ("docker", "podman", "distrobox") if ways[name] != own)
    fix = f"Start it with: {own} (elsewhere: {others})."
    if backend == "cuda":
        fix += " The host needs the NVIDIA Container Toolkit."
    return fix


def pass_in_libcuda(machine: Machine) -> str:
    if machine.container in ("apptainer", "distrobox", "podman"):
        return pass_in("cuda", machine)
    if machine.container == "kubernetes":
        return "Give the pod a GPU in resources.limits, and NVIDIA_DRIVER_CAPABILITIES=compute,utility in its env."
    return "Start it with: docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility"


def pass_in_uvm() -> str:
    return (
        "Have the host make it: sudo nvidia-modprobe -u -c=0\n"
        "Then start the container again, with --gpus all, or with --device /dev/nvidia-uvm beside the other devices."
    )


def more_shared_memory(machine: Machine) -> str:
    if machine.container == "kubernetes":
        way = "Mount an emptyDir with `medium: Memory` at /dev/shm in the pod."
    elif machine.container:
        way = "Start the container with --shm-size=8g or --ipc=host. In a compose file, that is shm_size."
    else:
        way = "In a container, start it with --shm-size=8g. Elsewhere, see what fills it: df -h /dev/shm"
    return f"{way}\nUntil then, give the DataLoader num_workers=0."


def no_peer_to_peer() -> str:
    return (
        "Go through the host's memory instead: export NCCL_P2P_DISABLE=1\n"
        "For full speed, turn off ACS or the IOMMU in the firmware's settings, or boot with iommu=pt."
    )


def ask_for_gpu(machine: Machine) -> str:
    return (
        f"Start a job that asks the scheduler for one, such as: {_GPU_REQUESTS.get(machine.job or '', 'with --gpus')}"
    )


def set_variable(machine: Machine, name: str, value: str | None) -> str:
    """None unsets it."""
    if machine.os == "windows":
        quoted = "'{}'".format((value or "").replace("'", "''"))
        command = f"Remove-Item Env:{name}" if value is None else f"$env:{name} = {quoted}"
        return f"Change it under Settings > Environment Variables, and here: {command}"
    command = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
    return f"{command}\nTo find where it is set: grep -s {name} ~/.bashrc ~/.profile ~/.zshrc /etc/environment"


def unset(machine: Machine, name: str) -> str:
    return set_variable(machine, name, None)
