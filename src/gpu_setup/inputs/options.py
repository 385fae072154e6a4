"""What a caller can ask for. Each field is the command-line option of the same name."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpu_setup.hardware import nvidia
from gpu_setup.inputs import spellings
from gpu_setup.model.build import backend_of
from gpu_setup.model.errors import UsageError
from gpu_setup.model.machine import platform_name

PathLike = str | os.PathLike[str]
_VALUES = {
    "backend": (
        r"cpu|cuda|rocm|xpu|mps|cu\d{3}|rocm\d{1,2}(\.\d{1,2}){1,2}",
        "cuda, rocm, xpu, or a flavour such as cu126 or rocm7.2",
    ),
    "driver": (r"\d{3,4}(\.\d{1,3}){0,2}", "an NVIDIA driver version, such as 580 or 535.230.02"),
    "python_version": (r"3\.\d{1,2}(\.\d{1,3})?t?", "a version such as 3.12 or 3.14t"),
    "channel": ("stable|nightly", "stable or nightly"),
    "installer": ("uv|pip", "uv or pip"),
}
"""The pattern of each option that takes a word, and what to tell whoever misses it."""
_LISTS = (
    *("packages", "requirements", "constraints", "gpu", "machine", "find_links", "editable", "extra", "group"),
    *("only_binary", "no_binary", "config_settings", "extra_index_url", "trusted_host", "wheels_from", "imports"),
)
_SYSTEMS = {"linux": "linux", "win": "windows", "mac": "macos", "darwin": "macos", "osx": "macos"}


@dataclass(frozen=True, kw_only=True)
class Options:
    packages: Sequence[str] = ()
    """Requirements such as "torchvision" or "torch==2.8.0"; torch itself is always implied."""
    requirements: Sequence[PathLike] = ()
    constraints: Sequence[PathLike] = ()

    cpu: bool = False
    backend: str | None = None
    gpu: Sequence[str] = ()
    driver: str | None = None
    machine: Sequence[PathLike] = ()

    python: PathLike | None = None
    platform: str | None = None
    python_version: str | None = None

    mirror: str | None = None
    find_links: Sequence[PathLike] = ()
    offline: bool = False
    channel: str = "stable"
    installer: str | None = None
    """None is uv, unless a pip setting needs pip."""
    no_cache: bool = False

    upgrade: bool = False
    reinstall: bool = False
    no_verify: bool = False
    require_gpu: bool = False
    no_pin: bool = False
    strict: bool = False
    editable: Sequence[PathLike] = ()
    extra: Sequence[str] = ()
    all_extras: bool = False
    group: Sequence[str] = ()
    no_deps: bool = False
    pre: bool = False
    only_binary: Sequence[str] = ()
    no_binary: Sequence[str] = ()
    require_hashes: bool = False
    config_settings: Sequence[str] = ()
    no_build_isolation: bool = False
    index_url: str | None = None
    """The index of one of PyTorch's flavours, here or in `extra_index_url`, becomes that `backend`."""
    extra_index_url: Sequence[str] = ()
    no_index: bool = False
    trusted_host: Sequence[str] = ()
    unpin: bool = False
    system: bool = False
    venv: PathLike | None = None
    no_require_hashes: bool = False
    project: PathLike | None = None
    """The folder of a project, whose own files say what to install."""
    toolkit: bool = False
    wheels_from: Sequence[str] = ()
    """The names or addresses of publishers whose ready wheels may be taken."""
    imports: Sequence[str] = ()
    """Those of --import, each as "module" or "module:name"."""

    def _respell(self) -> None:
        for name in _LISTS:
            if isinstance(getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, (getattr(self, name),))
        object.__setattr__(self, "packages", spellings.without_pip_command(self.packages))
        if self.backend is not None:
            object.__setattr__(self, "backend", spellings.backend(self.backend))
        if self.driver is not None:  # Device Manager shows another number
            object.__setattr__(self, "driver", nvidia.driver_from_windows(self.driver) or self.driver)
        self._take_flavour_from_index()
        if self.platform is not None:
            object.__setattr__(self, "platform", _platform(self.platform))

    def __post_init__(self) -> None:
        self._respell()
        for name, (pattern, examples) in _VALUES.items():
            value = getattr(self, name)
            if value is not None and not re.fullmatch(pattern, value, re.ASCII):
                raise _bad_value(value, name, examples)
        self._check_target_flags()
        if self.system and self.venv is not None:
            raise UsageError("usage", "--system and --venv name different environments.", "Give one.")
        if self.require_hashes and self.no_require_hashes:
            raise UsageError("usage", "--require-hashes and --no-require-hashes contradict each other.", "Give one.")
        for wanted in self.imports:
            if not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*(:[^\W\d]\w*)?", wanted):
                raise _bad_value(wanted, "import", "MODULE or MODULE:NAME, such as huggingface_hub:cached_download")
        for setting in self.config_settings:
            if "=" not in setting:
                raise _bad_value(setting, "config_settings", "KEY=VALUE")

    def _take_flavour_from_index(self) -> None:
        """The command on PyTorch's site chooses its build that way."""
        for url in filter(None, (self.index_url, *self.extra_index_url)):
            found = spellings.flavour_of_index(url, self.mirror)
            if found is None:
                continue
            flavour, is_nightly = found
            if (self.backend or ("cpu" if self.cpu else flavour)) not in (flavour, backend_of(flavour)):
                message = f"{url} stands for --backend {flavour}, and another build is asked for too."
                raise UsageError("usage", message, "Give one.")
            object.__setattr__(self, "backend", flavour)
            object.__setattr__(self, "channel", "nightly" if is_nightly else self.channel)
            object.__setattr__(self, "index_url", None if self.index_url == url else self.index_url)
            object.__setattr__(self, "extra_index_url", tuple(other for other in self.extra_index_url if other != url))

    def _check_target_flags(self) -> None:
        if self.wants_cpu and (self.backend not in (None, "cpu") or self.gpu or self.machine or self.require_gpu):
            raise UsageError("usage", "--cpu rules out --backend, --gpu, --machine and --require-gpu.", "Give one.")
        if self.driver and (self.wants_cpu or not self.declared):
            raise UsageError("usage", "--driver describes a declared NVIDIA target.", "Add --gpu NAME.")

    @property
    def wants_cpu(self) -> bool:
        return self.cpu or self.backend == "cpu"

    @property
    def declared(self) -> bool:
        return bool(self.cpu or self.backend or self.gpu or self.machine)

    @property
    def is_bare(self) -> bool:
        return not (self.packages or self.requirements or self.editable or self.group or self.project)

    @property
    def pip_flags(self) -> tuple[str, ...]:
        """Those of the options that pip takes too, as it would be given them."""
        flags = [word for location in self.editable for word in ("-e", os.fspath(location))]
        flags += ["--index-url", self.index_url] if self.index_url else []
        for name in ("group", "only_binary", "no_binary", "config_settings", "extra_index_url", "trusted_host"):
            flags += [word for value in getattr(self, name) for word in (f"--{name.replace('_', '-')}", value)]
        switches = ("pre", "no_build_isolation", "no_index", "upgrade")
        return (*flags, *(f"--{name.replace('_', '-')}" for name in switches if getattr(self, name)))

    @property
    def source_flags(self) -> list[str]:
        """Those that say where torch comes from, and that a project's settings can give."""
        flags = ["--mirror", self.mirror] if self.mirror else []
        flags += [word for location in self.find_links for word in ("--find-links", os.fspath(location))]
        return flags if self.channel == "stable" else [*flags, "--channel", self.channel]

    @property
    def target_flags(self) -> list[str]:
        """The flags that make another command mean the same machine."""
        flags = ["--cpu"] if self.cpu else []
        for name, value in (("--backend", self.backend), ("--driver", self.driver)):
            if value:
                flags += [name, value]
        for name, values in (("--gpu", self.gpu), ("--machine", self.machine)):
            for item in values:
                flags += [name, os.fspath(item)]
        return flags


def _bad_value(value: str, field: str, examples: str) -> UsageError:
    return UsageError("usage", f"{value[:60]!r} is not a value of --{field.replace('_', '-')}.", f"Give {examples}.")


def _platform(name: str) -> str:
    """The catalog's name for "windows", "linux-arm64", "x86_64-apple-darwin" and the like."""
    words = set(re.findall(r"[a-z]+\d*", name.lower().replace("x86_64", "amd64").replace("x86-64", "amd64")))
    systems = {
        system for word in words for start, system in _SYSTEMS.items() if word.removeprefix("many").startswith(start)
    }
    if len(systems) != 1 or re.search(r"musl|32$|i[36]86|ppc|s390|riscv|armv", name.lower()):
        raise _bad_value(name, "platform", "linux, windows, macos, linux_aarch64, win_arm64 or macos_x86_64")
    system = systems.pop()
    if words & {"arm", "arm64", "aarch64"} or (system == "macos" and not words & {"amd64", "x64"}):
        return platform_name(system, "aarch64")
    return platform_name(system, "x86_64")
