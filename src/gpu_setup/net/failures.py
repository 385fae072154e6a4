"""Names the cause of a failed request, from the types of the exceptions that requests wraps in one another."""

import errno
import socket
from collections.abc import Iterator
from urllib.parse import urlsplit

from gpu_setup.model.errors import NetworkError
from gpu_setup.text import without_userinfo

_OTHER_NAME = (62, 64)  # OpenSSL's codes for a host name and for an IP address that do not match
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH)


def host_of(url: str) -> str:
    return urlsplit(without_userinfo(url)).netloc or url


class Outage(NetworkError):
    """A host cannot be reached, and nothing points to a cause of its own, such as a certificate."""


class BadCaFile(ValueError):
    """A file of trusted certificates that OpenSSL cannot read."""


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error and all that it wraps: urllib3 keeps causes in `args` and `reason` as well as in the usual places."""
    queue, seen = [error], set()
    for current in queue:
        if id(current) not in seen:
            seen.add(id(current))
            yield current
            inner = (*current.args, getattr(current, "reason", None), current.__cause__, current.__context__)
            queue += [item for item in inner if isinstance(item, BaseException)]


def _caused_by(error: BaseException, *kinds: type[BaseException]) -> bool:
    return any(isinstance(cause, kinds) for cause in _chain(error))


def is_dropped_connection(error: BaseException) -> bool:
    """Whether the server took the connection and then broke it off, which is worth another try."""
    from urllib3.exceptions import ProtocolError

    return _caused_by(error, ProtocolError, ConnectionResetError)


def is_untrusted_certificate(error: BaseException) -> bool:
    import ssl

    from urllib3.util.ssl_match_hostname import CertificateError

    return _caused_by(error, ssl.SSLCertVerificationError, CertificateError)


def _is_refused(error: BaseException) -> bool:
    no_route = any(isinstance(cause, OSError) and cause.errno in _NO_ROUTE for cause in _chain(error))
    return no_route or _caused_by(error, ConnectionRefusedError)


def _of_certificates(error: BaseException) -> tuple[str, str] | None:
    """The cause and the fix."""
    if isinstance(error, BadCaFile):
        fix = "Name another in PIP_CERT; `openssl x509 -inform der -in FILE -out ca.pem` converts a binary one."
        return str(error), fix
    if any(getattr(cause, "verify_code", None) in _OTHER_NAME for cause in _chain(error)):
        return "its certificate is for another name", "Use the address that the certificate names."
    if is_untrusted_certificate(error):
        return "its certificate is not trusted", "Point PIP_CERT or SSL_CERT_FILE at your organisation's CA file."
    if type(error) is OSError and not _is_refused(error):  # requests' own, for a certificate file that is not there
        fix = "Correct the path in PIP_CERT, PIP_CLIENT_CERT, REQUESTS_CA_BUNDLE or SSL_CERT_FILE."
        return str(error).rstrip("."), fix
    return None


def _cause_of_outage(error: BaseException) -> str:
    from requests.exceptions import ProxyError

    if isinstance(error, ProxyError):
        return "the proxy did not let the request through"
    if _caused_by(error, socket.gaierror):
        return "its name does not resolve"
    if _caused_by(error, TimeoutError):
        return "it did not answer in time"
    return "no connection could be made" if _is_refused(error) else f"the connection failed ({type(error).__name__})"


def unreachable(url: str, error: BaseException) -> NetworkError:
    if found := _of_certificates(error):
        cause, fix = found
        return NetworkError("unreachable", f"Cannot reach {host_of(url)}: {cause}.", fix)
    message = f"Cannot reach {host_of(url)}: {_cause_of_outage(error)}."
    return Outage("unreachable", message, "Check the network and proxy, then run the command again.")


def http_error(url: str, status: int, *, had_login: bool = False) -> NetworkError:
    if status == 401 and had_login:
        fix = "Renew it where it is given: in the URL, or else in UV_INDEX_<NAME>_PASSWORD or ~/.netrc."
        return NetworkError("login-required", f"{host_of(url)} refuses the login (HTTP 401).", fix)
    if status in (401, 407):
        fix = "Put user:password@ in its URL, or add the host to ~/.netrc."
        return NetworkError("login-required", f"{host_of(url)} asks for a login (HTTP {status}).", fix)
    if status == 403:
        fix = "It may want a login, which goes in the URL or in ~/.netrc; or a proxy or filter blocks it."
        return NetworkError("http-error", f"{url} answered HTTP 403.", fix)
    return NetworkError("http-error", f"{url} answered HTTP {status}.", "Try again later, or use another source.")


def forbidden(address: str, evidence: str = "") -> NetworkError:
    message = f"{address} answers HTTP 403 to every page: it wants a login, or a proxy or filter blocks it."
    return NetworkError("login-required", message, "Put user:password@ in its URL, or use another source.", evidence)
