"""The error for when builds fit the machine, and none of them is what was asked for.

It says why the build that was asked for fails. Each way out is tried against the catalog before it is offered.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from packaging.version import Version

from gpu_setup.catalog import known
from gpu_setup.model import Build
from gpu_setup.model.errors import ResolutionError
from gpu_setup.selection import wording
from gpu_setup.selection.constraints import BuildConstraints, Pin, without_flavour
from gpu_setup.selection.fit import on_python
from gpu_setup.selection.rank import broken_pin, driver_upgrade, is_flavour, rank
from gpu_setup.selection.reasons import Rejection, RejectionCategory
from gpu_setup.selection.select import Selection
from gpu_setup.text import command, numbers, series

_NEAREST_FIRST: tuple[RejectionCategory, ...] = ("request", "source", "driver", "python", "os", "gpu")
OF_DEPENDENCIES = "needed by the other requirements"
"""The origin of a pin that nobody wrote: the newest release that the dependencies allow."""
_BEFORE_2 = [f"1.{minor}.{patch}" for minor in range(14) for patch in range(3)]


def _allowed(builds: Sequence[Build], *pins: Pin) -> list[Build]:
    return [build for build in builds if not broken_pin(build, pins)]


def _fitting(builds: Sequence[Build], constraints: BuildConstraints) -> list[Build]:
    return [fit.build for fit in rank(builds, constraints).fits]


def _span(versions: Sequence[str]) -> str:
    ordered = sorted(set(versions), key=Version)
    return series(ordered) if len(ordered) < 3 else f"{ordered[0]} to {ordered[-1]}"


def _without_flavour(pin: Pin) -> Pin:
    return replace(pin, specifier=without_flavour(pin.specifier))


def _is_before_2(pin: Pin) -> bool:
    """Whether it asks for torch 1 and nothing later."""
    public = _without_flavour(pin).specifier
    return pin.project == "torch" and any(public.filter(_BEFORE_2)) and not public.contains("2.0.0")


def _no_such_release(pin: Pin, builds: Sequence[Build]) -> str:
    if _is_before_2(pin):
        return f"{pin} asks for a torch before 2.0, which is where gpu-setup starts."
    if pin.flavour:
        return f"{pin} asks for a build that does not exist for {builds[0].platform}."
    return f"No release of {pin.project} for {builds[0].platform} matches {pin}."


def _contradiction(pins: Sequence[Pin], builds: Sequence[Build]) -> str:
    pair = next((pair for pair in combinations(pins, 2) if not _allowed(builds, *pair)), pins)
    *others, last = sorted(pair, key=lambda pin: pin.project != "torch")
    if last.project == "torch":
        return f"No torch meets {series(map(str, pair))} at once."
    made_for = _span([build.version for build in _allowed(builds, last)])
    return f"{last} is made for torch {made_for}, and so does not go with {series(map(str, others))}."


def _why_it_fails(asked: Sequence[Build], rejected: Sequence[Rejection], constraints: BuildConstraints) -> str:
    names, backend = {build.name for build in asked}, constraints.selection.backend
    own = [r for r in rejected if r.build.name in names and is_flavour(r.build, constraints.flavour or r.build.flavour)]
    releases = _span([build.version for build in asked])
    if not own:
        return f"torch {releases} has no {constraints.flavour or backend} build"
    # Of those that lack the same thing, the oldest asks least of a driver or a system.
    nearest = min(own, key=lambda r: (_NEAREST_FIRST.index(r.category), numbers(r.detail)))
    if constraints.flavour:
        releases = f"{_span([r.build.version for r in own])} for {constraints.flavour}"
    is_of_all = all((r.kind, r.detail) == (nearest.kind, nearest.detail) for r in own)
    return f"torch {releases if is_of_all else nearest.build.name} {wording.rejection(nearest)}"


def _cause(builds: Sequence[Build], rejected: Sequence[Rejection], constraints: BuildConstraints) -> str:
    pins = constraints.pins
    for pin in pins:
        if not _allowed(builds, pin):
            return _no_such_release(pin, builds)
    if not (asked := _allowed(builds, *pins)):
        return _contradiction(pins, builds)
    why = _why_it_fails(asked, rejected, constraints)
    binding = [pin for pin in pins if _allowed(builds, pin) == asked][:1] or pins
    return f"{why}, and no other meets {series(map(str, binding))}." if pins else f"{why}."


def _other_requests(builds: Sequence[Build], constraints: BuildConstraints) -> Iterator[str]:
    pins = constraints.pins
    if pins and _fitting(builds, replace(constraints, pins=())):
        yield "add --unpin, which takes the nearest release that runs here"
    for pin in pins:
        others = tuple(other for other in pins if other != pin)
        if not (fitting := _fitting(builds, replace(constraints, pins=others))):
            continue
        if pin.project == "torch":
            versions = [build.version for build in fitting]
        else:
            versions = [version for build in fitting for version in known.companion_versions(pin.project, build)]
        if pin.origin == OF_DEPENDENCIES:
            yield f"ask for versions of the other packages that allow torch {_span(versions)}"
        else:
            yield f"change {pin.project}{pin.specifier} to allow {_span(versions)}"
    for pin in filter(_is_before_2, pins):
        caveat = ", though it may not run on this GPU" if constraints.selection.gpus else ""
        yield f"install that old one without gpu-setup{caveat}: {command(['pip', 'install', f'torch{pin.specifier}'])}"
    if constraints.flavour and (fitting := _fitting(builds, replace(constraints, flavour=None))):
        yield f"leave out --backend or the {constraints.flavour} index, for torch {fitting[0].name}"


def _other_machines(asked: Sequence[Build], constraints: BuildConstraints) -> Iterator[str]:
    python, selection = constraints.python, constraints.selection
    listed = [known.find(build.version, build.flavour, build.platform) or build for build in asked]
    abis = {abi for build in listed for abi in build.pythons if not abi.endswith("t")} - {python.abi}
    pythons = [replace(python, version=abi, free_threaded=False) for abi in abis]
    if usable := [other.abi for other in pythons if _fitting(listed, replace(constraints, python=other))]:
        yield f"make the environment with Python {_span(usable)}"
    if fitting := _fitting(asked, replace(constraints, python=replace(python, os_version=None))):
        system = "macOS" if python.platform.startswith("macos") else "a system or image with glibc"
        oldest = min((build.min_os for build in fitting), key=numbers)
        if numbers(oldest) > numbers(python.os_version or ""):
            yield f"use {system} {oldest} or later"
    if upgrade := driver_upgrade(asked, constraints):
        yield f"update the NVIDIA driver to {upgrade.driver} or later"
    for gpu in {gpu.arch: gpu for gpu in selection.gpus}.values() if len(selection.gpus) > 1 else ():
        if _fitting(asked, replace(constraints, selection=replace(selection, gpus=(gpu,)))):
            yield f"serve {gpu.name} alone, with --gpu {gpu.arch}"
    if selection.backend != "cpu" and _fitting(asked, replace(constraints, selection=Selection("cpu"), flavour=None)):
        yield f"pass --cpu{' as the only target' if constraints.machine.declared else ''}, and do without the GPU"


def _of_flavour(pin: Pin, builds: Sequence[Build], constraints: BuildConstraints) -> ResolutionError:
    """For a pin that fixes a flavour of which no release fits."""
    others = tuple(_without_flavour(other) if other == pin else other for other in constraints.pins)
    ways = list(_other_requests(builds, constraints))
    if _fitting(builds, replace(constraints, pins=others)):
        ways = [f"remove +{pin.flavour} from it", "add --unpin, which does so"]
    asked = _allowed(builds, pin)
    if upgrade := driver_upgrade(asked, constraints):
        ways.append(f"update the NVIDIA driver to {upgrade.driver} or later")
    is_card_named = constraints.machine.declared and constraints.selection.gpus  # no flag overrules that
    if not is_card_named and any(not on_python(build, constraints.python) for build in asked):
        flag = "--cpu" if pin.flavour == "cpu" else f"--backend {pin.flavour}"
        ways.append(f"pass {flag} to install that build all the same")
    message = f"{pin} fixes the {pin.flavour} build, which does not serve {wording.subject(constraints)}."
    return ResolutionError("pin-flavour", message if asked else _no_such_release(pin, builds), _offer(ways))


def _offer(ways: Sequence[str]) -> str:
    if len(ways) > 1:
        return "\n- ".join(["Any of these would work:", *ways])
    return f"You can {ways[0]}." if ways else "Loosen the requirements that limit torch."


def explain(
    rejected: Sequence[Rejection], constraints: BuildConstraints, failures: Sequence[str] = ()
) -> ResolutionError:
    by_name = {build.name: build for build in known.builds(constraints.python.platform)}
    builds = list((by_name | {rejection.build.name: rejection.build for rejection in rejected}).values())
    unpinned = _fitting(builds, replace(constraints, pins=()))
    for pin in constraints.pins:
        if pin.flavour and not (_allowed(builds, pin) and any(f"+{pin.flavour}" in build.name for build in unpinned)):
            return _of_flavour(pin, builds, constraints)
    ways = [*_other_requests(builds, constraints), *_other_machines(_allowed(builds, *constraints.pins), constraints)]
    return ResolutionError("pin-conflict", _cause(builds, rejected, constraints), _offer(ways), "\n".join(failures))
