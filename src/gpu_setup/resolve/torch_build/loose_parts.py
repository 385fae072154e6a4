"""Lets the user's packages have their say on the vendor packages that torch does not pin, as they have in pip.

gpu-setup takes the newest of each before the engine runs. But numba-cuda, for one, asks for an extra of cuda-toolkit
that pins such a package, and the engine would sooner go back to a numba-cuda that does not.
"""

from collections.abc import Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, has_trait, name_of
from gpu_setup.engines.base import ResolvedPackage
from gpu_setup.environment.interpreter import markers
from gpu_setup.model.errors import ResolutionError
from gpu_setup.resolve.others.solver import Preresolution, Solver
from gpu_setup.resolve.resolution import BuildPackage, EngineInput
from gpu_setup.text import numbers


def may_hold_back(others: Mapping[str, ResolvedPackage], preresolution: Preresolution) -> bool:
    """Whether any package is older beside the build than it was beside a torch that requires nothing."""
    return any(
        numbers(others[name].version or "") < numbers(package.version or "")
        for name, package in preresolution.packages.items()
        if name in others and not has_trait(name, "vendor")
    )


def other_versions(
    build_packages: Mapping[str, BuildPackage], given: EngineInput, solver: Solver
) -> dict[str, SpecifierSet]:
    """Those that the engine would choose differently. Empty if it cannot choose: its sources need not have them."""
    platform = markers(solver.python)
    requires = {
        name: package.metadata.requirements(platform, package.extras) for name, package in build_packages.items()
    }
    pinned = {name_of(found) for name in requires for found in requires[name] if "==" in str(found.specifier)}
    loose = {
        name
        for name in build_packages.keys() - {*pinned, *TORCH_AND_COMPANIONS}
        if not has_trait(name, "vendor-index-only")
    }
    if not (loose and solver.requirements.others):
        return {}
    fixed = {}
    for name in (name for name in build_packages if name not in loose):
        on_loose = (found for found in requires[name] if name_of(found) in loose)
        package = build_packages[name]
        fixed[name] = replace(package, general_requirements=(*package.general_requirements, *on_loose))
    try:
        chosen = solver.resolve(fixed, given, {})
    except ResolutionError:
        return {}
    versions = {name: chosen[name].version if name in chosen else solver.installed.get(name) for name in loose}
    return {
        name: SpecifierSet(f"=={version}")
        for name, version in versions.items()
        if version and version != build_packages[name].version
    }
