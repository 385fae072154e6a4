"""What the library tells its caller: progress, findings and the results of checks."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    kind: str
    """"step" (a labelled line), "notice", "detail", or "download" (`done` of `total` bytes of `message`)."""
    message: str
    label: str = ""
    done: int = 0
    total: int = 0


Progress = Callable[[Event], None]


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    """"info", "warning" or "error"."""
    message: str
    evidence: str = ""
    fix: str = ""
    fixable: bool = False
    """Whether `doctor --fix` can apply the fix."""


@dataclass(frozen=True)
class DeviceCheck:
    device: str
    """Such as "cpu" or "cuda:0"."""
    status: str
    """"ok", "error", "wrong-result", "crashed", "timeout" or "unavailable"."""
    name: str = ""
    memory_mib: int | None = None
    step: str = ""
    """The step that failed."""
    detail: str = ""


@dataclass(frozen=True)
class Speed:
    """Samples a second; `*_with_copies` includes moving each batch to the device and the result back."""

    device: str
    name: str
    training: float
    inference: float
    training_with_copies: float
    inference_with_copies: float


@dataclass(frozen=True)
class Benchmark:
    speeds: tuple[Speed, ...]
    vector_instructions: str
    threads: int
    verdict: str


@dataclass(frozen=True)
class Verification:
    torch: str | None
    devices: tuple[DeviceCheck, ...]
    """The CPU first, then each GPU."""

    @property
    def ok(self) -> bool:
        return self.failure is None

    @property
    def cpu_ok(self) -> bool:
        return self.devices[0].status == "ok"

    @property
    def on_gpu(self) -> bool:
        """Whether it passed, and on more than the CPU."""
        return self.ok and len(self.devices) > 1

    @property
    def failure(self) -> DeviceCheck | None:
        return next((check for check in self.devices if check.status != "ok"), None)
