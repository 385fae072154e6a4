"""A machine as probed. These fields are the machine-file format: add to them, never rename or remove."""

from dataclasses import dataclass, field
from typing import Literal

from gpu_setup.text import numbers

Vendor = Literal["nvidia", "amd", "intel", "apple", "other"]
SmiStatus = Literal["ok", "absent", "hangs", "mismatch", "no-driver", "no-devices", "no-library", "failed"]
EvidenceStatus = Literal["ok", "failed", "timeout", "unreadable"]
DriverSystem = Literal["linux", "windows"]
FIRST_WINDOWS_10_BUILD = 10240
_DISABLED = (22, 29)
"""The problem codes of a device that is disabled in Windows, and in the firmware."""
_GPU_LISTS = ("setupapi", "powershell", "lspci", "system_profiler")


@dataclass(frozen=True)
class Gpu:
    vendor: Vendor
    """Server and virtual display adapters are "other"."""
    name: str
    arch: str | None = None
    """Such as "8.9", "gfx1100" or "bmg"; None when nothing could tell."""
    pci_id: str | None = None
    slot: str | None = None
    memory_mib: int | None = None
    integrated: bool = False
    kernel_driver: str | None = None
    attached: bool = False
    """Whether the vendor's compute driver has taken the card."""
    render_node: str | None = None
    uuid: str | None = None
    mig_instances: int | None = None
    """None unless the card is in MIG mode."""
    problem_code: int | None = None
    """The code that Windows' Device Manager shows for a card that it has not started."""

    @property
    def is_disabled(self) -> bool:
        return self.problem_code in _DISABLED

    @property
    def label(self) -> str:
        if not self.arch or self.vendor not in ("nvidia", "amd") or self.arch in self.name:
            return self.name
        if self.vendor == "nvidia":
            return f"{self.name} (compute {self.arch})"
        return f"{self.name} ({self.arch})"


@dataclass(frozen=True)
class NvidiaDriver:
    version: str | None = None
    """The loaded kernel module's."""
    library_version: str | None = None
    cuda: str | None = None
    """The newest CUDA that the driver names; asked only of drivers newer than our table."""
    open_module: bool | None = None
    module_on_disk: bool = False
    smi: SmiStatus = "absent"
    """How nvidia-smi did."""


@dataclass(frozen=True)
class DeviceNode:
    path: str
    usable: bool
    gid: int | None = None
    group: str | None = None
    member: bool = False
    """Whether the account is in that group, whatever this login knows."""
    in_login: bool = False
    """Whether this process has that group."""
    acl_only: bool = False
    """Usable only by a grant that ends with the desktop session."""


@dataclass(frozen=True)
class Evidence:
    source: str
    status: EvidenceStatus
    detail: str = ""


@dataclass(frozen=True)
class Machine:
    os: str
    arch: str
    gpus: tuple[Gpu, ...]
    os_version: str | None = None
    distro: str | None = None
    """ID and ID_LIKE of os-release, such as "ubuntu debian"."""
    kernel: str | None = None
    glibc: str | None = None
    python_version: str | None = None
    nvidia: NvidiaDriver = NvidiaDriver()
    container: str | None = None
    wsl: bool = False
    jetson: str | None = None
    """The Jetson Linux release, such as "36.4"."""
    scheduler: str | None = None
    """The one of whose cluster this is a login node."""
    secure_boot: bool | None = None
    long_paths: bool | None = None
    vc_runtime: bool | None = None
    nodes: tuple[DeviceNode, ...] = ()
    libraries: dict[str, str] = field(default_factory=dict)
    """Where the loader finds the vendors' host libraries."""
    variables: dict[str, str] = field(default_factory=dict)
    evidence: tuple[Evidence, ...] = ()
    declared: bool = False
    """Described by the user instead of probed."""
    job: str | None = None
    """The scheduler, inside one of its jobs."""
    virtual: bool | None = None
    """Whether a Mac is a virtual machine."""
    library_origins: dict[str, str] = field(default_factory=dict)
    """The variable or file that leads the loader to each of `libraries`, unless it lies in a usual folder."""
    shared_memory_mib: int | None = None
    """The size of /dev/shm."""
    reported_torch: str | None = None
    """The build that a report from torch.utils.collect_env names."""

    def node(self, path: str | None) -> DeviceNode | None:
        return next((node for node in self.nodes if node.path == path), None)

    @property
    def has_windows_drivers(self) -> bool:
        """True under WSL too, where Windows drives the GPU."""
        return self.os == "windows" or self.wsl

    @property
    def predates_windows_10(self) -> bool:
        """The build decides, since older machine files call every Windows 10.0."""
        version = numbers(self.os_version or "")
        if self.os != "windows" or not version:
            return False
        return version[0] < 10 or (len(version) > 2 and version[2] < FIRST_WINDOWS_10_BUILD)

    @property
    def is_alpine(self) -> bool:
        """Whether it is Alpine or a relative, with musl in place of glibc."""
        return "alpine" in (self.distro or "").split() and not self.glibc

    @property
    def is_virtual_mac(self) -> bool:
        return self.os == "macos" and (bool(self.virtual) or any("Paravirtual" in gpu.name for gpu in self.gpus))

    @property
    def failed_gpu_lists(self) -> tuple[Evidence, ...]:
        """The sources that were to list the GPUs and did not, which makes "no GPU" a guess."""
        return tuple(item for item in self.evidence if item.source in _GPU_LISTS and item.status != "ok")

    def emulates(self, platform: str) -> bool:
        """Whether this is Windows on Arm, and the platform that of the x64 programs which it also runs."""
        return (self.platform, platform) == ("win_arm64", "win_amd64")

    @property
    def driver_system(self) -> DriverSystem:
        return "windows" if self.has_windows_drivers else "linux"

    @property
    def platform(self) -> str:
        return platform_name(self.os, self.arch)


def system_names(sys_platform: str, processor: str) -> tuple[str, str]:
    """Our names for what Python calls the OS and the processor."""
    os = {"win32": "windows", "darwin": "macos"}.get(sys_platform, sys_platform)
    return os, {"amd64": "x86_64", "arm64": "aarch64"}.get(processor.lower(), processor.lower())


def platform_name(os: str, arch: str) -> str:
    """The catalog's name for an OS and processor, such as "linux_x86_64" or "win_amd64"."""
    if os == "windows":
        return "win_" + {"x86_64": "amd64", "aarch64": "arm64"}.get(arch, arch)
    if (os, arch) == ("macos", "aarch64"):
        return "macos_arm64"
    return f"{os}_{arch}"


PLATFORMS = {
    platform_name(os, arch): (os, arch) for os in ("linux", "windows", "macos") for arch in ("x86_64", "aarch64")
}
