"""The files that remember an install and keep it in place."""

from pathlib import Path
from urllib.parse import quote

from gpu_setup import text
from gpu_setup.catalog import known
from gpu_setup.environment import packages, state
from gpu_setup.environment.inventory import Inventory
from gpu_setup.environment.state import State
from gpu_setup.installer import pin
from gpu_setup.model import FAMILY
from gpu_setup.workflows.choose import Choice
from gpu_setup.workflows.session import Session
from gpu_setup.workflows.target import spec_of


def _likely_links(session: Session, inventory: Inventory) -> list[str]:
    """Where the vendor keeps a torch that some other tool installed."""
    build, found = inventory.build, []
    index = build and known.index_url(build.index, build.flavour, session.mirror)
    for package in (
        p for p in inventory.stack.values() if index and "+" in p.version and (p.folder / "WHEEL").exists()
    ):
        for tag in packages.header((package.folder / "WHEEL").read_text("utf-8"), "Tag")[:1]:
            found.append(f"{index}/{quote(package.folder.stem)}-{tag}.whl")
    return found


def is_pinned(session: Session, choice: Choice) -> bool:
    wanted = choice.fit.build.backend != "cpu" or session.options.wants_cpu
    return wanted and session.environment.is_venv and not session.options.no_pin


def texts(session: Session, inventory: Inventory, choice: Choice, before: State | None) -> dict[Path, str | None]:
    """Those that differ from what is there."""
    environment, options, build = session.environment, session.options, choice.fit.build
    same = before if choice.keep and before and before.torch == build.name else None
    links = [package.origin.urls[-1] for package in choice.stack.values()]
    if choice.keep:
        links = [*(same.links if same else _likely_links(session, inventory)), *links]
    # A bare run that finds the build in order, or sees no GPU to judge it by, leaves an earlier order standing.
    standing = same if not options.declared else None
    pinned = is_pinned(session, choice) and not (choice.unjudged and not same)
    if same and not options.no_pin:
        pinned = same.pinned or (pinned and options.declared)
    now = State(
        build.name,
        standing.declared if standing else options.declared,
        standing.gpus if standing else tuple(dict.fromkeys(map(spec_of, choice.wish.selection.gpus))),
        pinned,
        text.without_userinfo(session.mirror) if session.mirror else same.mirror if same else None,
        tuple(dict.fromkeys(map(text.without_userinfo, links))),
    )
    versions = {name: p.version for name, p in inventory.stack.items() if choice.keep}
    versions |= {name: package.version for name, package in choice.stack.items()}
    pins = [f"{name}=={versions[name]}" for name in FAMILY if name in versions] + ["numpy<2"] * build.numpy1
    wanted: dict[Path, str | None] = {environment.home / state.FILE: now.dumps()}
    if environment.is_venv:
        wanted |= pin.contents(environment, pins if pinned else (), now.links, session.variables)
    return {
        path: new
        for path, new in wanted.items()
        if new != (path.read_text("utf-8", "replace") if path.exists() else None)
    }
