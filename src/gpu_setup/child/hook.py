"""Written by gpu-setup: default variables for this environment's GPU, applied as Python starts.

Your own values win, and nothing is set while the GPU is absent. `pip uninstall gpu-setup-env` removes this.
"""

from __future__ import annotations

import os

AMD_TARGETS: list[int] = []
AMD_OVERRIDE = ""
NVIDIA_SLOTS: list[str] = []
NVIDIA_VISIBLE = ""


def _default(name: str, value: str, *rivals: str) -> None:
    if not any(other in os.environ for other in (name, *rivals)):
        os.environ[name] = value
        os.environ["GPU_SETUP_DEFAULTED"] = ",".join(filter(None, (os.environ.get("GPU_SETUP_DEFAULTED"), name)))


def _amd_gpus(root: str) -> list[int]:
    """The target of each GPU that the ROCm runtime will count, in its order."""
    nodes, found = root + "/sys/class/kfd/kfd/topology/nodes", []
    for node in sorted(os.listdir(nodes), key=int) if os.path.isdir(nodes) else ():
        try:
            with open(f"{nodes}/{node}/properties") as file:
                values = dict(line.split() for line in file)
        except (OSError, ValueError):
            continue
        if values.get("simd_count", "0") != "0" and os.path.exists(
            f"{root}/dev/dri/renderD{values.get('drm_render_minor')}"
        ):
            found.append(int(values.get("gfx_target_version", 0)))
    return found


def _show_only(gpus: list[str]) -> None:
    """Ray refuses ROCr's variable unless HIP's is set too. That one counts among the GPUs which ROCr leaves."""
    all_of_them = ",".join(map(str, range(len(gpus))))
    _default("ROCR_VISIBLE_DEVICES", ",".join(gpus), "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    defaulted = os.environ.get("GPU_SETUP_DEFAULTED", "").split(",")
    if "ROCR_VISIBLE_DEVICES" in defaulted:
        _default("HIP_VISIBLE_DEVICES", all_of_them)
    # HIP's variable beats CUDA's, with which a launcher may have picked a GPU for this process.
    if "HIP_VISIBLE_DEVICES" in defaulted and os.environ.get("HIP_VISIBLE_DEVICES") == all_of_them:
        os.environ["HIP_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", all_of_them)


def apply(root: str = "") -> None:
    gpus = _amd_gpus(root) if AMD_TARGETS else []
    ours = [str(index) for index, target in enumerate(gpus) if target in AMD_TARGETS]
    if ours and AMD_OVERRIDE:
        _default("HSA_OVERRIDE_GFX_VERSION", AMD_OVERRIDE)
    if ours and len(ours) < len(gpus):
        _show_only(ours)
    if NVIDIA_SLOTS and all(os.path.exists(f"{root}/proc/driver/nvidia/gpus/{slot}") for slot in NVIDIA_SLOTS):
        _default("CUDA_VISIBLE_DEVICES", NVIDIA_VISIBLE)
