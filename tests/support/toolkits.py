"""Stand-ins for NVIDIA's and AMD's compilers. The host's C++ compiler and linker are the real ones."""

import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

from gpu_setup.machine.host import Host
from support import replay, wheels
from support.binaries import TAG, library
from support.index import LEGACY, MODERN

COMPILER = """#!/bin/sh
here=$(dirname "$0")
case "$*" in
--version) echo "Cuda compilation tools, release {release}, V{release}.1";;
--dryrun*) echo "#\\$ _HERE_=$here" >&2;;
*) [ -e "$here/../include/thrust/version.h" ] || {{ echo "k.cu:1: error: thrust/version.h: No such file"; exit 1; }}
   for last; do :; done; cc -c -x c /dev/null -o "$last";;
esac
"""
MATH = "extern __device_builtin__ double rsqrt(double x);\nextern __device_builtin__ float sinpif(float x);\n"
LIBRARIES = ("cublas", "cusparse", "cusolver", "curand")
ROCM_SDK = """
import os, tarfile, rocm_sdk_devel
folder = os.path.dirname(rocm_sdk_devel.__file__)
tarfile.open(folder + "/_devel.tar").extractall(os.path.dirname(folder))
os.remove(folder + "/_devel.tar")
open(os.path.dirname(folder) + "/rocm_sdk_core-10.2.0.dist-info/RECORD", "a").write("added,,\\n")
"""


def parts(release):
    major = release.partition(".")[0]
    found = {
        "cuda-nvcc": {"bin/nvcc": COMPILER.format(release=release)},
        "nvvm": {"nvvm/bin/cicc": ""},
        "cuda-crt": {"include/crt/math_functions.h": MATH},
        "cuda-cccl": {"include/thrust/version.h": f"// {release}"},
        "cuda-runtime": {
            "include/cuda_runtime.h": "",
            "include/cuda.h": "cuInit cuMemcpy cuMemcpy_ptds",
            f"lib/libcudart.so.{major}": library(soname=f"libcudart.so.{major}"),
        },
        "cublas": {"include/cublas_v2.h": "", f"lib/libcublas.so.{major}": library(soname=f"libcublas.so.{major}")},
    }
    others = {"cusparse": "cusparse.h", "cusolver": "cusolverDn.h", "curand": "curand.h"}
    return found | {name: {f"include/{header}": ""} for name, header in others.items()}


def tar(files, mode="w:xz", links=None):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, body in files.items():
            body, entry = body.encode() if isinstance(body, str) else body, tarfile.TarInfo(name)
            entry.size, entry.mode = len(body), 0o755
            archive.addfile(entry, io.BytesIO(body))
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


def archives(release):
    found, files = parts(release), {}
    groups = {"nvcc": ("cuda-nvcc", "nvvm", "cuda-crt"), "cudart": ("cuda-runtime",), "cccl": ("cuda-cccl",)}
    for component, names in groups.items():
        stem = f"cuda_{component}-linux-x86_64-{release}.1-archive"
        members = {f"{stem}/{path}": body for name in names for path, body in found[name].items()}
        files[f"{stem}.tar.xz"] = tar(members | {f"{stem}/LICENSE": "", f"{stem}/../../../escaped": ""})
    return files


def publish_cuda(index, release, manifest=None):
    suffix = "-cu12" if manifest else ""
    pins = []
    for name, files in parts(release).items():
        files = {f"nvidia/cu/{path}": body for path, body in files.items()}
        index.add("simple", wheels.wheel(f"nvidia-{name}{suffix}", f"{release}.1", files, tag=TAG))
        pins.append(f'nvidia-{name}{suffix}=={release}.1.*; extra == "all"')
    index.add("simple", wheels.wheel("cuda-toolkit", f"{release}.0", requires=pins, extras=["all"]))
    if manifest:
        files = archives(release)
        listed = {
            name.partition("-")[0]: {
                "linux-x86_64": {"relative_path": name, "sha256": hashlib.sha256(body).hexdigest()}
            }
            for name, body in files.items()
        }
        index.add("cuda-archives", *files.items(), (f"redistrib_{manifest}.json", json.dumps(listed).encode()))


def stock_toolkits(index):
    """torch 2.16.0+cu132 brings cuBLAS and an older cccl, and torch 2.14.1+cu126 no headers at all."""
    publish_cuda(index, "13.0")
    publish_cuda(index, "13.2")
    publish_cuda(index, "12.6", "12.6.3")
    publish_cuda(index, "12.8", "12.8.1")
    index.add("simple", wheels.wheel("ninja", "1.13.0", {"ninja-1.13.0.data/scripts/ninja": "#!/bin/sh\necho 1.13\n"}))
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", MODERN, ["nvidia-cublas==13.2.1", "nvidia-cuda-cccl==13.0.1"]))
    index.add("whl/cu126", wheels.torch("2.14.1+cu126", LEGACY))

    headers = ("hip/hip_runtime.h", "hipblas/hipblas.h", "hipsparse/hipsparse.h", "thrust/version.h")
    devel = {f"_rocm_sdk_devel/include/{name}": "" for name in headers}
    devel["_rocm_sdk_devel/bin/hipcc"] = COMPILER.format(release="10.2")
    links = {"_rocm_sdk_devel/lib/libamdhip64.so": "../../_rocm_sdk_core/libamdhip64.so.7"}
    packed = {"rocm_sdk_devel/__init__.py": "", "rocm_sdk_devel/_devel.tar": tar(devel, "w", links)}
    core = {"_rocm_sdk_core/libamdhip64.so.7": library(soname="libamdhip64.so.7")}
    sdk = {"rocm_sdk/__init__.py": "", "rocm_sdk/__main__.py": ROCM_SDK}
    meta = wheels.wheel("rocm", "10.2.0", sdk, ['rocm-sdk-core; extra == "libraries"'], ["libraries"])
    index.add("amd", wheels.sdist("rocm", "10.2.0", meta), wheels.wheel("rocm-sdk-core", "10.2.0", core))
    index.add("amd", wheels.wheel("rocm-sdk-devel", "10.2.0", packed))
    index.add("simple", wheels.wheel("rocm-sdk-devel", "10.2.0"))  # a stranger's


def users_toolkit(release, without=()):
    """Returns its folder, and a script elsewhere that starts its nvcc."""
    home, script = Path(f"cuda-{release}").absolute(), Path(f"local-{release}/bin/nvcc").absolute()
    files = {
        path: body for name, found in parts(release).items() if name not in without for path, body in found.items()
    }
    files |= {
        "lib64/stubs/libcuda.so": library(soname="libcuda.so.1"),
        script: f'#!/bin/sh\nexec {home}/bin/nvcc "$@"\n',
    }
    files |= {path.rpartition(".")[0]: body for path, body in files.items() if str(path).startswith("lib/")}
    for path, body in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_bytes(body.encode() if isinstance(body, str) else body)
        (home / path).chmod(0o755)
    return str(home), str(script)


class BuildHost(replay.ReplayHost):
    """A replayed machine with a g++ that claims a version. Only programs in the working folder are real."""

    def __init__(self, machine, gcc="12", nvcc=None, tools=None, **variables):
        env = {"PATH": os.environ["PATH"], **variables}
        super().__init__(replay.MACHINES[machine], tools={"g++": gcc, **(tools or {})}, env=env)
        self.nvcc = nvcc

    def which(self, name):
        return self.nvcc if name == "nvcc" else super().which(name)

    def exists(self, path):
        return os.path.exists(path) if path.startswith(os.getcwd()) else super().exists(path)

    def run(self, argv, unset=()):
        return super().run(argv, unset) if argv[0] in self.tools else Host().run(argv, unset)
