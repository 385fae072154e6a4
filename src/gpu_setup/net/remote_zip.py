"""Opens a wheel on a server by HTTP Range, fetching only its directory and the members read."""

import io
import zipfile

from gpu_setup.model.errors import NetworkError
from gpu_setup.net.client import ATTEMPTS, Client, backoff
from gpu_setup.net.transfer import RAW, Remote, is_range_from
from gpu_setup.system import tasks

MAX_READ = 32 << 20
_AHEAD = 8 << 10


class NoRange(Exception):
    """The server sends whole files only."""


def fetch(client: Client, url: str, start: int, end: int, failures: int = 0) -> bytes:
    response = client.open(url, RAW | {"Range": f"bytes={start}-{end - 1}"})
    if not is_range_from(response, start):
        response.close()
        raise NoRange
    try:
        return client.read(response, MAX_READ)
    except NetworkError as error:
        if error.code != "unreachable" or failures + 1 == ATTEMPTS:
            raise
    tasks.pause(backoff(failures))
    middle = (start + end + 1) // 2  # in halves, for a server that cuts every long answer off
    halves = ((low, high) for low, high in ((start, middle), (middle, end)) if low < high)
    return b"".join(fetch(client, url, low, high, failures + 1) for low, high in halves)


class _RangeFile(io.RawIOBase):
    def __init__(self, client: Client, url: str, size: int) -> None:
        self._client, self._url, self._size = client, url, size
        self._position = self._start = 0
        self._held = b""

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(self._size, start + size)
        if start >= end:
            return b""
        if not (self._start <= start and end <= self._start + len(self._held)):
            self._start = min(start, max(0, self._size - _AHEAD))  # zipfile reads the tail backwards
            self._held = fetch(self._client, self._url, self._start, min(self._size, max(end, start + _AHEAD)))
        self._position = end
        return self._held[start - self._start : end - self._start]


def open_zip(client: Client, remote: Remote) -> zipfile.ZipFile:
    """zipfile does the parsing, zip64 included. Raises NoRange, NetworkError or BadZipFile."""
    if remote.size is None:
        raise NoRange
    return zipfile.ZipFile(_RangeFile(client, remote.url, remote.size))
