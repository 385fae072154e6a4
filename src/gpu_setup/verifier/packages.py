"""Tries each GPU package: its smallest real call where that is known and can run, else loading its compiled part."""

import posixpath
import re
from dataclasses import replace

from gpu_setup.binaries import sonames
from gpu_setup.catalog.packages import COMPANIONS
from gpu_setup.compat import judge, preloads
from gpu_setup.compat.model import GpuPackage, Surroundings
from gpu_setup.compat.survey import Survey
from gpu_setup.environment.distributions import Distribution
from gpu_setup.model import PackageCheck, Verification
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.system.tasks import parallel
from gpu_setup.verifier import proof
from gpu_setup.verifier.job import Job
from gpu_setup.verifier.proof import Proof

_AT_ONCE = 3


def _module(package: GpuPackage, installed: Distribution) -> str:
    """The one named like the package, else the one that holds its libraries; "" where there is neither."""
    if package.entry.module:
        return package.entry.module
    tops = (re.fullmatch(r"(\w+)(/__init__)?\.py", entry.path) for entry in installed.record)
    modules = [found[1] for found in tops if found]
    holders = [library.path.partition("/")[0] for library in package.contents.libraries]
    return next((name for name in (package.name.replace("-", "_"), *holders) if name in modules), "")


def _has_something_to_try(package: GpuPackage, around: Surroundings) -> bool:
    entry = package.entry
    if not judge.is_meant_for_gpu(package, around) or (package.name in COMPANIONS and not package.contents.paths):
        return False
    if judge.groups(package, around):
        return True
    is_for_gpus_alone = bool(entry.backends) and around.backend not in judge.GPU_BACKENDS
    return bool(entry.proof) and not is_for_gpus_alone


def _runtimes(survey: Survey) -> dict[str, str]:
    installed = survey.inventory.by_name
    paths = survey.library_paths(name for name in installed if sonames.cuda_major_of_package(name))
    return {posixpath.basename(path): installed[name].absolute(path) for name in paths for path in paths[name]}


def _loading(package: GpuPackage, around: Surroundings, survey: Survey) -> Proof:
    entry, installed = package.entry, survey.inventory.by_name[package.name]
    module = _module(package, installed)
    code = entry.without_gpu or (f"import {module}" if module else "")
    if around.build.platform.startswith("win"):  # its loader does not say what it misses, so only the import tells
        return Proof(code)
    groups = [judge.loadable(package, group, around) or group for group in judge.groups(package, around)]
    paths = [tuple(installed.absolute(library.path) for library in reversed(group)) for group in groups]
    paths += [(name,) for name in judge.opened(package, around).needs]
    first = [path for path in package.contents.paths if entry.loads_first and re.search(entry.loads_first, path)]
    runtimes = _runtimes(survey) if preloads.finds_its_own(package) else {}
    return Proof(code, groups=tuple(paths), first=tuple(map(installed.absolute, first)), runtimes=runtimes)


def _proof(package: GpuPackage, around: Surroundings, survey: Survey, gpu: str | None) -> Proof:
    entry, loading = package.entry, _loading(package, around, survey)
    if entry.proof and gpu:
        opened = judge.opened(package, around).needs if loading.groups else ()
        return Proof(entry.proof, (gpu,), tuple((name,) for name in opened), runtimes=loading.runtimes)
    if entry.proof_runs_on_cpu:
        return Proof(entry.proof) if entry.works_uncompiled else replace(loading, code=entry.proof)
    return replace(loading, devices=(gpu,)) if gpu else loading


def check(job: Job, survey: Survey, constraints: BuildConstraints, verification: Verification) -> Verification:
    """`verification` is torch's own, and says which GPU works. Nothing is tried if torch itself does not."""
    cpu, *gpus = verification.devices
    around = survey.surroundings(constraints) if survey.packages else None
    if around is None or (cpu.status != "ok" and not cpu.package):
        return verification
    gpu = next((check.device for check in gpus if check.status == "ok" and check.device != "mps"), None)

    def tried(package: GpuPackage) -> PackageCheck:
        chosen = _proof(package, around, survey, gpu)
        status, detail = proof.run(chosen, job)
        is_call = bool(chosen.code) and chosen.code == package.entry.proof
        device = chosen.devices[0] if is_call else "cpu"
        return PackageCheck(package.name, package.version, status, "call" if is_call else "load", device, detail)

    packages = [package for package in survey.packages.values() if _has_something_to_try(package, around)]
    checks = parallel(tried, packages, _AT_ONCE)
    if gpu and len(packages) > 1:  # a GPU may admit one process at a time, or have little memory left
        checks = [
            tried(package) if found.status == "error" else found
            for package, found in zip(packages, checks, strict=True)
        ]
    return replace(verification, packages=tuple(checks))
