"""Is there a GPU that torch can use, and which are left aside?"""

from collections.abc import Iterable, Iterator

from gpu_setup.doctor.facts import Facts
from gpu_setup.hardware import amd, identify, names, nvidia
from gpu_setup.model import Finding, Machine, Severity
from gpu_setup.model.build import backend_for
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies, wording
from gpu_setup.selection.fit import is_newer_than_tables
from gpu_setup.selection.reasons import UnusedGpu
from gpu_setup.text import series

_ON_VIRTUAL_MAC = "torch works on the CPU here. For MPS, use a Mac that is not virtual, such as a self-hosted runner."


def routes(unused: UnusedGpu, machine: Machine) -> str:
    """What remains for a card that torch cannot use."""
    gpu = unused.gpu
    if unused.kind == "virtual-mac":
        return _ON_VIRTUAL_MAC
    if unused.kind == "windows-too-old":
        return "The CPU build needs no driver. For the GPU, upgrade Windows."
    if machine.jetson:
        return f"For the GPU, install torch from {nvidia.jetson(machine.jetson)['wheels']}."
    if machine.os == "macos":
        return "Update macOS." if unused.kind == "macos-too-old" else "torch works on the CPU here."
    if is_newer_than_tables(gpu) or not (gpu.arch or identify.predates_compute(gpu)):
        return "If it is new, name its architecture with --gpu, or try: " + command("install", "--channel", "nightly")
    found = ["Vulkan (llama.cpp, whisper.cpp)"]
    how = ""
    if machine.platform == "win_arm64" or machine.predates_windows_10:  # torch-directml runs on neither
        found.insert(0, "OpenCL, for PyOpenCL")
    elif machine.has_windows_drivers:
        found.insert(
            0, "DirectML (`pip install torch-directml`: torch 2.4.1, Python 3.12 at most, no longer developed)"
        )
    elif gpu.vendor == "amd":
        found.insert(0, "OpenCL, for PyOpenCL or pytorch_dlprim")
        how = f"\nFor OpenCL: {remedies.rusticl(machine)}"
        if gpu.arch == "gfx803":
            found.append("community ROCm builds, at your own risk")
    else:
        found.insert(0, "OpenCL, for PyOpenCL")
    return f"The CPU build works. Routes that remain for the card: {'; '.join(found)}.{how}"


def _one_of_each_model(gpus: Iterable[UnusedGpu]) -> Iterable[UnusedGpu]:
    return {unused.gpu.label: unused for unused in gpus}.values()


def unsupported(facts: Facts) -> Iterator[Finding]:
    for unused in _one_of_each_model(unused for unused in facts.selection.unused if unused.is_unsupported):
        gpu = unused.gpu
        if gpu.integrated and facts.selection.gpus:
            continue  # nobody hoped to compute on it
        message = f"torch cannot use {gpu.label}: {wording.unused(unused)}."
        is_up_to_system = facts.machine.jetson or facts.machine.os == "macos" or gpu.vendor == "apple"
        if gpu.arch and not (is_newer_than_tables(gpu) or is_up_to_system):
            message += " No driver update will change that."
        severity: Severity = "info" if gpu.vendor == "intel" and gpu.integrated else "warning"
        yield Finding("gpu-unsupported", severity, message, gpu.pci_id or "", routes(unused, facts.machine))


def left_aside(facts: Facts) -> Iterator[Finding]:
    for unused in _one_of_each_model(facts.selection.unused):
        gpu = unused.gpu
        message = f"{gpu.label} is not used: {wording.unused(unused)}."
        if unused.kind == "incompatible":
            fix = f"Give it an environment of its own: gpu-setup install --gpu {names.spec_of(gpu)}"
            yield Finding("gpu-left-aside", "warning", message, fix=fix)
        elif unused.kind == "tiny" and not facts.selection.gpus:
            install = command("install", "--backend", str(backend_for(gpu, facts.machine.platform)))
            fix = "To try it anyway: " + install + ", then " + command("verify", "--bench")
            yield Finding("gpu-too-small", "info", message, fix=fix)
        elif unused.kind == "passed-through":
            yield Finding("gpu-left-aside", "info", message)
        elif unused.is_outranked and not gpu.integrated:
            fix = "To use it instead: " + command("install", "--gpu", names.spec_of(gpu))
            yield Finding("gpu-left-aside", "info", message, fix=fix)


def disabled(facts: Facts) -> Iterator[Finding]:
    """An error only where no other card can take its place."""
    fix = "Enable it in Windows' Device Manager, under Display adapters, or else in the firmware settings."
    chosen = [gpu for gpu in facts.selection.gpus if gpu.is_disabled]
    spare = [unused.gpu for unused in facts.selection.unused if unused.kind == "disabled"]
    for gpu in dict.fromkeys(chosen or spare):
        severity: Severity = "error" if chosen else "info"
        yield Finding("gpu-disabled", severity, f"{gpu.name} is disabled.", f"problem code {gpu.problem_code}", fix)


def unseen(facts: Facts) -> Iterator[Finding]:
    missing = [unused.gpu for unused in facts.selection.unused if unused.is_unseen]
    if missing and not (facts.machine.container or facts.machine.job):
        usable = len(facts.selection.gpus)
        message = f"{usable + len(missing)} GPUs found, {usable} usable: the compute driver does not see the others."
        fix = "Look for the reason with: sudo dmesg | grep -iE 'kfd|amdgpu|NVRM'"
        if facts.machine.has_windows_drivers:
            fix = "Look for the reason in Windows' Device Manager, under Display adapters."
        elif missing[0].vendor == "amd":
            fix += " (often a riser or slot without PCIe atomics)"
        cards = series(f"{gpu.name} at {gpu.slot}" if gpu.slot else gpu.name for gpu in missing)
        yield Finding("gpu-not-enumerated", "warning", message, cards, fix)


def unofficial(facts: Facts) -> Iterator[Finding]:
    if cards := [gpu.label for gpu in (*facts.chosen("amd"), *facts.chosen("intel")) if identify.is_unofficial(gpu)]:
        message = f"{series(cards)} has working builds, but is not on its maker's list of supported cards."
        yield Finding("gpu-unofficial", "info", message, fix="After each upgrade, run: " + command("verify"))


def _hides_gpus(facts: Facts) -> bool:
    if facts.installed and facts.installed.has_hook:
        return True
    return any(name.endswith("_VISIBLE_DEVICES") for name in facts.machine.variables)


def integrated_in_the_way(facts: Facts) -> Iterator[Finding]:
    machine, build = facts.machine, facts.build
    if not (facts.chosen("amd") and build and build.backend == "rocm") or _hides_gpus(facts):
        return
    others = [unused.gpu for unused in facts.selection.unused if unused.gpu.vendor == "amd" and unused.gpu.attached]
    if not others:
        return
    message = f"{others[0].label} is visible too. It can become device 0, or crash a build with no code for it."
    evidence = amd.facts(others[0].arch).get("family", "")
    if machine.os == "linux" and not machine.wsl:
        yield Finding("igpu-in-the-way", "warning", message, evidence, command("install"), fixable=True)
    else:
        likely = facts.constraints.selected_indices()
        fix = "Set HIP_VISIBLE_DEVICES to the index that `" + command("verify") + f"` shows, likely {likely}."
        yield Finding("igpu-in-the-way", "warning", message, evidence, fix)


def no_gpu_here(facts: Facts) -> Iterator[Finding]:
    machine = facts.machine
    if machine.declared or any(gpu.vendor != "other" for gpu in machine.gpus):
        return
    install = command("install", "--gpu", "H100")
    fix = "Name the GPU that will run it: " + install + ", or --machine FILE from `gpu-setup detect --json`."
    if machine.is_virtual_mac:
        yield Finding(
            "no-gpu", "info", "This Mac is a virtual machine, and MPS does not work in one.", fix=_ON_VIRTUAL_MAC
        )
    elif machine.job:
        message = f"No GPU was found in this {machine.job} job, so unasked it gets the CPU build."
        yield Finding("no-gpu", "info", message, fix=remedies.ask_for_gpu(machine) + "\n" + fix)
    elif machine.scheduler:
        message = f"This looks like a {machine.scheduler} login node. It has no GPU, so unasked it gets the CPU build."
        yield Finding("login-node", "warning", message, fix=fix)
    elif machine.container and not (facts.installed and facts.installed.site and facts.build):
        yield Finding("no-gpu", "info", "No GPU is visible in this container, so the CPU build is a guess.", fix=fix)
    elif not machine.failed_gpu_lists:
        yield Finding("no-gpu", "info", "No GPU was found.", series(gpu.name for gpu in machine.gpus))


def failed_sources(facts: Facts) -> Iterator[Finding]:
    failed = facts.machine.failed_gpu_lists
    if failed and not facts.selection.gpus:
        sources = series(item.source for item in failed)
        message = f"GPU detection failed: {sources} could not list the GPUs, so one may have been missed."
        evidence = "\n".join(f"{item.source}: {item.detail}" for item in failed)
        yield Finding("probe-failed", "warning", message, evidence, "Name it: " + command("install", "--gpu", "NAME"))


def emulated_python(facts: Facts) -> Iterator[Finding]:
    if not facts.machine.emulates(facts.constraints.python.platform):
        return
    message = "This is an x64 Python on an Arm machine, so torch runs under emulation, which is slower."
    fix = "For a native torch, make the environment again with the ARM64 Python 3.13 from python.org."
    if facts.chosen("nvidia"):
        message += " NVIDIA's build for this machine needs an ARM64 Python."
    yield Finding("python-emulated", "warning" if facts.chosen("nvidia") else "info", message, fix=fix)


CHECKS = (
    unsupported,
    left_aside,
    disabled,
    unseen,
    unofficial,
    integrated_in_the_way,
    no_gpu_here,
    failed_sources,
    emulated_python,
)
