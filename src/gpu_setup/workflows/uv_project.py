"""In a uv project, which extra suits this machine."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from gpu_setup.catalog import known
from gpu_setup.environment import project
from gpu_setup.model import Build, Finding
from gpu_setup.resolver import rank
from gpu_setup.resolver.fit import Fit
from gpu_setup.text import numbers
from gpu_setup.workflows.choose import Choice


def _fitting(pins: Sequence[Requirement], choice: Choice) -> Build | None:
    wish, chosen = choice.wish, choice.fit.build
    version, _, flavour = str(pins[0].specifier).removeprefix("==").partition("+")
    key = (version, flavour or "cpu")
    build = chosen if key == (chosen.version, chosen.flavour) else known.find(*key, wish.python.platform)
    verdict = rank.judge(build, wish) if build and rank.serves(build, wish.selection.backend) else None
    extras = {extra for pin in pins for extra in pin.extras}
    return build if isinstance(verdict, Fit) and {f"device-{target}" for target in verdict.devices} <= extras else None


def advice(choice: Choice) -> list[Finding]:
    path = project.find_from_here()
    if not project.is_uv_project(path):
        return []
    found = {extra: _fitting(pins, choice) for extra, pins in project.torch_extras(path).items()}
    if fits := [(numbers(build.version), extra) for extra, build in found.items() if build]:
        extra = max(fits)[1]
        message = f"In this uv project, the extra for this machine is {extra}."
        return [Finding("uv-extra", "info", message, fix=f"uv sync --extra {extra}")]
    message = "This uv project has no torch extra for this machine, so `uv sync` or `uv run` may replace this torch."
    fix = "Merge the output of `gpu-setup export uv` into pyproject.toml."
    return [Finding("uv-project", "warning", message, fix=fix)]
