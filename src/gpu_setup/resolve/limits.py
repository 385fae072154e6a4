"""Applies the limits that make packages import: the cures being tried, and those kept from earlier installs."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.inputs.requirement_line import Origin, RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model.errors import ResolutionError
from gpu_setup.model.limit import Limit
from gpu_setup.planning.assess import Assessment, Keep, Replace
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection.constraints import Pin
from gpu_setup.selection.rank import broken_pin

Resolver = Callable[[Assessment], Resolution]


def _is_met(limit: Limit, versions: Mapping[str, str | None]) -> bool:
    version = versions.get(limit.name)
    return version is not None and limit.parsed.specifier.contains(version, prereleases=True)


def _with_limits(current: Assessment, limits: Sequence[Limit]) -> Assessment:
    """One that the environment meets already is only a constraint, so that an install with nothing to do stays so."""
    inputs, asked = current.inputs, current.inputs.requirements
    pins = [
        Pin(limit.name, limit.parsed.specifier, f"needed by {limit.holder}")
        for limit in limits
        if limit.name in TORCH_AND_COMPANIONS
    ]
    others = [limit for limit in limits if limit.name not in TORCH_AND_COMPANIONS]
    lines = (RequirementLine(limit.requirement, Origin(), limit.parsed) for limit in others if limit.parsed.specifier)
    asked = replace(
        asked,
        pins=(*asked.pins, *pins),
        constraints=(*asked.constraints, *lines),
        implied=tuple(limit.requirement for limit in others if not _is_met(limit, inputs.whole_packages)),
    )
    companions = inputs.companions | {pin.project for pin in pins} - {"torch"}
    inputs = replace(inputs, requirements=asked, companions=companions)
    if isinstance(current, Keep) and broken_pin(current.fit.build, [pin for pin in pins if pin.project == "torch"]):
        return Replace(inputs, "does-not-fit")
    return replace(current, inputs=inputs)


def _may_move(limit: Limit, asked: Requirements) -> bool:
    """Whether the request asks for another release of its holder."""
    is_named = limit.holder in asked.other_names or limit.holder in asked.extras
    is_allowed = asked.specifier(limit.holder).contains(limit.holder_version, prereleases=True)
    return not is_allowed or (is_named and (asked.upgrade or asked.is_direct(limit.holder)))


def _in_force(limits: Sequence[Limit], versions: Mapping[str, str | None]) -> list[Limit]:
    """An engine tells no version of a package from a path or URL, which then counts as moved."""
    return [limit for limit in limits if limit.lasts_in(versions)]


def _within_kept(
    kept: Sequence[Limit], current: Assessment, resolve_with: Callable[[Sequence[Limit]], Resolution]
) -> tuple[Resolution, list[Limit]]:
    """With the limits that it meets. One that another tool has overstepped is not forced back: all may be well."""
    installed = current.inputs.whole_packages
    standing = [limit for limit in kept if not installed or _is_met(limit, installed)]
    used = [limit for limit in _in_force(standing, installed) if not _may_move(limit, current.inputs.requirements)]
    try:
        resolution = resolve_with(used)
    except ResolutionError:
        if not used:
            raise
        resolution, used = resolve_with(()), []
    wanted = _in_force(standing, {**installed, **resolution.versions})
    if wanted != used:
        with contextlib.suppress(ResolutionError):
            resolution = resolve_with(wanted)
    versions = {**installed, **resolution.versions}
    return resolution, [limit for limit in _in_force(kept, versions) if _is_met(limit, versions)]


def within(kept: Sequence[Limit], cures: Sequence[Limit], current: Assessment, resolve: Resolver) -> Resolution:
    """A kept limit gives way to the request, and to a new release of its holder. A cure raises instead."""
    resolution, met = _within_kept(kept, current, lambda limits: resolve(_with_limits(current, (*limits, *cures))))
    versions = {**current.inputs.whole_packages, **resolution.versions}
    moved_holders = [limit for limit in cures if limit.name != limit.holder and versions.get(limit.holder)]
    passed_over = tuple(limit for limit in moved_holders if not limit.lasts_in(versions))
    return replace(resolution, limits=(*met, *cures), passed_over=passed_over)
