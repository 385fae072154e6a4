"""A choice as callers see it, and as it is announced."""

import os
from collections import Counter
from dataclasses import dataclass

from gpu_setup import text
from gpu_setup.catalog import known
from gpu_setup.environment import settings
from gpu_setup.export import pip
from gpu_setup.export.recipe import Part, Recipe
from gpu_setup.hardware import amd
from gpu_setup.installer import hook
from gpu_setup.model import FAMILY, Event, Finding, Gpu
from gpu_setup.net.links import local_path
from gpu_setup.resolver.rank import Wish
from gpu_setup.workflows import uv_project
from gpu_setup.workflows.choose import Choice
from gpu_setup.workflows.session import Session


@dataclass(frozen=True)
class ChosenBuild:
    torch: str
    """Such as "2.14.1+cu126"."""
    version: str
    flavour: str
    backend: str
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


def _catalog_parts(choice: Choice, index_url: str | None) -> list[Part]:
    build = choice.fit.build
    extras = tuple(f"device-{target}" for target in choice.fit.devices)
    parts = [Part("torch", build.name, extras, index_url and f"{index_url}/torch/")]
    for name in sorted(choice.companions):
        versions = known.companion_versions(name, build)
        allowed = [v for v in versions if all(p.specifier.contains(v) for p in choice.wish.pins if p.project == name)]
        # Only the indexes that were still being filled when a companion's last patch came out have it.
        version = (allowed or versions)[-1 if text.numbers(build.version) >= (2, 15) else 0]
        suffix = build.name.removeprefix(build.version)
        parts.append(
            Part(name, version + suffix, extras * (name == "torchvision"), index_url and f"{index_url}/{name}/")
        )
    return parts


def _source_lines(session: Session) -> list[str]:
    """The index options of the user's requirements files, without which their private packages are not found."""
    options = session.request.options if session.demand.others else ()
    kept = [(name, value) for name, value in options if value and not settings.is_vendor_index(value)]
    return [f"--{name} {value}" for name, value in kept]


def recipe_of(session: Session, choice: Choice) -> Recipe:
    build, source, torch = choice.fit.build, choice.source, choice.stack.get("torch")
    if source and torch:
        default = source.url == session.default_index if not source.publisher else False
        index_url = None if default else source.url
        flat = not torch.origin.page.endswith("/torch/")
        parts = [
            Part(p.name, p.version, tuple(sorted(p.extras)), p.origin.page if index_url else None)
            for p in choice.stack.values()
            if p.name in FAMILY or (index_url and (p.from_vendor or build.backend != "cuda"))
        ]
        index_url = index_url and (f"{index_url}/" if flat and source.publisher else index_url)
    else:
        index_url, flat = known.index_url(build.index, build.flavour, session.mirror), False
        parts = _catalog_parts(choice, index_url)
    return Recipe(
        build,
        choice.wish.python,
        tuple(parts),
        index_url,
        flat,
        vendors=not source or bool(source.publisher),
        complete=bool(torch),
        others=(*_source_lines(session), *(line.text for line in session.demand.others)),
        variables={amd.OVERRIDE: choice.fit.override} if choice.fit.override else {},
        serves=text.series(gpu.label for gpu in choice.wish.selection.gpus)
        or ("the CPU" if build.flavour == "cpu" else build.backend),
    )


def plan_of(session: Session, choice: Choice) -> Plan:
    build, wish, options = choice.fit.build, choice.wish, session.options
    recipe = recipe_of(session, choice)
    arguments = [line.text for line in session.demand.others if line.origin == "the command line"]
    for flag, paths in (("-r", options.requirements), ("-c", options.constraints)):
        arguments += [word for path in paths for word in (flag, os.fspath(path))]
    index_url = choice.source.url if choice.source else recipe.index_url
    findings = uv_project.advice(choice)
    if choice.held_back:
        message = f"torch {build.version} holds back {text.series(choice.held_back)}."
        findings.append(Finding("package-held-back", "warning", message, fix="The newer release needs another torch."))
    return Plan(
        ChosenBuild(
            build.name,
            build.version,
            build.flavour,
            build.backend,
            index_url and text.without_userinfo(index_url),
            build.basis != "unconfirmed",
        ),
        wish.selection.gpus,
        None if session.is_foreign else str(session.environment.prefix),
        choice.keep,
        choice.reasons,
        tuple(RejectedBuild(rejection.build.name, rejection.reason) for rejection in choice.rejected),
        {name: p.version for name, p in choice.stack.items()}
        | {name: pick.version for name, pick in choice.picks.items()},
        hook.wanted(choice.fit, wish.selection, wish.machine).variables,
        text.clean(pip.command(recipe, arguments)),
        tuple(findings),
    )


def announce_target(session: Session, wish: Wish) -> None:
    machine, selection, python = wish.machine, wish.selection, wish.python
    driver = f", driver {machine.nvidia.version}" if selection.backend == "cuda" and machine.nvidia.version else ""
    cards = [
        f"{count} x {label}" if count > 1 else label
        for label, count in Counter(g.label for g in selection.gpus).items()
    ]
    if cards:
        session.step("GPU", f"{text.series(cards)}{driver}{' (declared)' * machine.declared}")
    elif session.target.backend:
        session.step("GPU", f"not looked at: {session.options.backend or 'cpu'} was asked for")
    else:
        session.step("GPU", "none that torch can use" if machine.gpus else "none found")
    for aside in selection.aside:
        session.step("", f"not {aside.gpu.label}: {aside.reason}")
    if machine.scheduler and not (machine.gpus or machine.declared or session.target.backend):
        session.notice(
            f"This looks like a {machine.scheduler} login node. For the compute nodes, pass --gpu or --machine."
        )
    place = f"on {python.platform}" if session.is_foreign else f"in {session.environment.prefix}"
    session.step("Python", f"{python.abi} {place}")


def announce(session: Session, plan: Plan) -> None:
    for rejected in plan.rejected:
        session.emit(Event("detail", f"torch {rejected.torch} {rejected.reason}"))
    where = plan.build.index_url
    session.step(
        "Build",
        f"torch {plan.build.torch}" + (f" from {local_path(where) or where}" if where and not plan.keep else ""),
    )
    for line in plan.reasons:
        session.step("", line)
    for name, value in plan.variables.items():
        session.step("Sets", f"{name}={value}, in this environment alone")
    if not plan.keep:
        session.step("Same as", plan.pip_command)
