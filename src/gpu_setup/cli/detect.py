from pathlib import Path

import click

from gpu_setup.cli import flags
from gpu_setup.cli.output import Output
from gpu_setup.probe import machine_file
from gpu_setup.workflows.detect import Detection, assess, detect


def _show(output: Output, found: Detection) -> None:
    machine = found.machine
    for use in found.gpus:
        gpu = use.gpu
        memory = f"{gpu.memory_mib / 1024:.1f} GB" if gpu.memory_mib else "memory unknown"
        output.line("GPU", f"{gpu.label}, {memory}: {'used' if use.used else f'not used, as {use.reason}'}")
    if not found.gpus:
        output.line("GPU", "none found")
    if output.quiet:
        return
    if machine.nvidia.version:
        output.line("Driver", f"NVIDIA {machine.nvidia.version}")
    traits = [machine.platform, f"{(machine.distro or '').partition(' ')[0]} {machine.os_version or ''}".strip()]
    traits += ["WSL2" * machine.wsl, f"in {machine.container}" * bool(machine.container)]
    traits += [f"Jetson Linux {machine.jetson}" * bool(machine.jetson)]
    output.line("Host", ", ".join(filter(None, traits)))
    output.line("Backend", found.backend)
    for evidence in machine.evidence:
        if output.verbose or evidence.status != "ok":
            output.line("Source", f"{evidence.source}: {evidence.status}\n{evidence.detail}".strip())


@click.command("detect")
@flags.option("--machine", metavar="FILE", help="Show a machine file instead of this machine.")
@flags.reporting
def command(output: Output, machine: str | None) -> None:
    """Show the hardware, drivers and host as found."""
    found = assess(machine_file.read(Path(machine))) if machine else detect()
    if not output.as_json:
        _show(output, found)
    gpus = [vars(use.gpu) | {"used": use.used, "reason": use.reason} for use in found.gpus]
    output.result(**vars(found.machine) | {"gpus": gpus, "backend": found.backend})
