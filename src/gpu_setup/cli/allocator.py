"""Tunes glibc's allocator for an install, which takes and frees gigabytes in blocks, on many threads."""

from gpu_setup.system import libc

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
"""As malloc.h numbers them."""


def reuse_blocks() -> None:
    """By default each thread has a heap of its own, and freed blocks go back to the kernel, to be zeroed again."""
    if mallopt := libc.function("mallopt"):
        mallopt(_ARENA_MAX, 1)  # the GIL lets one thread allocate at a time anyway
        mallopt(_MMAP_THRESHOLD, 4 << 20)
        mallopt(_TRIM_THRESHOLD, 32 << 20)
