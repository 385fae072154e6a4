"""A Linux host apart from its GPUs: distribution, container, device nodes and vendor libraries."""

import re
from dataclasses import replace

from gpu_setup.machine.host import Host
from gpu_setup.model import DeviceNode, Machine

LIBRARIES = ("libcuda.so.1", "libze_loader.so.1", "libze_intel_gpu.so.1")
_SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_SCHEDULERS = {"sbatch": "Slurm", "qsub": "PBS or Grid Engine", "bsub": "LSF", "condor_submit": "HTCondor"}
_IN_JOB = {"SLURM_JOB_ID": "Slurm", "PBS_JOBID": "PBS", "LSB_JOBID": "LSF", "_CONDOR_JOB_AD": "HTCondor"}


def _container(host: Host) -> str | None:
    variables = host.variables
    if "DISTROBOX_ENTER_PATH" in variables or host.exists("/run/.toolboxenv"):
        return "distrobox"
    if host.exists("/run/.containerenv"):
        return "podman"
    if "APPTAINER_CONTAINER" in variables or "SINGULARITY_CONTAINER" in variables:
        return "apptainer"
    if "KUBERNETES_SERVICE_HOST" in variables:
        return "kubernetes"
    if host.exists("/.dockerenv") or re.search("docker|buildkit|kubepods", host.read("/proc/1/cgroup") or ""):
        return "docker"
    # A BuildKit step has none of those marks, only its overlay root.
    root = re.search(r"^\S+ / overlay (\S+)", host.read("/proc/self/mounts") or "", re.M)
    if root and re.search("docker|buildkit|containerd", root[1]):
        return "docker"
    return (host.read("/run/systemd/container") or "").strip().replace("wsl", "") or variables.get("container") or None


def _search_path(host: Host) -> dict[str, str]:
    """The loader's folders in its order, each with the variable or file that adds it."""
    listed = [(folder, "LD_LIBRARY_PATH") for folder in host.variables.get("LD_LIBRARY_PATH", "").split(":") if folder]
    names = [name for name in host.children("/etc/ld.so.conf.d") if name.endswith(".conf")]
    for file in (*(f"/etc/ld.so.conf.d/{name}" for name in names), "/etc/ld.so.conf"):
        listed += [(folder, file) for folder in re.findall(r"^/\S+", host.read(file) or "", re.M)]
    usual = ["/usr/lib/wsl/lib", f"/usr/lib/{host.arch}-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib"]
    listed += [(folder, "") for folder in (*usual, "/run/opengl-driver/lib")]
    origins: dict[str, str] = {}
    for folder, origin in listed:
        origins.setdefault(folder.rstrip("/"), "" if folder in usual else origin)
    return origins


def _with_libraries(host: Host, machine: Machine) -> Machine:
    search_path, paths, origins = _search_path(host), {}, {}
    for name in LIBRARIES:
        if folder := next((folder for folder in search_path if host.exists(f"{folder}/{name}")), None):
            paths[name] = f"{folder}/{name}"
            if search_path[folder]:
                origins[name] = search_path[folder]
    return replace(machine, libraries=paths, library_origins=origins)


def system(host: Host, machine: Machine) -> Machine:
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', host.read("/etc/os-release") or "", re.M))
    kernel = (host.read("/proc/sys/kernel/osrelease") or "").strip()
    tegra = re.search(r"R(\d+) \(release\), REVISION: (\d+)", host.read("/etc/nv_tegra_release") or "")
    secure_boot = host.read(_SECURE_BOOT)
    scheduler = next((name for tool, name in _SCHEDULERS.items() if host.which(tool)), None)
    job = next((name for variable, name in _IN_JOB.items() if variable in host.variables), None)
    return replace(
        _with_libraries(host, machine),
        distro=f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".strip() or None,
        os_version=release.get("VERSION_ID"),
        kernel=kernel or None,
        glibc=host.glibc(),
        container=_container(host),
        wsl="microsoft" in kernel.lower() or host.exists("/dev/dxg"),
        jetson=f"{tegra[1]}.{tegra[2]}" if tegra else None,
        scheduler=None if job else scheduler,
        job=job,
        shared_memory_mib=host.capacity_mib("/dev/shm"),
        secure_boot=secure_boot.endswith("\x01") if secure_boot else None,
    )


def nodes(host: Host) -> tuple[DeviceNode, ...]:
    names = [name for name in host.children("/dev") if re.fullmatch(r"kfd|dxg|nvidia(ctl|-uvm|\d+)", name)]
    names += [f"dri/{name}" for name in host.children("/dev/dri") if name.startswith("renderD")]
    user, groups = host.identity()
    found = []
    for path in (f"/dev/{name}" for name in names):
        if ownership := host.ownership(path):
            owner, gid, mode = ownership
            usable = host.can_use(path)
            by_mode = user in (0, owner) or gid in groups or mode & 0o006 == 0o006
            found.append(DeviceNode(path, usable, gid, *host.group(gid), gid in groups, usable and not by_mode))
    return tuple(found)
