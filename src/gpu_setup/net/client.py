"""HTTP with retries, the user's certificates and proxy, and credentials that stay with their host."""

import email.utils
import logging
import threading
import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit

from gpu_setup.model.errors import NetworkError
from gpu_setup.net.failures import host_of, is_dropped_connection, is_untrusted_certificate, unreachable
from gpu_setup.system import tasks
from gpu_setup.text import clean, without_userinfo

if TYPE_CHECKING:
    import requests

CONNECT_TIMEOUT = 4.0
STALL_TIMEOUT = 15.0
MAX_PAUSE = 60.0
TIME_LIMIT = 60.0
"""For the head of a response, and for the body of a page."""
ATTEMPTS = 5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    timeout: float | None = None
    system_trust: bool = False
    """Whether to check certificates against the operating system's store."""


def _origin(url: str) -> tuple[str, str]:
    return urlsplit(url).scheme, host_of(url).lower()


def backoff(failures: int) -> float:
    return 0.2 * 2.0**failures


def _retry_after(value: str) -> float:
    try:
        return float(value) if value.isdecimal() else email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, TypeError):
        return 0


def _is_worth_retrying(response: "requests.Response") -> bool:
    if response.status_code == 501 and response.request.method == "HEAD":
        return False
    return response.status_code in (408, 429) or response.status_code >= 500


def _log_response(response: "requests.Response", **_: object) -> None:
    request = response.request
    span = f" ({request.headers['Range']})" if "Range" in request.headers else ""
    _log.debug("%s %s%s: HTTP %d", request.method, clean(response.url), span, response.status_code)


class Client:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.system_trust = access.system_trust
        """Whether a server's certificate needed the operating system's store."""
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}
        self._sessions: dict[bool, requests.Session] = {}
        self._lock = threading.Lock()

    def learn(self, urls: Iterable[str]) -> None:
        """Remembers the credentials in these URLs, each for its own scheme, host and port alone."""
        for url in urls:
            parts = urlsplit(url)
            if parts.username is not None:
                self._logins[_origin(url)] = unquote(parts.username), unquote(parts.password or "")

    def with_login(self, url: str) -> str:
        """For another program, which has not learned them."""
        login = self._logins.get(_origin(url))
        if login is None or "@" in urlsplit(url).netloc:
            return url
        return url.replace("://", "://{}:{}@".format(*(quote(part, safe="") for part in login)), 1)

    def _session(self) -> "requests.Session":
        import requests  # 0.1 s that a run without network does not pay

        from gpu_setup.net.adapter import Adapter

        with self._lock:
            if self.system_trust not in self._sessions:
                session = self._sessions[self.system_trust] = requests.Session()
                # One of PyTorch's hosts is reported to refuse Python's default agent.
                session.headers["User-Agent"] = "gpu-setup"
                session.hooks["response"].append(_log_response)
                adapter = Adapter(pool_maxsize=32)
                if self.system_trust:
                    import ssl

                    import truststore

                    adapter.init_poolmanager(10, 32, ssl_context=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
                session.mount("https://", adapter)
                session.mount("http://", adapter)
            return self._sessions[self.system_trust]

    def _options(self, url: str, patience: float | None) -> dict[str, Any]:
        access = self.access
        trusted = {host_of(url), urlsplit(url).hostname} & set(access.trusted_hosts)
        if trusted:
            warnings.filterwarnings("ignore", message="Unverified HTTPS request")
        return {
            "auth": self._logins.get(_origin(url)),  # requests drops it on a redirect to another host
            "verify": False if trusted else access.cert or True,
            "cert": access.client_cert,
            "proxies": {"http": access.proxy, "https": access.proxy} if access.proxy else None,
            "timeout": (CONNECT_TIMEOUT, patience or access.timeout or STALL_TIMEOUT),
            "stream": True,
        }

    def open(
        self, url: str, headers: dict[str, str] | None = None, method: str = "GET", patience: float | None = None
    ) -> "requests.Response":
        """The response, its body unread. Retries 429, 5xx and dropped connections; other statuses are returned."""
        self.learn([url])
        for failures in range(ATTEMPTS):
            is_last = failures == ATTEMPTS - 1
            try:
                response = self._send(method, without_userinfo(url), headers, patience)
            except (OSError, ValueError) as error:
                _log.debug("%s %s: %s", method, clean(url), type(error).__name__)
                if is_last or not is_dropped_connection(error):
                    raise unreachable(url, error) from None
                tasks.pause(backoff(failures))
                continue
            if is_last or not _is_worth_retrying(response):
                break
            response.close()
            tasks.pause(min(MAX_PAUSE, max(backoff(failures), _retry_after(response.headers.get("Retry-After", "")))))
        return response

    def _send(
        self, method: str, url: str, headers: dict[str, str] | None, patience: float | None
    ) -> "requests.Response":
        had_system_trust = self.system_trust
        try:
            with tasks.time_limit(max(TIME_LIMIT, self.access.timeout or 0), TimeoutError()):
                return self._session().request(method, url, headers=headers, **self._options(url, patience))
        except OSError as error:
            if had_system_trust or not is_untrusted_certificate(error):
                raise
            self.system_trust = True
            try:
                return self._send(method, url, headers, patience)
            except ValueError:  # urllib3 1 cannot check an IP address against that store
                raise error from None

    def read(self, response: "requests.Response", limit: int) -> bytes:
        """The whole body, refused past `limit` bytes or TIME_LIMIT."""
        message = f"{response.url} sends more than {limit >> 20} MiB, or takes over {TIME_LIMIT:.0f} s."
        too_much = NetworkError("page-too-large", message, "Check that the address is a package index.")
        body = bytearray()
        try:
            with response, tasks.time_limit(TIME_LIMIT, too_much):
                for block in response.iter_content(1 << 16):
                    body += block
                    if len(body) > limit:
                        raise too_much
        except OSError as error:
            raise unreachable(response.url, error) from None
        return bytes(body)
