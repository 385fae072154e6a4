"""Why a build does not fit, or a GPU is not used. Code branches on `kind`, never on words."""

from dataclasses import dataclass
from typing import Literal, get_args

from gpu_setup.model import Build, Gpu

RejectionCategory = Literal["request", "source", "driver", "python", "os", "gpu"]
RejectionKind = Literal[
    "no-kernels",
    "no-device-package",
    "known-fault",
    "gpu-not-named",
    "other-backend",
    "override-unset",
    "driver-too-old",
    "driver-needs-windows-10",
    "no-wheel-for-python",
    "glibc-too-old",
    "macos-too-old",
    "macos-too-old-for-gpu",
    "executable-stack",
    "no-wsl-runtime",
    "windows-too-old",
    "virtual-mac",
    "other-flavour",
    "ruled-out-by-pin",
    "ruled-out-by-package",
    "other-release",
    "requirements-conflict",
    "not-listed",
    "other-hash",
    "requires-other-python",
    "dependency-not-listed",
    "device-package-not-listed",
    "dependencies-conflict",
]
_CATEGORIES: dict[RejectionCategory, tuple[RejectionKind, ...]] = {
    "gpu": ("no-kernels", "no-device-package", "known-fault", "gpu-not-named", "other-backend", "override-unset"),
    "driver": ("driver-too-old", "driver-needs-windows-10"),
    "python": ("no-wheel-for-python",),
    "os": (
        "glibc-too-old",
        "macos-too-old",
        "macos-too-old-for-gpu",
        "executable-stack",
        "no-wsl-runtime",
        "windows-too-old",
        "virtual-mac",
    ),
    "request": ("other-flavour", "ruled-out-by-pin", "ruled-out-by-package", "other-release", "requirements-conflict"),
    "source": (
        "not-listed",
        "other-hash",
        "requires-other-python",
        "dependency-not-listed",
        "device-package-not-listed",
        "dependencies-conflict",
    ),
}


@dataclass(frozen=True)
class Rejection:
    build: Build
    kind: RejectionKind
    detail: str = ""
    """The fact behind it, such as the version that the build needs."""
    gpus: tuple[Gpu, ...] = ()
    package: str = ""

    @property
    def category(self) -> RejectionCategory:
        return next(category for category, kinds in _CATEGORIES.items() if self.kind in kinds)


DoubtKind = Literal[
    "gpu-unknown",
    "toolkit-predates-gpu",
    "compiles-on-first-use",
    "no-precompiled-kernels",
    "known-fault",
    "not-listed-for-wsl",
]


@dataclass(frozen=True)
class Doubt:
    """Why a build that fits may still disappoint."""

    kind: DoubtKind
    gpu: Gpu
    detail: str = ""


UnsupportedKind = Literal[
    "jetpack",
    "predates-rocm",
    "unknown-architecture",
    "predates-arc",
    "no-build-for-platform",
    "macos-too-old",
    "windows-too-old",
    "virtual-mac",
    "not-for-mps",
    "every-build-fails",
    "no-kernels",
]
UnusedKind = Literal[
    "display-adapter",
    "passed-through",
    "tiny",
    "disabled",
    "not-in-container",
    "not-in-job",
    "not-enumerated",
    "other-backend",
    "other-vendor",
    "integrated",
    "incompatible",
    UnsupportedKind,
]


@dataclass(frozen=True)
class UnusedGpu:
    gpu: Gpu
    kind: UnusedKind
    detail: str = ""
    """The fact behind it, such as the card that was chosen instead."""

    @property
    def is_unsupported(self) -> bool:
        """Whether no build at all can use it."""
        return self.kind in get_args(UnsupportedKind)

    @property
    def is_outranked(self) -> bool:
        """Whether it would do, but another card or backend comes first."""
        return self.kind in ("other-backend", "other-vendor", "integrated")

    @property
    def is_unseen(self) -> bool:
        """Whether it is on the bus, but hidden from the compute driver."""
        return self.kind in ("not-in-container", "not-in-job", "not-enumerated")
