"""Shows that work goes on: one moving line on a terminal, and a few lines in all anywhere else."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

from gpu_setup import text
from gpu_setup.model import Event

if TYPE_CHECKING:
    from rich.text import Text

_WORTH_LINES = 100e6


class Activity(Protocol):
    def update(self, event: Event) -> None:
        """Takes the statuses and the downloads."""

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """For printing something else."""

    def close(self) -> None: ...


class _Tally:
    """The bytes fetched since the last status, over all files."""

    def __init__(self) -> None:
        self.total = 0
        self._done: dict[str, int] = {}
        self._before: dict[str, int] = {}
        """What an earlier run had fetched of each file, which is no part of the total."""

    @property
    def done(self) -> int:
        return min(self.total, sum(list(self._done.values())))

    def update(self, event: Event) -> None:
        if event.is_status:
            self.total, self._done = event.total, {}
        else:
            before = self._before[event.message] = min(event.done, self._before.get(event.message, event.done))
            self._done[event.message] = event.done - before


class Lines:
    """One at each quarter of a large download."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._tally, self._quarter = show, _Tally(), 0

    def update(self, event: Event) -> None:
        tally = self._tally
        tally.update(event)
        quarter = 4 * tally.done // tally.total if tally.total > _WORTH_LINES else 0
        if quarter > self._quarter:
            self._show(f"fetched {text.size(tally.done)} of {text.size(tally.total)}")
        self._quarter = quarter

    def paused(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close(self) -> None:
        pass


class Spinner:
    """It is drawn before the swap can replace rich's files, so whatever rich loads late is loaded by then."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner as Frames

        console = Console(stderr=True)
        self._frames = Frames("dots" if console.encoding.startswith("utf") else "line")
        self._tally, self._doing, self._began = _Tally(), "", time.monotonic()
        self._live = Live(
            console=console,
            get_renderable=self._line,
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start(refresh=True)

    def _line(self) -> "Text":
        from rich.text import Text

        tally, seconds = self._tally, time.monotonic() - self._began
        words = self._doing
        if tally.total:
            words += (
                f" {text.size(tally.done)} of {text.size(tally.total)}, {text.size(tally.done / max(seconds, 1))}/s"
            )
        frame = str(self._frames.render(time.monotonic()))
        return Text(f"{frame:<9}{words} ({seconds:.0f} s)", no_wrap=True, overflow="ellipsis")

    def update(self, event: Event) -> None:
        self._tally.update(event)
        if event.is_status:
            self._doing, self._began = text.clean(event.message), time.monotonic()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.close()
        yield
        with contextlib.suppress(OSError):
            self._live.start(refresh=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # the terminal may have gone
            self._live.stop()
