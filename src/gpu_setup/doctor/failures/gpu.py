"""Errors that mean the same with every make of GPU, and those of Intel's and Apple's."""

import re

from gpu_setup import text
from gpu_setup.doctor import access
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.model.fix import command
from gpu_setup.selection import remedies

NO_CODE = (
    r"no kernel image|invalid device function|NoBinaryForGpu|InvalidImage|kernel image is invalid|STATUS_ARCH_MISMATCH"
    r"|INVALID_ISA"
)


def kept_from_gpu(facts: Facts) -> Cause | None:
    """Where the runtime finds no device, what stands between this process and the hardware."""
    machine = facts.machine
    if machine.job and not access.job_has_gpus(machine):
        return Cause("job-no-gpu", f"This {machine.job} job was given no GPU.", remedies.ask_for_gpu(machine))
    if machine.container:
        fix = remedies.pass_in(facts.selection.backend, machine)
        return Cause("container-no-gpu", "This container was not given the GPU, or has lost it.", fix)
    return None


def busy(facts: Facts, _: re.Match[str]) -> Cause:
    if facts.gpu_users:
        message = f"The GPU or its memory is held by {text.some(facts.gpu_users)}."
        return Cause("gpu-busy", message, "Wait for those programs, or stop them.")
    message = "Other programs hold the GPU or its memory."
    if facts.machine.container or facts.machine.wsl:
        return Cause(
            "gpu-busy", f"{message} They cannot be seen from in here.", "Find them on the host, and stop them."
        )
    return Cause("gpu-busy", message, "Close the other programs that use the GPU.")


def virtual_mac(facts: Facts, found: re.Match[str]) -> Cause | None:
    if not (facts.machine.is_virtual_mac or "MPS allocated: 0 bytes, other allocations: 0 bytes" in found.string):
        return None
    message = "This Mac is a virtual machine, as CI runners are, and torch cannot compute on its GPU."
    return Cause("gpu-restricted", message, "Use the CPU here: " + command("install", "--cpu"))


def no_xpu(facts: Facts, _: re.Match[str]) -> Cause:
    message = "Intel's Level Zero driver is missing, or too old for this GPU."
    return kept_from_gpu(facts) or Cause("xpu-runtime-missing", message, remedies.newer_intel_runtime(facts.machine))


def no_code(facts: Facts, _: re.Match[str]) -> Cause:
    who = "This torch, or a package beside it," if facts.is_of_program and facts.verification is None else "This torch"
    return Cause("wrong-build", f"{who} has no code for the GPU.", command("install", "--upgrade"))


def hidden_by_program(facts: Facts, _: re.Match[str]) -> Cause | None:
    fix = "Look in the program and its launcher for CUDA_VISIBLE_DEVICES. It must name a GPU that exists, from 0 on."
    if facts.verification is None and facts.selection.gpus and not kept_from_gpu(facts):
        message = "The program sees no GPU. Either it is hidden from it, or torch cannot reach it at all."
        return Cause("gpu-hidden", message, f"{fix} To tell which, let doctor run that environment's torch.")
    if not (facts.verification and facts.verification.on_gpu):
        return None
    message = "torch finds the GPU here, so it was hidden from the program: by its own code, a script or its launcher."
    return Cause("gpu-hidden", message, fix)


def no_such_device(facts: Facts, _: re.Match[str]) -> Cause:
    count, fix = len(facts.selection.gpus), "Ask only for those, and start no more processes than there are GPUs."
    for name, value in access.masks(facts).items():
        visible = access.visible(value, count)
        if visible < count:
            message = f"The program asks for a GPU that it cannot see: {name}={value} leaves it {visible} of {count}."
            fix = f"Those that it sees are numbered from 0. {fix}"
            return Cause(
                "gpu-hidden", message, fix if facts.machine.job else f"{fix} Or: {remedies.unset(facts.machine, name)}"
            )
    message = "The program asks for a GPU by a number that none has."
    message += f" There {'is 1' if count == 1 else f'are {count}'} here, and the first is 0." if count else ""
    return Cause("program-fault", message, f"{fix} A CUDA_VISIBLE_DEVICES that it sets numbers them anew, from 0.")


def _bytes(pattern: str, error: str) -> float | None:
    found = re.search(pattern.replace("SIZE", r"(\d{1,9}(?:\.\d+)?) ([KMG])iB"), error)
    return float(found[1]) * 1024 ** ("KMG".index(found[2]) + 1) if found else None


def _held_by_others(error: str) -> bool:
    """By torch's own figures, which come in two wordings."""
    total = _bytes("SIZE total capacity", error) or _bytes("total capac\\w+ of SIZE", error)
    free = _bytes("SIZE (?:is )?free", error) or 0
    own = [_bytes(f"SIZE {words}", error) for words in ("already allocated", "reserved in total", "is allocated by")]
    own.append(_bytes("this process has SIZE", error))
    return bool(total and any(own) and total - free - max(filter(None, own)) > total / 2)


def out_of_memory(facts: Facts, found: re.Match[str]) -> Cause:
    if _held_by_others(found.string):
        return busy(facts, found)
    fix = "Use a smaller batch, shorter inputs, half precision or a smaller model, and close other programs on the GPU."
    if facts.machine.wsl and "error: out of memory" in found[0]:
        message = "The GPU's memory has run out, or else the little pinned memory that WSL allows."
        return Cause("gpu-memory", message, f"Give the DataLoader pin_memory=False. {fix}")
    return Cause("gpu-memory", "The program needs more of the GPU's memory than is free.", fix)
