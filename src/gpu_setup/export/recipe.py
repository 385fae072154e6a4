"""A build reduced to what any installer needs in order to get it."""

from dataclasses import dataclass, field

from gpu_setup.binaries.metadata import with_extras
from gpu_setup.catalog.packages import constraints_of
from gpu_setup.model import Build, Python


@dataclass(frozen=True)
class Part:
    name: str
    version: str
    extras: tuple[str, ...] = ()
    page: str | None = None
    """The listing that has it, or its own address, unless the default index does."""

    @property
    def requirement(self) -> str:
        source = f" @ {self.page}" if self.page and self.page.endswith(".whl") else f"=={self.version}"
        return with_extras(self.name, self.extras) + source


@dataclass(frozen=True)
class Recipe:
    build: Build
    python: Python
    parts: tuple[Part, ...]
    """torch, its companions, and the vendor packages that the default index cannot be trusted for."""
    index_url: str | None
    """None when torch comes from the default index."""
    flat: bool = False
    from_vendor: bool = True
    """Whether that is the vendor's index or a mirror of it, which has torch's general dependencies too."""
    complete: bool = True
    """False when made from the catalog alone, which does not know the vendor packages."""
    others: tuple[str, ...] = ()
    """The user's other requirements."""
    options: tuple[str, ...] = ()
    """The index options of the user's files, without which their private packages are not found."""
    hashed: tuple[str, ...] = ()
    """If the user gives hashes: every package, pinned and with its own. pip then takes no line without one."""
    beside: tuple[Part, ...] = ()
    """Packages beside the build that work with it only in this version, or from this listing."""
    builds_on_torch: bool = False
    """Whether some of those must be built where torch is installed already."""
    variables: dict[str, str] = field(default_factory=dict)
    serves: str = "the CPU"

    @property
    def needs_whole_index(self) -> bool:
        return not self.complete and self.build.backend in ("rocm", "xpu")

    @property
    def constraints(self) -> tuple[str, ...]:
        return constraints_of(self.build)
