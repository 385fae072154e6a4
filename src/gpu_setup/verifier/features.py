"""`verify --full`: the parts of torch that have libraries or tools of their own."""

from dataclasses import replace
from pathlib import Path

from gpu_setup import child
from gpu_setup.model import DeviceCheck, Verification
from gpu_setup.verifier import proof
from gpu_setup.verifier.job import Job
from gpu_setup.verifier.proof import Proof

_FUNCTIONS = {"attention": "attention", "FFT": "fft", "linear algebra": "linear_algebra", "torch.compile": "compiled"}
TIME_FOR_ALL_REDUCE = 60.0
"""NCCL takes some seconds to start, and where peer-to-peer is broken it never ends."""
_NO_PEERS = "NCCL_P2P_DISABLE"


def _step(step: str, function: str, devices: tuple[str, ...], job: Job) -> DeviceCheck:
    source = Path(child.script("features")).read_text("utf-8")
    status, detail = proof.run(Proof(f"{source}\n{function}(torch, devices)\n", devices), job)
    return DeviceCheck(",".join(devices), status, step=step, detail=detail)


def all_reduce(job: Job, verification: Verification, system: str) -> DeviceCheck | None:
    """Over all GPUs; None unless there are several and NCCL exists. A failure is tried again without peer-to-peer."""
    devices = tuple(check.device for check in verification.devices[1:])
    if len(devices) < 2 or job.backend not in ("cuda", "rocm") or system != "linux":
        return None
    job = replace(job, time_limit=min(job.time_limit, TIME_FOR_ALL_REDUCE))
    found = _step("all-reduce", "collective", devices, job)
    if found.status == "ok" or job.variables.get(_NO_PEERS) == "1":
        return found
    without = _step("all-reduce", "collective", devices, replace(job, variables={**job.variables, _NO_PEERS: "1"}))
    return replace(found, passes_with=f"{_NO_PEERS}=1") if without.status == "ok" else found


def check(job: Job, verification: Verification, system: str) -> Verification:
    """On the first GPU, or the CPU."""
    device = verification.devices[1].device if verification.on_gpu else "cpu"
    checks = [_step(step, function, (device,), job) for step, function in _FUNCTIONS.items()]
    return replace(verification, features=(*checks, *filter(None, [all_reduce(job, verification, system)])))
