"""Which engine to use."""

from dataclasses import dataclass
from typing import Literal

from gpu_setup.engines import pip, uv
from gpu_setup.environment.pythons import find_uv
from gpu_setup.index.sources import SourceSettings
from gpu_setup.model import EngineName
from gpu_setup.model.errors import InstallError

Reason = Literal["foreign-target", "uv-unusable", "uv-broken", "pip-only-setting", "certificate", "report", "emptied"]
_EXPLANATIONS: dict[Reason, str] = {
    "foreign-target": "Resolving with uv: pip cannot evaluate requirements for another platform or Python.",
    "uv-unusable": "Using pip, because uv {detail} or later is not installed.",
    "uv-broken": "Using pip, because uv does not start ({detail}).",
    "certificate": "Trying pip, because uv refuses the certificate of a package source.",
    "report": "Using pip, because this uv reports in a form that gpu-setup does not know.",
    "emptied": "Using pip, because uv stops at an empty file of an installed package.",
    "pip-only-setting": "Using pip, because uv has no equal of pip's {detail}.",
}


@dataclass(frozen=True)
class EngineChoice:
    name: EngineName
    reason: Reason | None = None
    """Why it is not the one that was asked for, or the default."""
    detail: str = ""
    may_fall_back: bool = False
    """Whether pip may take over from uv."""

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self.reason].format(detail=self.detail) if self.reason else ""


def for_this_python(asked: EngineName | None, sources: SourceSettings) -> EngineChoice:
    if asked == "pip":
        return EngineChoice("pip")
    unusable = uv.unusable()
    if unusable and unusable.failure:
        return EngineChoice("pip", "uv-broken", unusable.failure)
    if unusable:
        return EngineChoice("pip", "uv-unusable", uv.OLDEST)
    if asked is None and sources.pip_only:
        return EngineChoice("pip", "pip-only-setting", sources.pip_only[0])
    return EngineChoice("uv", may_fall_back=asked is None)


def for_another_python(asked: EngineName | None) -> EngineChoice:
    """pip evaluates markers for the Python that it runs on, and no other."""
    if not find_uv():
        raise InstallError("engine-missing", "Resolving for another platform or Python takes uv.", "pip install uv")
    if (unusable := uv.unusable()) and unusable.failure:
        message = "Resolving for another platform or Python takes uv, which does not start."
        fix = f"Allow {find_uv()} in your virus scanner or policy, or: pip install --force-reinstall uv"
        raise InstallError("engine-missing", message, fix, unusable.failure)
    return EngineChoice("uv", "foreign-target" if asked == "pip" else None)


def default_index() -> str | None:
    """The index that the engines ask when nothing is configured."""
    return uv.default_index() or pip.default_index()
