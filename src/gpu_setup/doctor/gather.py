"""Reads an environment's files into the facts that the checks look at."""

import os
import re
from pathlib import Path

from gpu_setup.binaries import sonames
from gpu_setup.catalog.packages import HOOK_PROJECT, belongs_to_build, has_trait
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor.facts import Installed
from gpu_setup.environment import compiled, damage, mismatches, old_pin
from gpu_setup.environment.inventory import Inventory
from gpu_setup.recovery import journal
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.verifier import ptxas

_GPU_LIBRARY = re.compile(r"lib(cu(?!da\.)|nv|nccl|amdhip|hip|hsa|roc|rccl|MIOpen|sycl|torch|c10)[\w+-]*\.so[.\d]*")


def _library_folders(inventory: Inventory) -> list[str]:
    """Those of LD_LIBRARY_PATH that lie outside the environment."""
    environment = inventory.environment
    folders = environment.variables.get("LD_LIBRARY_PATH", "").split(":")
    readable = [folder for folder in folders if os.path.isdir(folder) and os.access(folder, os.R_OK)]
    return [folder for folder in readable if not Path(folder).resolve().is_relative_to(environment.prefix)]


def _library_names(inventory: Inventory) -> list[str]:
    packages = inventory.build_packages.values()
    return [path.rpartition("/")[2] for package in packages for path in compiled.library_paths(package)]


def shipped(inventory: Inventory) -> frozenset[str]:
    return frozenset(map(sonames.without_minor, _library_names(inventory)))


def shadowing(inventory: Inventory) -> tuple[str, ...]:
    """System libraries on the loader's path that the build also ships."""
    folders = _library_folders(inventory)
    if not folders:
        return ()
    own = set(_library_names(inventory))
    names = ((folder, name) for folder in folders for name in sorted(os.listdir(folder)))
    return tuple(f"{folder}/{name}" for folder, name in names if name in own and _GPU_LIBRARY.fullmatch(name))


def _impostor(inventory: Inventory) -> str | None:
    """Scripts import from their own folder first, for which the working folder stands."""
    environment, torch = inventory.environment, inventory.torch
    if torch and torch.is_editable:
        return None
    for folder in (Path.cwd(), *environment.import_paths):
        if folder.resolve() in environment.own_sites or (torch and folder.resolve() == torch.site):
            break
        for path in (folder / "torch.py", folder / "torch/__init__.py"):
            if os.path.isfile(path):
                return str(path)
    return None


def local_modules(inventory: Inventory) -> tuple[str, ...]:
    """What a script in the working folder would import from there."""
    if Path.cwd().resolve() in inventory.environment.import_paths:
        return ()
    names = [path.name for path in Path.cwd().glob("*.py")] + [
        path.parent.name for path in Path.cwd().glob("*/__init__.py")
    ]
    return tuple(name for name in sorted(names) if name.removesuffix(".py") not in ("torch", "__main__"))[:500]


def _conda_mixed(inventory: Inventory) -> bool:
    installers = {package.installer for package in inventory.distributions if package.name == "torch"}
    return bool(inventory.conda_package and installers & {"pip", "uv"})


def _pinned_by(inventory: Inventory) -> tuple[str, ...]:
    """Packages whose requirement may have made an installer swap torch: any limit but a floor or a plain ceiling."""
    found = []
    for package, requirement in inventory.requirements_on_torch():
        if any(clause.operator not in (">=", ">", "<") for clause in requirement.specifier):
            found.append(f"{package.name} requires {requirement.name}{requirement.specifier}")
    return tuple(found[:3])


def _removed_triton(inventory: Inventory) -> str | None:
    has_another = any(has_trait(name, "triton") for name in inventory.by_name)
    return inventory.removed_triton.name if inventory.removed_triton and not has_another else None


def unknown_to_triton(inventory: Inventory, constraints: BuildConstraints) -> tuple[str, ...]:
    is_cuda = inventory.build is not None and inventory.build.backend == "cuda"
    return ptxas.unknown_cards(inventory, constraints.selection.gpus) if is_cuda else ()


def _dead_pin(inventory: Inventory) -> str | None:
    own = inventory.environment.home / "pin.txt"
    addresses = old_pin.addresses(inventory.environment.prefix)
    return next((address for address in addresses if address != own.as_uri() or not own.exists()), None)


def _is_half_swapped(home: str) -> bool:
    try:
        return journal.pending(home) and not journal.is_overtaken(home)
    except (journal.UnreadableJournal, OSError):
        return True


def known_unfixable(inventory: Inventory) -> tuple[str, ...]:
    state, build = inventory.state, inventory.build
    return state.incurable if state and build and state.torch == build.name else ()


def _companion_mismatches(survey: Survey) -> tuple[str, ...]:
    installed = survey.inventory.by_name
    found = {
        name: f"{name} {installed[name].version} needs {symbol}, which this torch lacks"
        for name, symbol in survey.companions_lacking_symbols.items()
    }
    return tuple((found | mismatches.companions(survey.inventory)).values())


def installed(survey: Survey, constraints: BuildConstraints) -> Installed:
    inventory = survey.inventory
    environment, numpy = inventory.environment, mismatches.numpy_too_new(inventory)
    missing = [] if inventory.conda_package else inventory.missing
    return Installed(
        site=str(environment.site),
        build=inventory.build,
        present=inventory.torch is not None,
        damage=(*damage.find(inventory), *damage.of_dependencies(inventory)),
        missing=tuple(requirement.name for requirement in missing if not belongs_to_build(requirement)),
        mismatches=_companion_mismatches(survey),
        conflicts=survey.conflicts(constraints),
        known_unfixable=known_unfixable(inventory),
        rivals=tuple(survey.rivals),
        moved=tuple(mismatches.moved_runtimes(inventory)),
        has_python_headers=(environment.include / "Python.h").exists(),
        numpy_too_new=numpy.version if numpy else None,
        leftovers={package.name: package.size for package in survey.leftovers},
        possible_leftovers={package.name: package.size for package in survey.possible_leftovers},
        conda=inventory.conda_package,
        conda_mixed=_conda_mixed(inventory),
        interrupted=_is_half_swapped(str(environment.home)),
        abandoned=str(environment.work) if environment.work.exists() else "",
        impostor=_impostor(inventory),
        shadowing=shadowing(inventory),
        shipped=shipped(inventory),
        pinned_by=_pinned_by(inventory),
        removed_triton=_removed_triton(inventory),
        unknown_to_triton=unknown_to_triton(inventory, constraints),
        gpu_packages=tuple(name for name in survey.packages if name not in inventory.build_packages),
        extensions=tuple(name for name, package in survey.packages.items() if package.links_torch),
        has_numpy="numpy" in inventory.by_name,
        dead_pin=_dead_pin(inventory),
        has_hook=HOOK_PROJECT in inventory.by_name,
        state=inventory.state,
    )
