"""The torch in an environment and the packages around it, from files alone, so it works when imports do not."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from gpu_setup.catalog import contents, known
from gpu_setup.environment import packages
from gpu_setup.environment.interpreter import Environment, markers
from gpu_setup.environment.packages import Distribution, name_of
from gpu_setup.model import COMPANIONS, FAMILY, Build
from gpu_setup.text import numbers

_MAY_BE_VENDOR = r"nvidia|cuda|rocm|amd|intel|one|mkl|tbb|(pytorch[-_])?triton"


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def satisfies(version: str, requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True


class Inventory:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.markers = markers(environment.python)
        self.everything = tuple(packages.scan(dict.fromkeys((*environment.import_paths, environment.site))))
        self.by_name = {found.name: found for found in reversed(self.everything)}
        self.torch = self.by_name.get("torch")

    @property
    def companions(self) -> list[Distribution]:
        return [self.by_name[name] for name in COMPANIONS if name in self.by_name]

    @cached_property
    def torch_folder(self) -> Path | None:
        """What `import torch` would find, whether or not an installer finished putting it there."""
        return next((path / "torch" for path in self.environment.import_paths if (path / "torch").is_dir()), None)

    @cached_property
    def build(self) -> Build | None:
        """None when there is no torch, or too little of it to tell."""
        if not self.torch:
            return None
        site, platform = self.torch.site, self.environment.python.platform
        devices = [name for name in self.by_name if name.startswith("amd-torch-device-")]
        found = contents.read(lambda name: _text(site / name), _names(site / contents.ROCBLAS), devices)
        try:
            version = Version(self.torch.version)
        except InvalidVersion:
            return None
        if not found:
            return None
        flavour = version.local if (version.local or "").startswith(found.flavour) else found.flavour
        listed = known.find(version.public, flavour or "", platform)
        build = listed or known.new_build(version.public, flavour or "", platform, "pytorch", "unconfirmed")
        build = replace(build, pythons=(), min_os="")
        if "Provides-Extra: device-gfx" in self.torch.metadata:
            return replace(build, index=build.index if build.per_device else "amd", targets=found.targets, basis="read")
        # PyTorch's own device-all builds install packages for more GPUs than torch has kernels for.
        if found.targets and not devices:
            return replace(build, targets=known.trusted_targets(found.targets, listed), ptx=found.ptx, basis="read")
        return build

    def needs(self, roots: Iterable[Distribution]) -> list[Requirement]:
        """What these packages, and the vendor packages under them, require."""
        found: list[Requirement] = []
        # Nothing records which extras were chosen, so a device extra counts when its package is there.
        devices = {f"device-{name.rpartition('-')[2]}" for name in self.by_name if "-device-" in name}
        queue = [(root, frozenset(devices)) for root in roots]
        seen = set(queue)
        while queue:
            package, extras = queue.pop()
            for requirement in packages.active(package.requires, self.markers, extras):
                found.append(requirement)
                below = self.by_name.get(name_of(requirement))
                if below and packages.belongs_to_build(requirement):
                    entry = (below, frozenset(requirement.extras))
                    if entry not in seen:
                        seen.add(entry)
                        queue.append(entry)
        return found

    @cached_property
    def stack(self) -> dict[str, Distribution]:
        """torch, its companions and the vendor packages under them."""
        roots = [self.by_name[name] for name in FAMILY if name in self.by_name]
        names = [name_of(r) for r in self.needs(roots) if packages.belongs_to_build(r)]
        names += [name for name in self.by_name if re.match(r"amd-torch\w*-device-", name)]
        return {name: self.by_name[name] for name in (*FAMILY, *names) if name in self.by_name}

    def wanted_by_others(self, leaving: Iterable[str]) -> set[str]:
        """Vendor packages that something outside `leaving` may need, under any of its extras."""
        gone = set(leaving)
        queue = [p for name, p in self.by_name.items() if name not in gone and p.mentions(_MAY_BE_VENDOR)]
        wanted: set[str] = set()
        while queue:
            for name in {name_of(requirement) for requirement in queue.pop().requires} - wanted - set(FAMILY):
                wanted.add(name)
                if name in gone and name in self.by_name:
                    queue.append(self.by_name[name])
        return wanted

    @cached_property
    def leftovers(self) -> list[Distribution]:
        """GPU runtime packages that nothing installed asks for."""
        spare = [name for name in self.by_name if packages.is_vendor_name(name) and name not in self.stack]
        spare = [name for name in spare if packages.is_gpu_runtime(name) or name == "cuda-toolkit"]
        wanted = self.wanted_by_others([*spare, *self.stack]) if spare else set()
        return [self.by_name[name] for name in sorted(spare) if name not in wanted]

    @cached_property
    def missing(self) -> list[Requirement]:
        """What torch and its companions require and lack."""
        roots = [self.by_name[name] for name in FAMILY if name in self.by_name]
        return [requirement for requirement in self.needs(roots) if name_of(requirement) not in self.by_name]

    @cached_property
    def shared_files(self) -> dict[tuple[str, str], list[str]]:
        """Files that a package of the stack and another one both claim, and that no longer are the stack's."""
        found = {}
        vendors = [package for package in self.by_name.values() if packages.is_vendor_name(package.name)]
        for ours in (package for package in vendors if package.name in self.stack):
            for other in (package for package in vendors if package is not ours):
                both = {path for path in ours.paths & other.paths if not path.endswith("__init__.py")}
                if both and other.name not in self.stack:
                    # Hashing every library would take seconds; the smallest few tell who wrote last.
                    rows = [row for row in ours.record if os.path.normpath(ours.site / row[0]) in both and row[1]]
                    rows.sort(key=lambda row: (".so" not in row[0], len(row[2]), row[2]))
                    paths = [(ours.site / name, name, digest) for name, digest, _ in rows[:3]]
                    wrong = [
                        name for path, name, digest in paths if path.is_file() and packages.record_hash(path) != digest
                    ]
                    if wrong:
                        found[ours.name, other.name] = wrong
        return found

    @cached_property
    def damage(self) -> list[str]:
        """Everything wrong with the stack's files, a line each."""
        if not self.torch:
            return [f"{self.torch_folder} has no package metadata"] if self.torch_folder else []
        conda = self.conda_owned
        found = [f"{name} is missing or cut short" for p in self.stack.values() if not conda for name in p.damage()]
        found += [f"{name_of(r)} is not installed" for r in self.missing if packages.belongs_to_build(r) and not conda]
        for (ours, other), names in self.shared_files.items():
            found.append(f"{other} overwrote {names[0]}, which belongs to {ours} too")
        twins = [p.folder.name for p in self.everything if p.name == "torch" and p.site == self.torch.site]
        if len(twins) > 1:
            found.append(f"{' and '.join(twins)} claim the same folder")
        if not self.build and not self.is_editable:
            found.append("torch/version.py is unreadable")
        return list(dict.fromkeys(found))

    @property
    def is_editable(self) -> bool:
        return bool(
            self.torch and '"editable": true' in _text(self.torch.folder / "direct_url.json").replace('":t', '": t')
        )

    @cached_property
    def conda_owned(self) -> str | None:
        """The conda package that provides torch here, if one does."""
        records = _names(self.environment.prefix / "conda-meta")
        return next((name[:-5] for name in records if re.match(r"pytorch-\d.*\.json", name)), None)

    @cached_property
    def companion_mismatches(self) -> dict[str, str]:
        """Each companion that cannot work with this torch, and why."""
        found: dict[str, str] = {}
        if not (self.torch and (build := self.build)):
            return found
        for companion in self.companions:
            wanted = [r for r in packages.active(companion.requires, self.markers) if name_of(r) == "torch"]
            flavour = _companion_flavour(companion)
            other = flavour and replace(build, flavour=flavour)
            # torchaudio 2.11.0 and older compare the CUDA minor as well; the rest only the major.
            exact = 2 if companion.name == "torchaudio" and numbers(companion.version)[:3] <= (2, 11, 0) else 1
            if wanted and not satisfies(self.torch.version, wanted[0]):
                found[companion.name] = f"{companion.name} {companion.version} needs torch{wanted[0].specifier}"
            elif other and (
                other.backend != build.backend
                or (build.backend == "cuda" and other.toolkit[:exact] != build.toolkit[:exact])
            ):
                found[companion.name] = f"{companion.name} is a {flavour} build and torch a {build.flavour} build"
        return found

    @property
    def foreign_extensions(self) -> list[Distribution]:
        """Packages built on torch whose version names another CUDA major than torch's."""
        major = self.build.toolkit[:1] if self.build and self.build.backend == "cuda" else None
        tagged = ((p, re.search(r"\+.*cu(1\d)", p.version)) for n, p in self.by_name.items() if n not in FAMILY)
        return [p for p, tag in tagged if major and tag and (int(tag[1]),) != major and p.mentions(r"torch\b")]

    @property
    def numpy_too_new(self) -> bool:
        numpy = self.by_name.get("numpy")
        return bool(self.build and self.build.numpy1 and numpy and numbers(numpy.version) >= (2,))

    def demands_on_family(self) -> list[tuple[Distribution, Requirement]]:
        """What other installed packages require of torch and its companions."""
        others = [
            p for name, p in self.by_name.items() if name not in self.stack and p.mentions(r"torch(vision|audio)?\b")
        ]
        return [(p, r) for p in others for r in packages.active(p.requires, self.markers) if name_of(r) in FAMILY]


def _companion_flavour(companion: Distribution) -> str | None:
    version_py = _text(companion.site / companion.name / "version.py")
    found = re.search(r"\+(cpu|xpu|cu\d+|rocm\d+(\.\d+)*)", f"{companion.version} {version_py}")
    return found[1] if found else None
