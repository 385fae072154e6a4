"""The engine as the stages see it: pip takes over where uv cannot go on, and neither gets an index that it must not."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gpu_setup.engines.base import (
    LACKS_PKG_RESOURCES,
    PLAINLY,
    WITH_PKG_RESOURCES,
    Engine,
    ExactRequirement,
    ResolvedPackage,
    Resolving,
    SourceBuildFailure,
    SourceBuildSetting,
    UnreadableEnvironment,
    UnreadableReport,
    UntrustedCertificate,
)
from gpu_setup.engines.choose import EngineChoice, Reason
from gpu_setup.index.sources import Source, SourceSettings
from gpu_setup.index.vendors import is_vendors
from gpu_setup.model import EngineName
from gpu_setup.model.errors import GpuSetupError, InstallError, ResolutionError
from gpu_setup.model.progress import Reporter

T = TypeVar("T")
_PIP_MAY_DO_BETTER: dict[type[GpuSetupError], Reason] = {
    UntrustedCertificate: "certificate",
    UnreadableReport: "report",
    UnreadableEnvironment: "emptied",
}


def _in_order(sources: SourceSettings, choice: EngineChoice) -> SourceSettings:
    """pip takes the newest version on any index. Unless the user asked for pip, it gets uv's first index alone."""
    indexes = [url for url in (*sources.uv_indexes, *sources.extra_index_urls) if not is_vendors(url)]
    if choice.name == "uv" or choice.reason is None or sources.no_index or not (sources.keeps_order and indexes):
        return sources
    message = (
        f"{choice.explanation} But pip would not keep {indexes[0]}, from {sources.setting_of(indexes[0]).name}, ahead "
        "of the other indexes, so a public package could replace a private one; and that index alone is not enough."
    )
    to_keep_order = "pass --installer uv" if choice.reason == "pip-only-setting" else "use a uv that works here"
    fix = f"To keep the order, {to_keep_order}. To go on without it and take the newest of all, pass --installer pip."
    return sources.withholding_indexes(InstallError("engine-missing", message, fix), but=indexes[0])


def _may_lack_a_package(error: GpuSetupError) -> bool:
    return isinstance(error, ResolutionError) or (isinstance(error, SourceBuildFailure) and not error.lacks_torch)


class Supervised:
    def __init__(self, choice: EngineChoice, make: Callable[[EngineChoice], Engine], reporter: Reporter) -> None:
        self._choice, self._make, self._engine = choice, make, make(choice)
        self.work, self._reporter = self._engine.work, reporter
        self._build_constraints: tuple[str, ...] = ()

    @property
    def name(self) -> EngineName:
        return self._engine.name

    def _do(self, sources: SourceSettings, action: Callable[[Engine, SourceSettings], T]) -> T:
        choice, engine = self._choice, self._engine
        allowed = _in_order(sources, choice)
        try:
            return action(engine, allowed)
        except (UntrustedCertificate, UnreadableReport, UnreadableEnvironment) as error:
            if not choice.may_fall_back:
                raise
            self._choice = EngineChoice("pip", _PIP_MAY_DO_BETTER[type(error)])
            self._engine = self._make(self._choice)
        except GpuSetupError as error:
            if (stop := allowed.stop) and _may_lack_a_package(error):
                evidence = error.evidence if isinstance(error, SourceBuildFailure) else ""
                raise type(stop)(stop.code, stop.message, stop.fix, evidence) from None
            raise
        return self._do(sources, action)

    def _do_isolated(self, sources: SourceSettings, action: Callable[[Engine, SourceSettings], T]) -> T:
        """For what may build in an environment of the engine's own, which gets the newest setuptools."""
        try:
            return self._do(replace(sources, build_constraints=self._build_constraints), action)
        except SourceBuildFailure as failure:
            if self._build_constraints or not re.search(LACKS_PKG_RESOURCES, failure.output):
                raise
            self._reporter.notice(
                f"{failure.subject or 'A source package'} does not build as it is. Trying again with an older "
                "setuptools, which still has pkg_resources."
            )
        self._build_constraints = (WITH_PKG_RESOURCES,)
        return self._do_isolated(sources, action)

    def resolve(
        self, requirements: Sequence[str], constraints: Sequence[str], sources: SourceSettings, how: Resolving = PLAINLY
    ) -> dict[str, ResolvedPackage]:
        def resolve(engine: Engine, allowed: SourceSettings) -> dict[str, ResolvedPackage]:
            if how.upgrade and allowed.stop:  # the engine would report that nothing is newer
                raise allowed.stop
            return engine.resolve(requirements, constraints, allowed, how)

        return self._do_isolated(sources, resolve)

    def locate(self, versions: Mapping[str, str], sources: SourceSettings) -> dict[str, ResolvedPackage]:
        return self._do_isolated(sources, lambda engine, allowed: engine.locate(versions, allowed))

    def can_read(self, source: Source, project: str, sources: SourceSettings) -> bool:
        return self._engine.can_read(source, project, sources)

    def install(self, requirements: Sequence[ExactRequirement], prefix: Path, sources: SourceSettings) -> None:
        self._do_isolated(sources, lambda engine, allowed: engine.install(requirements, prefix, allowed))

    def build(
        self, source: ExactRequirement, prefix: Path, sources: SourceSettings, setting: SourceBuildSetting
    ) -> None:
        self._do(sources, lambda engine, allowed: engine.build(source, prefix, allowed, setting))

    def build_wheel(self, sdist: Path, into: Path, sources: SourceSettings) -> None:
        self._do_isolated(sources, lambda engine, allowed: engine.build_wheel(sdist, into, allowed))
