"""In a uv project, which extra suits this machine."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from gpu_setup.catalog import known
from gpu_setup.inputs import project
from gpu_setup.model import Build, Finding
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection import rank
from gpu_setup.selection.fit import Fit
from gpu_setup.text import numbers


def _fitting_build(pins: Sequence[Requirement], resolution: Resolution) -> Build | None:
    """The build that an extra's pins of torch name, if it runs here."""
    constraints = resolution.constraints
    version, _, flavour = str(pins[0].specifier).removeprefix("==").partition("+")
    build: Build | None = resolution.build
    if (version, flavour or "cpu") != (resolution.build.version, resolution.build.flavour):
        build = known.find(version, flavour or "cpu", constraints.python.platform)
    if build is None or not rank.serves(build, constraints.selection.backend):
        return None
    verdict = rank.judge(build, constraints)
    extras = {extra for pin in pins for extra in pin.extras}
    return build if isinstance(verdict, Fit) and extras.issuperset(verdict.device_extras) else None


def advice(resolution: Resolution) -> list[Finding]:
    path = project.find_from_here()
    if not project.is_uv_project(path):
        return []
    builds = {extra: _fitting_build(pins, resolution) for extra, pins in project.torch_extras(path).items()}
    if fitting := [(numbers(build.version), extra) for extra, build in builds.items() if build]:
        _, extra = max(fitting)
        message = f"In this uv project, the extra for this machine is {extra}."
        return [Finding("uv-extra", "info", message, fix=f"uv sync --extra {extra}")]
    message = "This uv project has no torch extra for this machine, so `uv sync` or `uv run` may replace this torch."
    fix = "Merge the output of `gpu-setup export uv` into pyproject.toml."
    return [Finding("uv-project", "warning", message, fix=fix)]
