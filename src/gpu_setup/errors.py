"""The errors that the library raises. Each has a stable code, a cause and a next step."""

from gpu_setup.text import clean


class GpuSetupError(Exception):
    """Base of every error raised on purpose. The environment is as it was before the call."""

    exit_code = 1

    def __init__(self, code: str, message: str, fix: str = "", evidence: str = "") -> None:
        self.code = code
        self.message = clean(message)
        self.fix = clean(fix)
        self.evidence = clean(evidence)
        super().__init__(code, self.message, self.fix, self.evidence)

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".strip()


class UsageError(GpuSetupError):
    """An option or argument makes no sense."""

    exit_code = 2


class InputError(GpuSetupError):
    """A requirements file, machine file, bundle or setting cannot be used."""


class TargetError(GpuSetupError):
    """The Python environment cannot be found, or must not be changed."""


class ResolutionError(GpuSetupError):
    """No build satisfies the machine and the request together."""


class NetworkError(GpuSetupError):
    """An index or a file could not be fetched whole."""


class InstallError(GpuSetupError):
    """Fetching worked, but installing or checking the new build did not."""
