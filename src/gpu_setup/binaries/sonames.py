"""Whose library a file name is: torch's, or a GPU runtime's."""

import re
from dataclasses import dataclass
from functools import cache

from gpu_setup.model import Backend
from gpu_setup.text.tables import table

_TORCH = re.compile(
    r"(?:lib)?(?:torch(?:_cpu|_python|_global_deps)?|c10|shm|(?:torch|c10)_(?P<gpu>cuda|hip|xpu)\w*)\.(?:so|dll)", re.I
)
# libcudart.so.11.0 and cudart64_110.dll are both number 11.
_NUMBERED = re.compile(r"lib(?P<stem>\w+)\.so\.(?P<number>\d+)[.\d]*|(?P<dll>\w+?)64_(?P<digits>\d\d?)\w*\.dll", re.I)
_ROCM = re.compile(
    r"(lib)?(amdhip64|hip(blas|fft|rand|rtc|solver|sparse)|roc(blas|fft|rand|solver|sparse)|MIOpen|rccl|migraphx)"
    r"\w*\.(so[.\d]*|dll)",
    re.I,
)
_SYCL = re.compile(r"libsycl\.so[.\d]*|sycl\d*\.dll", re.I)
_TORCH_BACKENDS: dict[str, Backend] = {"cuda": "cuda", "hip": "rocm", "xpu": "xpu"}


@dataclass(frozen=True)
class Provider:
    """The package that has one of NVIDIA's libraries for one CUDA major."""

    cuda: int
    requirement: str
    torch: str
    """The releases of torch that bring this version of it; empty for any."""
    always: bool
    """Whether every CUDA build of torch brings it."""

    @property
    def package(self) -> str:
        return self.requirement.partition("=")[0]


def is_of_torch(name: str) -> bool:
    return bool(_TORCH.fullmatch(name))


@cache
def providers(name: str) -> tuple[Provider, ...]:
    """Empty for a library that is not NVIDIA's, or is newer than the table."""
    found = _NUMBERED.fullmatch(name)
    if found is None:
        return ()
    stem, number = (found["stem"] or found["dll"]).lower(), found["number"] or found["digits"]
    return tuple(
        Provider(int(row["cuda"]), row["package"], row["torch"], bool(row["always"]))
        for row in table("libraries")
        if row["number"] == number and stem in row["library"].lower().split()
    )


def cuda_majors(name: str) -> tuple[int, ...]:
    """Those that have a library of this name. The runtime's own number is its major, also past the table's end."""
    if found := re.fullmatch(r"libcudart\.so\.(\d+)[.\d]*|cudart64_(\d\d)\d?\.dll", name, re.I):
        return (int(found[1] or found[2]),)
    return tuple(provider.cuda for provider in providers(name))


def hip_major(name: str) -> int | None:
    found = re.fullmatch(r"libamdhip64\.so\.(\d+)[.\d]*|amdhip64_(\d+)\.dll", name, re.I)
    return int(found[1] or found[2]) if found else None


@cache
def backend_of(name: str) -> Backend | None:
    """None for a library that every build of torch has, or that has nothing to do with GPUs."""
    if of_torch := _TORCH.fullmatch(name):
        return _TORCH_BACKENDS.get((of_torch["gpu"] or "").lower())
    if cuda_majors(name):
        return "cuda"
    if _ROCM.fullmatch(name):
        return "rocm"
    return "xpu" if _SYCL.fullmatch(name) else None


def without_minor(name: str) -> str:
    """The name that others link: libcudnn.so.9 for libcudnn.so.9.10.2."""
    return re.sub(r"(\.so\.\d+)[.\d]*$", r"\1", name)


def is_known(name: str) -> bool:
    return is_of_torch(name) or backend_of(name) is not None


def cuda_major_of_package(name: str) -> int | None:
    """For one of NVIDIA's runtime packages."""
    if suffix := re.fullmatch(r"nvidia-.+-cu(\d\d)", name):
        return int(suffix[1])
    return next((int(row["cuda"]) for row in table("libraries") if row["package"].partition("=")[0] == name), None)
