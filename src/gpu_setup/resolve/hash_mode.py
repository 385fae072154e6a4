"""The user's hashes: each picks its package's file, and as in pip, one of them makes the others required."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpu_setup.inputs.request import Request
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model.errors import InputError
from gpu_setup.net import hashes
from gpu_setup.net.links import Link
from gpu_setup.resolve.others.solver import Solver
from gpu_setup.resolve.resolution import EngineInput, Resolution
from gpu_setup.text import some


def _why_required(request: Request) -> tuple[str, str]:
    """With the way to do without them, if that is not simply to stop asking."""
    if request.hash_mode == "all":
        return "Hashes are required", ""
    return "One hash makes them required, as in pip", " To check only those that are there, pass --no-require-hashes."


def check_before_resolving(request: Request) -> None:
    """Resolving runs the code of a folder or an archive, so one that nothing vouches for is refused first."""
    for line in request.requirements.others if request.hash_mode != "listed" else ():
        if line.is_direct and not line.all_hashes:
            reason, way_out = _why_required(request)
            fix = f"Add --hash to it. A folder or repository cannot have one: install it afterwards.{way_out}"
            raise InputError("hash-missing", f"{reason}, and {line.text} ({line.origin}) has none.", fix)


def _vouched_file(name: str, link: Link, version: str, solver: Solver) -> Link:
    """The engine resolves without the hashes, so its file may be another of that version than they stand for."""
    asked = solver.requirements
    pinned = asked.hashes_for(name, version)
    if not pinned or hashes.may_match(link, pinned):
        return link
    listed = [] if asked.is_direct(name) else solver.source_packages.listed(name, SpecifierSet(f"=={version}"))
    if found := next(filter(asked.allows_hash_of, listed), None):
        return found
    raise hashes.mismatch(link.filename)


def with_vouched_files(resolution: Resolution, solver: Solver) -> Resolution:
    """Raises where the listings show already that no file has its hash."""
    files, packages = dict(resolution.files), dict(resolution.other_packages)
    for name, link in resolution.files.items():
        package = packages[name]
        files[name] = _vouched_file(name, link, package.version or "0", solver)
        packages[name] = replace(package, link=files[name]) if package.link else package
    return replace(resolution, files=files, other_packages=packages)


def _is_vouched_for(name: str, version: str | None, asked: Requirements) -> bool:
    direct = [line for line in (*asked.others, *asked.constraints) if line.is_direct and line.all_hashes]
    if any(line.project == name for line in direct):
        return True
    if version is None:  # an archive whose name does not tell what it holds
        return any(line.project is None for line in direct)
    is_pinned = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in asked.specifier(name))
    return (is_pinned or (name in asked.hashed and asked.hashed[name].is_exact)) and bool(
        asked.hashes_for(name, version)
    )


def _needed_apart_from_torch(resolution: Resolution, solver: Solver) -> set[str]:
    """What the user's packages come to beside a build that requires nothing."""
    bare = {name: replace(package, general_requirements=()) for name, package in resolution.build_packages.items()}
    given, others = resolution.engine_input, resolution.other_packages
    from_index = (name for name in others if others[name].version and not solver.requirements.is_direct(name))
    same_versions = [f"{name}=={others[name].version}" for name in from_index if name not in resolution.source_packages]
    as_given = {name: solver.installed[name] for name in given.staying}
    alone = EngineInput((), (*given.constraints, *same_versions), given.staying, as_given)
    needed = replace(solver, torch_source=resolution.source, emptied={}).resolve(bare, alone, resolution.chosen_wheels)
    return {*needed, *resolution.chosen_wheels}


def _line_for(name: str, resolution: Resolution) -> str:
    own, version = resolution.own_packages.get(name), resolution.versions[name]
    if own and own.origin.sha256:
        return f"{name}=={version} --hash=sha256:{own.origin.sha256}"
    return f"{name}=={version}" if version else name


def check(resolution: Resolution, request: Request, solver: Solver) -> None:
    if request.hash_mode == "listed":
        return
    asked = request.requirements
    lacking = [name for name, version in resolution.versions.items() if not _is_vouched_for(name, version, asked)]
    if request.hash_mode == "but-torch":
        lacking = [name for name in lacking if name not in resolution.build_packages]
        needed = _needed_apart_from_torch(resolution, solver) if lacking and asked.others else set()
        lacking = [name for name in lacking if name in needed]
    if lacking:
        reason, way_out = _why_required(request)
        message = f"{reason}, and the requirements do not pin {some(lacking)} with == and a hash."
        fix = f"Add these lines to the file, each with its --hash, which `pip hash FILE` prints.{way_out}"
        raise InputError("hash-missing", message, fix, "\n".join(_line_for(name, resolution) for name in lacking))
