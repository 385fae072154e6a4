"""Compute capabilities, and the drivers that cards and CUDA toolkits need."""

import re
from functools import cache

from gpu_setup.model.machine import DriverSystem
from gpu_setup.text import numbers
from gpu_setup.text.tables import Row, by_pci_id, table


def capability(device: str) -> str | None:
    row = by_pci_id("nvidia", device)
    return row["capability"] if row else None


@cache
def generation(arch: str | None) -> Row:
    """The table's row for a capability, else for its major; empty when the card is newer than the table."""
    rows = table("nvidia")
    same_major = [
        row for row in rows if not row["jetson"] and numbers(row["capability"])[:1] == numbers(arch or "")[:1]
    ]
    return next((row for row in rows if row["capability"] == arch), same_major[0] if same_major else {})


@cache
def runs_code(arch: str, sm: str, toolkit: tuple[int, ...]) -> bool:
    """Whether machine code for `sm`, such as "86", runs on a card of capability `arch`."""
    card, code = numbers(arch), divmod(int(sm), 10)
    jetson = generation(arch).get("jetson")
    if jetson and (jetson == "never" or toolkit < numbers(jetson)):
        return card == code
    if generation("{}.{}".format(*code)).get("jetson"):
        return card == code
    return card[:1] == code[:1] and card >= code


@cache
def _driver(cuda: tuple[int, ...], system: DriverSystem) -> str | None:
    rows = (row for row in table("cuda") if numbers(row["cuda"]) == cuda)
    return next((row[system] for row in rows), None)


def newest_known_branch() -> int:
    return max(numbers(row["linux"])[0] for row in table("cuda"))


def driver_floor(toolkit: tuple[int, ...], system: DriverSystem) -> str:
    """The oldest driver that runs a wheel built with this toolkit.

    A CUDA major that the table lacks needs a driver newer than any in it.
    """
    if toolkit < (11,):
        return "440"
    return _driver(toolkit[:1], system) or str(newest_known_branch() + 1)


def own_driver(toolkit: tuple[int, ...], system: DriverSystem) -> str:
    """The oldest driver that supports all of this toolkit, run-time compilation included."""
    return _driver(toolkit, system) or str(newest_known_branch() + 1)


def branch_for_ptx(isa: str, system: DriverSystem) -> int:
    """No older driver compiles PTX of this version.

    ISA 7.8 came with CUDA 11.8 and 9.1 with 13.1. CUDA 12.6 brought none, so 8.7 came with 12.8.
    """
    major, minor = numbers(isa)
    toolkit = (major + 4, minor + 1 if major == 8 and minor > 5 else minor)
    return max((numbers(row[system])[0] for row in table("cuda") if numbers(row["cuda"]) <= toolkit), default=0)


def jetson(release: str) -> Row:
    """The row for a Jetson Linux release, or for the nearest older one."""
    rows = table("jetson")
    return next((row for row in reversed(rows) if numbers(row["l4t"]) <= numbers(release)), rows[0])


def driver_from_windows(windows_version: str) -> str | None:
    """NVIDIA's own number is the last five digits of Windows': 32.0.15.7216 is 572.16."""
    found = re.fullmatch(r"\d+\.\d+\.1(\d)\.(\d{1,4})", windows_version)
    digits = found and found[1] + found[2].zfill(4)
    return f"{digits[:3]}.{digits[3:]}" if digits else None
