"""The source packages that must be built against our torch. An engine meets only stand-ins for them.

Left alone, it would build them in isolation in order to learn their requirements: with no torch, or the wrong one.
"""

import contextlib
import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename

from gpu_setup.binaries.metadata import with_extras
from gpu_setup.building import source_files
from gpu_setup.building.source_builds import SourcePackage, is_ours_to_build
from gpu_setup.building.source_tree import SourceTree
from gpu_setup.catalog import publishers, stack
from gpu_setup.catalog.packages import name_of
from gpu_setup.engines import stubs
from gpu_setup.engines.base import SourceBuildFailure
from gpu_setup.index.index import Index
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.machine.host import user_variables
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.links import Link
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.resolve.torch_build import vendor_names
from gpu_setup.system.tasks import parallel

_LARGEST_TO_LOOK_INTO = 64 << 20


def _name_from_location(location: str) -> str:
    egg = re.search(r"[#&]egg=([\w.-]+)", location)
    words = re.findall(
        r"[A-Za-z0-9]+", Path(re.sub(r"(\.git|\.tar\.\w+|\.zip)?([@#].*)?$", "", location)).resolve().name
    )
    return canonicalize_name(egg[1] if egg else "-".join(words) or "source")


def named_in(subject: str) -> tuple[str, SpecifierSet] | None:
    """The package that an engine failed to build, if it is one from an index."""
    with contextlib.suppress(ValueError):
        name, version = parse_sdist_filename(unquote(subject).rpartition("/")[2])
        return name, SpecifierSet(f"=={version}")
    with contextlib.suppress(InvalidRequirement):
        requirement = Requirement(subject)
        return None if requirement.url else (name_of(requirement), requirement.specifier)
    return None


class SourcePackages:
    """Those known so far. They are learned of as the engine meets them."""

    def __init__(self, inputs: ResolverInput, index: Index, work: Path) -> None:
        self._inputs, self._index, self._work = inputs, index, work
        self._lines = inputs.requirements.others

    def listed(self, name: str, specifier: SpecifierSet) -> list[Link]:
        """The files of a package on the user's sources, best first."""
        index, python = self._index, self._inputs.target.python
        specifier &= self._inputs.requirements.specifier(name)
        links = index.listed(name, python, specifier)
        links = [link for link in links if not (link.is_wheel and index.settings.forbids_wheel(name))]
        versions = set(specifier.filter(link.version for link in links))
        links = [link for link in links if link.version in versions]
        return sorted(links, key=lambda link: (link.version, link.is_wheel), reverse=True)

    def _is_installed(self, name: str) -> bool:
        survey = self._inputs.survey
        package = survey.inventory.by_name.get(name) if survey else None
        if package is None or not self._inputs.requirements.specifier(name).contains(package.version, True):
            return False
        newer = SpecifierSet(f">{package.version.partition('+')[0]}")
        return not (self._inputs.requirements.upgrade and self.listed(name, newer))

    @cached_property
    def _trees(self) -> dict[RequirementLine, SourceTree]:
        """Of each requirement that is a path or URL, and no wheel."""

        def look_into(line: RequirementLine) -> SourceTree:
            tree = source_files.of_location(self._index.store, line.location, self._work, user_variables())
            tree = (tree or SourceTree()).under(user_variables())
            return replace(tree, name=line.name or tree.name or _name_from_location(line.location))

        direct = [line for line in self._lines if line.is_direct and not re.search(r"\.whl\b", line.location)]
        return dict(zip(direct, parallel(look_into, direct), strict=True))

    @property
    def named_directly(self) -> set[str]:
        """Every folder, archive and repository asked for, whoever builds it."""
        return {tree.name for tree in self._trees.values()}

    @property
    def trees(self) -> list[SourceTree]:
        return [*self._trees.values(), *(package.tree for package in self.by_name.values() if package.link)]

    @cached_property
    def by_name(self) -> dict[str, SourcePackage]:
        found = {}
        for line, tree in self._trees.items():
            if is_ours_to_build(tree):
                found[tree.name] = SourcePackage(tree, line)
        for name in (line.name for line in self._lines if line.name and not line.is_direct):
            entry = stack.entry(name)
            if (entry.builds_on_torch or entry.builds_for_gpu) and not self._is_installed(name):
                found |= self._from_index(self.listed(name, SpecifierSet())[:1])
        return found

    @cached_property
    def from_makers_alone(self) -> frozenset[str]:
        """Packages asked for that only their makers or a publisher can have, which the engine must not look for."""
        names = set()
        for line in self._lines:
            if line.name and line.requirement and not line.is_direct and not self._is_installed(line.name):
                entry = stack.entry(line.name)
                is_rare = entry.only_from_makers or entry.real_one or "+" in str(line.requirement.specifier)
                is_ready = self._inputs.has_publishers or publishers.having(
                    line.name, self._inputs.target.python.platform
                )
                if ((is_rare and entry.makers) or is_ready) and not self.listed(line.name, SpecifierSet()):
                    names.add(line.name)
        return frozenset(names)

    def _from_index(self, links: Collection[Link], *, lacked_torch: bool = False) -> dict[str, SourcePackage]:
        found = {}
        for link in (link for link in links if not link.is_wheel):
            tree = source_files.of_sdist(self._index.store, link)
            if tree is None:
                continue
            tree = replace(tree.under(user_variables()), name=link.project, version=str(link.version))
            tree = replace(tree, uses_torch=tree.uses_torch or lacked_torch)
            if lacked_torch or is_ours_to_build(tree):
                found[tree.name] = SourcePackage(tree, link=link)
        return found

    def consider(self, link: Link) -> bool:
        """Takes up an sdist if it is ours to build, and says whether it is."""
        with contextlib.suppress(NetworkError):
            is_cheap = stack.is_known(link.project) or self._index.store.size(link) < _LARGEST_TO_LOOK_INTO
            if link.project not in self.by_name and is_cheap:
                self.by_name.update(self._from_index([link]))
        return link.project in self.by_name

    def learn(self, failure: SourceBuildFailure) -> bool:
        """Takes up the package that the engine failed on, if that was for want of torch. Says whether it did."""
        subject = canonicalize_name(failure.subject)
        for line, tree in self._trees.items() if failure.lacks_torch else ():
            is_meant = not subject or tree.name in subject or _name_from_location(line.location) in subject
            if is_meant and tree.name not in self.by_name:
                self.by_name[tree.name] = SourcePackage(replace(tree, uses_torch=True), line)
                return True
        named = named_in(failure.subject)
        if named is None or named[0] in self.by_name:
            return False
        self.by_name.update(self._from_index(self.listed(*named)[:1], lacked_torch=failure.lacks_torch))
        return named[0] in self.by_name

    def _stand_in(self, package: SourcePackage, extras: Collection[str] = ()) -> str:
        line = stubs.requirement(self._work, package.name, package.tree.version or "0", package.tree.requires)
        return with_extras(package.name, extras) + line.removeprefix(package.name)

    def is_vendors_installed(self, line: RequirementLine) -> bool:
        version = self._inputs.whole_packages.get(line.name or "")
        return bool(version and line.requirement and line.requirement.specifier.contains(version, prereleases=True))

    def requirements(self, provided: Collection[str], without: Collection[str] = ()) -> list[str]:
        """The user's, as an engine may see them. `provided` names those for which a wheel has been chosen."""
        direct = {package.line: package for package in self.by_name.values() if package.line}
        lines = []
        for line in (line for line in self._lines if line.name not in without):
            if vendor_names.is_reserved(line) and line.name not in provided and not self.is_vendors_installed(line):
                continue  # resolve/torch_build/beside_build.py finds it
            if line in direct:
                lines.append(self._stand_in(direct[line], line.extras))
            elif line.name in provided or line.name not in self.from_makers_alone:
                lines.append(line.text)
        return lines

    def constraints(self, provided: Collection[str]) -> list[str]:
        packages = [package for package in self.by_name.values() if package.link and package.name not in provided]
        return list(map(self._stand_in, packages))
