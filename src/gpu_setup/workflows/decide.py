"""Keep the installed torch, put the recorded one back, or choose anew."""

from dataclasses import replace
from itertools import takewhile

from packaging.version import Version

from gpu_setup.catalog import known
from gpu_setup.environment.inventory import Inventory
from gpu_setup.environment.state import State
from gpu_setup.errors import ResolutionError, TargetError
from gpu_setup.resolver.fit import Fit
from gpu_setup.resolver.rank import judge, serves
from gpu_setup.workflows import plans, target
from gpu_setup.workflows.choose import Choice, Chooser
from gpu_setup.workflows.options import Options
from gpu_setup.workflows.session import Session


def as_recorded(options: Options, before: State) -> Options:
    """The options that name the target of an earlier install."""
    flavour = before.torch.partition("+")[2] or "cpu"
    if flavour == "cpu":
        return options if before.gpus else replace(options, cpu=True)
    return replace(options, backend=flavour, gpu=before.gpus)


def _restorable(session: Session, inventory: Inventory, before: State | None) -> str | None:
    """The build to put back: one that was swapped out under its pin, or that is damaged or to be reinstalled."""
    options, build = session.options, inventory.build
    swapped = before and before.pinned and not options.no_pin and (not build or build.name != before.torch)
    if options.upgrade or not (swapped or inventory.damage or options.reinstall):
        return None
    name = before.torch if before and (swapped or not build) else build.name if build else None
    if before and name == before.torch:
        session.options = options = replace(options, mirror=options.mirror or before.mirror)
        vars(session).pop("mirror", None)
        if not options.declared and not target.used_gpus(session.target.machine) and not options.require_gpu:
            session.options = as_recorded(options, before)
            session.target = target.find(session.options, session.host)
    return name


def decide(
    session: Session, inventory: Inventory | None, before: State | None, dry: bool, broken: bool = False
) -> Choice:
    preferred = _restorable(session, inventory, before) if inventory else None
    options, present = session.options, inventory and inventory.build
    if broken and present and not options.upgrade:
        preferred = present.name
    chooser = Chooser(session, inventory, preferred)
    wish = chooser.wish()
    plans.announce_target(session, wish)
    catalog_only = dry and options.offline and not options.find_links
    keepable = not (
        broken
        or options.reinstall
        or (preferred and present and preferred != present.name and _fits(chooser, preferred))
    )
    kept = chooser.keep(solving=not catalog_only) if keepable else None
    choice = kept
    if not kept or (options.upgrade and not kept.unjudged):
        if inventory and not dry:
            _check_replaceable(inventory)
        choice = chooser.from_catalog() if catalog_only else chooser.from_sources()
        if kept and not _is_upgrade(kept, choice):
            choice = replace(kept, reasons=("It is installed already, and no newer build fits.",))
    assert choice
    if options.require_gpu and not choice.wish.selection.gpus and not options.declared:
        fix = "Run `gpu-setup doctor` for the reason, name the card with --gpu, or leave out --require-gpu."
        raise ResolutionError("gpu-required", "There is no GPU here that torch can use.", fix)
    return choice


def _fits(chooser: Chooser, name: str) -> bool:
    """Whether the recorded build is still one for this machine; a new card, or a new order, outranks the record."""
    wish = chooser.wish()
    version, _, flavour = name.partition("+")
    build = known.find(version, flavour or "cpu", wish.python.platform)
    return build is None or (
        serves(build, wish.selection.backend) and isinstance(judge(replace(build, pythons=()), wish), Fit)
    )


def _is_upgrade(kept: Choice, new: Choice) -> bool:
    old, build = kept.fit.build, new.fit.build
    return build.name != old.name and Version(build.version) >= Version(old.version)


def _check_replaceable(inventory: Inventory) -> None:
    if inventory.conda_owned:
        message = f"conda owns this torch ({inventory.conda_owned}), and replacing it would corrupt conda's records."
        raise TargetError("conda-torch", message, "Run `conda remove pytorch` first, or use a venv.")
    environment, torch = inventory.environment, inventory.torch
    earlier = takewhile(lambda path: path not in environment.own_sites, environment.import_paths)
    if torch and torch.site in earlier:
        message = f"The torch in {torch.site} is imported first, and would hide the one installed here."
        raise TargetError("torch-shadowed", message, "Uninstall it, take it off PYTHONPATH, or use a venv.")
    if inventory.is_editable:
        message = "torch is installed in editable mode from a source tree, which gpu-setup will not replace."
        raise TargetError("torch-editable", message, "Run `pip uninstall torch` first.")
