"""The user's requirements, sorted into what decides the torch build and what is left to the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from gpu_setup.catalog.packages import COMPANIONS, GENERATED_PROJECTS, TORCH_AND_COMPANIONS, has_trait
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.inputs.requirements_file import ParsedRequirements
from gpu_setup.model.errors import InputError, ResolutionError
from gpu_setup.net import hashes
from gpu_setup.net.links import Link
from gpu_setup.selection.constraints import Pin


@dataclass(frozen=True)
class Requirements:
    pins: tuple[Pin, ...]
    """Limits on torch and its companions."""
    extras: Mapping[str, frozenset[str]]
    """torch and each companion asked for, with its extras."""
    others: tuple[RequirementLine, ...]
    """Everything else asked for."""
    constraints: tuple[RequirementLine, ...]
    """Constraints on everything else."""
    hashed: Mapping[str, RequirementLine]
    """The lines that carry hashes, by name."""
    ignored: tuple[RequirementLine, ...]
    """Pins of the vendor packages of whichever build the file was frozen from. They hold only if ours allows them."""
    names_torch: bool = False
    upgrade: bool = False
    """Whether the packages that are named move to their newest versions."""
    no_deps: bool = False
    lifted: tuple[Pin, ...] | None = None
    """The pins that --unpin has lifted. Unless it is None, those in dependencies are overridden too."""
    implied: tuple[str, ...] = ()
    """Requirements that gpu-setup adds for other packages' sake. They name nothing: -U does not move them."""
    wheels_only: tuple[str, ...] = ()
    """The packages among those that must not be taken from an sdist."""

    moved: tuple[tuple[RequirementLine, str], ...] = ()
    """The pins that had to move with a lifted torch, each with the requirement that overrides it."""
    deleted: tuple[RequirementLine, ...] = ()
    """The lines of a lock whose release the index no longer has."""
    flavour: str | None = None
    """That of a lock or of conda's file. It is taken if it runs here."""
    file_hashes: Mapping[tuple[str, bool], str] = field(default_factory=dict)
    """A lock's hashes of the files that differ by flavour, by file name and whether a vendor's index serves it."""

    @property
    def needs_engine(self) -> bool:
        return bool(self.others or self.implied)

    @property
    def companions(self) -> frozenset[str]:
        return frozenset(self.extras) & frozenset(COMPANIONS)

    @property
    def other_names(self) -> frozenset[str]:
        return frozenset(line.name for line in self.others if line.name)

    @property
    def has_hashes(self) -> bool:
        return bool(self.hashed) or any(line.hashes for line in self.others)

    @property
    def extras_of_ignored(self) -> dict[str, frozenset[str]]:
        """A pin's version is the old build's, but its extras are wanted of the new build's package too."""
        return {line.name: line.extras for line in self.ignored if line.name and line.extras}

    def frozen_pin(self, project: str) -> SpecifierSet | None:
        return next(
            (line.requirement.specifier for line in self.ignored if line.requirement and line.name == project), None
        )

    def config_settings(self, project: str) -> tuple[str, ...]:
        return tuple(setting for line in self.others if line.name == project for setting in line.config_settings)

    def is_direct(self, project: str) -> bool:
        """Whether the user gives a path or URL for it."""
        return any(line.is_direct and line.project == project for line in self.others)

    def specifier(self, project: str) -> SpecifierSet:
        combined = SpecifierSet()
        for pin in self.pins:
            if pin.project == project:
                combined &= pin.specifier
        for line in (*self.others, *self.constraints):
            if line.requirement and line.name == project:
                combined &= line.requirement.specifier
        return combined

    def hashes_for(self, project: str, version: str) -> tuple[str, ...]:
        """Those that the user pins for this version, or for the path or URL that the package comes from."""
        for direct in (*self.others, *self.constraints):
            if direct.is_direct and direct.all_hashes and direct.project == project:
                return direct.all_hashes
        line = self.hashed.get(project)
        if line and line.requirement and line.requirement.specifier.contains(version, prereleases=True):
            return line.hashes
        return ()

    def allows_hash_of(self, link: Link) -> bool:
        pinned = self.hashes_for(link.project, str(link.version))
        return not pinned or hashes.may_match(link, pinned)


def _frozen_vendor_pins(lines: list[RequirementLine]) -> tuple[RequirementLine, ...]:
    """What `pip freeze` writes of the packages that came with torch, in any file that pins torch itself."""
    exact = [line for line in lines if line.origin.file and line.is_exact]
    frozen_files = {line.origin.file for line in exact if line.name == "torch"}
    return tuple(
        line for line in exact if line.origin.file in frozen_files and has_trait(line.name or "", "follows-build")
    )


def _pins(lines: list[RequirementLine]) -> tuple[Pin, ...]:
    pins = []
    for line in lines:
        if line.name == "pytorch":
            message = f"{line.origin} asks for pytorch, which is conda's name. pip's package of that name only fails."
            raise ResolutionError("requirements-conflict", message, "Ask for torch instead.")
        if line.project not in TORCH_AND_COMPANIONS:
            continue
        if line.requirement is None or line.is_direct:
            message = f"{line.origin} names one particular file of {line.project}, so there is no build to choose."
            raise ResolutionError("pin-flavour", message, "Give a version instead, and its folder with --find-links.")
        if line.requirement.specifier:
            pins.append(Pin(line.project, line.requirement.specifier, str(line.origin)))
    return tuple(pins)


def _extras(lines: list[RequirementLine]) -> dict[str, frozenset[str]]:
    extras: dict[str, frozenset[str]] = {"torch": frozenset()}
    for line in lines:
        if line.requirement and line.name and line.name in TORCH_AND_COMPANIONS:
            extras[line.name] = extras.get(line.name, frozenset()) | line.requirement.extras
    return extras


def _hashed(lines: list[RequirementLine]) -> dict[str, RequirementLine]:
    """As in pip, a file must have one of the hashes of every line that names its package."""
    hashed: dict[str, RequirementLine] = {}
    for line in lines:
        if not (line.name and line.hashes):
            continue
        first = hashed.setdefault(line.name, line)
        shared = tuple(digest for digest in first.hashes if digest in line.hashes)
        if not shared:
            message = f"{first.origin} and {line.origin} give different hashes for {line.name}."
            raise InputError("hash-mismatch", message, "Remove the one that is out of date.")
        hashed[line.name] = replace(first, hashes=shared)
    return hashed


def sort(parsed: ParsedRequirements, *, is_frozen: bool = True) -> Requirements:
    """`is_frozen` is false for a lock, whose pins of vendor packages are meant."""
    wanted, constraints = list(parsed.requirements), list(parsed.constraints)
    lines = [*wanted, *constraints]
    ignored = _frozen_vendor_pins(lines) if is_frozen else ()

    def is_for_engine(line: RequirementLine) -> bool:
        return line.name not in (*TORCH_AND_COMPANIONS, *GENERATED_PROJECTS) and line not in ignored

    return Requirements(
        pins=_pins(lines),
        extras=_extras(wanted),
        others=tuple(filter(is_for_engine, wanted)),
        constraints=tuple(filter(is_for_engine, constraints)),
        hashed=_hashed(lines),
        ignored=ignored,
        names_torch=any(line.name == "torch" for line in wanted),
    )
