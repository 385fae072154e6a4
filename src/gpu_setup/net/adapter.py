"""A transport for requests whose waits can be stopped, and that looks a host up and reads a CA file only once.

A dozen connections that open together would send a dozen queries. Resolvers, those of containers above all, drop some
of such a burst, and each dropped one costs five seconds. A CA file takes a core 35 ms to read.
"""

import contextlib
import http.client
import io
import math
import os
import socket
import ssl
import threading
import time
from functools import lru_cache
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool, ProxyManager
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError
from urllib3.util.connection import allowed_gai_family
from urllib3.util.ssl_ import create_urllib3_context, resolve_cert_reqs

from gpu_setup.net.failures import BadCaFile
from gpu_setup.system import tasks
from gpu_setup.system.tasks import Task

REACH_LIMIT = 9.0
"""Seconds in which to look a host up and try its addresses. The limit on connecting starts anew for each address."""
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
    try:
        return lookup.result()
    except (OSError, UnicodeError) as error:
        raise ConnectTimeoutError(f"{host} does not resolve") from error


class _Receiver(io.RawIOBase):
    """Reads a socket in short waits. The socket's own time-out would start anew with each byte that a server drips."""

    def __init__(self, sock: socket.socket, file: io.BufferedIOBase) -> None:
        """`file` is the socket's own, which keeps it open for the length of the response."""
        self._socket, self._file = sock, file
        self._patience = sock.gettimeout() or math.inf
        sock.settimeout(tasks.MOMENT)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        began = time.monotonic()
        while True:
            tasks.check()
            try:
                return self._socket.recv_into(buffer)
            except TimeoutError:
                if time.monotonic() - began > self._patience:
                    raise

    def close(self) -> None:
        self._file.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_Receiver(sock, self.fp))


class _Connection(HTTPConnection):
    response_class = _Response

    def _new_conn(self) -> socket.socket:
        """Certificates are checked after this, and so against the name."""
        name = self._dns_host
        try:
            with tasks.time_limit(REACH_LIMIT, ConnectTimeoutError(self, TimeoutError())):
                *first, last = _addresses(name)
                for self._dns_host in first:
                    with contextlib.suppress(ConnectTimeoutError):  # a refusal is one too
                        return super()._new_conn()
                    tasks.check()
                self._dns_host = last
                return super()._new_conn()
        finally:
            self._dns_host = name

    def _tunnel(self) -> None:
        """The handshake that follows a proxy's answer needs the socket's usual time-out."""
        timeout = self.sock.gettimeout()
        super()._tunnel()
        self.sock.settimeout(timeout)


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


_POOLS = {"http": _Pool, "https": _SecurePool}


class Adapter(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options)
        self.poolmanager.pool_classes_by_scheme = _POOLS

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        manager = super().proxy_manager_for(proxy, **options)
        if isinstance(manager, ProxyManager):  # one for SOCKS needs connections of its own
            manager.pool_classes_by_scheme = _POOLS
        return manager
