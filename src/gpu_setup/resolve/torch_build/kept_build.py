"""Resolves around a torch that stays: what must be added to it, and nothing more."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement

from gpu_setup.binaries.metadata import with_extras
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, belongs_to_build, constraints_of, has_trait, name_of
from gpu_setup.compat.survey import Survey
from gpu_setup.environment import mismatches
from gpu_setup.environment.distributions import Distribution
from gpu_setup.inputs.request import Request
from gpu_setup.model.errors import ResolutionError
from gpu_setup.planning.assess import Keep
from gpu_setup.resolve.others.solver import Preresolution, Solver
from gpu_setup.resolve.resolution import BuildPackage, EngineInput, Resolution
from gpu_setup.resolve.torch_build import source_order
from gpu_setup.resolve.torch_build.vendor_resolver import Unavailable, VendorResolver


def as_it_is(current: Keep) -> Resolution:
    inputs = current.inputs
    return Resolution(
        target=inputs.target,
        constraints=current.constraints,
        mirror=inputs.mirror,
        fit=current.fit,
        reason="installed",
        companions=inputs.companions,
    )


def companions_to_install(current: Keep) -> set[str]:
    """Those that are missing, of a version that was not asked for, or made for another torch."""
    names, survey = set(mismatches.companions(current.inventory)), current.inputs.survey
    if survey and current.inventory.companions:
        names |= survey.companions_lacking_symbols.keys()
    for name in current.inputs.companions:
        installed, specifier = current.inventory.by_name.get(name), current.inputs.requirements.specifier(name)
        if installed is None or not specifier.contains(installed.version, prereleases=True):
            names.add(name)
    return names


def _triton_to_restore(current: Keep) -> Requirement | None:
    triton = current.inventory.removed_triton
    return triton if triton and name_of(triton) in current.inputs.requirements.other_names else None


def _companion_packages(
    companions: set[str], current: Keep, preresolution: Preresolution, request: Request, solver: Solver
) -> dict[str, BuildPackage]:
    """The companions, and those of the vendor packages under them that are not installed already."""
    inputs, versions = current.inputs, {name: package.version for name, package in current.inventory.by_name.items()}
    survey = inputs.survey or Survey(current.inventory)
    sources = source_order.for_build(current.fit.build, None, request, inputs.mirror, solver.index)
    vendor_resolver = VendorResolver(current.fit, inputs.target.python, sources, solver, preresolution.companions)
    if triton := _triton_to_restore(current):
        vendor_resolver = replace(vendor_resolver, limits={name_of(triton): triton.specifier})
        companions = companions | {name_of(triton)}
    upgrading = (
        request.requirements.companions if request.requirements.upgrade and not current.fit.build.is_foreign else set()
    )
    packages = vendor_resolver.resolve_companions(versions["torch"], companions | upgrading, lambda: survey.symbols)
    return {name: p for name, p in packages.items() if name in companions or versions.get(name) != p.version}


def _frozen_pins_that_hold(current: Keep) -> dict[str, str]:
    """Those of a frozen file that ask for another version of a vendor package, which the installed torch allows."""
    inventory, found = current.inventory, {}
    for line in current.inputs.requirements.ignored:
        if not (line.requirement and line.name in inventory.build_packages) or inventory.meets(line.requirement):
            continue
        version = line.exact_version or ""
        of_build = [needed for needed in inventory.build_requirements if name_of(needed) == line.name]
        if not has_trait(line.name, "vendor-index-only") and all(version in needed.specifier for needed in of_build):
            found[line.name] = f"{line.name}=={version}"
    return found


def _more_requirements(current: Keep, adding: Mapping[str, BuildPackage]) -> list[str]:
    """What the installed torch lacks, and what it needs of the packages that are about to change."""
    inventory, asked = current.inventory, current.inputs.requirements
    requirements = [f"{missing.name}{missing.specifier}" for missing in inventory.missing]
    if current.verification and not current.verification.ok:
        requirements += inventory.outdated
    if adding or asked.needs_engine or mismatches.numpy_too_new(inventory):
        requirements += constraints_of(current.fit.build)
    requirements += _frozen_pins_that_hold(current).values()
    for name, extras in asked.extras.items():
        if extras and name not in adding:
            requirements.append(with_extras(name, extras))
    return requirements


def _pins(staying: Mapping[str, Distribution], current: Keep) -> tuple[str, ...]:
    """An engine would break torch's requirements, and move a runtime under it, for another package's sake."""
    named = {*current.inputs.requirements.other_names, *_frozen_pins_that_hold(current)}
    held = [name for name in staying if name in TORCH_AND_COMPANIONS or has_trait(name, "runtime")]
    pins = [f"{name}=={staying[name].version}" for name in held if name not in named]
    inventory = current.inventory
    met = (found for found in inventory.build_requirements if found.specifier and inventory.meets(found))
    pins += [
        f"{found.name}{found.specifier}" for found in met if name_of(found) in staying or not belongs_to_build(found)
    ]
    if triton := inventory.removed_triton:  # in case another package brings it back
        pins.append(f"{triton.name}{triton.specifier}")
    return tuple(pins)


def _as_given(staying: Mapping[str, Distribution], current: Keep) -> dict[str, str]:
    """uv does not see a system's packages, and both engines would add what a torch does without on purpose."""
    inventory = current.inventory
    return {
        name: package.version
        for name, package in staying.items()
        if not inventory.is_own(package)
        or (name in TORCH_AND_COMPANIONS and (inventory.has_foreign_build or inventory.removed_triton))
    }


def check_parts_asked_for(current: Keep, conflict: ResolutionError) -> None:
    """Another version of a library under torch is no reason to replace torch, unless its release is given."""
    inventory, asked = current.inventory, current.inputs.requirements
    for line in () if asked.specifier("torch") else asked.others:
        package = inventory.build_packages.get(line.name or "")
        if package and line.requirement and not inventory.meets(line.requirement):
            in_use = f"{package.name} {package.version}"
            message = f"{line.text} would break torch {current.fit.build.label}, which uses {in_use}."
            fix = "Leave it out, or add the release of torch that is built with it: torch==VERSION"
            raise ResolutionError("requirements-conflict", message, fix, conflict.evidence) from None


def check_dependencies_asked_for(current: Keep, conflict: ResolutionError) -> None:
    """For when no other torch would do either. The engine's words do not say that a limit is torch's."""
    for line in current.inputs.requirements.others:
        for needed in (needed for needed in current.inventory.build_requirements if name_of(needed) == line.name):
            if line.exact_version and not needed.specifier.contains(line.exact_version, prereleases=True):
                message = f"{line.text} would break torch, which needs {needed.name}{needed.specifier}."
                fix = "No other build that runs here allows it. Loosen that version, or install it with pip."
                raise ResolutionError("requirements-conflict", message, fix, conflict.evidence) from None


def with_additions(request: Request, current: Keep, solver: Solver) -> Resolution:
    """Raises Unavailable or ResolutionError when the request cannot be met beside this torch."""
    build = current.fit.build
    as_given = _as_given(current.inventory.build_packages, current)
    if triton := _triton_to_restore(current):  # it may be on the vendor's index alone
        as_given[name_of(triton)] = next((clause.version.removesuffix(".*") for clause in triton.specifier), "0")
    preresolution = solver.preresolve([build], as_given)
    if not preresolution.allows(build):
        raise Unavailable(preresolution.rejection(build))
    companions = companions_to_install(current) | set(preresolution.companions)
    adding = _companion_packages(companions, current, preresolution, request, solver)
    staying = {name: package for name, package in current.inventory.build_packages.items() if name not in adding}
    metadata = {name: package.metadata for name, package in staying.items()}
    given = EngineInput(tuple(_more_requirements(current, adding)), _pins(staying, current), metadata)
    if given.requirements or adding or current.inputs.requirements.needs_engine:  # else the engine need not run
        given = replace(given, as_given=_as_given(staying, current))
    others = solver.resolve(adding, given, {})
    return replace(
        as_it_is(current),
        companions=current.inputs.companions | companions,
        build_packages=adding,
        other_packages=others,
        engine_input=given,
    )
