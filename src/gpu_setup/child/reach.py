"""Prints the name of a GPU that one library can reach, or exits with the reason: reach.py LIBRARY."""

import sys


def with_numba() -> str:
    from numba import cuda

    cuda.to_device(__import__("numpy").ones(1)).copy_to_host()
    name = cuda.get_current_device().name
    return name.decode() if isinstance(name, bytes) else str(name)


def with_cupy() -> str:
    import cupy

    int(cupy.arange(4).sum())
    return str(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())


def with_pyopencl() -> str:
    import pyopencl

    for platform in pyopencl.get_platforms():
        for device in platform.get_devices():
            if device.type & pyopencl.device_type.GPU:
                return str(device.name)
    raise LookupError("no OpenCL platform has a GPU")


if __name__ == "__main__":
    try:
        print({"numba": with_numba, "cupy": with_cupy, "pyopencl": with_pyopencl}[sys.argv[1]]())
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")
