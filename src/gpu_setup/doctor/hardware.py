"""Is there a GPU that torch can use, and which are left aside?"""

from collections.abc import Iterator

from gpu_setup.doctor import remedies
from gpu_setup.doctor.facts import Facts
from gpu_setup.hardware import amd, identify, nvidia
from gpu_setup.model import VENDOR_BACKENDS, Finding, Gpu, Machine
from gpu_setup.resolver.fit import is_newer_than_tables
from gpu_setup.text import series


def routes(gpu: Gpu, machine: Machine) -> str:
    """What remains for a card that torch cannot use."""
    if machine.jetson:
        return f"For the GPU, install torch from {nvidia.jetson(machine.jetson)['wheels']}."
    if machine.os == "macos":
        return "Update macOS." if gpu.vendor == "apple" else "Use the CPU build; the GPU needs Apple silicon."
    if is_newer_than_tables(gpu) or not (gpu.arch or identify.predates_compute(gpu)):
        return "If it is new, try `gpu-setup install --channel nightly`, or name its architecture with --gpu."
    found = ["Vulkan (llama.cpp, whisper.cpp)"]
    if machine.has_windows_drivers:
        found.insert(
            0, "DirectML (`pip install torch-directml`: torch 2.4.1, Python 3.12 at most, no longer developed)"
        )
    elif gpu.vendor == "amd":
        package = remedies.install(machine, "opencl-amd", "Mesa's Rusticl").rstrip(".")
        found.insert(0, f"OpenCL for PyOpenCL or pytorch_dlprim ({package}; set RUSTICL_ENABLE=radeonsi)")
        found += ["community ROCm builds, at your own risk"] * (gpu.arch == "gfx803")
    else:
        found.insert(0, "OpenCL, for PyOpenCL")
    return f"The CPU build works. Routes that remain for the card: {'; '.join(found)}."


def unsupported(facts: Facts) -> Iterator[Finding]:
    for aside in {aside.gpu.label: aside for aside in facts.selection.aside if aside.kind == "unsupported"}.values():
        gpu = aside.gpu
        if gpu.integrated and facts.selection.gpus:
            continue  # nobody hoped to compute on it
        hopeless = gpu.arch and not (is_newer_than_tables(gpu) or facts.machine.jetson or gpu.vendor == "apple")
        message = f"torch cannot use {gpu.label}: {aside.reason}." + " No driver update will change that." * bool(
            hopeless
        )
        severity = "info" if gpu.vendor == "intel" and gpu.integrated else "warning"
        yield Finding("gpu-unsupported", severity, message, gpu.pci_id or "", routes(gpu, facts.machine))


def left_aside(facts: Facts) -> Iterator[Finding]:
    for aside in {aside.gpu.label: aside for aside in facts.selection.aside}.values():
        message = f"{aside.gpu.label} is not used: {aside.reason}."
        flag = f"gpu-setup install --backend {VENDOR_BACKENDS.get(aside.gpu.vendor)}"
        if aside.kind == "incompatible":
            fix = f"Give it an environment of its own: gpu-setup install --gpu {aside.gpu.arch}"
            yield Finding("gpu-left-aside", "warning", message, fix=fix)
        elif aside.kind == "tiny" and not facts.selection.gpus:
            yield Finding(
                "gpu-too-small", "info", message, fix=f"To try it anyway: {flag}, then gpu-setup verify --bench"
            )
        elif aside.kind == "passed-through" or (aside.kind == "outranked" and not aside.gpu.integrated):
            yield Finding(
                "gpu-left-aside", "info", message, fix=f"To use it instead: {flag}" * (aside.kind == "outranked")
            )


def unseen(facts: Facts) -> Iterator[Finding]:
    missing = [aside.gpu for aside in facts.selection.aside if aside.kind == "unseen"]
    if missing and not facts.machine.container:
        usable = len(facts.selection.gpus)
        message = f"{usable + len(missing)} GPUs found, {usable} usable: the compute driver does not see the others."
        fix = "Look for the reason with: sudo dmesg | grep -iE 'kfd|amdgpu|NVRM'"
        if missing[0].vendor == "amd":
            fix += " (often a riser or slot without PCIe atomics)"
        yield Finding("gpu-not-enumerated", "warning", message, series(f"{g.name} at {g.slot}" for g in missing), fix)


def unofficial(facts: Facts) -> Iterator[Finding]:
    if cards := [gpu.label for gpu in facts.selection.gpus if identify.is_unofficial(gpu)]:
        message = f"{series(cards)} has working builds, but is not on its maker's list of supported cards."
        yield Finding("gpu-unofficial", "info", message, fix="After each upgrade, run: gpu-setup verify")


def integrated_in_the_way(facts: Facts) -> Iterator[Finding]:
    machine, build = facts.machine, facts.build
    small = [aside.gpu for aside in facts.selection.aside if aside.gpu.vendor == "amd" and aside.gpu.attached]
    hidden = any(name.endswith("_VISIBLE_DEVICES") for name in machine.variables) or (
        facts.installed and facts.installed.has_hook
    )
    if small and facts.chosen("amd") and build and build.backend == "rocm" and not hidden:
        own = [gpu for gpu in machine.gpus if gpu.vendor == "amd"]
        index = ",".join(str(at) for at, gpu in enumerate(own) if gpu in facts.selection.gpus)
        ours = machine.os == "linux" and not machine.wsl
        fix = (
            "gpu-setup install"
            if ours
            else f"Set HIP_VISIBLE_DEVICES to the index that `gpu-setup verify` shows, likely {index}."
        )
        message = f"{small[0].label} is visible too. It can become device 0, or crash a build with no code for it."
        yield Finding("igpu-in-the-way", "warning", message, amd.facts(small[0].arch).get("family", ""), fix, ours)


def no_gpu_here(facts: Facts) -> Iterator[Finding]:
    machine = facts.machine
    if machine.declared or any(gpu.vendor != "other" for gpu in machine.gpus):
        return
    fix = (
        "Name the GPU that will run it: gpu-setup install --gpu H100, or --machine FILE from `gpu-setup detect --json`."
    )
    if machine.scheduler:
        message = f"This looks like a {machine.scheduler} login node. It has no GPU, so unasked it gets the CPU build."
        yield Finding("login-node", "warning", message, fix=fix)
    elif machine.container and not (facts.installed and facts.installed.site and facts.build):
        yield Finding("no-gpu", "info", "No GPU is visible in this container, so the CPU build is a guess.", fix=fix)
    else:
        yield Finding("no-gpu", "info", "No GPU was found.", series(gpu.name for gpu in machine.gpus))


def failed_sources(facts: Facts) -> Iterator[Finding]:
    """Where the list of GPUs comes from one source, its failure makes "no GPU" a guess."""
    for evidence in facts.machine.evidence:
        if evidence.status != "ok" and evidence.source in ("powershell", "lspci") and not facts.selection.gpus:
            message = f"{evidence.source} could not list the GPUs, so one may have been missed."
            yield Finding("probe-failed", "warning", message, evidence.detail, "Name it: gpu-setup install --gpu NAME")


CHECKS = (unsupported, left_aside, unseen, unofficial, integrated_in_the_way, no_gpu_here, failed_sources)
