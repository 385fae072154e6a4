"""May this process reach the GPU: containers, permissions and variables."""

import re
from collections.abc import Iterator

from gpu_setup.doctor.facts import Facts
from gpu_setup.hardware import amd
from gpu_setup.model import Backend, Build, DeviceNode, Finding, Machine, Severity
from gpu_setup.selection import remedies, wording
from gpu_setup.selection.fit import doubts_under_wsl
from gpu_setup.text import series

_NOBODY = 65534
NO_UVM = "This container was given the GPU without /dev/nvidia-uvm, which CUDA needs although nvidia-smi does not."
_MASKS: dict[Backend, tuple[str, ...]] = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK",),
}


def _needed_nodes(facts: Facts) -> list[str]:
    machine, backend = facts.machine, facts.selection.backend
    if machine.os != "linux" or not facts.selection.gpus or not machine.evidence or machine.jetson:
        return []
    if machine.wsl:
        return ["/dev/dxg"]
    if backend == "cuda":
        return ["/dev/nvidiactl"]
    render_nodes = [gpu.render_node for gpu in facts.selection.gpus if gpu.render_node]
    return ["/dev/kfd", *render_nodes] if backend == "rocm" else render_nodes


def container(facts: Facts) -> Iterator[Finding]:
    machine = facts.machine
    absent = [path for path in _needed_nodes(facts) if not machine.node(path)]
    if machine.container and absent:
        message = f"This container can see {facts.selection.gpus[0].name} but was not given it."
        yield Finding(
            "container-no-gpu",
            "error",
            message,
            f"no {series(absent)}",
            remedies.pass_in(facts.selection.backend, machine),
        )


def container_capabilities(facts: Facts) -> Iterator[Finding]:
    machine, granted = facts.machine, facts.machine.variables.get("NVIDIA_DRIVER_CAPABILITIES")
    lacks_library = machine.container and facts.chosen("nvidia") and "libcuda.so.1" not in machine.libraries
    if lacks_library and granted and not {"compute", "all"} & set(granted.split(",")):
        message = "This container was given the GPU without the compute capability, so it has no libcuda."
        evidence = f"NVIDIA_DRIVER_CAPABILITIES={granted}"
        yield Finding("container-no-compute", "error", message, evidence, remedies.pass_in_libcuda(machine))


def lacks_uvm(machine: Machine) -> bool:
    """nvidia-smi works without that device, and CUDA does not. Outside a container, the driver makes it when asked."""
    has_card = any(re.fullmatch(r"/dev/nvidia\d+", node.path) for node in machine.nodes)
    return bool(machine.container) and has_card and not (machine.node("/dev/nvidia-uvm") or machine.jetson)


def container_uvm(facts: Facts) -> Iterator[Finding]:
    """A sandbox may provide it in another way, so it is an error only once the GPU has failed."""
    was_tried = facts.verification is not None and len(facts.verification.devices) > 1
    if (
        facts.chosen("nvidia")
        and lacks_uvm(facts.machine)
        and not (was_tried and facts.verification and facts.verification.ok)
    ):
        severity: Severity = "error" if was_tried else "warning"
        yield Finding("container-no-compute", severity, NO_UVM, fix=remedies.pass_in_uvm())


def job_has_gpus(machine: Machine) -> bool:
    """Slurm lists those that it has granted."""
    return any(name.startswith("SLURM_") and value for name, value in machine.variables.items())


def job(facts: Facts) -> Iterator[Finding]:
    machine, gpus = facts.machine, facts.selection.gpus
    if not (machine.job and gpus and machine.evidence) or job_has_gpus(machine):
        return
    nodes = [node for node in map(machine.node, _needed_nodes(facts)) if node]
    is_withheld = machine.nvidia.smi == "no-devices" or any(not node.usable for node in nodes)
    is_unlisted = not gpus[0].attached and gpus[0].kernel_driver == "amdgpu"
    if is_withheld or is_unlisted or any(not visible(value, 1 << 10) for value in masks(facts).values()):
        message = f"This node has {gpus[0].name}, but this {machine.job} job was given no GPU."
        yield Finding("job-no-gpu", "error", message, fix=remedies.ask_for_gpu(machine))


def _grant(node: DeviceNode, facts: Facts) -> str:
    machine = facts.machine
    if machine.container and (node.gid == _NOBODY or node.in_login):
        return remedies.pass_in(facts.selection.backend, machine)
    if machine.container:
        return f"Start the container with --group-add {node.gid} (rootless Podman: --group-add keep-groups)."
    if node.in_login or node.group in (None, "root"):
        return f"Its mode or a job's device limits forbid it, not your groups. See: ls -l {node.path}"
    if node.member:
        return f"You are in the {node.group} group, but this login began before that: log out and in again."
    return (
        f"You are not a member of {node.group}. Join it, then log out and in again: sudo usermod -aG {node.group} $USER"
    )


def permissions(facts: Facts) -> Iterator[Finding]:
    nodes = [node for node in map(facts.machine.node, _needed_nodes(facts)) if node]
    if denied := [node for node in nodes if not node.usable]:
        message = f"You may not open {series(node.path for node in denied)}."
        evidence = f"{denied[0].path} belongs to group {denied[0].group or denied[0].gid}"
        yield Finding("device-permission", "error", message, evidence, _grant(denied[0], facts))
    elif lent := [node for node in nodes if node.acl_only]:
        message = f"Only this desktop session gives you {lent[0].path}; over SSH or in a service the GPU will be gone."
        yield Finding("device-access-temporary", "info", message, fix=f"sudo usermod -aG {lent[0].group} $USER")


def visible(value: str, count: int) -> int:
    """How many of `count` devices a mask leaves. The runtimes stop reading at the first entry that is no device."""
    seen = 0
    for entry in map(str.strip, value.split(",")):
        index = entry.partition(".")[0]
        if not (entry.startswith(("GPU-", "MIG-")) or (index.isdecimal() and len(index) < 9 and int(index) < count)):
            break
        seen += 1
    return min(seen, count)


def masks(facts: Facts) -> dict[str, str]:
    """The variables that hide this backend's GPUs, in the order in which they apply."""
    variables = facts.machine.variables
    found = {name: variables[name] for name in _MASKS.get(facts.selection.backend, ()) if name in variables}
    if "HIP_VISIBLE_DEVICES" in found:  # then HIP ignores the CUDA one
        found.pop("CUDA_VISIBLE_DEVICES", None)
    if found.get("ZE_AFFINITY_MASK") == "":  # an empty Level Zero mask is no mask
        del found["ZE_AFFINITY_MASK"]
    return found


def hidden(facts: Facts) -> Iterator[Finding]:
    machine, selection = facts.machine, facts.selection
    if not selection.gpus:
        return
    cards = [gpu for gpu in machine.gpus if gpu.vendor == selection.gpus[0].vendor]
    count = len([gpu for gpu in cards if gpu.attached] or cards)
    left = count
    if any(gpu.arch in ("gfx942", "gfx950", "pvc") for gpu in cards):  # one such card can be eight devices
        left = count * 8
    for name, value in masks(facts).items():
        setting, left = f"{name}={value!r}", visible(value, left)
        if not left:
            # Unset, it would show a job the GPUs of others too.
            in_job = "The scheduler sets it to the job's own GPUs. Remove what overrides that, and start a new job."
            fix = in_job if machine.job else remedies.unset(machine, name)
            yield Finding("gpu-hidden", "error", f"{name} hides every GPU.", setting, fix)
            return
        if left < len(selection.gpus):
            yield Finding("gpu-hidden", "info", f"{name} leaves {left} of {count} GPUs visible.", setting)


def mig(facts: Facts) -> Iterator[Finding]:
    cards = facts.chosen("nvidia")
    if cards and all(gpu.mig_instances == 0 for gpu in cards):
        fix = "Create an instance: sudo nvidia-smi mig -cgi 0 -C\nOr leave MIG mode: sudo nvidia-smi -mig 0"
        if facts.machine.os == "windows":
            fix = "As an administrator, leave MIG mode: nvidia-smi -mig 0"
        yield Finding("mig-no-instance", "error", "MIG mode is on with no instance, so CUDA sees no device.", fix=fix)


def _effect_of_override(name: str, value: str, facts: Facts) -> tuple[Severity, str] | None:
    cards, build, posing_as = facts.chosen("amd"), facts.build, amd.from_override(value)
    if posing_as is None:
        return "error", f"{name} is malformed, which stops ROCm from starting."
    if name != amd.OVERRIDE:  # it names one KFD node, which may be a card that is not used
        return "info", f"{name} makes one GPU pose as {posing_as}."
    for gpu in cards:
        if posing_as not in (gpu.arch, amd.stand_in(gpu.arch)):
            return "error", f"{name} makes {gpu.label} pose as {posing_as}, whose code crashes or miscomputes on it."
    if not (build and build.backend == "rocm" and build.targets):
        return None
    if posing_as not in build.targets and any(gpu.arch != posing_as for gpu in cards):
        return "error", f"{name} asks for {posing_as} kernels, and the installed torch has none."
    if all(gpu.arch in build.targets for gpu in cards):
        return "info", f"{name} is no longer needed: this torch has native code."
    return None


def override(facts: Facts) -> Iterator[Finding]:
    machine = facts.machine
    if not facts.chosen("amd") or machine.os == "windows" or facts.selection.is_proven:
        return
    for name, value in machine.variables.items():
        if name.startswith(amd.OVERRIDE) and value and (effect := _effect_of_override(name, value, facts)):
            severity, message = effect
            yield Finding("hsa-override", severity, message, f"{name}={value}", remedies.unset(machine, name))


def _ways_through_wsl(build: Build, machine: Machine) -> Iterator[str]:
    if build.toolkit and build.toolkit < amd.FINDS_WSL_FROM and machine.variables.get(amd.WSL_DETECTION) != "1":
        yield f"This ROCm looks for the GPU only when asked: export {amd.WSL_DETECTION}=1"
    if machine.container:
        yield f"The container needs libdxcore.so too. {remedies.pass_in('rocm', machine)}"
    yield f"ROCm needs Windows 11. {remedies.amd_driver_for_windows(machine)}"
    yield "If it still fails, install AMD's librocdxg here."


def wsl_rocm(facts: Facts) -> Iterator[Finding]:
    machine, build, verification = facts.machine, facts.build, facts.verification
    failure = verification.failure if verification and verification.cpu_ok else None
    if not (machine.wsl and facts.chosen("amd") and build and build.backend == "rocm" and failure):
        return
    if failure.name:  # torch has read the GPU's name, so it did get through
        return
    sentences = ["ROCm does not reach the GPU through WSL's /dev/dxg."]
    sentences += [f"{wording.doubt(doubt)}." for doubt in doubts_under_wsl(facts.selection.gpus, machine)]
    fix = "\n".join(_ways_through_wsl(build, machine))
    yield Finding("wsl-rocm", "error", " ".join(dict.fromkeys(sentences)), failure.detail, fix)


CHECKS = (container, container_capabilities, container_uvm, job, permissions, hidden, mig, override, wsl_rocm)
