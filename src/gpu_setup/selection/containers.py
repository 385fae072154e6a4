"""The flags that pass a vendor's GPUs into a container."""

from typing import Literal

from gpu_setup.model import Backend, Machine


def flags(backend: Backend, runtime: Literal["docker", "podman"], machine: Machine) -> list[str]:
    """Podman's are for running it rootless."""
    if backend == "cuda":
        return ["--device", "nvidia.com/gpu=all"] if runtime == "podman" else ["--gpus", "all"]
    if backend not in ("rocm", "xpu"):
        return []
    if machine.wsl:
        # ROCm opens libdxcore.so by its bare name, and an image's loader does not search /usr/lib/wsl/lib.
        dxcore = ["-v", "/usr/lib/wsl/lib/libdxcore.so:/usr/lib/libdxcore.so:ro"] if backend == "rocm" else []
        return ["--device", "/dev/dxg", "-v", "/usr/lib/wsl:/usr/lib/wsl:ro", *dxcore]
    devices = ["--device", "/dev/dri"]
    if backend == "rocm":
        devices = ["--device", "/dev/kfd", *devices]
    if runtime == "podman":
        return [*devices, "--group-add", "keep-groups"]
    # By number: the image may lack the group's name, or give it another number.
    gids = sorted({node.gid for node in machine.nodes if node.gid and "nvidia" not in node.path})
    return devices + [word for gid in gids for word in ("--group-add", str(gid))]
