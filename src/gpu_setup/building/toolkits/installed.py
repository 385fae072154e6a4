"""The toolkits that this machine has."""

import os
import re
from collections.abc import Iterator

from gpu_setup.building.toolkits.toolkit import HOME_VARIABLES, PROGRAMS, Toolkit, program_in
from gpu_setup.catalog.packages import TOOLKIT_PROJECT
from gpu_setup.environment.inventory import Inventory
from gpu_setup.machine.host import Host
from gpu_setup.model import Backend, Build
from gpu_setup.text import numbers

KEPT_FOLDER = "_gpu_setup_toolkit_files"
"""In site-packages, for --toolkit."""
ROCM_FOLDER = "_rocm_sdk_devel"
"""Where `rocm-sdk init` unpacks AMD's wheel."""
_USUAL: dict[Backend, tuple[str, ...]] = {
    "cuda": ("/usr/local/cuda", "/usr/local/cuda-{major}"),
    "rocm": ("/opt/rocm",),
}


def _above(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def _described(program: str, backend: Backend, host: Host) -> Toolkit:
    """nvcc is asked for its own folder, since the one on PATH may be a script that starts it, or a link."""
    if backend == "rocm":
        home = _above(os.path.realpath(program))
        return Toolkit(backend, ".".join(map(str, numbers(host.read(f"{home}/.info/version") or "")[:2])), home=home)
    program = os.path.realpath(program)
    release = re.search(r"release (\d+\.\d+)", host.run([program, "--version"]).out)
    folder = re.search(r"(?m)^#\$ _HERE_=(.+)$", host.run([program, "--dryrun", "-c", "none.cu"]).text)
    return Toolkit(
        backend, release[1] if release else "", home=os.path.dirname(folder[1]) if folder else _above(program)
    )


def _kept_home(inventory: Inventory, backend: Backend) -> str | None:
    package = inventory.by_name.get(TOOLKIT_PROJECT)
    return str(package.site / KEPT_FOLDER / ("" if backend == "cuda" else ROCM_FOLDER)) if package else None


def kept(inventory: Inventory, backend: Backend) -> Toolkit | None:
    """That of --toolkit, if it is for this kind of GPU."""
    home = _kept_home(inventory, backend)
    if home is None or not os.path.exists(program_in(home, backend)):
        return None
    return Toolkit(backend, inventory.by_name[TOOLKIT_PROJECT].version.partition("+")[0], home=home)


def named_home(backend: Backend, host: Host) -> str | None:
    return next(filter(None, map(host.variables.get, HOME_VARIABLES[backend])), None)


def _programs(build: Build, inventory: Inventory, host: Host) -> Iterator[tuple[str, str]]:
    """Each with the folder that torch would take for its toolkit's, in torch's order."""
    backend, named = build.backend, named_home(build.backend, host)
    of_wheel = str(inventory.environment.site / ROCM_FOLDER) if backend == "rocm" else None
    yield from ((program_in(home, backend), home) for home in (named, of_wheel) if home)
    if on_path := host.which(PROGRAMS[backend]):
        yield on_path, _above(on_path if backend == "cuda" else os.path.realpath(on_path))
    for home in (usual.format(major=build.toolkit[0]) for usual in _USUAL[backend] if host.os != "windows"):
        yield program_in(home, backend), home


def of_user(build: Build, inventory: Inventory, host: Host) -> list[Toolkit]:
    """Those for this kind of GPU, whatever their version."""
    programs = (program for program, _ in _programs(build, inventory, host) if host.exists(program))
    found = (_described(program, build.backend, host) for program in dict.fromkeys(map(os.path.realpath, programs)))
    return [
        toolkit for toolkit in {toolkit.home: toolkit for toolkit in found}.values() if KEPT_FOLDER not in toolkit.home
    ]


def at_run_time(build: Build, inventory: Inventory, host: Host) -> Toolkit | None:
    """The one that a program in this environment gets, with the folder that torch takes for its own."""
    if not host.variables.get(HOME_VARIABLES[build.backend][0]) and (own := kept(inventory, build.backend)):
        return own
    for program, home in _programs(build, inventory, host):
        if host.exists(program):
            return Toolkit(build.backend, _described(program, build.backend, host).version, home=home)
        if home == named_home(build.backend, host):
            break
    return None


def is_of_other_major(toolkit: Toolkit, build: Build) -> bool:
    """torch refuses to compile with such a one."""
    return bool(toolkit.version) and numbers(toolkit.version)[0] != build.toolkit[0]
