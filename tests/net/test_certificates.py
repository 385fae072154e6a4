"""Servers on https: whom a connection trusts, and that one connection's settings never reach another."""

import os
import shutil
import ssl
from pathlib import Path

import pytest
import requests
from support.index import Index, stock
from support.venvs import changes, run

from gpu_setup.model.errors import NetworkError
from gpu_setup.net.client import Access, Client
from gpu_setup.system.tasks import parallel

NEW = "2.16.0+cpu"


@pytest.fixture
def secure():
    """An index on https, whose certificate is signed by ca.pem."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    run(*new, "-subj", "/CN=ca", "-keyout", "ca.key", "-out", "ca.pem", "-addext", "keyUsage=keyCertSign")
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    run(
        *new,
        "-subj",
        "/CN=host",
        "-keyout",
        "host.key",
        "-out",
        "host.pem",
        "-CA",
        "ca.pem",
        "-CAkey",
        "ca.key",
        *names,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("host.pem", "host.key")
    server = Index(context)
    stock(server)
    yield server
    server.stop()


def test_a_company_certificate(install, refused, venv, secure, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{secure.url}/simple")
    assert "certificate is not trusted" in refused("unreachable", "bare-server", mirror=f"{secure.url}/whl").message
    monkeypatch.setenv("PIP_CERT", os.path.abspath("ca.pem"))
    install("bare-server", mirror=f"{secure.url}/whl")
    assert venv.packages() == {"torch": NEW, "basics": "2.0"}


def test_a_self_signed_certificate_that_uv_refuses_is_left_to_pip(install, call, venv, secure, monkeypatch):
    new = ["openssl", "req", "-x509", "-key", "host.key", "-subj", "/CN=host", "-out", "own.pem", "-days", "1"]
    run(*new, "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:TRUE")
    secure.socket.context.load_cert_chain("own.pem", "host.key")
    monkeypatch.setenv("PIP_INDEX_URL", f"{secure.url}/simple")
    monkeypatch.setenv("CURL_CA_BUNDLE", os.path.abspath("own.pem"))
    install("bare-server", mirror=f"{secure.url}/whl", no_verify=True)
    assert venv.packages() == {"torch": NEW, "basics": "2.0"} and "Trying pip" in call.said()


def test_a_redirect_from_https_to_http_drops_the_login(secure, other):
    secure.intercept = lambda handler: handler.reply(302, Location=other.url + handler.path)
    Client(Access(cert="ca.pem")).open(secure.url.replace("://", "://ann:secret@") + "/simple/").close()
    assert ["Authorization" in server.log[0][2] for server in (secure, other)] == [True, False]


def status(server, host="127.0.0.1", **access):
    """On a connection of its own."""
    with Client(Access(**access)).open(f"https://{host}:{server.server_port}/simple/plain/") as response:
        return response.status_code


@pytest.fixture
def bundles_read(monkeypatch):
    paths, load = [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(
        ssl.SSLContext, "load_verify_locations", lambda self, path, *rest: paths.append(path) or load(self, path, *rest)
    )
    return paths


def test_the_certificates_are_read_once_for_all_connections(secure, bundles_read):
    assert parallel(lambda _: status(secure, cert="ca.pem"), range(8)) == [200] * 8
    assert bundles_read == ["ca.pem"]


def test_a_bundle_that_has_changed_is_read_again(secure):
    assert status(secure, cert="ca.pem") == 200
    Path("ca.pem").write_bytes(Path(requests.utils.DEFAULT_CA_BUNDLE_PATH).read_bytes())
    with pytest.raises(NetworkError, match="not trusted"):
        status(secure, cert="ca.pem")


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_a_trusted_host_waives_the_check_for_no_other_connection(secure):
    assert status(secure, cert="ca.pem") == 200
    assert status(secure, "localhost", cert="ca.pem", trusted_hosts=("localhost",)) == 200
    with pytest.raises(NetworkError, match="its certificate is"):
        status(secure, "localhost", cert="ca.pem")


def test_a_clients_certificate_is_shown_only_where_it_was_given(secure):
    Path("client.pem").write_text(Path("host.pem").read_text() + Path("host.key").read_text())
    secure.socket.context.load_verify_locations("ca.pem")
    secure.socket.context.verify_mode = ssl.CERT_OPTIONAL
    shown = []
    secure.intercept = lambda handler: shown.append(bool(handler.connection.getpeercert()))
    for client_cert in (None, "client.pem", None):
        status(secure, cert="ca.pem", client_cert=client_cert)
    assert shown == [False, True, False]


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", b"0\x82\x03\x01"])
def test_a_bundle_without_certificates_is_named(secure, content):
    Path("saved.crt").write_bytes(content)
    with pytest.raises(NetworkError, match=r"saved\.crt holds no certificate in PEM form") as caught:
        status(secure, cert="saved.crt")
    assert "openssl x509" in caught.value.fix


def test_a_package_on_an_index_that_is_not_trusted_is_not_just_called_missing(refused, secure, monkeypatch):
    Path("saved.crt").write_bytes(b"")
    monkeypatch.setenv("PIP_CERT", os.path.abspath("saved.crt"))
    monkeypatch.setenv("PIP_INDEX_URL", f"{secure.url}/simple")
    assert "saved.crt holds no certificate" in refused("unreachable", "bare-server", "plain").message


@pytest.mark.parametrize("given", ["ca.pem", "folder"])
@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_pips_certificate_beats_the_other_variables(plan, venv, secure, monkeypatch, installer, given):
    Path("folder").mkdir()
    subject = run("openssl", "x509", "-hash", "-noout", "-in", "ca.pem").stdout.strip()
    shutil.copy("ca.pem", f"folder/{subject}.0")
    if installer == "pip":  # the one that comes with Python may be old
        run(venv.python, "-m", "ensurepip")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.setenv(name, requests.utils.DEFAULT_CA_BUNDLE_PATH)
    monkeypatch.setenv("PIP_CERT", os.path.abspath(given))
    monkeypatch.setenv("PIP_INDEX_URL", f"{secure.url}/simple")
    assert changes(plan("bare-server", "plain", installer=installer))["plain"] == "1.0"
