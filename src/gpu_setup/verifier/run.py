"""Runs child/compute.py and turns whatever happens to it into results."""

import json
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_setup import child, process, text
from gpu_setup.model import DeviceCheck, Verification

SCRIPT = child.script("compute")
TIME_LIMIT = 300.0
"""For one child. A first ROCm convolution compiles its kernels, which can take minutes."""
_NO_GPUS = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1", "ROCR_VISIBLE_DEVICES": ""}
_KINDS = {"cuda": "cuda", "rocm": "cuda", "xpu": "xpu", "mps": "mps"}
Record = dict[str, Any]


@dataclass(frozen=True)
class Job:
    executable: Path
    variables: Mapping[str, str]
    backend: str = "cpu"
    expected: int = 1
    """How many GPUs torch must see at least."""
    skip: tuple[str, ...] = ()
    """Architectures of GPUs that were left aside."""
    companions: tuple[str, ...] = ()
    staged: Path | None = None
    time_limit: float = TIME_LIMIT


@dataclass
class Transcript:
    facts: Record = field(default_factory=dict)
    devices: dict[str, Record] = field(default_factory=dict)


def _ending(done: process.Completed, limit: float) -> Record:
    said = text.excerpt(done.err, 4)
    if done.stopped == "timeout":
        return {"status": "timeout", "detail": f"no answer in {limit:.0f} s\n{said}".strip()}
    signals = {-number.value: number.name for number in signal.Signals}
    cause = f"killed by {signals[done.code]}" if done.code in signals else done.stopped or f"exit code {done.code}"
    return {"status": "crashed", "detail": f"{cause}\n{said}".strip()}


def _run_child(job: Job, kind: str, bench: float, into: Transcript) -> bool:
    """One child, for the devices that have no result yet. Returns whether the last one it tried passed."""
    finished = [device for device, record in into.devices.items() if "status" in record]
    order = {"kind": kind, "skip": job.skip, "companions": job.companions, "done": finished, "bench": bench}
    variables = {**job.variables, **({} if kind else _NO_GPUS), **({"GPU_SETUP_HOOK": "off"} if job.staged else {})}
    argv = [str(job.executable), SCRIPT, json.dumps(order | {"staged": job.staged and str(job.staged)})]
    done = process.run(argv, job.time_limit, variables)
    current = "cpu"
    for line in done.out.split("\n")[:-1]:
        if line.startswith("gpu-setup:{"):
            message = json.loads(line.removeprefix("gpu-setup:"))
            current = message.get("device", current)
            (into.devices.setdefault(current, {}) if "device" in message else into.facts).update(message)
    record, ended = into.devices.setdefault(current, {}), bool(into.facts.pop("ended", False))
    if not ended and (current in finished or "status" not in record):
        record.update(_ending(done, job.time_limit))
    return ended and record.get("status", "ok") == "ok"


def transcribe(job: Job, bench: float = 0) -> Transcript:
    kind, transcript = _KINDS.get(job.backend, ""), Transcript()
    _run_child(job, kind, bench, transcript)
    cpu = transcript.devices["cpu"]
    if kind and cpu.get("status") != "ok" and cpu.get("step") != "import torch":
        # Autograd starts the GPU runtime even for CPU tensors. If all is well without GPUs, they are at fault.
        alone = Transcript()
        if _run_child(job, "", bench, alone):
            alone.devices[kind] = cpu | {"step": "starting the GPU runtime"}
            return alone
    # A crash takes one GPU's result, not the others'. After a hang the driver is not worth more minutes.
    for _ in transcript.devices.copy():
        waiting = [record for record in transcript.devices.values() if "name" in record and "status" not in record]
        if not waiting or any(record.get("status") == "timeout" for record in transcript.devices.values()):
            break
        _run_child(job, kind, bench, transcript)
    return transcript


def _check(device: str, record: Record) -> DeviceCheck:
    status = record.get("status", "unavailable")
    detail = text.clean(record.get("detail", "" if "status" in record else "it was not reached"))
    step = "" if status == "ok" else record.get("step", "")
    status = "unavailable" if (step, status) == ("finding the GPUs", "error") else status
    return DeviceCheck(device, status, record.get("name", ""), record.get("memory_mib"), step, detail)


def verify(job: Job) -> Verification:
    transcript, kind = transcribe(job), _KINDS.get(job.backend)
    records = {d: r for d, r in transcript.devices.items() if d == "cpu" or "status" in r or "name" in r}
    checks = [_check(device, record) for device, record in records.items()]
    if kind and all(check.status == "ok" for check in checks) and len(checks) - 1 < job.expected:
        detail = f"torch sees {len(checks) - 1} of the {job.expected} GPUs chosen"
        checks.append(DeviceCheck(kind, "unavailable", step="finding the GPUs", detail=detail))
    return Verification(transcript.facts.get("torch"), tuple(checks))
