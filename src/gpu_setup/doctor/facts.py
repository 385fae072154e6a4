"""Everything that a check may look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpu_setup.catalog import known, stack
from gpu_setup.compat.model import Conflict
from gpu_setup.doctor.toolchain import Toolchain, ToolkitLack
from gpu_setup.environment.mismatches import MovedRuntime
from gpu_setup.environment.state import State
from gpu_setup.imports.failure import ImportFailure
from gpu_setup.model import VENDOR_BACKENDS, Build, Gpu, Machine, Vendor, Verification
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.select import Selection


@dataclass(frozen=True)
class Installed:
    """An environment as its files show it."""

    site: str = ""
    build: Build | None = None
    present: bool = False
    damage: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    outdated: tuple[str, ...] = ()
    """Requirements of torch that another version is installed of. They are told only when torch fails."""
    mismatches: tuple[str, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    known_unfixable: tuple[str, ...] = ()
    """The packages, as "name==version", for which `install` has been tried already."""
    rivals: tuple[tuple[str, str], ...] = ()
    moved: tuple[MovedRuntime, ...] = ()
    has_python_headers: bool = True
    numpy_too_new: str | None = None
    leftovers: Mapping[str, int] = field(default_factory=dict)
    possible_leftovers: Mapping[str, int] = field(default_factory=dict)
    conda: str | None = None
    conda_mixed: bool = False
    interrupted: bool = False
    abandoned: str = ""
    """Where a run that stopped before changing anything left its staged files."""
    impostor: str | None = None
    """A torch.py, or another torch, that an import finds first."""
    shadowing: tuple[str, ...] = ()
    """System libraries on the loader's path that the build also ships."""
    shipped: frozenset[str] = frozenset()
    """The libraries that the build is meant to bring, each as far as its first number."""
    pinned_by: tuple[str, ...] = ()
    removed_triton: str | None = None
    unknown_to_triton: tuple[str, ...] = ()
    """The labels of the cards that its assembler refuses."""
    gpu_packages: tuple[str, ...] = ()
    """Those beside torch's build that have GPU code of their own."""
    extensions: tuple[str, ...] = ()
    """Those that are compiled against torch."""
    has_numpy: bool = True
    lacks_toolkit: ToolkitLack | None = None
    dead_pin: str | None = None
    """The address of a version 1 pin that is not this environment's."""
    has_hook: bool = False
    state: State | None = None


@dataclass(frozen=True)
class Facts:
    constraints: BuildConstraints
    installed: Installed | None = None
    verification: Verification | None = None
    toolchain: Toolchain | None = None
    libraries: Mapping[str, tuple[bool, str]] = field(default_factory=dict)
    import_failures: tuple[ImportFailure, ...] = ()
    """One at most for each package."""
    gpu_users: tuple[str, ...] = ()
    """The processes that hold a GPU which was found busy."""
    is_of_program: bool = False
    """Whether the error to explain is that of a user's program, and not of our own check."""
    culprit: str = "torch"
    """The package in which that error arose. Empty if it does not show."""

    @property
    def subject(self) -> str:
        """The culprit, to begin a sentence."""
        return "This torch" if self.culprit == "torch" else self.culprit or "A package"

    @property
    def in_sentence(self) -> str:
        """Likewise, inside one."""
        return "this torch" if self.culprit == "torch" else self.culprit or "a package"

    @property
    def is_culprit_for_gpu(self) -> bool:
        is_installed = self.installed is not None and self.culprit in self.installed.gpu_packages
        return is_installed or (self.culprit != "torch" and bool(stack.entry(self.culprit).proof))

    @property
    def variables_were_tried(self) -> bool:
        """Whether an experiment has shown which variables matter, so that no check need guess."""
        return self.verification is not None and self.verification.passes_with is not None

    @property
    def machine(self) -> Machine:
        return self.constraints.machine

    @property
    def selection(self) -> Selection:
        return self.constraints.selection

    @property
    def catalog(self) -> list[Build]:
        return known.builds(self.constraints.python.platform)

    @property
    def build(self) -> Build | None:
        """The installed one."""
        return self.installed.build if self.installed else None

    def chosen(self, vendor: Vendor) -> list[Gpu]:
        """The selected cards that run on this vendor's own driver and runtime, as a Mac's Radeon does not."""
        if self.selection.backend != VENDOR_BACKENDS.get(vendor):
            return []
        return [gpu for gpu in self.selection.gpus if gpu.vendor == vendor]
