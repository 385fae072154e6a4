"""Background work on daemon threads.

concurrent.futures joins its threads at exit, so a DNS look-up that hangs would hold Ctrl-C hostage.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_QUICK = 0.005


def cores() -> int:
    """Those that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def give_way() -> None:
    """Lowers the priority of this thread, and of those that it starts. Only Linux keeps one for each thread."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.nice(5)


class Task(Generic[R]):
    """Starts at once; `result` waits and returns, or raises what the work raised."""

    def __init__(self, work: Callable[[], R]) -> None:
        self.error: BaseException | None = None
        self._done = threading.Event()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def _run(self, work: Callable[[], R]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self.error = error
        finally:
            self._done.set()

    def wait(self, timeout: float = float("inf")) -> bool:
        deadline = time.monotonic() + timeout
        # Short waits, because Windows delivers Ctrl-C only between them.
        while not self._done.wait(min(0.1, timeout)):
            if time.monotonic() >= deadline:
                return False
        return True

    def result(self) -> R:
        self.wait()
        if self.error:
            raise self.error
        return self._value


def _spread(work: Callable[[T], R], items: Iterable[T], workers: int, quick: float | None) -> list[R]:
    """With `quick`, one thread works alone for as long as it finishes an item within that many seconds."""
    queue = list(enumerate(items))[::-1]
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def drain() -> None:
        while not errors:
            try:
                index, item = queue.pop()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except BaseException as error:
                errors.append(error)

    tasks: list[Task[None]] = []
    if quick and queue:
        first, finished = Task(drain), 0
        tasks.append(first)
        while queue and not first.wait(quick) and len(results) > finished:
            finished = len(results)
    tasks += [Task(drain) for _ in range(min(workers - len(tasks), len(queue)))]
    for task in tasks:
        task.wait()
    if errors:
        raise errors[0]
    return [results[index] for index in sorted(results)]


def parallel(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """`work` for each item, in order. After a failure nothing new starts, and the first error is raised."""
    return _spread(work, items, workers, None)


def parallel_once_slow(work: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """Like `parallel`, for work that the cache mostly answers, which several threads would only slow down."""
    return _spread(work, items, workers, _QUICK)
