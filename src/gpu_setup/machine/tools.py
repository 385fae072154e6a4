"""Runs a probe's tools and keeps the evidence."""

from collections.abc import Sequence

from gpu_setup.machine.host import TOOL_TIMEOUT, Host
from gpu_setup.model import Evidence
from gpu_setup.model.machine import EvidenceStatus
from gpu_setup.system.process import Completed
from gpu_setup.text import excerpt


class Tools:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.evidence: list[Evidence] = []

    def note(self, source: str, status: EvidenceStatus, detail: str = "") -> None:
        self.evidence.append(Evidence(source, status, excerpt(detail, 4)))

    def run(self, source: str, argv: Sequence[str], unset: Sequence[str] = ()) -> Completed:
        """A failure is recorded here; whether the output makes sense is for the caller to note."""
        done = self.host.run(argv, unset)
        if done.stopped == "timeout":
            self.note(source, "timeout", f"no answer in {TOOL_TIMEOUT:.0f} s")
        elif done.stopped == "overflow":
            self.note(source, "unreadable", "its output does not end")
            return Completed(None, stopped=done.stopped)
        elif done.code != 0:
            self.note(source, "failed", f"exit {done.code}: {excerpt(done.text, 3)}")
        return done

    def judge(self, source: str, done: Completed, *, understood: bool) -> None:
        if done.code != 0:
            return
        if understood:
            self.note(source, "ok")
        else:
            self.note(source, "unreadable", done.text)
