"""Reads a failed import: which package lacks which name, or what the system lacks."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from gpu_setup.binaries import sonames
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.inventory import Inventory
from gpu_setup.imports.children import Outcome, Raised
from gpu_setup.imports.statements import Statement
from gpu_setup.verifier import evidence

FFMPEG = "FFmpeg"
_LACKS = (
    re.compile(r"cannot import name\s+'(?P<name>\w+)'\s+from\s+'(?P<module>[\w.]+)'"),
    re.compile(r"(?<!initialized )module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
    re.compile(r"No module named '?(?P<module>\w+(\.\w+)*)(?P<name>)"),
)
_NOT_FOUND = re.compile(
    r"([\w+.-]+): cannot open shared object|Library not loaded: \S*?([\w+.-]+\.dylib)|^(lib[\w+.-]+) not found$", re.M
)
_IN_OWN_WORDS = {
    "libsndfile.so.1": r"sndfile library not found|cannot load library '?libsndfile",
    "libportaudio.so.2": r"PortAudio library not found",
    FFMPEG: r"(?i)\bff(mpeg|probe)\b[^\n]{0,30}(not (be )?found|not installed)|directory: 'ff(mpeg|probe)'",
}
"""What packages say that look for these themselves, so that no loader's error is seen."""
_OF_LOADING = re.compile(r"(?i)cannot open shared object|(could not|cannot|failed to|unable to) load")
_NEEDS_GPU = re.compile(
    r"(?i)libcuda\.so|libnvidia-|libnvcuvid|nvcuda\.dll|no NVIDIA driver|not compiled with \w+ enabled|NVMLError"
    r"|no (\w+ )?(GPU|CUDA|HIP)[\w -]*(available|found|detected)|(GPU|CUDA) (device )?(is )?not (available|found)"
    r"|(requires?|needs?) an? (\w+ )?GPU|0 active drivers|driver version is insufficient"
)


@dataclass(frozen=True)
class Missing:
    module: str
    name: str
    """Empty if it is the module itself."""
    provider: str | None
    """The installed package that should have it; None if there is none."""
    needer: str
    """The package whose code asks for it."""

    @property
    def is_of_python(self) -> bool:
        return self.provider is None and self.module.partition(".")[0] in sys.stdlib_module_names - {"distutils"}

    @property
    def label(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module


@dataclass(frozen=True)
class Obstacle:
    """Why a limit that should cure a failure cannot be had."""

    requirement: str
    reason: str
    """That of the limit."""
    pin: str
    """The user's requirement or --upgrade that forbids it, if one does."""
    refusal: str
    """What resolving or staging with it said."""
    is_of_lock: bool = False
    """Whether the `pin` is one of a project's lock, which the project's other packages may need."""


@dataclass(frozen=True)
class ImportFailure:
    statement: Statement
    version: str
    kind: str
    """The exception's class, or "Crash"."""
    detail: str
    missing: tuple[Missing, ...] = ()
    involved: tuple[str, ...] = ()
    """The packages in its traceback, the innermost first."""
    libraries: tuple[str, ...] = ()
    """Shared libraries that the loader cannot find."""
    needs_gpu: bool = False
    worked_before: bool = False
    was_tried: bool = False
    """Whether an install has looked for a cure in vain."""
    obstacle: Obstacle | None = None

    @property
    def package(self) -> str:
        return self.statement.package

    @property
    def is_of_system(self) -> bool:
        """Then no other release of a package is tried."""
        return self.needs_gpu or bool(self.libraries)

    @property
    def lacks_name_of_another(self) -> bool:
        return any(missing.provider for missing in self.missing)


class Owners:
    """Which installed package a module belongs to."""

    def __init__(self, inventory: Inventory) -> None:
        self._records = {name: f"\n{_listing(package)}" for name, package in inventory.by_name.items()}
        self._packages = inventory.by_name
        self.of = cache(self._owner)

    def is_editable(self, package: str) -> bool:
        return package in self._packages and self._packages[package].is_editable

    def _owner(self, module: str) -> str | None:
        """That of its nearest parent, if the module itself is not there."""
        path = module.replace(".", "/")
        for name, record in self._records.items():
            if f"\n{path}/__init__.py" in record or f"\n{path}." in record.replace(f"\n{path}.libs", ""):
                return name
        return self.of(module.rpartition(".")[0]) if "." in module else None


def _listing(package: Distribution) -> str:
    """An editable package has no modules in its RECORD."""
    tops = package.read("top_level.txt").split() or [package.name.replace("-", "_")]
    return "".join(f"{top}.py\n" for top in tops) if package.is_editable else package.read("RECORD")


def _packages_in(raised: Raised, owners: Owners) -> list[str]:
    """The innermost first."""
    return list(dict.fromkeys(filter(None, map(owners.of, reversed(raised.modules)))))


def lacks_in(message: str) -> Iterator[tuple[str, str]]:
    """Each module that an error says is missing, or that lacks a name; and that name."""
    for pattern in _LACKS:
        if found := pattern.search(message):
            yield found["module"], found["name"]
    if found := re.search(r"`np\.(\w+)` was removed in the NumPy", message):
        yield "numpy", found[1]


def _missing(chain: Sequence[Raised], package: str, owners: Owners) -> Iterator[Missing]:
    """The whole chain is read, since lazy packages and fallbacks wrap the error that has the name."""
    for raised in reversed(chain):
        for lacked in lacks_in(raised.message):
            provider, packages = owners.of(lacked[0]), _packages_in(raised, owners)
            # An AttributeError may be raised by the provider's own __getattr__.
            needer = next((name for name in packages if name != provider or raised.kind != "AttributeError"), package)
            if needer != provider:
                yield Missing(*lacked, provider, needer)


def _libraries(outcome: Outcome) -> tuple[str, ...]:
    """A message may list every library that could be at fault. The loader's own answers then decide."""
    text = "\n".join(raised.message for raised in outcome.chain)
    named = tuple(dict.fromkeys("".join(groups) for groups in _NOT_FOUND.findall(text)))
    if not named and (own := tuple(name for name, words in _IN_OWN_WORDS.items() if re.search(words, text))):
        return own
    if len(named) == 1 or not _OF_LOADING.search(text):
        return named
    return outcome.libraries or named[:1]


def read(statement: Statement, version: str, outcome: Outcome, owners: Owners) -> ImportFailure:
    chain = outcome.chain
    ends = dict.fromkeys((chain[0], chain[-1]))
    missing = tuple(dict.fromkeys(_missing(chain, statement.package, owners)))
    libraries = _libraries(outcome)
    is_explained = any(found.provider for found in missing)
    return ImportFailure(
        statement,
        version,
        chain[0].kind,
        "\n".join(evidence.of_exception(f"{raised.kind}: {raised.message}") for raised in ends),
        missing,
        tuple(dict.fromkeys(name for raised in reversed(chain) for name in _packages_in(raised, owners))),
        # Without one of torch's own libraries it was built for another torch, which is no fault of the system.
        () if is_explained or any(map(sonames.is_of_torch, libraries)) else libraries,
        needs_gpu=not is_explained and any(_NEEDS_GPU.search(raised.message) for raised in chain),
    )
