"""The symbols that a torch offers to extensions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpu_setup.binaries.library import is_stable

STABLE_HEADER = re.compile(r"torch/include/torch/csrc/(stable/c|inductor/aoti_torch/(c|generated))/\w+\.h")


@dataclass(frozen=True)
class TorchSymbols:
    names: frozenset[str] = frozenset()
    """Empty when nothing is known."""
    is_stable_only: bool = True
    """The headers name the stable ABI. Only the libraries, which are large, have the rest."""

    def lacks(self, symbols: Iterable[str]) -> list[str]:
        judged = filter(is_stable, symbols) if self.is_stable_only else symbols
        return [symbol for symbol in judged if symbol not in self.names] if self.names else []


def from_headers(texts: Iterable[str]) -> TorchSymbols:
    return TorchSymbols(frozenset(name for text in texts for name in re.findall(r"\b(?:aoti_)?torch_\w+", text)))
