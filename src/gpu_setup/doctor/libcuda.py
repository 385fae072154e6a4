"""Which libcuda the loader takes, and whether it is the driver's."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpu_setup import text
from gpu_setup.doctor.facts import Facts
from gpu_setup.model import Finding, Machine
from gpu_setup.selection import remedies

_NAME = "libcuda.so.1"


@dataclass(frozen=True)
class Libcuda:
    path: str
    version: str | None
    origin: str
    """The variable or file that leads the loader to it; empty for a usual folder, or where that is not known."""
    machine: Machine

    @property
    def is_stub(self) -> bool:
        return "/stubs/" in self.path

    @property
    def is_compat(self) -> bool:
        """Whether it is NVIDIA's forward-compatibility library, which works only on data-centre cards."""
        return "/compat" in self.path

    @property
    def differs_by_choice(self) -> bool:
        """Whether it is another version than the kernel module, and not just the driver's own after an upgrade."""
        is_elsewhere = bool(self.origin) and self.machine.nvidia.smi != "mismatch"
        return is_elsewhere and None not in (self.version, self._driver) and self.version != self._driver

    @property
    def cannot_work(self) -> bool:
        is_older = text.numbers(self.version or "") < text.numbers(self._driver or "")
        return self.is_stub or (self.differs_by_choice and is_older)

    @property
    def _driver(self) -> str | None:
        return self.machine.nvidia.version

    @property
    def problem(self) -> str:
        if self.is_stub:
            what = "the CUDA toolkit's stub, which is only for linking"
        else:
            what = "a forward-compatibility library" if self.is_compat else "a copy"
            what += f" that does not suit this GPU and driver {self._driver}"
        return f"The loader takes {self.path} in place of the driver's libcuda. It is {what}."

    @property
    def fix(self) -> str:
        folder = posixpath.dirname(self.path)
        if self.origin == "LD_LIBRARY_PATH":
            rest = [entry for entry in self.machine.variables[self.origin].split(":") if entry.rstrip("/") != folder]
            return remedies.set_variable(self.machine, self.origin, ":".join(rest) or None)
        sudo = "" if self.machine.container else "sudo "
        if self.origin:
            edit = text.command(["sed", "-i", f"\\|^{folder}/*$|d", self.origin])
            return f"Take that folder out of {self.origin}: {sudo}{edit} && {sudo}ldconfig"
        return f"Take {folder} out of /etc/ld.so.conf.d or LD_PRELOAD, then: {sudo}ldconfig"


def in_use(facts: Facts) -> Libcuda | None:
    """The one that torch was seen to load, else the one that the loader's settings point to."""
    machine, loaded = facts.machine, facts.verification.driver_library if facts.verification else None
    expected = machine.libraries.get(_NAME)
    if machine.wsl or not (loaded or expected):
        return None
    version, origin = machine.nvidia.library_version, machine.library_origins.get(_NAME, "")
    if origin == "LD_LIBRARY_PATH" and origin not in machine.variables:
        origin = ""
    by_settings = Libcuda(expected or "", version, origin, machine)
    if loaded is None:
        return by_settings
    named = re.search(r"\.so\.(\d{3}[\d.]+)$", loaded)
    seen = Libcuda(loaded, named[1] if named else None, "", machine)
    # The process knows a library by its real path, and the settings may reach it through links.
    is_same = expected and (seen.version, seen.is_stub) == (version, by_settings.is_stub)
    return by_settings if is_same else seen


def shadowed(facts: Facts) -> Iterator[Finding]:
    found = in_use(facts) if facts.chosen("nvidia") and not facts.machine.jetson else None
    if found and found.cannot_work and facts.machine.nvidia.version:
        yield Finding("libcuda-shadowed", "error", found.problem, found.origin, found.fix)


CHECKS = (shadowed,)
