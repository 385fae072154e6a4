"""What gpu-setup last did to an environment."""

import json
from dataclasses import asdict, dataclass

from gpu_setup.environment.interpreter import Environment
from gpu_setup.model.limit import Limit
from gpu_setup.text import serial

FORMAT = 1
FILE = "state.json"


@dataclass(frozen=True)
class TriedImports:
    named: tuple[str, ...] = ()
    """The installed packages that any install has named."""
    fingerprint: str = ""
    """Of the installed packages. The two lists below hold only while it is the same."""
    passed: tuple[str, ...] = ()
    incurable: tuple[str, ...] = ()
    """Those that do not import, and that naming them in an install would not cure."""


@dataclass(frozen=True)
class State:
    torch: str
    """The build installed, such as "2.14.1+cu126"."""
    declared: bool = False
    """Whether the user named the target, so that a build unlike the local GPU is meant."""
    gpus: tuple[str, ...] = ()
    """The architectures served."""
    pinned: bool = False
    mirror: str | None = None
    links: tuple[str, ...] = ()
    """Where the wheels came from, without credentials."""
    limits: tuple[str, ...] = ()
    """The pin's ceilings for other projects of torch's index, whose wheels are among `links`."""
    incurable: tuple[str, ...] = ()
    """Packages, as "name==version", that an install could not make work beside this torch."""
    needs: tuple[Limit, ...] = ()
    """The limits that make packages import."""
    imports: TriedImports | None = None

    @property
    def flavour(self) -> str:
        return self.torch.partition("+")[2] or "cpu"

    def dumps(self) -> str:
        fields = asdict(self)
        for name in (
            "limits",
            "incurable",
            "needs",
            "imports",
        ):  # so that a file from before these fields is not rewritten
            if not fields[name]:
                del fields[name]
        return json.dumps({"format": FORMAT, **fields}, indent=1) + "\n"


def read(environment: Environment) -> State | None:
    """None when there is none or it is unreadable: it holds nothing that the next install cannot write again."""
    try:
        return serial.load(State, serial.loads((environment.home / FILE).read_text("utf-8")))
    except (OSError, ValueError):
        return None
