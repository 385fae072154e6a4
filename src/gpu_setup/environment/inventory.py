"""The torch in an environment and the packages around it, from files alone, so it works when imports do not."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpu_setup.binaries import torch_build
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import COMPANIONS, TORCH_AND_COMPANIONS, belongs_to_build, has_trait, name_of
from gpu_setup.environment import distributions, state
from gpu_setup.environment.distributions import Distribution
from gpu_setup.environment.interpreter import Environment, markers
from gpu_setup.environment.state import TriedImports
from gpu_setup.model import Build
from gpu_setup.system import files


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _read_build(torch: Distribution, device_packages: list[str], platform: str) -> Build | None:
    rocblas_files = _names_in(torch.site / torch_build.ROCBLAS)
    info = torch_build.read(lambda name: files.read_or_empty(torch.site / name), rocblas_files, device_packages)
    try:
        version = Version(torch.version)
    except InvalidVersion:
        return None
    if info is None:
        return None
    flavour = version.local if version.local and version.local.startswith(info.flavour) else info.flavour
    is_official = torch_build.is_official(files.read_or_empty(torch.site / torch_build.VERSION_FILE))
    listed = known.find(version.public, flavour, platform) if is_official else None
    build = listed or known.new_build(version.public, flavour, platform, "pytorch", "unconfirmed")
    build = replace(build, pythons=(), min_os="", installed_as="" if is_official else torch.version)
    if any(extra.startswith("device-gfx") for extra in torch.metadata.extras):
        return replace(build, index=build.index if build.per_device else "amd", targets=info.targets, basis="read")
    # PyTorch's own device-all builds install packages for more GPUs than torch has kernels for.
    if info.targets and not device_packages:
        return replace(build, targets=known.trusted_targets(info.targets, listed), ptx=info.ptx, basis="read")
    return build


class Inventory:
    """The environment as it was when this was made."""

    def __init__(
        self,
        environment: Environment,
        staged: Path | None = None,
        leaving: Collection[str] = (),
        proven_on: tuple[str | None, ...] = (),
    ) -> None:
        """With `staged` and `leaving`, it is the environment as it will be once that folder is swapped in."""
        self.environment = environment
        self._proven_on = proven_on
        self.markers = markers(environment.python)
        installed = distributions.scan(dict.fromkeys((*environment.import_paths, environment.site)))
        arriving = distributions.scan([staged] if staged else [])
        self.distributions = (*arriving, *(package for package in installed if package.name not in leaving))
        self.by_name = {package.name: package for package in reversed(self.distributions)}
        """The copy of each that an import would find."""
        self.torch = self.by_name.get("torch")
        self.state = state.read(environment)

    def _installed(self, names: Iterable[str]) -> list[Distribution]:
        return [self.by_name[name] for name in names if name in self.by_name]

    @property
    def companions(self) -> list[Distribution]:
        return self._installed(COMPANIONS)

    @cached_property
    def torch_folder(self) -> Path | None:
        """What `import torch` would find, whether or not an installer finished putting it there."""
        return next((path / "torch" for path in self.environment.import_paths if (path / "torch").is_dir()), None)

    @cached_property
    def build(self) -> Build | None:
        """None when there is no torch, or too little of it to tell."""
        if self.torch is None:
            return None
        device_packages = [name for name in self.by_name if name.startswith("amd-torch-device-")]
        build = _read_build(self.torch, device_packages, self.environment.python.platform)
        return replace(build, proven_on=self._proven_on) if build else None

    @property
    def has_foreign_build(self) -> bool:
        return self.build is not None and self.build.is_foreign

    def is_own(self, package: Distribution) -> bool:
        """Whether an installer of this environment may change it, as opposed to a system's that shows through."""
        return package.site in self.environment.own_sites

    @cached_property
    def conda_package(self) -> str | None:
        """The conda package that provides torch here, if one does."""
        return next((name for name in self._conda_records if re.match(r"pytorch-\d", name)), None)

    @cached_property
    def _conda_records(self) -> list[str]:
        """Each as "name-version-build"."""
        names = _names_in(self.environment.prefix / "conda-meta")
        return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def is_condas(self, package: Distribution) -> bool:
        """conda marks its packages, but did not always, and their names may differ from Python's."""
        listed = {canonicalize_name(record.rpartition("-")[0]) for record in self._conda_records}
        has_record = canonicalize_name(f"{package.name}-{package.version}") in listed
        return self.is_own(package) and (package.installer == "conda" or has_record)

    @cached_property
    def build_requirements(self) -> list[Requirement]:
        """What torch, its companions, and the vendor packages under them require."""
        # Nothing records which extras were chosen, so a device extra counts when its package is there.
        devices = frozenset(f"device-{name.rpartition('-')[2]}" for name in self.by_name if "-device-" in name)
        queue = [(package, devices) for package in self._installed(TORCH_AND_COMPANIONS)]
        found = []
        for package, extras in queue:
            for requirement in package.metadata.requirements(self.markers, extras):
                found.append(requirement)
                dependency = self.by_name.get(name_of(requirement))
                if dependency and belongs_to_build(requirement):
                    entry = (dependency, frozenset(requirement.extras))
                    if entry not in queue:
                        queue.append(entry)
        return found

    @cached_property
    def build_packages(self) -> dict[str, Distribution]:
        """torch, its companions and the vendor packages under them."""
        names = [*TORCH_AND_COMPANIONS, *map(name_of, filter(belongs_to_build, self.build_requirements))]
        names += [name for name in self.by_name if has_trait(name, "device-kernels")]
        return {package.name: package for package in self._installed(names)}

    @property
    def _absent(self) -> list[Requirement]:
        absent = [requirement for requirement in self.build_requirements if name_of(requirement) not in self.by_name]
        if self.has_foreign_build:  # its GPU libraries are usually the system's
            return [requirement for requirement in absent if not belongs_to_build(requirement)]
        return absent

    @property
    def missing(self) -> list[Requirement]:
        """What the build requires and lacks, but for triton."""
        return [requirement for requirement in self._absent if not has_trait(name_of(requirement), "triton")]

    @property
    def removed_triton(self) -> Requirement | None:
        """Only torch.compile needs it, so people remove it to save space."""
        return next((requirement for requirement in self._absent if has_trait(name_of(requirement), "triton")), None)

    @property
    def unmet(self) -> list[Requirement]:
        """What the build requires, and has in another version."""
        return [r for r in self.build_requirements if name_of(r) in self.by_name and not self.meets(r)]

    @property
    def moved(self) -> list[Requirement]:
        """Those of `unmet` that are of the build itself."""
        return list(filter(belongs_to_build, self.unmet))

    @property
    def outdated(self) -> list[str]:
        """Those of `unmet` that are general packages, which can be changed by themselves."""
        return [f"{unmet.name}{unmet.specifier}" for unmet in self.unmet if not belongs_to_build(unmet)]

    @cached_property
    def fingerprint(self) -> str:
        """Changes when any package comes, goes or changes its version."""
        versions = sorted((name, package.version) for name, package in self.by_name.items())
        return hashlib.sha256(repr((self.environment.python.version, versions)).encode()).hexdigest()[:16]

    @property
    def tried_imports(self) -> TriedImports:
        """What earlier installs have tried, as far as it still holds."""
        tried = (self.state and self.state.imports) or TriedImports()
        named = tuple(name for name in tried.named if name in self.by_name)
        return replace(tried, named=named) if tried.fingerprint == self.fingerprint else TriedImports(named)

    def meets(self, requirement: Requirement) -> bool:
        package = self.by_name.get(name_of(requirement))
        return package is not None and requirement.specifier.contains(package.version, prereleases=True)

    def needed_by_others(self, leaving: Iterable[str]) -> set[str]:
        """Those of `leaving` that another package may need, under any of its extras. torch's own do not count."""
        leaving = set(leaving)
        spare = leaving - set(TORCH_AND_COMPANIONS)
        queue = [package for name, package in self.by_name.items() if name not in leaving]
        needed: set[str] = set()
        for package in queue:
            if package.may_require(spare - needed):
                newly_needed = spare.intersection(map(name_of, package.metadata.requires)) - needed
                needed |= newly_needed
                queue += self._installed(newly_needed)
        return needed

    @cached_property
    def leftovers(self) -> list[Distribution]:
        """GPU runtime packages that nothing installed asks for."""
        unused = {name for name in self.by_name if has_trait(name, "runtime") and name not in self.build_packages}
        if not unused:
            return []
        return self._installed(sorted(unused - self.needed_by_others([*unused, *self.build_packages])))

    def requirements_on_torch(self) -> list[tuple[Distribution, Requirement]]:
        """What other installed packages require of torch and its companions."""
        found = []
        for name, package in self.by_name.items():
            if name in self.build_packages or not package.may_require(TORCH_AND_COMPANIONS):
                continue
            for requirement in package.metadata.requirements(self.markers):
                if name_of(requirement) in TORCH_AND_COMPANIONS:
                    found.append((package, requirement))
        return found
