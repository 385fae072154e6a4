"""A lock's packages as requirements that serve every machine."""

from collections.abc import Iterable

from gpu_setup.catalog import stack
from gpu_setup.catalog.packages import FLAVOUR, TORCH_AND_COMPANIONS, has_trait
from gpu_setup.inputs import pylock
from gpu_setup.inputs.project.locks import LockedPackage
from gpu_setup.inputs.requirements_file import FileRole
from gpu_setup.model import Python


def _differs_by_flavour(package: LockedPackage) -> bool:
    """Then its release is kept, and its file is this machine's."""
    if package.name in TORCH_AND_COMPANIONS or has_trait(package.name, "follows-build"):
        return True
    is_flavoured = package.version is not None and FLAVOUR.search(package.version.local or "")
    return not package.direct and bool(is_flavoured or (package.is_from_vendor and stack.entry(package.name).makers))


def line_of(package: LockedPackage) -> tuple[str, FileRole]:
    """A vendor's package comes only if this machine's torch, or another package, requires it."""
    role: FileRole = "requirement" if package.is_needed and not has_trait(package.name, "vendor") else "constraint"
    if package.version and _differs_by_flavour(package):
        return f"{package.name}=={package.version.public}", role
    if package.direct:
        return package.direct, "requirement" if package.direct.startswith("-e") else role
    hashes = list(package.files.values())
    options = "".join(f" --hash={digest}" for digest in hashes) if all(hashes) else ""
    return f"{package.name}=={package.version}{options}", role


def file_hashes(packages: Iterable[LockedPackage]) -> dict[tuple[str, bool], str]:
    """Of the files that `line_of` leaves open, by name and whether a vendor serves it: one name may be two files."""
    return {
        (filename, package.is_from_vendor): digest
        for package in filter(_differs_by_flavour, packages)
        for filename, digest in package.files.items()
        if digest
    }


def torch_of(packages: Iterable[LockedPackage], python: Python) -> str | None:
    """The name of the build that the lock itself would install."""
    versions = (package.version for package in packages if package.name == "torch")
    return next((pylock.build_name(version, python) for version in versions if version), None)
