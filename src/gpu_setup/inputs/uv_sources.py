"""A project's [tool.uv.sources], as the direct requirements that they stand for.

Either engine can follow those. The sources of torch's build are left out, since the machine decides that.
"""

import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpu_setup.binaries.metadata import applies, holds, with_extras
from gpu_setup.catalog.packages import goes_with_torch, name_of
from gpu_setup.index.vendors import is_vendor_index
from gpu_setup.inputs import pyproject
from gpu_setup.inputs.pyproject import Pyproject
from gpu_setup.inputs.uv_config import with_login
from gpu_setup.model.errors import InputError


def workspace_of(project: Pyproject) -> Pyproject:
    """Its root, or the project itself."""
    for path in (folder / "pyproject.toml" for folder in project.path.resolve().parents):
        if path.is_file() and "workspace" in (root := pyproject.read(path)).table("tool", "uv"):
            return root
    return project


def _member(root: Pyproject, name: str) -> Path:
    patterns = root.table("tool", "uv", "workspace").get("members", ())
    paths = [root.path, *(path for pattern in patterns for path in root.path.parent.glob(f"{pattern}/pyproject.toml"))]
    return {pyproject.read(path).name: path.parent for path in paths}[name]


def _folder(path: Path, requirement: Requirement, *, is_editable: bool) -> str:
    if is_editable:
        return f"-e {shlex.quote(with_extras(str(path.resolve()), requirement.extras))}"
    return f"{with_extras(requirement.name, requirement.extras)} @ {path.resolve().as_uri()}"


def _address(source: Mapping[str, Any]) -> str:
    url = str(source.get("url") or f"git+{source['git'].removeprefix('git+')}")
    if revision := source.get("rev") or source.get("tag") or source.get("branch"):
        url += f"@{revision}"
    return f"{url}#subdirectory={source['subdirectory']}" if "subdirectory" in source else url


@dataclass(frozen=True)
class UvSources:
    markers: Mapping[str, str]
    variables: Mapping[str, str]
    newest_file: Callable[[Requirement, Mapping[str, Any]], str]
    """The address of the best file for a requirement on one [[tool.uv.index]]."""

    def _holds(self, source: Mapping[str, Any], chosen: Collection[str]) -> bool:
        condition = source.get("extra") or source.get("group")
        if condition and canonicalize_name(condition) not in map(canonicalize_name, chosen):
            return False
        return "marker" not in source or holds(Marker(source["marker"]), self.markers)

    def _from(
        self, source: Mapping[str, Any], requirement: Requirement, owner: Pyproject, root: Pyproject
    ) -> str | None:
        if source.get("workspace"):
            return _folder(_member(root, name_of(requirement)), requirement, is_editable=source.get("editable", True))
        if "path" in source:
            return _folder(owner.path.parent / source["path"], requirement, is_editable=source.get("editable", False))
        if "index" in source:
            indexes = [index for holder in (root, owner) for index in holder.table("tool", "uv").get("index", ())]
            index = dict({index.get("name"): index for index in indexes}[source["index"]])
            if is_vendor_index(index["url"]):  # the build's own index is asked for such a package anyway
                return None
            url = index["url"] if "://" in index["url"] else str(owner.path.parent / index["url"])
            address = self.newest_file(requirement, index | {"url": with_login(url, source["index"], self.variables)})
        else:
            address = _address(source)
        return f"{with_extras(requirement.name, requirement.extras)} @ {address}"

    def lines(
        self, project: Pyproject, requirements: Collection[Requirement], chosen: Collection[str]
    ) -> dict[str, str]:
        """A line for each of the requirements that has a source, by name. `chosen` are the extras and groups."""
        root, lines = workspace_of(project), dict[str, str]()
        tables = [(owner, owner.table("tool", "uv", "sources")) for owner in (root, project)]
        sources = {canonicalize_name(name): (owner, table[name]) for owner, table in tables for name in table}
        for requirement in requirements:
            name = canonicalize_name(requirement.name)
            if name not in sources or goes_with_torch(name) or not applies(requirement, self.markers):
                continue
            owner, given = sources[name]
            try:
                holding = [one for one in (given if isinstance(given, list) else [given]) if self._holds(one, chosen)]
                if holding and (line := self._from(holding[0], requirement, owner, root)):
                    lines[name] = line
            except (AttributeError, KeyError, TypeError, ValueError):
                message = f"[tool.uv.sources] in {owner.path} has an entry for {name} that leads nowhere."
                raise InputError("config-invalid", message, "Correct it; `uv lock` says what is wrong.") from None
        return lines
