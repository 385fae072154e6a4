"""Passes events on to the caller's `progress` function."""

import threading

from gpu_setup.model import Event, Progress


class Reporter:
    """The caller hears of one event at a time, from any thread, and of each message once."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._sent: set[Event] = set()
        self._lock = threading.RLock()

    def emit(self, event: Event) -> None:
        with self._lock:
            if self._progress is None or event in self._sent:
                return
            if event.kind != "download" and not event.is_status:
                self._sent.add(event)
            self._progress(event)

    def begin_anew(self) -> None:
        """For a new plan, which is shown whole although some of its lines have been said."""
        with self._lock:
            self._sent = {event for event in self._sent if event.kind == "notice"}

    def step(self, label: str, message: str) -> None:
        self.emit(Event("step", message, label))

    def notice(self, message: str) -> None:
        self.emit(Event("notice", message))

    def detail(self, message: str) -> None:
        self.emit(Event("detail", message))

    def status(self, message: str, bytes_to_fetch: int = 0) -> None:
        self.emit(Event("detail", message, total=bytes_to_fetch, is_status=True))
