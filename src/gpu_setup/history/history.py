"""The file that holds an environment's recent sets of packages."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gpu_setup.environment.interpreter import Environment
from gpu_setup.history.package_set import PackageSet
from gpu_setup.system import files
from gpu_setup.text import serial

FORMAT = 1
FILE = "history.json"
MOST_SETS, MOST_BYTES = 10, 1 << 20
_FEWEST_SETS = 2
"""So many stay whatever their size, or a second `undo` could not return."""


@dataclass(frozen=True)
class History:
    sets: tuple[PackageSet, ...] = ()
    """The oldest first. No two are the same."""
    format: int = FORMAT

    @property
    def is_from_newer_release(self) -> bool:
        return self.format > FORMAT

    @property
    def last_passed(self) -> PackageSet | None:
        return next((one for one in reversed(self.sets) if one.has_passed), None)

    def find(self, wanted: PackageSet) -> PackageSet | None:
        return next((one for one in self.sets if one.is_same(wanted)), None)

    def last_passed_before(self, current: PackageSet) -> PackageSet | None:
        """The last other set of the same Python that passed."""
        others = (one for one in reversed(self.sets) if one.python == current.python and not one.is_same(current))
        return next((one for one in others if one.has_passed), None)

    def before(self, current: PackageSet) -> PackageSet | None:
        """Where `undo` leads: to the set that gpu-setup has just left, or else to the last other one that passed."""
        sets = [one for one in self.sets if one.python == current.python]
        if len(sets) > 1 and sets[-1].is_same(current) and sets[-2].was_left:
            return sets[-2]
        return self.last_passed_before(current)

    def ending_in(self, new: PackageSet) -> "History":
        return History((*(one for one in self.sets if not one.is_same(new)), new)[-MOST_SETS:])

    def leaving(self, current: PackageSet) -> "History":
        """With the set that is about to be replaced. It keeps any earlier verdict."""
        return self.ending_in(replace(self.find(current) or current.with_files({}, self.sets), was_left=True))

    def moving_on(self) -> "History":
        """After another install, `undo` is no longer a way to return."""
        return History(tuple(replace(one, was_left=False) for one in self.sets if one.has_passed))

    def dumps(self) -> str:
        def without_defaults(fields: list[tuple[str, object]]) -> dict[str, object]:
            return {name: value for name, value in fields if value is not None and value is not False}

        sets = [asdict(one, dict_factory=without_defaults) for one in self.sets]
        while len(content := json.dumps({"format": FORMAT, "sets": sets})) >= MOST_BYTES and len(sets) > _FEWEST_SETS:
            del sets[0]
        return content + "\n"


def path_in(environment: Environment) -> Path:
    return environment.home / FILE


def read(environment: Environment) -> History:
    """Empty when there is none or it is damaged. The next check that passes then begins a new one."""
    try:
        data = serial.loads(files.read_or_empty(path_in(environment)))
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            return History(format=data["format"])
        return serial.load(History, data)
    except ValueError:
        return History()
