"""Packages that only the GPU's maker can have, beside those of the build. On other indexes a stranger has the name."""

import re
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpu_setup.binaries.metadata import Metadata
from gpu_setup.catalog.packages import has_trait, name_of
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model import Build
from gpu_setup.model.errors import ResolutionError


def is_reserved(line: RequirementLine) -> bool:
    """A path or URL is the user's own choice of file."""
    return not line.is_direct and has_trait(line.name or "", "reserved")


def named(asked: Requirements) -> set[str]:
    """Those that the user asks for. The build's own triton stands in for any other."""
    return {
        line.name for line in asked.others if line.name and is_reserved(line) and not has_trait(line.name, "triton")
    }


def required_by(packages: Iterable[Metadata]) -> dict[str, Requirement]:
    """Those that the build's packages require, under any of their extras."""
    requirements = (requirement for metadata in packages for requirement in metadata.requires)
    return {name_of(found): found for found in requirements if has_trait(name_of(found), "vendor-index-only")}


def is_about_one(conflict: ResolutionError) -> bool:
    words = re.findall(r"(?<![\w/.+-])[A-Za-z][\w-]*", conflict.evidence)
    return any(has_trait(canonicalize_name(word), "reserved") for word in words)


def not_published(name: str, wanted: object, build: Build) -> ResolutionError:
    message = (
        f"{name}{wanted} is not on the index of torch {build.name}. It is taken from no other, where that name may be "
        "a stranger's."
    )
    fix = "Choose the build that it belongs to with --backend, or give its wheel with --find-links."
    return ResolutionError("no-wheel", message, fix)
