"""The files that remember an install and keep it in place."""

import email
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from gpu_setup import text
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, constraints_of
from gpu_setup.environment import state
from gpu_setup.environment.inventory import Inventory
from gpu_setup.environment.state import State, TriedImports
from gpu_setup.hardware.names import spec_of
from gpu_setup.inputs.request import Request
from gpu_setup.model.limit import PROJECT, Limit
from gpu_setup.net.failures import host_of
from gpu_setup.pin import pin
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.resolve.torch_build.flavour_packages import FlavourPackages
from gpu_setup.text.variables import VARIABLE


def _likely_links(resolution: Resolution, inventory: Inventory) -> list[str]:
    """Where the vendor keeps a torch that some other tool installed."""
    index_url = known.index_url(resolution.build.index, resolution.build.flavour, resolution.mirror)
    links = []
    for package in () if resolution.build.is_foreign else inventory.build_packages.values():
        tag = email.message_from_string(package.read("WHEEL"))["Tag"]
        if index_url and tag and "+" in package.version:
            links.append(f"{index_url}/{quote(package.folder.stem)}-{tag.strip()}.whl")
    return links


def _links(
    resolution: Resolution,
    inventory: Inventory,
    request: Request,
    previous: State | None,
    flavour_packages: FlavourPackages,
) -> tuple[str, ...]:
    links: list[str] = []
    if previous:
        links += previous.links
    elif resolution.keeps_torch:
        links += _likely_links(resolution, inventory)
    links += [package.origin.urls[-1] for package in resolution.build_packages.values()]
    links += flavour_packages.urls
    # No secret is stored, and without it pip would stop at such an address.
    sources = (resolution.mirror or "", *request.sources.urls)
    with_login = {host_of(url) for url in sources if text.without_userinfo(url) != url}
    return tuple(
        dict.fromkeys(url for url in links if text.without_secrets(url) == url and host_of(url) not in with_login)
    )


def _is_pinned(resolution: Resolution, inventory: Inventory, request: Request, previous: State | None) -> bool:
    if not request.pin:
        return False
    # A CPU build that is only a fallback is not worth holding on to, until a package needs a limit.
    is_fallback = resolution.build.backend == "cpu" and resolution.target.backend != "cpu"
    can_pin = inventory.environment.is_venv and (bool(resolution.limits) or not is_fallback)
    if previous:  # a lifted pin stays lifted until a target is named
        has_first_limit = is_fallback and not (previous.declared or previous.needs)
        return previous.pinned or (can_pin and (resolution.target.is_explicit or has_first_limit))
    return can_pin and not resolution.keeps_torch_untested


def _new_state(
    resolution: Resolution, inventory: Inventory, request: Request, flavour_packages: FlavourPackages
) -> State:
    previous = inventory.state
    if not (previous and resolution.keeps_torch and previous.torch == resolution.build.name):
        previous = None
    declared = resolution.target.is_explicit
    gpus = tuple(dict.fromkeys(map(spec_of, resolution.constraints.selection.gpus)))
    if previous and not declared:  # without target flags, keep the previous install's target
        declared, gpus = previous.declared, previous.gpus
    conflicts = resolution.conflicts_in_play(request.requirements.other_names)
    known_unfixable = [f"{conflict.package.name}=={conflict.package.version}" for conflict in conflicts]
    mirror = resolution.mirror or (previous.mirror if previous else None)
    mirror = text.without_secrets(mirror) if mirror else None
    return State(
        torch=resolution.build.name,
        declared=declared,
        gpus=gpus,
        pinned=_is_pinned(resolution, inventory, request, previous),
        mirror=None if VARIABLE.search(mirror or "") else mirror,
        links=_links(resolution, inventory, request, previous, flavour_packages),
        limits=previous.limits if previous else flavour_packages.limits,
        incurable=tuple(sorted({*(previous.incurable if previous else ()), *known_unfixable})),
    )


def _ceilings(limits: Sequence[str], staged: Inventory) -> list[str]:
    """Without those that a package which is there already exceeds."""
    ceilings = []
    for limit in limits:
        name, _, ceiling = limit.partition("<=")
        if name not in staged.by_name or text.numbers(staged.by_name[name].version) <= text.numbers(ceiling):
            ceilings.append(limit)
    return ceilings


def _pins(new_state: State, staged: Inventory) -> list[str]:
    pins = [f"{name}=={staged.by_name[name].version}" for name in TORCH_AND_COMPANIONS if name in staged.by_name]
    pins += [*(constraints_of(staged.build) if staged.build else ()), *_ceilings(new_state.limits, staged)]
    return pins + [limit.requirement for limit in new_state.needs if limit.holder == PROJECT and limit.parsed.specifier]


def _lasting(resolution: Resolution, staged: Inventory) -> tuple[Limit, ...]:
    """A limit that has moved its own holder has done its work."""
    versions = {name: package.version for name, package in staged.by_name.items()}
    return tuple(dict.fromkeys(limit for limit in resolution.limits if limit.lasts_in(versions)))


def _by_holder(limits: Sequence[Limit], staged: Inventory) -> dict[str, list[str]]:
    """By the stem of the holder's metadata folder."""
    found: dict[str, list[str]] = defaultdict(list)
    for limit in limits:
        if limit.parsed.specifier and limit.holder in staged.by_name:
            found[staged.by_name[limit.holder].folder.stem].append(limit.requirement)
    return found


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def files_of_state(new_state: State | None, staged: Inventory) -> dict[Path, bytes | None]:
    """Each file that must differ from what is there, with its new content; None deletes it."""
    environment = staged.environment
    contents: dict[Path, bytes | None] = {
        environment.home / state.FILE: new_state.dumps().encode() if new_state else None
    }
    if environment.is_venv and new_state and new_state.pinned and staged.torch:
        limits = _by_holder(new_state.needs, staged)
        contents |= pin.holding(environment, _pins(new_state, staged), new_state.links, limits)
    elif environment.is_venv:
        contents |= pin.lifted(environment)
    return {path: content for path, content in contents.items() if content != _content(path)}


def changed_files(
    resolution: Resolution,
    inventory: Inventory,
    staged: Inventory,
    request: Request,
    flavour_packages: FlavourPackages,
    imports: TriedImports | None,
) -> dict[Path, bytes | None]:
    new_state = _new_state(resolution, inventory, request, flavour_packages)
    return files_of_state(replace(new_state, needs=_lasting(resolution, staged), imports=imports), staged)
