"""Runs child/prove.py: one call, in a process of its own."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from gpu_setup import child, text
from gpu_setup.binaries import sonames
from gpu_setup.model.report import CheckStatus
from gpu_setup.system import process
from gpu_setup.verifier import evidence
from gpu_setup.verifier.job import NO_GPUS, Job
from gpu_setup.verifier.run import MARK, cut_off

SCRIPT = child.script("prove")
_FRUGAL = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
"""Without these, JAX and TensorFlow take most of the GPU's memory."""
_OF_DRIVER = re.compile(r"libcuda\.so|libnvidia-|libnvcuvid|nvcuda\.dll")


@dataclass(frozen=True)
class Proof:
    code: str
    devices: tuple[str, ...] = ("cpu",)
    groups: tuple[tuple[str, ...], ...] = ()
    """Libraries to load afterwards, one of each group."""
    first: tuple[str, ...] = ()
    """Libraries to load before those."""
    runtimes: Mapping[str, str] = field(default_factory=dict)
    """The path of each GPU library that the package would find by itself."""


def _is_telling(error: str) -> bool:
    """A library may also fail to load by itself because its package loads something else first."""
    missing = re.match(r"(\S+): cannot open", error)
    if missing:
        return sonames.is_known(os.path.basename(missing[1]))
    return bool(re.search(r"undefined symbol: (_Z\w*?(2at|3c10|5torch)|(aoti_)?torch_)|version `\S+' not found", error))


def _of_loading(failures: list[list[str]]) -> tuple[CheckStatus, str]:
    for errors in failures:
        if all(map(_is_telling, errors)):
            return "error", errors[-1]
    if any(_OF_DRIVER.search(error) for errors in failures for error in errors):
        return "unavailable", "it needs the GPU's driver even to load"
    return "ok", ""


def run(proof: Proof, job: Job) -> tuple[CheckStatus, str]:
    """The status, and what went wrong."""
    variables = {**_FRUGAL, **job.variables}
    is_on_cpu = proof.devices == ("cpu",)
    if is_on_cpu:
        variables |= NO_GPUS
    order = json.dumps(asdict(proof) | {"staged": job.staged_as_json})
    done = process.run(job.command(SCRIPT, order), job.time_limit, variables)
    lines = [line.removeprefix(MARK) for line in done.out.split("\n")[:-1] if line.startswith(MARK + "{")]
    if not lines:
        return cut_off(done, job.time_limit)
    answer = json.loads(lines[-1])
    if "error" not in answer:
        status, detail = _of_loading(answer["load_errors"])
        return status, text.clean(detail)
    if is_on_cpu and _OF_DRIVER.search(answer["error"]):
        return "unavailable", "it needs the GPU's driver even to load"
    return "error", evidence.of_exception(answer["error"])
