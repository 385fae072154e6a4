from typing import Any

import click

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output
from gpu_setup.model import Benchmark


def _show(output: Output, benchmark: Benchmark) -> None:
    output.line(
        "Speed",
        f"{'samples a second':<34}{'training':>10}{'+copies':>10}{'inference':>11}{'+copies':>10}{'batch':>7}",
        wraps=False,
    )
    for s in benchmark.speeds:
        figures = (
            f"{s.training:>10.0f}{s.training_with_copies:>10.0f}{s.inference:>11.0f}{s.inference_with_copies:>10.0f}"
        )
        output.line("", f"{f'{s.device} {s.name}'[:33]:<34}{figures}{s.batch:>7}", wraps=False)
    output.line("CPU", f"{benchmark.threads} threads, vector instructions: {benchmark.vector_instructions}")
    output.line("Verdict", benchmark.verdict)


@click.command("verify")
@flags.option("--bench", help="Also compare each GPU's speed with the CPU's, in about 20 s at most.")
@flags.option("--full", help="Also try attention, FFT, linear algebra, torch.compile, and a collective over the GPUs.")
@flags.target
@flags.python
@flags.reporting
def command(output: Output, *, bench: bool, full: bool, **values: Any) -> int:
    """Prove that the installed torch computes on every chosen GPU, and that each GPU package works."""
    options = flags.options_from(values)
    from gpu_setup.api.diagnose import verify

    found = verify(options, output.progress, bench=bench, full=full)
    output.close()
    if found.benchmark and not output.as_json:
        _show(output, found.benchmark)
    output.findings(found.findings)
    cause = next((finding for finding in found.findings if finding.severity == "error"), None)
    output.result(
        ok=found.ok,
        torch=found.verification.torch if found.verification else None,
        environment=found.environment,
        devices=found.verification.devices if found.verification else [],
        packages=found.verification.packages if found.verification else [],
        imports=found.verification.imports if found.verification else [],
        features=found.verification.features if found.verification else [],
        benchmark=found.benchmark,
        findings=found.findings,
        **({"error": {"code": cause.code, "message": cause.message, "fix": cause.fix}} if cause else {}),
    )
    return 0 if found.ok else 1
