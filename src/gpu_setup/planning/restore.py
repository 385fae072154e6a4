"""Putting a build back. Only then do the last install's target and mirror count."""

from dataclasses import dataclass, replace

from gpu_setup.environment.state import State
from gpu_setup.hardware import names
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.request import Request
from gpu_setup.model import NvidiaDriver
from gpu_setup.model.build import backend_of
from gpu_setup.selection import declared
from gpu_setup.selection.select import used_gpus
from gpu_setup.selection.target import Target


@dataclass(frozen=True)
class Restore:
    build: str
    """Such as "2.14.1+cu126". It is taken in place of the newest, if it still fits."""
    target: Target
    mirror: str | None


def _recorded_target(state: State, here: Target) -> Target:
    if state.flavour == "cpu" and state.gpus:  # a Mac, whose one build serves the GPU too
        return here
    if state.flavour == "cpu":
        machine = replace(here.machine, gpus=(), nvidia=NvidiaDriver())
        return replace(here, machine=machine, backend="cpu", is_explicit=True)
    gpus = [names.parse(spec) for spec in state.gpus]
    return replace(
        here,
        machine=declared.like(here.machine, gpus) if gpus else here.machine,
        backend=backend_of(state.flavour),
        flavour=state.flavour,
        is_explicit=True,
        needs_every_gpu=len(gpus) > 1,
    )


def restore_build(build: str, state: State | None, target: Target, request: Request) -> Restore:
    """Target flags, --mirror and a GPU that is really here each beat the record."""
    if state is None or state.torch != build:
        return Restore(build, target, request.mirror)
    if not (target.is_explicit or request.require_gpu or used_gpus(target.machine)):
        target = _recorded_target(state, target)
    return Restore(build, target, request.mirror or state.mirror)


def as_recorded(options: Options, state: State | None) -> Options:
    """The options of the last install, for `doctor --fix`: its mirror, and its target if the user named one."""
    if state is None:
        return options
    options = replace(options, mirror=options.mirror or state.mirror)
    if options.declared or not state.declared:
        return options
    if state.flavour != "cpu":
        return replace(options, backend=state.flavour, gpu=state.gpus)
    return options if state.gpus else replace(options, cpu=True)
