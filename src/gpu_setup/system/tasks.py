"""Threads, which start here and nowhere else, and the one way in which work is stopped.

`parallel` and `together` return, or raise, only when all their threads have ended. So that this takes a moment at
most, whatever waits for long (on a socket, a command, a lock) calls `check` several times a second.
"""

import contextlib
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")
MOMENT = 0.1
"""Seconds between checks. Windows also delivers Ctrl-C only between waits."""

_Stop = tuple[Callable[[], bool], BaseException]
_stops: ContextVar[tuple[_Stop, ...]] = ContextVar("stops", default=())


class Cancelled(BaseException):
    """The work is no longer wanted. Like KeyboardInterrupt, it passes every handler of errors."""


@contextlib.contextmanager
def stopping_when(is_due: Callable[[], bool], error: BaseException) -> Iterator[None]:
    """Within the block, and in the threads of any `parallel` in it, `check` raises the error once it is due."""
    token = _stops.set((*_stops.get(), (is_due, error)))
    try:
        yield
    finally:
        _stops.reset(token)


def time_limit(seconds: float, error: Exception) -> contextlib.AbstractContextManager[None]:
    deadline = time.monotonic() + seconds
    return stopping_when(lambda: time.monotonic() > deadline, error)


def check() -> None:
    for is_due, error in _stops.get():
        if is_due():
            raise error


def pause(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check()
        time.sleep(min(left, MOMENT))


def cores() -> int:
    """Those that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Task(Generic[R]):
    """One thread, which starts at once. Use `parallel`, unless the work is a system call that nothing can stop.

    It is a daemon: concurrent.futures joins its threads at exit, so a DNS look-up that hangs would hold Ctrl-C hostage.
    """

    def __init__(self, work: Callable[[], R]) -> None:
        self.error: BaseException | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], R]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self.error = error
        finally:
            self._done.set()

    def wait(self, seconds: float = MOMENT) -> bool:
        """Whether it has ended. A `join` that Ctrl-C cuts short would take the thread for ended (bpo-45274)."""
        if has_ended := self._done.wait(seconds):
            self._thread.join()
        return has_ended

    def result(self) -> R:
        while not self.wait():
            check()
        if self.error:
            raise self.error
        return self._value


def _wait_for_all(tasks: Iterable[Task[None]]) -> None:
    for task in tasks:
        while not task.wait():
            pass


def parallel(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """The outcome of a plain loop, only sooner: the results in order, or the error of the first item that fails.

    A failure cancels the items after it, and Ctrl-C cancels all.
    """
    queue = deque(enumerate(items))
    if len(queue) < 2:
        return [work(item) for _, item in queue]
    inherited = _stops.get()
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def attempt(number: int, item: T) -> None:
        try:
            with stopping_when(lambda: any(failed < number for failed in errors.copy()), Cancelled()):
                check()
                results[number] = work(item)
        except BaseException as error:
            errors[number] = error

    def drain() -> None:
        _stops.set(inherited)
        with contextlib.suppress(IndexError):  # another thread has taken the last
            while not errors:
                attempt(*queue.popleft())

    tasks: list[Task[None]] = []
    try:
        for _ in range(min(workers, len(queue))):
            tasks.append(Task(drain))
        _wait_for_all(tasks)
    except BaseException as interruption:
        errors[-1] = interruption
        _wait_for_all(tasks)
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in sorted(results)]


def together(first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
    """Like `parallel`, for two different jobs. The second may wait for the first."""
    jobs: list[Callable[[], Any]] = [first, second]
    of_first, of_second = parallel(lambda job: job(), jobs)
    return of_first, of_second
