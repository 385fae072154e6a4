"""A transport for requests that looks each host up once, and its proxy too.

A dozen connections that open together would send a dozen queries. Resolvers, those of containers above all, drop some
of such a burst, and each dropped one costs five seconds.
"""

import socket
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError
from urllib3.util.connection import allowed_gai_family

from gpu_setup.tasks import Task

_KEPT_SECONDS = 60
_lookups: dict[str, tuple[float, Task[list[str]]]] = {}
_lock = threading.Lock()


def _addresses(host: str) -> list[str]:
    def look_up() -> list[str]:
        found = socket.getaddrinfo(host.strip("[]"), None, allowed_gai_family(), socket.SOCK_STREAM)
        return list(dict.fromkeys(str(address[0]) for *_, address in found))

    with _lock:
        if host not in _lookups or _lookups[host][1].error or time.monotonic() - _lookups[host][0] > _KEPT_SECONDS:
            _lookups[host] = time.monotonic(), Task(look_up)
        lookup = _lookups[host][1]
    return lookup.result()


class _Connection(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """Certificates are checked after this, and so against the name."""
        name = self._dns_host
        try:
            addresses = _addresses(name)
        except (OSError, UnicodeError):
            addresses = [name]  # urllib3 then fails in its own way, which our messages know
        try:
            for self._dns_host in addresses[:-1]:
                try:
                    return super()._new_conn()
                except ConnectTimeoutError:  # a refusal is one too
                    continue
            self._dns_host = addresses[-1]
            return super()._new_conn()
        finally:
            self._dns_host = name


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Pool(HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


class Adapter(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options)
        self.poolmanager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}


class Session(requests.Session):
    """requests reads every variable twice for each request, which takes longer than a request on a local network."""

    def __init__(self) -> None:
        super().__init__()
        self._settings: dict[str, Any] = {}

    def merge_environment_settings(self, url: Any, *given: Any) -> Any:
        key = repr((urlsplit(url)[:2], given))
        if key not in self._settings:
            self._settings[key] = super().merge_environment_settings(url, *given)
        return self._settings[key]
