"""A transport for requests that does once what each connection would do anew: look-ups, and reading certificates.

A dozen connections that open together would send a dozen queries. Resolvers, those of containers above all, drop some
of such a burst, and each dropped one costs five seconds. A CA file takes a core 35 ms to read.
"""

import os
import socket
import ssl
import threading
import time
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError
from urllib3.util.connection import allowed_gai_family
from urllib3.util.ssl_ import create_urllib3_context, resolve_cert_reqs

from gpu_setup.net.failures import BadCaFile
from gpu_setup.system.tasks import Task

_KEPT_SECONDS = 60
_lookups: dict[str, tuple[float, Task[list[str]]]] = {}
_lock, _reading_ca_file = threading.Lock(), threading.Lock()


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


@lru_cache(maxsize=4)
def _read_ca_file(path: str, stamp: tuple[int, ...]) -> ssl.SSLContext:
    """`stamp` changes with the file."""
    context = create_urllib3_context()
    try:
        context.load_verify_locations(path)
    except ssl.SSLError:
        raise BadCaFile(f"{path} holds no certificate in PEM form") from None
    return context


def _shared_context(path: str) -> ssl.SSLContext:
    found = os.stat(path)
    with _reading_ca_file:
        return _read_ca_file(path, (found.st_ino, found.st_size, found.st_mtime_ns))


class _SecureConnection(_Connection, HTTPSConnection):
    def connect(self) -> None:
        """urllib3 writes a client's certificate and a waived check into the context, so those get their own."""
        is_plain = self.ssl_context is None and not (self.cert_file or self.ca_cert_dir)
        if self.ca_certs and is_plain and resolve_cert_reqs(self.cert_reqs) == ssl.CERT_REQUIRED:
            self.ssl_context, self.ca_certs = _shared_context(self.ca_certs), None
        super().connect()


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

    def read_certificates(self, given: str | None) -> None:
        """Those that the first connection is going to need."""
        path = self.merge_environment_settings("https://", {}, True, given or True, None)["verify"]
        _shared_context(DEFAULT_CA_BUNDLE_PATH if path is True else path)
