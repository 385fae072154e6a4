"""A build of torch, and the Python that it must suit."""

from dataclasses import dataclass

from gpu_setup.text import numbers

COMPANIONS = ("torchvision", "torchaudio")
FAMILY = ("torch", *COMPANIONS)
VENDOR_BACKENDS = {"nvidia": "cuda", "amd": "rocm", "intel": "xpu", "apple": "mps"}


@dataclass(frozen=True)
class Python:
    version: str
    """Such as "3.11.7" or "3.12"."""
    platform: str
    os_version: str | None = None
    """glibc on Linux, the system's version on macOS; None when any will do."""
    free_threaded: bool = False
    bits: int = 64
    musl: bool = False
    implementation: str = "cpython"

    @property
    def minor(self) -> str:
        return ".".join(map(str, numbers(self.version)[:2]))

    @property
    def abi(self) -> str:
        """Such as "3.11" or "3.14t"."""
        return self.minor + "t" * self.free_threaded


@dataclass(frozen=True)
class Build:
    version: str
    flavour: str
    """Such as "cpu", "cu126", "rocm7.2" or "xpu"."""
    platform: str
    index: str = "pytorch"
    """Its publisher, a name from data/indexes.tsv."""
    targets: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    pythons: tuple[str, ...] = ()
    """Empty when a wheel for the Python in question is known to exist."""
    min_os: str = ""
    mps_os: str = ""
    numpy1: bool = False
    basis: str = "inferred"
    """How `targets` is known: "read", "inferred", "unseen", or "unconfirmed" when they are a guess."""

    @property
    def name(self) -> str:
        return self.version if self.platform.startswith("macos") else f"{self.version}+{self.flavour}"

    @property
    def backend(self) -> str:
        if self.platform == "macos_arm64":
            return "mps"
        return next((name for name in ("cuda", "rocm", "xpu") if self.flavour.startswith(name[:2])), "cpu")

    @property
    def toolkit(self) -> tuple[int, ...]:
        digits = self.flavour.lstrip("abcdefghijklmnopqrstuvwxyz")
        return numbers(f"{digits[:-1]}.{digits[-1:]}" if self.backend == "cuda" else digits)

    @property
    def per_device(self) -> bool:
        """Whether kernels come as one package per GPU target, chosen by an extra."""
        return self.index.startswith("amd")

    @property
    def nightly(self) -> bool:
        return self.index.endswith("nightly")
