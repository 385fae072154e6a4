"""How much of a download may be unpacked without being stored."""

import threading

_SHARE = 0.09
"""Of a run's bytes. A cut may cost a tenth of them, and a ledger may be a hundredth behind."""
_IN_FLIGHT = 72 << 20
"""What the sockets may hold when they are cut."""


class Allowance:
    """A wheel's hash covers its packed bytes, so after a cut those that were not stored must be fetched again."""

    def __init__(self, size: float = 0) -> None:
        self._left, self._lock = size, threading.Lock()

    @classmethod
    def of_download(cls, size: int) -> "Allowance":
        return cls(size * _SHARE - _IN_FLIGHT)

    def take(self, count: int) -> bool:
        """All of it, or nothing."""
        with self._lock:
            if count > self._left:
                return False
            self._left -= count
            return True

    def give_back(self, count: int) -> None:
        with self._lock:
            self._left += count
