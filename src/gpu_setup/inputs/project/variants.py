"""Files, extras and groups that are named for a kind of machine, and which of them is this machine's."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from gpu_setup.catalog import known
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.rank import rank
from gpu_setup.text import numbers

_BACKENDS = {
    "cuda": "cu|cuda|nvidia",
    "rocm": "rocm|amd|hip",
    "xpu": "xpu|intel",
    "mps": "mps|metal",
    "cpu": "cpu",
    "gpu": "gpu",
    "other": "dml|directml|npu|ascend|tpu|xla|hpu",
}
_SYSTEMS = {"linux": "linux|ubuntu", "windows": "win|windows", "macos": "mac|macos|osx|darwin|apple"}
_FILLERS = "requirements?|environment|env|torch|pytorch|only|with|silicon"
_WORD = re.compile(r"([a-z]+)[-_.]?(\d+(?:[-_.]\d+)*)?")


@dataclass(frozen=True)
class Variant:
    backend: str = ""
    toolkit: str = ""
    """Its digits, such as "128" or "12"."""
    system: str = ""


def _key_of(word: str, table: Mapping[str, str]) -> str:
    return next((key for key, pattern in table.items() if re.fullmatch(pattern, word)), "")


def variant(name: str) -> Variant | None:
    """None unless the name speaks of a machine and of nothing else."""
    backend = toolkit = system = ""
    for word, digits in _WORD.findall(name.lower()):
        if (found := _key_of(word, _BACKENDS)) and not (found == "gpu" and backend):
            backend, toolkit = found, re.sub(r"\D", "", digits)
        elif _key_of(word, _SYSTEMS):
            system = _key_of(word, _SYSTEMS)
        elif not (found or re.fullmatch(_FILLERS, word)):
            return None
    return Variant(backend, toolkit, system) if backend or system else None


def _nearness(found: Variant, constraints: BuildConstraints) -> int:
    """0 if it is for another machine. "gpu" means NVIDIA's, so any other GPU is better off with the CPU's packages."""
    backend = constraints.selection.backend
    if found.system not in ("", constraints.machine.os):
        return 0
    if found.backend == backend:
        return 4
    if backend == "cuda":
        return {"gpu": 3, "": 2}.get(found.backend, 0)
    return {"": 2, "cpu": 1}.get(found.backend, 0)


def for_this_machine(
    names: Iterable[str], constraints: BuildConstraints, torch_pins: Mapping[str, SpecifierSet] | None = None
) -> str | None:
    """Of several for one make of GPU, the newest whose torch runs here."""
    variants = {name: found for name in sorted(names) if (found := variant(name)) and _nearness(found, constraints)}
    builds = (
        [fit.build for fit in rank(known.builds(constraints.python.platform), constraints).fits] if variants else []
    )

    def merit(name: str) -> tuple[object, ...]:
        found, pin = variants[name], (torch_pins or {}).get(name, SpecifierSet())
        of_toolkit = (build for build in builds if re.sub(r"\D", "", build.flavour).startswith(found.toolkit))
        running = [numbers(build.version) for build in of_toolkit if pin.contains(build.label, prereleases=True)]
        return _nearness(found, constraints), max(running, default=()), bool(found.system), found.toolkit

    return max(variants, key=merit, default=None)
