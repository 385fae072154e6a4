"""What must happen as Python starts, as small generated packages, so that uninstall and rollback cover them."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpu_setup import child
from gpu_setup.catalog.packages import HOOK_PROJECT, PRELOAD_PROJECT, TOOLKIT_PROJECT
from gpu_setup.environment.distributions import record_hash
from gpu_setup.hardware import amd
from gpu_setup.model import Gpu
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.fit import Fit
from gpu_setup.system import files

_SUMMARIES = {
    HOOK_PROJECT: "Variables for this GPU",
    PRELOAD_PROJECT: "Libraries for GPU packages",
    TOOLKIT_PROJECT: "A compiler for this GPU",
}


@dataclass(frozen=True)
class Hook:
    source: str = ""
    """Empty when nothing is needed."""
    variables: dict[str, str] = field(default_factory=dict)
    """What it sets, for people to read."""


def _for_amd(fit: Fit, constraints: BuildConstraints, to_hide: list[Gpu]) -> Hook:
    variables = {}
    if fit.override:
        variables[amd.OVERRIDE] = fit.override
    if to_hide:
        variables["ROCR_VISIBLE_DEVICES"] = constraints.selected_indices()
        variables["HIP_VISIBLE_DEVICES"] = ",".join(map(str, range(len(constraints.selection.gpus))))
    if not variables:
        return Hook()
    targets = sorted({gpu.arch for gpu in constraints.selection.gpus if gpu.arch})
    return Hook(
        child.filled("hook", AMD_TARGETS=list(map(amd.to_kfd, targets)), AMD_OVERRIDE=fit.override or ""), variables
    )


def _for_nvidia(gpus: tuple[Gpu, ...], to_hide: list[Gpu]) -> Hook:
    """One visible card that is too old for cuDNN breaks convolutions on all of them."""
    if not any(gpu.attached for gpu in to_hide) or not all(gpu.uuid and gpu.slot for gpu in gpus):
        return Hook()
    visible = ",".join(gpu.uuid or "" for gpu in gpus)
    slots = [gpu.slot for gpu in (*gpus, *to_hide) if gpu.attached and gpu.slot]
    return Hook(child.filled("hook", NVIDIA_SLOTS=slots, NVIDIA_VISIBLE=visible), {"CUDA_VISIBLE_DEVICES": visible})


def wanted(fit: Fit, constraints: BuildConstraints) -> Hook:
    machine, selection = constraints.machine, constraints.selection
    if machine.os != "linux" or machine.wsl or not selection.gpus:
        return Hook()
    vendor = selection.gpus[0].vendor
    visible = [unused.gpu for unused in selection.unused if not unused.is_unseen and unused.kind != "passed-through"]
    to_hide = [gpu for gpu in visible if gpu.vendor == vendor]
    if vendor == "amd":
        return _for_amd(fit, constraints, to_hide)
    if vendor == "nvidia":
        return _for_nvidia(selection.gpus, to_hide)
    return Hook()


def preloading(libraries: Mapping[str, list[str]]) -> str:
    """The source of the hook that loads these for each module; empty for none."""
    return child.filled("preload", LIBRARIES=dict(libraries)) if libraries else ""


def finding_toolkit(home: str, home_variables: tuple[str, ...], host_compiler: Mapping[str, str]) -> str:
    """The source of the hook that names a toolkit, whose `home` is relative to site-packages."""
    return child.filled("toolkit", HOME=home, HOME_VARIABLES=home_variables, HOST_COMPILER=dict(host_compiler))


def _module(project: str) -> str:
    return "_" + project.replace("-", "_")


def installed(site: Path, project: str = HOOK_PROJECT) -> str:
    """The source of the hook that is there; empty when there is none."""
    path = site / f"{_module(project)}.py"
    return files.read_or_empty(path) if files.read_or_empty(path.with_suffix(".pth")) else ""


def start_up_files(module: str, source: str) -> dict[str, str]:
    """The files in site-packages that make Python call the module's `apply` as it starts."""
    return {
        f"{module}.py": source,
        f"{module}.pth": f"import {module}; {module}.apply()\n",
        f"{module}.start": f"{module}:apply\n",  # takes the .pth line's place from Python 3.15 on (PEP 829)
    }


def write(project: str, source: str, site: Path, version: str = "1", folder: Path | None = None) -> None:
    """`folder` lies in `site` already, and belongs to the package too."""
    module, info = _module(project), f"{project.replace('-', '_')}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\nSummary: {_SUMMARIES[project]}\n"
    contents = {
        **start_up_files(module, source),
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: gpu-setup\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/INSTALLER": "gpu-setup\n",
    }
    (site / info).mkdir(parents=True)
    for name, content in contents.items():
        (site / name).write_text(content, "utf-8")
    rows = [(name, record_hash(site / name), str((site / name).stat().st_size)) for name in contents]
    rows += [(Path(path).relative_to(site).as_posix(), "", "") for path in (files.below(folder) if folder else ())]
    with open(site / info / "RECORD", "w", encoding="utf-8", newline="") as record:
        csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}/RECORD", "", "")])
