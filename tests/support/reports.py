"""Errors from public reports, each explained on a simulated machine of its system and make of GPU.

A report's environment is not at hand, so nothing is run, and every module that it names counts as installed, unless
the error is that it is absent or the module is the user's own.
"""

import re
from pathlib import Path

from gpu_setup.explaining import cause, origin
from gpu_setup.logs import failure
from gpu_setup.text import tables
from support.facts import env, facts

FILE = Path(__file__).parent.parent / "explaining/reports.tsv"
_MACHINES = {"windows": "windows-rtx-4080", "macos": "macos-14", "wsl": "wsl-nvidia"}
_RADEONS = {"windows": "windows-radeon", "wsl": "wsl-radeon"}
_SPECS = {"container": {"container": "docker"}, "slurm": env(SLURM_JOB_ID="1", SLURM_JOB_GPUS="0")}


class _Owners:
    def __init__(self, row):
        self._row = row

    def of(self, module):
        top = module.partition(".")[0]
        is_absent = re.search(rf"No module named '?{top}(?![\w.])", self._row["error"])
        is_own = self._row["cause"].startswith("user's") and f"No module named '{top}" in self._row["error"]
        return None if is_absent or is_own else top.lower().replace("_", "-")

    def is_editable(self, package):
        return False


def rows():
    return tables.parse(FILE.read_text("utf-8"))


def explained(row):
    system, owners = row["system"], _Owners(row)
    is_radeon = re.search(
        r"HIP|rocBLAS|MIOpen|rocm|Radeon|\bRX |\bMI\d", " ".join([row["error"], row["gpu"], row["torch"]])
    )
    machine = _RADEONS.get(system, "rx-7900-xt") if is_radeon else _MACHINES.get(system, "rtx-4080")
    found = failure.find(re.sub(r"\\n(?!n\\|vidia|umpy|ew\b)", "\n", row["error"]))
    known = facts(machine, spec=_SPECS.get(system))
    return cause.of(cause.Case(found, origin.of(found, owners), known, owners=owners))
