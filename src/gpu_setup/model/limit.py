"""What one package needs of another, although no metadata says so."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT, PROJECT_VERSION = "the project", "0"
"""Stand for the code of --project wherever a package is expected. No package can have that name."""


@dataclass(frozen=True)
class Limit:
    requirement: str
    """Such as "torchvision<0.17.0". A bare name adds that package."""
    holder: str
    holder_version: str
    """The limit lasts for as long as the environment has this release of its holder."""
    reason: str
    """Completes "torchvision 0.16.2, since"."""

    def lasts_in(self, versions: Mapping[str, str | None]) -> bool:
        return self.holder == PROJECT or versions.get(self.holder) == self.holder_version

    @property
    def parsed(self) -> Requirement:
        return Requirement(self.requirement)

    @property
    def name(self) -> str:
        return canonicalize_name(self.parsed.name)
