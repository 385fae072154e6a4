"""Calls of Linux's C library that Python does not wrap. They only save time, so any of them may be missing."""

import os
import sys
from collections.abc import Callable

_WRITE_AND_WAIT = 7
"""All three of sync_file_range's flags."""


def function(name: str) -> Callable[..., int] | None:
    """None also in a Python that was built without libffi, which has no ctypes."""
    if sys.platform != "linux":
        return None
    try:
        import ctypes
    except ImportError:
        return None
    return getattr(ctypes.CDLL(None, use_errno=True), name, None)


def write_out(descriptor: int) -> None:
    """fdatasync would also commit the file system's journal and flush the drive, which costs the cores much more."""
    sync_file_range = function("sync_file_range")
    if sync_file_range is None:
        raise OSError("sync_file_range is not available")
    import ctypes

    offset, length = ctypes.c_int64(0), ctypes.c_int64(0)  # a length of 0 means to the end of the file
    if sync_file_range(descriptor, offset, length, _WRITE_AND_WAIT) != 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
