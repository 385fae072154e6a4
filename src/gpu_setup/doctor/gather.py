"""Reads an environment's files into the facts that the checks look at."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from gpu_setup import journal
from gpu_setup.doctor.facts import Installed
from gpu_setup.environment import packages, state
from gpu_setup.environment.inventory import Inventory

_GPU_LIBRARY = re.compile(r"lib(cu(?!da\.)|nv|nccl|amdhip|hip|hsa|roc|rccl|MIOpen|sycl|torch|c10)[\w+-]*\.so[.\d]*")


def shadowing(inventory: Inventory, variables: Mapping[str, str]) -> tuple[str, ...]:
    folders = [folder for folder in variables.get("LD_LIBRARY_PATH", "").split(":") if os.path.isdir(folder)]
    folders = [
        f
        for f in folders
        if not Path(f).resolve().is_relative_to(inventory.environment.prefix) and os.access(f, os.R_OK)
    ]
    if not folders:
        return ()
    shipped = {row[0].rpartition("/")[2] for package in inventory.stack.values() for row in package.record}
    names = ((folder, name) for folder in folders for name in sorted(os.listdir(folder)))
    return tuple(f"{folder}/{name}" for folder, name in names if name in shipped and _GPU_LIBRARY.fullmatch(name))


def _impostor(inventory: Inventory) -> str | None:
    """Scripts import from their own folder first, for which the working folder stands."""
    environment = inventory.environment
    for folder in (Path.cwd(), *environment.import_paths):
        if folder.resolve() in environment.own_sites or (inventory.torch and folder.resolve() == inventory.torch.site):
            break
        for path in (folder / "torch.py", folder / "torch/__init__.py"):
            if os.path.isfile(path) and not inventory.is_editable:
                return str(path)
    return None


def _conda_mixed(inventory: Inventory) -> bool:
    installers = (package.folder / "INSTALLER" for package in inventory.everything if package.name == "torch")
    return bool(inventory.conda_owned) and any(
        p.is_file() and p.read_text().strip() in ("pip", "uv") for p in installers
    )


def installed(inventory: Inventory, variables: Mapping[str, str]) -> Installed:
    environment, numpy = inventory.environment, inventory.by_name.get("numpy")
    demands = [
        f"{p.name} requires {r.name}{r.specifier}"
        for p, r in inventory.demands_on_family()
        if "=" in str(r.specifier).replace(">=", "")
    ]
    return Installed(
        site=str(environment.site),
        build=inventory.build,
        present=inventory.torch is not None,
        damage=tuple(inventory.damage),
        missing=tuple(
            r.name for r in inventory.missing if not packages.belongs_to_build(r) and not inventory.conda_owned
        ),
        mismatches=tuple(inventory.companion_mismatches.values()),
        extensions=tuple(f"{p.name} {p.version}" for p in inventory.foreign_extensions),
        numpy_too_new=numpy.version if numpy and inventory.numpy_too_new else None,
        leftovers={p.name: sum(int(row[2]) for row in p.record if row[2].isdecimal()) for p in inventory.leftovers},
        conda=inventory.conda_owned,
        conda_mixed=_conda_mixed(inventory),
        interrupted=journal.pending(str(environment.home)),
        abandoned=(environment.home / journal.WORK).exists(),
        impostor=_impostor(inventory),
        shadowing=shadowing(inventory, variables),
        pinned_by=tuple(demands[:3]),
        has_hook="gpu-setup-env" in inventory.by_name,
        state=state.read(environment),
    )
