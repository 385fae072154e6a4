"""The requirements in a pyproject.toml: the project's, its extras' and its dependency groups'."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpu_setup.catalog.packages import name_of
from gpu_setup.inputs.requirement_line import Origin
from gpu_setup.model.errors import InputError, UsageError
from gpu_setup.model.fix import command
from gpu_setup.system import files
from gpu_setup.text import series


@dataclass(frozen=True)
class Pyproject:
    path: Path
    content: Mapping[str, Any]

    def _invalid(self, problem: str, fix: str = "Correct the file.") -> InputError:
        return InputError("requirements-invalid", f"{self.path}: {problem}.", fix)

    def table(self, *keys: str) -> Mapping[str, Any]:
        found: Any = self.content
        for key in keys:
            found = found.get(key, {})
            if not isinstance(found, dict):
                raise self._invalid(f"{'.'.join(keys)} is not a table")
        return found  # type: ignore[no-any-return]

    @property
    def name(self) -> str:
        return canonicalize_name(str(self.table("project").get("name", "")))

    @property
    def extras(self) -> list[str]:
        return list(self.table("project", "optional-dependencies"))

    @property
    def is_static(self) -> bool:
        """Whether its dependencies are written here, so that no build is needed to learn them."""
        return "project" in self.content and "dependencies" not in self.table("project").get("dynamic", ())

    def _named(self, kind: str, name: str, table: Mapping[str, Any]) -> list[Any]:
        by_name = {canonicalize_name(key): value for key, value in table.items()}
        if len(by_name) < len(table):
            raise self._invalid(f"two {kind}s have the same name, since case and punctuation do not count")
        if canonicalize_name(name) not in by_name:
            near = difflib.get_close_matches(name, list(table), n=1)
            fix = f"Did you mean {near[0]}?" if near else f"It has {series(table) or 'none'}."
            raise UsageError("usage", f"{self.path} has no {kind} {name!r}.", fix)
        return self._list(by_name[canonicalize_name(name)], f"the {kind} {name}")

    def _list(self, value: object, what: str) -> list[Any]:
        if not isinstance(value, list):
            raise self._invalid(f"{what} is not a list")
        return value

    def _expanded(self, entries: list[Any], seen: set[str]) -> Iterator[Requirement]:
        """A project may require its own extras."""
        for entry in entries:
            try:
                requirement = Requirement(entry)
            except (InvalidRequirement, TypeError):
                raise self._invalid(f"{str(entry)[:120]!r} is not a requirement") from None
            if name_of(requirement) != self.name:
                yield requirement
                continue
            for inner in self._of_extras(requirement.extras, seen):
                if requirement.marker:
                    inner.marker = Marker(" and ".join(f"({one})" for one in (inner.marker, requirement.marker) if one))
                yield inner

    def _of_extras(self, extras: Collection[str], seen: set[str]) -> Iterator[Requirement]:
        for extra in sorted(set(map(canonicalize_name, extras)) - seen):
            entries = self._named("extra", extra, self.table("project", "optional-dependencies"))
            yield from self._expanded(entries, seen | {extra})

    def of_extra(self, extra: str) -> list[Requirement]:
        return list(self._of_extras([extra], set()))

    @cached_property
    def _lines(self) -> list[str]:
        return files.read_or_empty(self.path).split("\n")

    def origin_of(self, name: str, specifier: str = "") -> Origin:
        """The first line that begins a requirement or a key with that pattern; of several, one with that version."""
        start = re.compile(rf"""(^\s*|["']){name}(?![\w.-])""", re.I)
        found = [(number, line) for number, line in enumerate(self._lines, 1) if start.search(line)]
        version = specifier.partition(",")[0].lstrip("<>=!~")
        numbers = [number for number, line in found if version in line] or [number for number, _ in found]
        return Origin(str(self.path), numbers[0] if numbers else 0)

    def dependencies(self, extras: Collection[str]) -> list[Requirement]:
        if "lock-version" in self.content:
            raise self._invalid(
                "it is a lock, and those go by their name", "Rename it pylock.toml or pylock.NAME.toml."
            )
        if not self.is_static:
            problem = "its dependencies are not listed under [project], so only a build can tell them"
            fix = "Install the project itself instead: " + command("install", "-e", str(self.path.parent))
            raise self._invalid(problem, fix)
        own = self._list(self.table("project").get("dependencies", []), "project.dependencies")
        return [*self._expanded(own, set()), *self._of_extras(extras, set())]

    def group(self, name: str, above: tuple[str, ...] = ()) -> list[Requirement]:
        if canonicalize_name(name) in above:
            raise self._invalid(f"the group {name} includes itself")
        groups = dict(self.table("dependency-groups"))
        if older_form := self.table("tool", "uv").get("dev-dependencies"):
            groups["dev"] = [*groups.get("dev", ()), *older_form]
        if name not in groups and name in self.table("tool", "poetry", "group"):
            problem = f"the group {name} is in Poetry's own form"
            raise self._invalid(problem, f"Move it to [dependency-groups], or run: poetry install --only {name}")
        found = []
        for entry in self._named("group", name, groups):
            if isinstance(entry, dict) and list(entry) == ["include-group"] and isinstance(entry["include-group"], str):
                found += self.group(entry["include-group"], (*above, canonicalize_name(name)))
            else:
                found += self._expanded([entry], set())
        return found


def read(path: Path) -> Pyproject:
    try:
        return Pyproject(path, files.parse_toml(files.read_text(path, "requirements")))
    except (ValueError, RecursionError) as error:
        raise InputError("requirements-invalid", f"{path} is not valid TOML: {error}.", "Correct the file.") from None
