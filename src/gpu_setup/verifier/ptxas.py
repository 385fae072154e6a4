"""Asks the assembler that Triton brings whether it knows a card. It may be older than torch's CUDA."""

import posixpath
from collections.abc import Iterable

from gpu_setup.catalog.packages import has_trait
from gpu_setup.environment.inventory import Inventory
from gpu_setup.model import Gpu
from gpu_setup.system import process

UNKNOWN_CARD = "is not defined for option 'gpu-name'"
_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")


def _assemblers(inventory: Inventory) -> list[str]:
    """Triton takes the one that a variable names. From 3.6 on it has a second of its own, for the newest cards."""
    tritons = [package for name, package in inventory.by_name.items() if has_trait(name, "triton")]
    own = [
        package.absolute(entry.path)
        for package in tritons
        for entry in package.record
        if posixpath.basename(entry.path).startswith("ptxas")
    ]
    variables = inventory.environment.variables
    return own and [*(variables[name] for name in _VARIABLES if variables.get(name)), *own]


def unknown_cards(inventory: Inventory, gpus: Iterable[Gpu]) -> tuple[str, ...]:
    """The labels of those that every one of them refuses."""
    cards = {gpu.arch.replace(".", ""): gpu.label for gpu in gpus if gpu.vendor == "nvidia" and gpu.arch}
    assemblers = _assemblers(inventory) if cards else []

    def refuses(assembler: str, sm: str) -> bool:
        return UNKNOWN_CARD in process.run([assembler, f"--gpu-name=sm_{sm}", "--version"], 10).text

    return tuple(label for sm, label in cards.items() if assemblers and all(refuses(one, sm) for one in assemblers))
