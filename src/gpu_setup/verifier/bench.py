"""Answers "is my GPU worth using?"."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_setup.model import Benchmark, Speed
from gpu_setup.model.errors import InstallError
from gpu_setup.verifier.job import Job
from gpu_setup.verifier.run import transcribe

BUDGET = 8.0
"""Seconds of measuring, shared among the devices."""


def verdict(speeds: Sequence[Speed]) -> str:
    cpu, *gpus = speeds
    if not gpus:
        return "No GPU is in use; these are the CPU's figures."
    best = max(gpus, key=lambda speed: speed.training_with_copies)
    training, inference = best.training_with_copies / cpu.training, best.inference_with_copies / cpu.inference
    ratios = f"{best.name} trains at {training:.1f}x and infers at {inference:.1f}x the CPU's speed, copies included"
    if max(training, inference) <= 1:
        return f"The CPU wins: {ratios}."
    if min(training, inference) <= 1:
        return f"The CPU wins at {'training' if training <= 1 else 'inference'}: {ratios}."
    return f"The GPU is worth using: {ratios}."


def measure(job: Job, gpus: int) -> Benchmark:
    transcript = transcribe(replace(job, companions=()), bench_seconds=min(1.0, BUDGET / (2 + 4 * gpus)))
    speeds = []
    for report in transcript.devices.values():
        if report.status not in (None, "ok"):
            fix = "Stop other programs that use its memory, and try again."
            raise InstallError("bench-failed", f"The benchmark failed on {report.device}.", fix, report.detail)
        if report.rates:
            speeds.append(Speed(report.device, report.name or "CPU", **report.rates))
    return Benchmark(tuple(speeds), transcript.facts["vectors"], transcript.facts["threads"], verdict(speeds))
