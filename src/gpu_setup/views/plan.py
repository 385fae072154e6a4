"""A resolution as callers see it."""

import re
from collections import defaultdict
from dataclasses import dataclass

from gpu_setup import text
from gpu_setup.building.toolkits.toolkit import ToolkitChoice
from gpu_setup.catalog.packages import name_of
from gpu_setup.changes.preview import Preview
from gpu_setup.compat import wording as stack_wording
from gpu_setup.environment.interpreter import Environment
from gpu_setup.export import pip
from gpu_setup.inputs.request import Request
from gpu_setup.model import Backend, Finding, Gpu, PackageChange
from gpu_setup.pin import hook
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection import explain, wording
from gpu_setup.views import findings
from gpu_setup.views.recipe import recipe_of

_IS_NOT_FOR_PIP = re.compile(r"\.(toml|ya?ml)$")


@dataclass(frozen=True)
class ChosenBuild:
    torch: str
    """Such as "2.14.1+cu126"."""
    version: str
    flavour: str
    backend: Backend
    index_url: str | None
    """None for a torch that was installed already and that no vendor publishes."""
    confirmed: bool


@dataclass(frozen=True)
class RejectedBuild:
    torch: str
    reason: str


@dataclass(frozen=True)
class Plan:
    build: ChosenBuild
    gpus: tuple[Gpu, ...]
    environment: str | None
    """None when the plan is for another platform or Python."""
    keep: bool
    """Whether the installed torch stays."""
    reasons: tuple[str, ...]
    rejected: tuple[RejectedBuild, ...]
    packages: dict[str, str | None]
    """What would be installed, with versions; empty in an answer from the catalog alone."""
    variables: dict[str, str]
    pip_command: str
    findings: tuple[Finding, ...] = ()
    pip_is_same: bool = True
    """False where pip would add a package that is left out here, or would build or load one differently."""
    changes: tuple[PackageChange, ...] = ()
    """Each package that comes, changes or goes; empty in an answer from the catalog alone."""
    download_bytes: int | None = None
    """At most, since the engine may have some files already."""
    exit_code: int = 0
    """Of a dry run: 1 if the install would be refused for an error among the findings, and 3 as in `InstallResult`."""


def _reasons(resolution: Resolution, request: Request) -> tuple[str, ...]:
    if request.sources.lock:
        return (f"It is the build that {request.sources.lock.name} holds.",)
    if resolution.overridden:
        pins = text.series(map(str, resolution.overridden))
        return (f"The nearest release that runs here, in place of {pins}.",)
    if request.project and request.project.lock and resolution.reason == "newest" and request.requirements.flavour:
        return (f"It is the release that {request.project.lock.name} holds, built for this machine.",)
    if resolution.reason == "newest":
        return explain.why(resolution.fit, resolution.ranking, resolution.constraints)
    if resolution.reason == "restored":
        return ("It is the build that this environment had; --upgrade moves on.",)
    if resolution.reason == "same-release":
        return ("It is the release that this environment had; --upgrade moves on.",)
    if resolution.reason == "installed-and-newest":
        return ("It is installed already, and no newer build fits.",)
    if resolution.build.proven_on:
        return ("It is installed already, and computes on the GPU although gpu-setup's tables say otherwise.",)
    if resolution.keeps_torch_untested:
        return ("No GPU for it is seen here, but it is installed and stays; --cpu replaces it.",)
    return ("It is installed already, and fits.",)


def _reasons_of_stack(resolution: Resolution) -> list[str]:
    lines = [stack_wording.compromise(made, resolution.build) for made in resolution.compromises]
    for name, wheel in resolution.chosen_wheels.items():
        if wheel.source.third_party:
            lines.append(f"{name} {wheel.version} is a ready wheel from {wheel.source.third_party}.")
        elif not wheel.source.is_default:
            lines.append(f"{name} {wheel.version} is its makers' build for this torch.")
    if resolution.additions:
        names = text.series(line.partition("=")[0] for line in resolution.additions)
        lines.append(f"Adding {names}, which a package needs and does not ask for.")
    for module, libraries in resolution.preloads.items():
        lines.append(f"Making {text.series(libraries)} available to {module}.")
    lines += [f"Leaving out {name}, since {rival} has the same files." for name, rival in resolution.left_out.items()]
    if building := resolution.source_packages:
        lines.append(f"{text.series(building)} will be built from source.")
    return lines


def _reasons_of_toolkit(choice: ToolkitChoice, preview: Preview | None) -> list[str]:
    lines, toolkit = list(choice.notes), choice.to_keep or choice.for_builds
    if toolkit and not toolkit.home:
        size = f", {text.size(preview.toolkit_bytes)}," if preview and preview.toolkit_bytes and toolkit.files else ""
        origin = f"is fetched{size} into the cache" if toolkit.files else "comes from the cache"
        lines.append(
            f"The {toolkit.label} compiler {origin}{', and stays in the environment' if choice.to_keep else ''}."
        )
    if toolkit and "CXX" in toolkit.host_variables:
        lines.append(f"It works with {toolkit.host_variables['CXX']}.")
    return lines


def _reasons_of_other_packages(resolution: Resolution) -> list[str]:
    """Who needs what. A limit that moves nothing in this install is no news."""
    moving: dict[str, list[str]] = defaultdict(list)
    for limit in {(limit.name, limit.holder): limit for limit in resolution.limits}.values():
        if version := resolution.versions.get(limit.name):
            moving[limit.reason].append(f"{limit.name} {version}")
        elif limit.name == "torch" and resolution.reason == "installed-and-newest":
            moving[limit.reason].append(f"torch {resolution.build.version}")
    lines = [f"{text.some(packages)}, since {reason}." for reason, packages in moving.items()]
    for limit in {limit.holder: limit for limit in resolution.passed_over}.values():
        lines.append(f"Not {limit.holder} {limit.holder_version}, since {limit.reason}.")
    for broken in resolution.spared:
        package, name = broken.package, name_of(broken.requirement)
        wanted = f"{name}{broken.requirement.specifier}"
        if version := resolution.versions.get(package.name):
            lines.append(f"{package.name} {version}, since the installed {package.version} requires {wanted}.")
        else:
            lines.append(f"Not {name} {broken.version}, since the installed {package.name} requires {wanted}.")
    return lines


def _reasons_of_moved_pins(resolution: Resolution, request: Request) -> list[str]:
    moved = [(line, resolution.versions.get(line.name or "")) for line, _ in request.requirements.moved]
    return [f"{line.name} {version} goes with it, in place of {line.text}." for line, version in moved if version]


def _is_beyond_pip(request: Request) -> bool:
    asked = request.requirements
    has_project = request.project is not None or any(map(_IS_NOT_FOR_PIP.search, request.requirement_files))
    return asked.lifted is not None or asked.no_deps or asked.has_hashes or has_project


def _other_arguments(resolution: Resolution, request: Request) -> list[str]:
    """The user's arguments that are not about torch, as pip would take them."""
    arguments = [line.text for line in request.requirements.others if line.origin.file is None and not line.is_editable]
    if "numpy" in resolution.engine_input.requirements:
        arguments.append("numpy")
    for path in request.requirement_files:
        arguments += ["-r", path]
    for path in request.constraint_files:
        arguments += ["-c", path]
    return [*arguments, *request.other_flags] if arguments or request.requirements.others else []


def plan_of(resolution: Resolution, request: Request, environment: Environment, preview: Preview | None = None) -> Plan:
    build, recipe = resolution.build, recipe_of(resolution, request)
    has_other_tools = bool(resolution.toolkit.for_builds or resolution.toolkit.to_keep)
    builds_differently = has_other_tools or any(not one.tree.uses_torch for one in resolution.source_packages.values())
    index_url = resolution.source.url if resolution.source else recipe.index_url
    doubts = () if resolution.keeps_torch else explain.doubts(resolution.fit, resolution.constraints)
    return Plan(
        build=ChosenBuild(
            torch=build.label,
            version=build.version,
            flavour=build.flavour,
            backend=resolution.constraints.selection.backend if build.backend == "mps" else build.backend,
            index_url=text.without_secrets(index_url) if index_url else None,
            confirmed=build.basis != "unconfirmed",
        ),
        gpus=resolution.constraints.selection.gpus,
        environment=None if resolution.target.is_foreign else str(environment.prefix),
        keep=resolution.keeps_torch,
        reasons=(
            *_reasons(resolution, request),
            *_reasons_of_moved_pins(resolution, request),
            *doubts,
            *_reasons_of_stack(resolution),
            *_reasons_of_toolkit(resolution.toolkit, preview),
            *_reasons_of_other_packages(resolution),
        ),
        rejected=tuple(RejectedBuild(r.build.name, wording.rejection(r)) for r in resolution.ranking.rejected),
        packages=resolution.versions,
        variables=hook.wanted(resolution.fit, resolution.constraints).variables,
        pip_command=text.clean(pip.command(recipe, _other_arguments(resolution, request))),
        findings=findings.of_packages(resolution, request, environment),
        pip_is_same=not (resolution.left_out or resolution.preloads or builds_differently or _is_beyond_pip(request)),
        changes=preview.changes if preview else (),
        download_bytes=preview.download_bytes if preview else None,
    )
