"""The few calls into Windows that the standard library lacks. Elsewhere they do the plain thing, or nothing."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

_FSCTL_SET_SPARSE = 0x900C4
_EXTENDED_LIMITS = 9
_KILL_ON_JOB_CLOSE, _BREAKAWAY_OK = 0x2000, 0x800
_MAY_ASSIGN = 0x0101  # PROCESS_SET_QUOTA and PROCESS_TERMINATE

CRASHES = {
    0x80000003: "STATUS_BREAKPOINT",
    0xC0000005: "STATUS_ACCESS_VIOLATION",
    0xC0000006: "STATUS_IN_PAGE_ERROR",
    0xC0000017: "STATUS_NO_MEMORY",
    0xC000001D: "STATUS_ILLEGAL_INSTRUCTION",
    0xC0000022: "STATUS_ACCESS_DENIED",
    0xC000007B: "STATUS_INVALID_IMAGE_FORMAT",
    0xC0000094: "STATUS_INTEGER_DIVIDE_BY_ZERO",
    0xC0000096: "STATUS_PRIVILEGED_INSTRUCTION",
    0xC00000FD: "STATUS_STACK_OVERFLOW",
    0xC000012D: "STATUS_COMMITMENT_LIMIT",
    0xC0000135: "STATUS_DLL_NOT_FOUND",
    0xC0000138: "STATUS_ORDINAL_NOT_FOUND",
    0xC0000139: "STATUS_ENTRYPOINT_NOT_FOUND",
    0xC000013A: "STATUS_CONTROL_C_EXIT",
    0xC0000142: "STATUS_DLL_INIT_FAILED",
    0xC0000374: "STATUS_HEAP_CORRUPTION",
    0xC0000409: "STATUS_STACK_BUFFER_OVERRUN, which abort() also gives",
    0xC06D007E: "a delay-loaded DLL is missing",
    0xC06D007F: "a delay-loaded DLL lacks a function",
    0xE06D7363: "an uncaught C++ exception",
}
"""The exit codes of a process that Windows has ended."""


def is_terminal(stream: IO[Any] | None) -> bool:
    """On Windows, `isatty` is true of NUL too."""
    if stream is None or not stream.isatty():
        return False
    if sys.platform == "win32":
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
        return bool(_kernel.GetConsoleMode(handle, ctypes.byref(wintypes.DWORD())))
    return True


def extend_with_hole(file: IO[bytes], size: int) -> None:
    """For an empty file. On Windows, `truncate` would write all those zeros, and so would NTFS unless it is told."""
    if sys.platform == "win32":
        handle, returned = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno())), ctypes.byref(wintypes.DWORD())
        _kernel.DeviceIoControl(handle, _FSCTL_SET_SPARSE, None, 0, None, 0, returned, None)
        file.seek(size)
        if _kernel.SetEndOfFile(handle):
            return
    file.truncate(size)


@contextlib.contextmanager
def tied_to_us(process_id: int) -> Iterator[Callable[[], None]]:
    """The process, and all that it starts, ends with the block or when we are killed. Yields a way to let them go.

    Windows has no lock that a child inherits, so an engine that went on would write into the next run's stage.
    """
    if sys.platform != "win32":
        yield lambda: None
    else:
        job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))

        def limit(flags: int) -> None:
            limits = (wintypes.DWORD * (36 if sys.maxsize > 1 << 32 else 28))()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
            limits[4] = flags | _BREAKAWAY_OK
            _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))

        limit(_KILL_ON_JOB_CLOSE)
        process = wintypes.HANDLE(_kernel.OpenProcess(_MAY_ASSIGN, False, process_id))
        _kernel.AssignProcessToJobObject(job, process)
        _kernel.CloseHandle(process)
        try:
            yield lambda: limit(0)
        finally:
            _kernel.CloseHandle(job)
