"""AMD's gfx targets and the overrides between them."""

import re
from functools import cache

from gpu_setup.text.tables import Row, by_pci_id, table

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
WSL_DETECTION = "HSA_ENABLE_DXG_DETECTION"
FINDS_WSL_FROM = (7, 13)
"""From this ROCm on, the runtime looks for WSL's GPU by default. 7.1 and later do so when WSL_DETECTION is 1."""
TARGET = re.compile(r"gfx\d{1,2}[0-9a-f]{2}")


def target(device: str) -> str | None:
    row = by_pci_id("amd", device)
    return row["target"] if row else None


@cache
def facts(arch: str | None) -> Row:
    return next((row for row in table("amd") if row["target"] == arch), {})


def is_integrated(arch: str | None) -> bool:
    return facts(arch).get("kind", "discrete") != "discrete"


def from_kfd(version: int) -> str:
    """KFD packs major, minor and step in decimal; the name writes the last two in hex (90010 is gfx90a)."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def to_kfd(arch: str) -> int:
    return int(arch[3:-2]) * 10000 + int(arch[-2], 16) * 100 + int(arch[-1], 16)


def from_override(value: str) -> str | None:
    """The target that an HSA_OVERRIDE_GFX_VERSION value pretends, or None if it is malformed."""
    found = re.fullmatch(r"(\d{1,2})\.(\d{1,2})\.(\d{1,2})", value.strip())
    return f"gfx{int(found[1])}{int(found[2]):x}{int(found[3]):x}" if found else None


def stand_in(arch: str | None) -> str | None:
    """The target whose kernels this one soundly runs under an override."""
    return from_override(facts(arch).get("override", ""))
