"""Whether the installed torch can stay, as far as its files tell."""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from gpu_setup.catalog import known
from gpu_setup.doctor import second_opinion
from gpu_setup.doctor.diagnose import obstacle_to_trying
from gpu_setup.environment import damage
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.model import Build, Verification
from gpu_setup.model.errors import TargetError
from gpu_setup.planning import resolver_input
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.planning.restore import Restore, restore_build
from gpu_setup.selection import installed, rank
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.fit import Fit
from gpu_setup.selection.target import Target
from gpu_setup.text import some


@dataclass(frozen=True)
class Keep:
    """It fits. It still gives way if the other requirements need another, or to --upgrade."""

    inputs: ResolverInput
    inventory: Inventory
    fit: Fit
    constraints: BuildConstraints
    verification: Verification | None = None


@dataclass(frozen=True)
class Replace:
    inputs: ResolverInput
    reason: Literal["reinstall", "damaged", "fails-to-run", "swapped", "does-not-fit"]
    fault: str = ""
    """For one that is damaged or fails to run, a sentence on what is wrong."""


@dataclass(frozen=True)
class Absent:
    inputs: ResolverInput


Assessment = Keep | Replace | Absent


def _swapped_build(inventory: Inventory, request: Request) -> str | None:
    """The build that we pinned, if another tool has removed or replaced it since."""
    state, build = inventory.state, inventory.build
    if state and state.pinned and request.pin and not (build and build.name == state.torch):
        return state.torch
    return None


def _last_build(inventory: Inventory) -> str | None:
    if inventory.build:
        return inventory.build.name
    return inventory.state.torch if inventory.state else None


def _restoring(build: str | None, inventory: Inventory, target: Target, request: Request) -> Restore | None:
    if build is None or request.upgrades_torch or (inventory.has_foreign_build and build == _last_build(inventory)):
        return None
    return restore_build(build, inventory.state, target, request)


def _at_same_release(inputs: ResolverInput, inventory: Inventory, request: Request) -> ResolverInput:
    """A repair, or another flavour, is no reason for another release."""
    last = inputs.preferred or _last_build(inventory)
    if last is None or request.upgrades_torch or request.channel == "nightly" or inventory.has_foreign_build:
        return inputs
    return replace(inputs, release=last.partition("+")[0])


def _still_fits(name: str, constraints: BuildConstraints) -> bool:
    """Whether the recorded build is still one for this machine. A new card, or a new request, beats the record."""
    version, _, flavour = name.partition("+")
    build = known.find(version, flavour or "cpu", constraints.python.platform)
    if build is None:
        return True
    verdict = rank.judge(replace(build, pythons=()), constraints)
    return rank.serves(build, constraints.selection.backend) and isinstance(verdict, Fit)


def _is_what_was_asked_for(build: Build, target: Target, constraints: BuildConstraints, request: Request) -> bool:
    if target.backend and not rank.serves(build, target.backend):
        return False
    if target.flavour and not rank.is_flavour(build, target.flavour):
        return False
    if request.channel == "nightly" and not (build.nightly or "dev" in build.version):
        return False
    return not rank.broken_pin(build, [pin for pin in constraints.pins if pin.project == "torch"])


def take_inventory(environment: Environment, target: Target, request: Request) -> Inventory:
    """Even a dry run and --no-verify try a torch that the tables would replace, since a mistake would cost it."""
    return Inventory(environment) if request.reinstall else second_opinion.inventory_of(environment, target)


def assess(inventory: Inventory, target: Target, request: Request) -> Assessment:
    swapped, build = _swapped_build(inventory, request), inventory.build
    damaged = damage.find(inventory)
    if damaged or request.reinstall:
        restore = _restoring(swapped or _last_build(inventory), inventory, target, request)
        inputs = resolver_input.for_environment(request, target, inventory, restore)
        inputs = _at_same_release(inputs, inventory, request)
        return Replace(inputs, "damaged", f"{damaged[0]}.") if damaged else Replace(inputs, "reinstall")

    inputs = resolver_input.for_environment(request, target, inventory, _restoring(swapped, inventory, target, request))
    if inventory.torch is None:
        return Absent(inputs)
    constraints = inputs.constraints()
    if inputs.preferred and _still_fits(inputs.preferred, constraints):
        return Replace(inputs, "swapped")
    verdict = installed.judge(build, constraints) if build else None
    if isinstance(verdict, Fit) and _is_what_was_asked_for(verdict.build, inputs.target, constraints, request):
        return Keep(inputs, inventory, verdict, constraints)
    return Replace(_at_same_release(inputs, inventory, request), "does-not-fit")


def assess_empty(target: Target, request: Request) -> Absent:
    """For a bundle, an export or another Python, where what is installed here plays no part."""
    return Absent(resolver_input.for_empty_environment(request, target))


def fails_to_run(current: Keep, fault: str, request: Request) -> Replace:
    """The verdict on a torch whose files look whole, and whose damage only running it has shown."""
    inventory, target = current.inventory, current.inputs.target
    restore = _restoring(current.fit.build.name, inventory, target, request)
    return Replace(resolver_input.for_environment(request, target, inventory, restore), "fails-to-run", fault)


def _why_replaced(current: Assessment, build: Build) -> tuple[str, str]:
    """With the way to keep it, if there is one."""
    inputs = current.inputs
    if pin := rank.broken_pin(build, [pin for pin in inputs.requirements.pins if pin.project == "torch"]):
        return f"{pin} rules it out", "To keep it, remove that requirement. "
    if isinstance(current, Keep):
        names = sorted({*inputs.requirements.other_names, *inputs.requirements.companions})
        return f"{some(names) or 'what is asked for'} cannot be had beside it", "To keep it, try --no-deps. "
    if isinstance(current, Replace) and current.reason in ("damaged", "fails-to-run"):
        return "it is damaged", ""
    if obstacle := obstacle_to_trying(inputs.constraints()):
        return f"it seems not to suit this GPU, and could not be tried: {obstacle.message[:-1]}", obstacle.fix + "\n"
    return "it does not compute on this GPU", ""


def _check_foreign(current: Assessment, inventory: Inventory, request: Request) -> None:
    """No index could put it back. One of the system's that is no use here is only hidden, and so not lost."""
    build, torch = inventory.build, inventory.torch
    if not (build and torch and build.is_foreign) or not (isinstance(current, Keep) or inventory.is_own(torch)):
        return
    if request.upgrades_torch or request.reinstall or current.inputs.target.is_explicit:
        return
    problem, to_keep = _why_replaced(current, build)
    message = f"torch {build.label} is not a build of PyTorch's or AMD's, so it could not be put back; but {problem}."
    raise TargetError("torch-foreign", message, to_keep + "To replace it all the same, add: --upgrade torch")


def check_replaceable(current: Assessment, inventory: Inventory, request: Request) -> None:
    """Refuses where a new torch would do harm, or would not be the one imported."""
    if inventory.conda_package:
        message = f"conda owns this torch ({inventory.conda_package}), and replacing it would corrupt conda's records."
        raise TargetError("conda-torch", message, "Run `conda remove pytorch` first, or use a venv.")
    environment, torch = inventory.environment, inventory.torch
    searched_first = takewhile(lambda path: path not in environment.own_sites, environment.import_paths)
    if torch and torch.site in searched_first:
        message = f"The torch in {torch.site} is imported first, and would hide the one installed here."
        raise TargetError("torch-shadowed", message, "Uninstall it, take it off PYTHONPATH, or use a venv.")
    if torch and torch.is_editable:
        message = "torch is installed in editable mode from a source tree, which gpu-setup will not replace."
        raise TargetError("torch-editable", message, "Run `pip uninstall torch` first.")
    _check_foreign(current, inventory, request)
