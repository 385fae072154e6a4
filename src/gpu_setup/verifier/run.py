"""Runs child/compute.py and turns whatever happens to it into results."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gpu_setup import child
from gpu_setup.model import Backend, DeviceCheck, Verification
from gpu_setup.model.report import CheckStatus
from gpu_setup.system import process
from gpu_setup.verifier import evidence
from gpu_setup.verifier.job import Job

SCRIPT = child.script("compute")
MARK = "gpu-setup:"
_DEVICE_TYPES: dict[Backend, str] = {"cuda": "cuda", "rocm": "cuda", "xpu": "xpu", "mps": "mps"}


@dataclass(frozen=True)
class DeviceReport:
    """What the child has said of one device so far. Each of its messages sets some of these fields."""

    device: str
    phase: Literal["import", "enumerate", "compute"] | None = None
    step: str = ""
    package: str = ""
    status: CheckStatus | None = None
    detail: str = ""
    name: str | None = None
    """None unless it is a GPU that torch has listed."""
    memory_mib: int | None = None
    rates: dict[str, Any] | None = None


@dataclass
class Transcript:
    facts: dict[str, Any] = field(default_factory=dict)
    devices: dict[str, DeviceReport] = field(default_factory=lambda: {"cpu": DeviceReport("cpu")})

    def add(self, output: str) -> DeviceReport:
        """Takes in a child's whole lines. Returns the device that it spoke of last."""
        last = "cpu"
        for line in output.split("\n")[:-1]:
            if not line.startswith(MARK + "{"):
                continue
            message = json.loads(line.removeprefix(MARK))
            if "device" in message:
                last = message["device"]
                self.devices[last] = replace(self.devices.get(last, DeviceReport(last)), **message)
            else:
                self.facts.update(message)
        return self.devices[last]


def cut_off(done: process.Completed, time_limit: float) -> tuple[CheckStatus, str]:
    """The status and detail of a child that did not reach its end."""
    stderr = evidence.of_crash(done.err)
    if done.stopped == "timeout":
        return "timeout", f"no answer in {time_limit:.0f} s\n{stderr}".strip()
    return "crashed", f"{done.ending}\n{stderr}".strip()


def _run_child(job: Job, bench_seconds: float, transcript: Transcript) -> None:
    """One child, for the devices that have no result yet."""
    finished = [device for device, report in transcript.devices.items() if report.status]
    order = {
        "kind": _DEVICE_TYPES.get(job.backend, ""),
        "skip": job.skip,
        "companions": job.companions,
        "local_modules": job.local_modules,
        "done": finished,
        "bench": bench_seconds,
        "staged": job.staged_as_json,
    }
    done = process.run(job.command(SCRIPT, json.dumps(order)), job.time_limit, job.child_variables)
    last = transcript.add(done.out)
    reached_the_end = transcript.facts.pop("ended", False)
    if not reached_the_end and (last.status is None or last.device in finished):
        status, detail = cut_off(done, job.time_limit)
        transcript.devices[last.device] = replace(last, status=status, detail=detail)


def _has_gpu_to_try(transcript: Transcript) -> bool:
    """A crash takes one GPU's result, not the others'. After a hang the driver is not worth more minutes."""
    reports = transcript.devices.values()
    if any(report.status == "timeout" for report in reports):
        return False
    return any(report.name is not None and report.status is None for report in reports)


def transcribe(job: Job, bench_seconds: float = 0) -> Transcript:
    transcript = Transcript()
    _run_child(job, bench_seconds, transcript)
    cpu = transcript.devices["cpu"]
    if job.backend != "cpu" and cpu.status != "ok" and cpu.phase != "import":
        # Autograd starts the GPU runtime even for CPU tensors. If all is well without GPUs, they are at fault.
        without_gpus = Transcript()
        _run_child(replace(job, backend="cpu"), bench_seconds, without_gpus)
        if without_gpus.devices["cpu"].status == "ok":
            device = _DEVICE_TYPES[job.backend]
            without_gpus.devices[device] = replace(cpu, device=device, step="starting the GPU runtime", package="")
            return without_gpus
    for _ in range(len(transcript.devices)):
        if _has_gpu_to_try(transcript):
            _run_child(job, bench_seconds, transcript)
    return transcript


def _check_of(report: DeviceReport) -> DeviceCheck:
    check = DeviceCheck(report.device, "ok", report.name or "", report.memory_mib)
    if report.status == "ok":
        return check
    if report.status is None:
        return replace(check, status="unavailable", step=report.step, detail="it was not reached")
    status = "unavailable" if (report.phase, report.status) == ("enumerate", "error") else report.status
    detail = evidence.of_exception(report.detail) if report.status == "error" else report.detail
    return replace(check, status=status, step=report.step, detail=detail, package=report.package)


def verify(job: Job) -> Verification:
    transcript = transcribe(job)
    cpu, *others = transcript.devices.values()
    gpus = [report for report in others if report.status or report.name is not None]
    checks = [_check_of(report) for report in (cpu, *gpus)]
    if job.backend != "cpu" and all(check.status == "ok" for check in checks) and len(gpus) < job.expected:
        detail = f"torch sees {len(gpus)} of the {job.expected} GPUs chosen"
        checks.append(DeviceCheck(_DEVICE_TYPES[job.backend], "unavailable", step="finding the GPUs", detail=detail))
    facts = transcript.facts
    return Verification(
        facts.get("torch"),
        tuple(checks),
        system_libraries=tuple(facts.get("system_libraries", ())),
        hidden_modules=tuple(facts.get("hidden_modules", ())),
        driver_library=facts.get("driver_library"),
    )
