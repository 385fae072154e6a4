"""Decides which limits to try next, and which to keep. api/install.py has the loop that tries them.

One cure often uncovers the next failure, so cures are tried in chains. A chain begins at a failure of the best trial so
far. It succeeds when that import passes and no other package has been broken on the way. Otherwise all its limits are
taken back.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from gpu_setup.catalog import known
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.cures.finder import Cure, Finder
from gpu_setup.cures.releases import History
from gpu_setup.environment.inventory import Inventory
from gpu_setup.imports.failure import ImportFailure, Obstacle
from gpu_setup.imports.statements import Statement
from gpu_setup.imports.trial import Imports
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.model.limit import Limit
from gpu_setup.selection.constraints import Pin
from gpu_setup.selection.rank import broken_pin


class Trial(Protocol):
    """One pass from resolving to importing."""

    @property
    def cures(self) -> tuple[Limit, ...]: ...

    @property
    def staged(self) -> Inventory: ...

    @property
    def imports(self) -> Imports: ...


T = TypeVar("T", bound=Trial)


@dataclass(frozen=True)
class _Proposal:
    origin: ImportFailure
    """The failure of the best trial at which the chain began."""
    failure: ImportFailure
    cure: Cure


def _cause(failure: ImportFailure) -> tuple[object, ...]:
    """Many of a package's statements fail for one cause."""
    if failure.statement.origin and not failure.missing:
        return failure.package, failure.detail
    return (
        (failure.package, failure.missing) if failure.missing else (failure.statement, failure.detail.partition("(")[0])
    )


class Search(Generic[T]):
    def __init__(self, first: T, before: Inventory, asked: Requirements, history: History) -> None:
        self.best = self.latest = first
        self._before, self._asked, self._history = before, asked, history
        self._tried: set[tuple[Limit, ...]] = set()
        self._given_up: set[tuple[object, ...]] = set()
        self._obstacles: dict[Statement, Obstacle] = {}
        self._proposal: _Proposal | None = None

    def _open_failures(self, trial: T) -> Iterator[ImportFailure]:
        """Those of main statements first."""
        failures = sorted(trial.imports.failures, key=lambda failure: not failure.statement.is_main)
        return (failure for failure in failures if not failure.is_of_system and _cause(failure) not in self._given_up)

    def _in_the_way(self, origin: ImportFailure) -> ImportFailure | None:
        """What keeps the chain from succeeding. A library that the system lacks does not: no limit could help."""
        if (again := self.latest.imports.failure_of(origin.statement)) and not again.is_of_system:
            return again
        failing = {failure.package for failure in self.best.imports.failures if failure.statement.is_main}
        earlier = {failure.statement for failure in self.best.imports.failures}
        has_hidden_all = not failing.isdisjoint(TORCH_AND_COMPANIONS)  # then no other import was tried
        for failure in self._open_failures(self.latest):
            was_hidden = failure.package in failing and not failure.statement.is_main
            was_hidden |= has_hidden_all and failure.package not in TORCH_AND_COMPANIONS
            if failure.statement not in earlier and not was_hidden:
                return failure
        return None

    def _next_cure(self, origin: ImportFailure, failure: ImportFailure) -> Cure | None:
        for cure in Finder(failure, self._before, self.latest.staged, self._asked, self._history).cures():
            is_futile = cure.is_guess and origin.statement in self._obstacles
            if cure.against:
                self._note_obstacle(origin, cure.limits[0], cure.against, "")
            elif not is_futile and (*self.latest.cures, *cure.limits) not in self._tried:
                return cure
        return None

    def propose(self) -> tuple[Limit, ...] | None:
        """The cures for the next trial; None when there is nothing more to try."""
        while True:
            is_in_chain = self._proposal is not None and self.latest is not self.best
            origin = (
                self._proposal.origin if self._proposal and is_in_chain else next(self._open_failures(self.best), None)
            )
            if origin is None:
                return None
            failure = self._in_the_way(origin) if is_in_chain else origin
            if failure is None:
                self.best = self.latest
            elif cure := self._next_cure(origin, failure):
                self._proposal = _Proposal(origin, failure, cure)
                self._tried.add((*self.latest.cures, *cure.limits))
                return (*self.latest.cures, *cure.limits)
            elif is_in_chain and (failure.statement.is_main or failure.statement == origin.statement):
                self.latest = self.best
            else:
                self._given_up.add(_cause(failure))

    def accept(self, trial: T) -> None:
        """The trial of the last proposal. A limit after which the same thing fails in the same way is taken back."""
        assert self._proposal is not None
        failure = self._proposal.failure
        again = trial.imports.failure_of(failure.statement)
        is_untried = failure.package in trial.imports.not_tried
        if not is_untried and (again is None or _cause(again) != _cause(failure)):
            self.latest = trial

    def refuse(self, error: GpuSetupError) -> None:
        """The last proposal cannot be resolved, installed or run."""
        assert self._proposal is not None
        if self._proposal.cure.has_the_name:
            limit = self._proposal.cure.limits[0]
            self._note_obstacle(self._proposal.origin, limit, self._pin_against(limit, error), error.message)

    def _note_obstacle(self, origin: ImportFailure, limit: Limit, pin: str, refusal: str) -> None:
        is_of_lock = bool(pin) and any(line.is_locked and line.name == limit.name for line in self._asked.others)
        self._obstacles.setdefault(
            origin.statement, Obstacle(limit.requirement, limit.reason, pin, refusal, is_of_lock)
        )

    def _pin_against(self, limit: Limit, error: GpuSetupError) -> str:
        """The user's requirement that leaves the limit no room. One on torch also settles its companions."""
        if error.code not in ("pin-conflict", "requirements-conflict"):
            return ""
        if limit.name not in TORCH_AND_COMPANIONS:
            return f"{limit.name}{wanted}" if (wanted := self._asked.specifier(limit.name)) else ""
        needed = [Pin(limit.name, limit.parsed.specifier, limit.holder)]
        every = known.every_build(self._before.environment.python.platform)
        curing = [build for build in every if not broken_pin(build, needed)]
        pins = (pin for pin in self._asked.pins if all(broken_pin(build, [pin]) for build in curing))
        return next((f"{pin.project}{pin.specifier}" for pin in pins), "") if self._asked.lifted is None else ""

    def finish(self) -> T:
        """The best trial. The last one counts, if the bound has ended the search just as its chain succeeded."""
        if self._proposal and self.latest is not self.best and self._in_the_way(self._proposal.origin) is None:
            self.best = self.latest
        return self.best

    @property
    def remaining(self) -> Imports:
        """Those of the best trial. A deeper failure is left only if a release has the name, and cannot be had."""
        failures: dict[object, ImportFailure] = {}
        for failure in self.best.imports.failures:
            obstacle = self._obstacles.get(failure.statement)
            if failure.statement.is_main or obstacle:
                key = _cause(failure) if failure.statement.origin else failure.package
                failures.setdefault(key, replace(failure, was_tried=True, obstacle=obstacle))
        return replace(self.best.imports, failures=tuple(failures.values()))
