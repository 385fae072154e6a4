"""Errors of a program that runs in several processes."""

import re

from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.failures.known import Cause
from gpu_setup.selection import remedies


def shared_memory(facts: Facts, _: re.Match[str]) -> Cause:
    size = facts.machine.shared_memory_mib
    message = "The program ran out of shared memory, /dev/shm, through which its processes pass their tensors."
    message += f" Here that holds {size} MB." if size else ""
    return Cause("shared-memory-small", message, remedies.more_shared_memory(facts.machine))


def collective(facts: Facts, found: re.Match[str]) -> Cause | None:
    """A time-out alone says only that some rank did not arrive."""
    if "timeout" in found[0]:
        return None
    return Cause("peer-to-peer", "The GPUs cannot reach each other's memory directly.", remedies.no_peer_to_peer())


def no_libuv(facts: Facts, _: re.Match[str]) -> Cause:
    message = "torch.distributed asks for libuv, which torch's builds for Windows lack."
    fix = "$env:USE_LIBUV = '0'" if facts.machine.os == "windows" else "export USE_LIBUV=0"
    return Cause("feature-unsupported", message, f"Turn that off: {fix}")
