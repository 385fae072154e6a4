"""`verify --full`: the parts of torch that have libraries or tools of their own."""

from dataclasses import replace
from pathlib import Path

from gpu_setup import child
from gpu_setup.model import DeviceCheck, Verification
from gpu_setup.verifier import proof
from gpu_setup.verifier.job import Job
from gpu_setup.verifier.proof import Proof

_FUNCTIONS = {"attention": "attention", "FFT": "fft", "linear algebra": "linear_algebra", "torch.compile": "compiled"}


def check(job: Job, verification: Verification, system: str) -> Verification:
    """On the first GPU, or the CPU; and a collective over all GPUs where there are several and NCCL exists."""
    devices = tuple(check.device for check in verification.devices[1:]) or ("cpu",)
    functions = dict(_FUNCTIONS)
    if len(devices) > 1 and job.backend in ("cuda", "rocm") and system == "linux":
        functions["all-reduce"] = "collective"
    source = Path(child.script("features")).read_text("utf-8")
    checks = []
    for step, function in functions.items():
        status, detail = proof.run(Proof(f"{source}\n{function}(torch, devices)\n", devices), job)
        device = ",".join(devices) if function == "collective" else devices[0]
        checks.append(DeviceCheck(device, status, step=step, detail=detail))
    return replace(verification, features=tuple(checks))
