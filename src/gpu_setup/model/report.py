"""What the library tells its caller: progress, findings and the results of checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpu_setup.model.codes import Code

EventKind = Literal["step", "notice", "detail", "download"]
Severity = Literal["error", "warning", "info"]
ChangeKind = Literal["add", "upgrade", "downgrade", "replace", "remove"]
CheckStatus = Literal["ok", "error", "wrong-result", "crashed", "timeout", "unavailable"]


@dataclass(frozen=True)
class Event:
    kind: EventKind
    """A step is a labelled line. A download has fetched `done` of the `total` bytes of the file `message`."""
    message: str
    label: str = ""
    done: int = 0
    total: int = 0
    is_status: bool = False
    """Whether it is a detail that names the work now under way. `total` is then the bytes that this will fetch."""


Progress = Callable[[Event], None]


@dataclass(frozen=True)
class Finding:
    code: Code
    severity: Severity
    message: str
    evidence: str = ""
    fix: str = ""
    fixable: bool = False
    """Whether `doctor --fix` can apply the fix."""
    packages: tuple[str, ...] = ()
    """The packages beside torch that it is about, as `doctor --fix` would pass them to `install`."""
    imports: tuple[str, ...] = ()
    """What `doctor --fix` would pass to `install --import`."""


@dataclass(frozen=True)
class PackageChange:
    name: str
    kind: ChangeKind
    """It is "replace" for the same release, as in another flavour, and for a package from a path or URL."""
    old: str | None
    new: str | None


@dataclass(frozen=True)
class DeviceCheck:
    device: str
    """Such as "cpu" or "cuda:0"."""
    status: CheckStatus
    name: str = ""
    memory_mib: int | None = None
    step: str = ""
    """The step that failed, in words."""
    detail: str = ""
    package: str = ""
    """The package beside torch that failed, if it was not torch itself."""
    passes_with: str = ""
    """For a step of `verify --full` that failed: the setting, as NAME=VALUE, with which it passes."""


@dataclass(frozen=True)
class PackageCheck:
    name: str
    version: str
    status: CheckStatus
    """It is "unavailable" when it could not be tried, as without a GPU. `detail` then says why."""
    kind: Literal["call", "load", "import"]
    """Whether its smallest real call was made, its compiled part loaded, or its modules imported."""
    device: str = "cpu"
    detail: str = ""

    @property
    def has_failed(self) -> bool:
        return self.status not in ("ok", "unavailable")


@dataclass(frozen=True)
class Speed:
    """Samples a second; `*_with_copies` includes moving each batch to the device and the result back."""

    device: str
    name: str
    training: float
    inference: float
    training_with_copies: float
    inference_with_copies: float
    batch: int = 64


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
    packages: tuple[PackageCheck, ...] = ()
    features: tuple[DeviceCheck, ...] = ()
    """Those of `verify --full`, each named by its `step`."""
    system_libraries: tuple[str, ...] = ()
    """The GPU libraries that torch loaded from outside the environment, the driver's aside."""
    hidden_modules: tuple[str, ...] = ()
    """Files in the working folder that have the name of a module which torch imports."""
    driver_library: str | None = None
    """The libcuda that it loaded."""
    passes_with: tuple[tuple[str, str | None], ...] | None = None
    """Variables, each with the value (None for unset) at which a failed check passes.

    Empty when no variable makes a difference, and None when that was not tried.
    """
    imports: tuple[PackageCheck, ...] = ()
    """One for each package whose import was tried."""

    @property
    def ok(self) -> bool:
        """Whether torch itself passed on every device."""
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
