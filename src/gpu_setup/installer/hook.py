"""The variables that a GPU needs, as a small generated package, so that uninstall and rollback cover them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from gpu_setup import child
from gpu_setup.environment.packages import record_hash
from gpu_setup.hardware import amd
from gpu_setup.model import Machine
from gpu_setup.resolver.fit import Fit
from gpu_setup.resolver.select import Selection

PROJECT = "gpu-setup-env"
MODULE = "_gpu_setup_env"


@dataclass(frozen=True)
class Hook:
    source: str = ""
    """Empty when nothing is needed."""
    variables: dict[str, str] = field(default_factory=dict)
    """What it sets, for people to read."""


def wanted(fit: Fit, selection: Selection, machine: Machine) -> Hook:
    if machine.os != "linux" or machine.wsl or not selection.gpus:
        return Hook()
    vendor = selection.gpus[0].vendor
    in_the_way = [
        a.gpu for a in selection.aside if a.gpu.vendor == vendor and a.kind not in ("unseen", "passed-through")
    ]
    values: dict[str, object] = {}
    variables = {}
    if vendor == "amd" and (fit.override or in_the_way):
        targets = sorted({gpu.arch for gpu in selection.gpus if gpu.arch})
        values = {"AMD_TARGETS": [amd.to_kfd(target) for target in targets], "AMD_OVERRIDE": fit.override or ""}
        variables = {amd.OVERRIDE: fit.override} if fit.override else {}
        if in_the_way:
            own = [gpu for gpu in machine.gpus if gpu.vendor == "amd"]
            variables["ROCR_VISIBLE_DEVICES"] = ",".join(str(at) for at, gpu in enumerate(own) if gpu in selection.gpus)
    # One visible card that is too old for cuDNN breaks convolutions on all of them.
    elif (
        vendor == "nvidia"
        and any(gpu.attached for gpu in in_the_way)
        and all(g.uuid and g.slot for g in selection.gpus)
    ):
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid or "" for gpu in selection.gpus)}
        slots = [gpu.slot for gpu in (*selection.gpus, *in_the_way) if gpu.attached and gpu.slot]
        values = {"NVIDIA_SLOTS": slots, "NVIDIA_VISIBLE": variables["CUDA_VISIBLE_DEVICES"]}
    if not values:
        return Hook()

    def filled(line: re.Match[str]) -> str:
        return f"{line[1]} = {values[line[1]]!r}" if line[1] in values else line[0]

    template = Path(child.script("hook")).read_text("utf-8")
    return Hook(re.sub(r"(?m)^([A-Z_]+)\b.* = .*", filled, template), variables)


def installed(site: Path) -> str:
    path = site / f"{MODULE}.py"
    return path.read_text("utf-8", "replace") if path.exists() and path.with_suffix(".pth").exists() else ""


def write(hook: Hook, site: Path) -> None:
    info = "gpu_setup_env-1.dist-info"
    contents = {
        f"{MODULE}.py": hook.source,
        f"{MODULE}.pth": f"import {MODULE}; {MODULE}.apply()\n",
        f"{MODULE}.start": f"{MODULE}:apply\n",  # takes the .pth line's place from Python 3.15 on (PEP 829)
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {PROJECT}\nVersion: 1\nSummary: Variables for this GPU\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: gpu-setup\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/INSTALLER": "gpu-setup\n",
    }
    (site / info).mkdir(parents=True)
    record = ""
    for name, content in contents.items():
        (site / name).write_text(content, "utf-8")
        record += f"{name},{record_hash(site / name)},{(site / name).stat().st_size}\n"
    (site / info / "RECORD").write_text(f"{record}{info}/RECORD,,\n", "utf-8")
