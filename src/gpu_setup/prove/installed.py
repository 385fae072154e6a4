"""Runs the installed torch, whose files look whole, to learn whether it can stay."""

from dataclasses import replace

from gpu_setup.catalog.packages import name_of
from gpu_setup.changes.diff import hook_source
from gpu_setup.doctor import running
from gpu_setup.doctor.diagnose import can_try_gpus
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.environment import damage, mismatches
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.request import Request
from gpu_setup.pin import hook
from gpu_setup.planning.assess import Keep, Replace, fails_to_run
from gpu_setup.resolve.torch_build import kept_build
from gpu_setup.verifier import experiment, job


def _packages_that_stay(current: Keep) -> set[str]:
    """One that is about to be replaced may well fail to import, and that is no fault of torch."""
    changing = kept_build.companions_to_install(current) | current.inputs.requirements.other_names
    if numpy := mismatches.numpy_too_new(current.inventory):
        changing.add(numpy.name)
    return set(current.inventory.by_name) - changing


def _fault_of_build(inventory: Inventory) -> str | None:
    """What a repair would mend, as a sentence."""
    if damaged := damage.find_thoroughly(inventory):
        return f"{damaged[0]}."
    if moved := inventory.moved:
        version = inventory.by_name[name_of(moved[0])].version
        return f"it requires {moved[0].name}{moved[0].specifier}, and {version} is installed."
    return None


def try_installed(current: Keep, request: Request) -> Keep | Replace:
    """A torch whose files look whole may still be broken, and only running it shows that."""
    inventory, environment = current.inventory, current.inventory.environment
    if inventory.missing:  # it cannot run until those are added, and is checked then
        return current
    resolution = kept_build.as_it_is(current)
    check, gpus = job.on_cpu(environment, _packages_that_stay(current)), resolution.local_constraints
    # Without the variables that the GPU needs, a run on it could only fail.
    if hook_source(resolution, inventory) == hook.installed(environment.site) and can_try_gpus(gpus):
        check = job.with_gpus(check, gpus)
    verification = experiment.verify_and_explain(check, gpus.machine)
    if verification.failure:
        cause = running.cause(verification.failure, Facts(gpus, Installed(build=inventory.build), verification))
        if running.may_be_damage(cause) and not inventory.outdated and (fault := _fault_of_build(inventory)):
            return fails_to_run(current, fault, request)
        if cause.code == "companion-mismatch":
            return fails_to_run(current, cause.message, request)
    return replace(current, verification=verification)
