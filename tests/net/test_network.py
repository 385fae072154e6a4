"""Downloads and listings against servers that misbehave, judged by the environment afterwards."""

import errno
import os
import socket
import ssl
import threading
import time
from functools import partial
from pathlib import Path

import pytest
import requests
from support import wheels
from support.index import closed_port, stock
from support.venvs import Venv, cli, cli_json, pip_is_slow
from urllib3.exceptions import MaxRetryError

from gpu_setup.api.export import export
from gpu_setup.index import listing
from gpu_setup.index.page import Page, links_on
from gpu_setup.model.errors import NetworkError
from gpu_setup.net import adapter, client, failures
from gpu_setup.net.client import Access, Client
from gpu_setup.system.tasks import parallel

NEW = "2.16.0+cpu"


@pytest.fixture
def size(index):
    name, body = wheels.torch(NEW, ballast=16 << 20)
    index.add("whl/cpu", (name, body))
    return len(body)


def is_wheel(handler):
    return handler.path.endswith(".whl") and "/torch-" in handler.path and handler.command == "GET"


@pytest.mark.parametrize("rate", [0, 20e6])
@pytest.mark.parametrize("stall", [0, 3])
def test_resumes_after_cuts_and_stalls(install, call, index, venv, size, monkeypatch, rate, stall):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    index.rate, index.cuts = rate, [(int(size * 0.6), stall), (int(size * 0.99), 0)]
    install("bare-server")
    assert venv.torch() == NEW and len(index.cuts) < 2 and index.sent <= 1.1 * size
    assert "earlier download" not in call.said()


def test_a_vendor_that_never_answers_is_given_up_on(install, other, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_PATIENCE", 2)
    other.intercept = lambda handler: time.sleep(600)
    assert install("rtx-4080", mirror=other.url).build.torch == "2.14.1+cu130"


def test_a_slow_link_gets_several_connections(install, index, size):
    ports = set()
    index.rate, index.intercept = 5e6, lambda handler: is_wheel(handler) and ports.add(handler.client_address[1])
    install("bare-server")
    assert 4 <= len(ports) <= 13


def test_a_server_that_allows_one_connection(install, index, venv, size):
    busy = []

    def one_at_a_time(handler):
        if not is_wheel(handler):
            return False
        if busy:
            return handler.reply(403)
        busy.append(1)
        name = next(name for name in index.shelves["whl/cpu"] if NEW in name and name.startswith("torch-"))
        handler.send_file(name, index.shelves["whl/cpu"][name])
        return busy.pop()

    index.rate, index.intercept = 30e6, one_at_a_time
    install("bare-server")
    assert venv.torch() == NEW


@pytest.mark.parametrize("metadata", [True, False])
def test_a_server_without_range_or_hashes(install, call, index, venv, size, metadata):
    index.ranges = index.hashes = False
    index.metadata, index.cuts = metadata, [(1 << 18, 0)]
    install("bare-server")
    assert venv.torch() == NEW and index.sent <= 1.1 * size and "No hash is listed" in call.said()


def test_retries_429_and_5xx_and_waits_as_told(install, index, venv):
    answers, times = [(503, {}), (429, {"Retry_After": 1}), (500, {})], []

    def flaky(handler):
        if is_wheel(handler):
            times.append(time.monotonic())
            return answers and handler.reply(answers[0][0], **answers.pop(0)[1])

    index.intercept = flaky
    install("bare-server")
    assert venv.torch() == NEW and times[2] - times[1] >= 1


@pytest.mark.parametrize("hashes", [True, False])
def test_a_corrupt_file_changes_nothing_and_is_not_kept(install, refused, index, venv, hashes):
    install("bare-server", "torch==2.8.0")
    name, body = wheels.torch(NEW, ballast=1000)
    index.add("whl/cpu", (name, body))
    index.hashes, middle = hashes, len(body) // 4
    index.intercept = lambda handler: (
        is_wheel(handler) and handler.reply(200, body[:middle] + b"????" + body[middle + 4 :])
    )
    refused("download-corrupt", "bare-server", upgrade=True)
    index.intercept = lambda handler: False
    assert install("bare-server", upgrade=True).build.torch == venv.torch() == NEW


def test_a_second_venv_downloads_nothing_until_the_cache_is_cleared(install, index, tmp_path):
    install("rtx-4080")
    index.sent = 0
    install("rtx-4080", python=Venv(tmp_path / "second"))
    assert index.sent == 0
    (tmp_path / "cache/mine.txt").touch()
    assert cli("cache", "dir").stdout.strip() == str(tmp_path / "cache")
    assert cli_json("cache", "clear")["freed_bytes"] > 0 and os.listdir(tmp_path / "cache") == ["mine.txt"]
    assert Venv(tmp_path / "second").torch() == "2.16.0+cu132"
    install("rtx-4080", python=Venv(tmp_path / "third"))
    assert index.sent > 0


def test_a_wheel_that_rotted_in_the_cache_is_fetched_again(install, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "copy")
    install("bare-server")
    next(tmp_path.glob("cache/*/wheels/*/torch-*.whl")).write_bytes(b"rot")
    second = Venv(tmp_path / "second")
    install("bare-server", python=second)
    assert second.torch() == NEW


@pytest.mark.parametrize("way", ["redirect", "link"])
def test_credentials_stay_with_their_host_and_out_of_sight(index, other, venv, way):
    stock(other)
    index.login = "ann:s3cr@t"
    if way == "link":
        index.link_base = other.url
    else:
        index.intercept = lambda h: h.path.endswith(".whl") and h.reply(302, Location=other.url + h.path)
    secret = index.url.replace("://", "://ann:s3cr%40t@")
    variables = os.environ | {"PIP_INDEX_URL": f"{secret}/simple", "GPU_SETUP_MIRROR": f"{secret}/whl"}
    done = cli("install", "--cpu", "--no-verify", "-vv", "--json", "--python", venv, env=variables)
    assert venv.torch() == NEW and other.log and not any("Authorization" in headers for *_, headers in other.log)
    written = "".join(path.read_text() for path in (venv.path / ".gpu-setup").iterdir())
    failed = cli("install", "--cpu", "nothing", "--python", venv, env=variables, code=1)
    exported = cli("export", "requirements", "--cpu", env=variables)
    assert "s3cr" not in "".join((written, *(d.stdout + d.stderr for d in (done, failed, exported))))


@pytest.mark.parametrize("shape", ["flat", "vendor-links", "sub-path", "folder"])
def test_kinds_of_mirror(install, index, venv, tmp_path, shape):
    mirror = f"{index.url}/{'sub/path' if shape == 'sub-path' else 'whl'}"
    index.flat = shape == "flat"
    if shape == "sub-path":
        index.intercept = lambda handler: handler.path.startswith("/whl") and handler.reply(404)
    if shape == "vendor-links":
        page = index.page("whl/cpu", "torch").replace('"/whl', '"https://download-r2.pytorch.org/whl')
        assert {url for link in links_on(Page(mirror, page), mirror, mirror) for url in link.urls} == {
            f"{mirror}/cpu/torch-{version}%2Bcpu-py3-none-any.whl" for version in ("2.2.2", "2.8.0", "2.14.1", "2.16.0")
        }
    if shape == "folder":
        mirror = str(tmp_path / "mirror")
        Path(mirror, "cpu").mkdir(parents=True)
        for name, body in index.shelves["whl/cpu"].items():
            Path(mirror, "cpu", name).write_bytes(body)
    install("bare-server", "torchvision", mirror=mirror)
    assert venv.packages()["torchvision"] == "0.29.2+cpu"


def test_links_of_pytorchs_second_host_fall_back_to_the_first():
    page = Page(
        "https://download.pytorch.org/whl/cpu/torch/",
        '<a href="https://download-r2.pytorch.org/whl/cpu/torch-2.9.0+cpu-py3-none-any.whl">',
    )
    hosts = ("download-r2.pytorch.org", "download.pytorch.org")
    assert links_on(page, page.url)[0].urls == tuple(
        f"https://{host}/whl/cpu/torch-2.9.0%2Bcpu-py3-none-any.whl" for host in hosts
    )


def test_a_page_cannot_name_files_outside_the_cache_or_on_this_disk():
    page = (
        '<a href="..%2F..%2Ftorch-2.9.0-py3-none-any.whl"></a><a href="file:///etc/torch-2.9.0-py3-none-any.whl"></a>'
    )
    assert links_on(Page("http://127.0.0.1/torch/", page), "") == []


@pytest.mark.parametrize(
    ("code", "status", "body"),
    [
        ("login-required", 200, b"<form><input type=password></form>"),
        ("login-required", 401, b""),
        ("page-too-large", 200, b"x" * 200_000),
    ],
    ids=["form", "401", "huge"],
)
def test_a_mirror_that_is_no_index(refused, index, monkeypatch, code, status, body):
    monkeypatch.setattr(listing, "MAX_PAGE", 100_000)
    index.intercept = lambda handler: handler.path.startswith("/whl") and handler.reply(status, body)
    refused(code, "bare-server", mirror=f"{index.url}/whl")


@pip_is_slow
def test_pips_proxy_serves_both_us_and_the_engine(install, index, venv, monkeypatch, installer):
    nowhere = closed_port()
    monkeypatch.setenv("PIP_PROXY", index.url)
    monkeypatch.setenv("PIP_INDEX_URL", f"{nowhere}/simple")
    install("bare-server", mirror=f"{nowhere}/whl", installer=installer)
    assert venv.packages() == {"torch": NEW, "basics": "2.0"}


def test_an_index_that_speaks_only_json(install, index, venv):
    index.json_only, index.yanked = True, {f"torch-{NEW}-py3-none-any.whl"}
    install("bare-server", "torchvision")
    assert venv.torch() == "2.14.1+cpu"


@pytest.mark.parametrize(("blocked", "code"), [("/whl", "no-source"), ("/simple", "login-required")])
def test_a_403_on_every_page_is_told(refused, index, blocked, code):
    index.intercept = lambda handler: handler.path.startswith(blocked) and handler.reply(403)
    error = refused(code, "bare-server", "plain")
    assert f"{index.url}{blocked} answers HTTP 403 to every page" in error.message + error.evidence


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"])
@pytest.mark.parametrize("is_proxied", [False, True])
def test_a_page_that_drips_is_given_up_on(other, monkeypatch, start, is_proxied):
    monkeypatch.setattr(client, "TIME_LIMIT", 0.2)
    dripped = []

    def drip(handler):
        handler.wfile.write(start)
        while len(dripped) < 200:
            dripped.append(handler.wfile.write(b"x"))
            time.sleep(0.05)

    other.intercept = drip
    with pytest.raises(NetworkError):
        listing.Listings(Client(Access(proxy=other.url if is_proxied else None))).page(f"{other.url}/simple/torch/")
    assert len(dripped) < 100


def test_a_token_in_a_query_reaches_no_file_and_no_export(install, call, index, venv):
    page = index.page
    index.page = lambda *arguments: page(*arguments).replace(".whl#", ".whl?any-name=s3cr#")
    index.metadata = False
    direct = f"plain @ {index.url}/simple/plain-1.0-py3-none-any.whl?any-name=s3cr"
    plan = install("bare-server", direct, cpu=True, no_verify=True).plan
    written = [path.read_text() for path in (venv.path / ".gpu-setup").iterdir()]
    for form in ("requirements", "dockerfile"):
        written.append(call(partial(export, form), "bare-server", direct, cpu=True).text)
    assert "plain-1.0" in written[-1] and "s3cr" not in "".join((*written, plan.pip_command))
    assert "are left out" in call.said()


def test_a_login_given_for_https_is_never_sent_over_http(other):
    client = Client(Access())
    client.learn([other.url.replace("http://", "https://ann:secret@")])
    client.open(f"{other.url}/simple/").close()
    client.learn([other.url.replace("http://", "http://ann:secret@")])
    client.open(f"{other.url}/simple/").close()
    assert ["Authorization" in headers for *_, headers in other.log] == [False, True]


def test_a_dropped_connection_is_tried_again_and_a_refused_one_is_not(other, caplog):
    drops = [True, True]

    def drop(handler):
        handler.close_connection = bool(drops)
        return drops and drops.pop()

    other.intercept = drop
    assert Client(Access()).open(f"{other.url}/simple/").status_code == 404 and len(other.log) == 3
    with caplog.at_level("DEBUG", "gpu_setup"), pytest.raises(NetworkError, match="no connection could be made"):
        Client(Access()).open(closed_port())
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (socket.gaierror(-2, "?"), "its name does not resolve"),
        (TimeoutError("?"), "it did not answer in time"),
        (OSError(errno.ENETUNREACH, "?"), "no connection could be made"),
        (ssl.SSLCertVerificationError("?"), "its certificate is not trusted"),
        (ValueError("timed out: certificate verify failed"), "the connection failed"),
    ],
)
def test_a_failure_is_named_by_its_type_whatever_its_words(cause, words):
    wrapped = requests.ConnectionError(MaxRetryError(None, "/", cause))
    assert words in failures.unreachable("http://127.0.0.1/", wrapped).message


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_pips_configuration_file_is_followed(install, venv, other, pip_files, tmp_path, monkeypatch, installer):
    other.add("private", wheels.wheel("secret", "1"), wheels.wheel("basics", "3"), wheels.wheel("basics", "4"))
    (tmp_path / "limits.txt").write_text("torch<2.9\nbasics<4\n")
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    lines = ["[install]", f"extra_index_url = {other.url}/private", f"constraint = {tmp_path / 'limits.txt'}"]
    pip_files.write_text("\n".join(lines))
    install("bare-server", "secret", installer=installer)
    assert venv.packages() == {"torch": "2.8.0+cpu", "basics": "3", "secret": "1"}


@pip_is_slow
def test_uvs_configuration_is_followed(install, venv, other, monkeypatch, installer):
    other.add("private", wheels.wheel("basics", "3"))
    monkeypatch.delenv("UV_NO_CONFIG")
    Path("uv.toml").write_text(f'[[index]]\nurl = "{other.url}/private"\ndefault = true\n')
    install("bare-server", installer=installer)
    assert venv.packages()["basics"] == "3"


def test_a_setting_that_uv_lacks_switches_to_pip(install, call, venv, monkeypatch):
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "subprocess")
    install("bare-server")
    assert "Using pip" in call.said() and next(venv.site.glob("basics-*/INSTALLER")).read_text() == "pip\n"


def test_a_host_is_looked_up_once_and_each_of_its_addresses_tried(index, monkeypatch):
    lookups, look_up = [], socket.getaddrinfo

    def resolver(host, port, *rest):
        if host != "index.test":
            return look_up(host, port, *rest)
        lookups.append(host)
        return [*look_up("127.0.0.2", port, *rest), *look_up("127.0.0.1", port, *rest)]

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    monkeypatch.setattr(adapter, "_lookups", {})
    client, url = Client(Access()), f"http://index.test:{index.server_port}/simple/plain/"
    assert [response.status_code for response in parallel(client.open, [url] * 8)] == [200] * 8
    assert len(lookups) == 1 and index.log[0][2]["Host"].startswith("index.test")


def test_the_proxy_is_chosen_for_each_host(index, monkeypatch):
    monkeypatch.setenv("http_proxy", index.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    paths, client = [], Client(Access())
    index.intercept = lambda handler: paths.append(handler.path)
    for url in (f"{base}/simple/{name}/" for name in ("plain", "basics") for base in (index.url, "http://far.test")):
        client.read(client.open(url), 1 << 20)
    assert [path.startswith("http://far.test") for path in paths] == [False, True, False, True]


def test_a_name_that_never_resolves_is_given_up_on(monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(adapter, "REACH_LIMIT", 0.2)
    monkeypatch.setattr(adapter, "_lookups", {})
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: over.wait(60))
    with pytest.raises(NetworkError, match="did not answer in time"):
        Client(Access()).open("http://index.test/")
    over.set()


def test_a_name_that_does_not_resolve_is_named(monkeypatch):
    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(NetworkError, match="its name does not resolve"):
        Client(Access()).open("http://nowhere.test/")
