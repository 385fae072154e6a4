"""Ctrl-C, a termination and a hang-up: when they stop a run, and when they must wait."""

import contextlib
import signal
import threading
from collections.abc import Iterator

EXIT_CODE = 130
_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
_may_stop = False


def heeded() -> list[signal.Signals]:
    """nohup, and a shell's background jobs, ignore some on purpose."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [number for number in _SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]


def _stop(number: int, frame: object) -> None:
    if _may_stop:
        stop_no_more()
        raise KeyboardInterrupt


def stop_at_first() -> None:
    """For the command line. Each acts as Ctrl-C, and only the first does, so a held key cannot break the clean-up."""
    global _may_stop
    _may_stop = True
    for number in heeded():
        signal.signal(number, _stop)


def stop_no_more() -> None:
    """Ends `stop_at_first`: the work is done, and the exit code must say so."""
    global _may_stop
    _may_stop = False


def ignore() -> None:
    """For the command line's last moments. Python drops its handlers as it exits, but not this."""
    for number in heeded():
        signal.signal(number, signal.SIG_IGN)


@contextlib.contextmanager
def postponed() -> Iterator[threading.Event]:
    """Signals wait for the end of the block. The event tells that one has come."""
    has_come = threading.Event()
    waiting: set[int] = set()

    def note(number: int, frame: object) -> None:
        is_first = not waiting
        waiting.add(number)
        if is_first:  # a second signal may interrupt this one while it holds the event's lock
            has_come.set()

    previous = {number: signal.signal(number, note) for number in heeded()}
    try:
        yield has_come
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for waited in waiting:
            signal.raise_signal(waited)
