"""Wheels that go from a fast connection straight into their files, and what a cut costs then."""

import hashlib
import io
import math
import random
import struct
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import wheels
from support.venvs import Venv, not_on_windows

from gpu_setup.cache import cache, upkeep
from gpu_setup.cache.store import Store
from gpu_setup.model.errors import NetworkError
from gpu_setup.model.progress import Reporter
from gpu_setup.net import allowance, connections, stream
from gpu_setup.net.allowance import Allowance
from gpu_setup.net.client import Access, Client
from gpu_setup.net.links import Link
from gpu_setup.staging.extract import Extraction
from gpu_setup.system import files
from gpu_setup.system.tasks import Task

NEW = "2.16.0+cpu"
MB = 1 << 20
IN_FLIGHT = allowance._IN_FLIGHT


@pytest.fixture(autouse=True)
def fast_link(monkeypatch):
    """Any link counts as fast, and a few megabytes as enough for an allowance."""
    monkeypatch.setattr(connections, "_ENOUGH", 0)
    monkeypatch.setattr(stream, "_GRACE", math.inf)
    monkeypatch.setattr(allowance, "_IN_FLIGHT", 0)


@pytest.fixture
def streams(monkeypatch):
    """Each that was made, with the bytes that it has stored in `stored`."""
    made, init, write = [], stream.Stream.__init__, stream.write_all

    def begin(self, *arguments, **options):
        init(self, *arguments, **options)
        self.stored = 0
        made.append(self)

    def store(file_write, view):
        made[-1].stored += len(view)
        write(file_write, view)

    monkeypatch.setattr(stream.Stream, "__init__", begin)
    monkeypatch.setattr(stream, "write_all", store)
    return made


@pytest.fixture
def body(index):
    name, body = wheels.torch(NEW, ballast=32 * MB)
    index.add("whl/cpu", (name, body))
    return body


def kinds_in_cache():
    return [entry.kind for entry in upkeep.entries(cache.default_folder()) if entry.size > MB]


def test_a_streamed_wheel_is_fetched_once_and_its_end_is_never_stored(install, index, venv, body, streams, tmp_path):
    assert install("bare-server").verification.ok
    [only] = streams
    assert only.position == len(body) - MB and 0.07 < (only.position - only.stored) / len(body) <= 0.09
    assert kinds_in_cache() == ["unpacked"] and not list(cache.default_folder().rglob("download.*"))
    second = Venv(tmp_path / "second")
    install("bare-server", python=second)
    assert index.sent < 1.01 * len(body)
    library = zipfile.ZipFile(io.BytesIO(body)).read("torch/lib/libtorch.so")
    assert all((each.site / "torch/lib/libtorch.so").read_bytes() == library for each in (venv, second))


def test_a_link_that_is_not_known_to_be_fast_gets_no_stream(install, body, streams, monkeypatch):
    monkeypatch.setattr(connections, "_ENOUGH", math.inf)
    install("bare-server", no_verify=True)
    assert not streams


def test_without_a_cache_nothing_is_stored(install, venv, body, streams):
    install("bare-server", no_cache=True)
    assert [(each.position, each.stored) for each in streams] == [(len(body) - MB, 0)] and venv.torch() == NEW


@pytest.mark.parametrize(
    "why", ["copies", "no links", "another hash", pytest.param("shared", marks=not_on_windows("it has no such mode"))]
)
def test_a_wheel_that_is_needed_whole_is_stored_whole(install, body, streams, monkeypatch, why):
    Path("hashed.txt").write_text(f"torch=={NEW} --hash=sha512:{hashlib.sha512(body).hexdigest()}\n")
    if why == "copies":
        monkeypatch.setenv("UV_LINK_MODE", "copy")
    elif why == "no links":
        monkeypatch.setattr(files, "link", lambda *_: False)
    elif why == "shared":
        files.folder(cache.default_folder() / cache.STORE).chmod(0o1777)
    install("bare-server", requirements=("hashed.txt",) if why == "another hash" else (), packages=("torch",))
    assert [each.stored for each in streams] == [len(body) - MB]
    if why != "another hash":
        assert next(cache.default_folder().rglob("torch-*.whl")).read_bytes() == body


@pytest.mark.parametrize("share", [0.5, 0.93])
def test_a_cut_within_a_run_costs_next_to_nothing(install, index, venv, body, streams, share):
    index.cuts = [(int(len(body) * share), 0)]
    install("bare-server")
    assert 0 < streams[0].position < len(body) * share
    assert venv.torch() == NEW and index.sent < 1.02 * len(body) and kinds_in_cache() == ["unpacked"]


def fail_at(index, offset):
    """The wheel breaks off there, and is gone from then on."""
    index.cuts = [(offset, 0)]
    index.intercept = lambda handler: handler.path.endswith(".whl") and not index.cuts and handler.reply(404)


@pytest.mark.parametrize("shares", [[0.5], [0.965], [0.3, 0.965], [0.965, 0.96]])
def test_cuts_that_end_runs_cost_a_tenth_at_most(install, call, index, venv, body, streams, shares):
    for share in shares:
        fail_at(index, int(len(body) * share))
        with pytest.raises(NetworkError):
            install("bare-server")
        assert not index.cuts
    index.intercept = lambda _: False
    install("bare-server")
    assert len(streams) == 1 and venv.torch() == NEW and index.sent <= 1.1 * len(body)
    assert "Carrying on from where" in call.said()


def test_a_run_that_resumes_another_stores_every_wheel(install, index, streams, monkeypatch):
    monkeypatch.setattr(allowance, "_SHARE", 1)
    monkeypatch.setattr(connections, "cores", lambda: 2)
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ["89", "80"], ["nvidia-large"], ballast=13 * MB))
    index.add("simple", wheels.wheel("nvidia-large", "1", {"nvidia/large.bin": bytes(13 * MB)}))
    fail_at(index, 6 * MB)
    with pytest.raises(NetworkError):
        install("rtx-4080", no_verify=True)
    index.intercept = lambda _: False
    for part in cache.default_folder().rglob("download.part"):  # that of the second wheel, if it had begun
        if part.stat().st_size == len(index.shelves["simple"]["nvidia_large-1-py3-none-any.whl"]):
            part.unlink()
    install("rtx-4080", no_verify=True)
    assert streams[0].stored == 0 and streams[-1].stored == streams[-1].size


def test_a_byte_that_was_never_stored_is_still_under_the_hash(refused, index, streams, monkeypatch):
    """It lies in a member's time, which no CRC covers."""
    monkeypatch.setattr(allowance, "_SHARE", 1)
    name, body = wheels.torch(NEW, ballast=8 * MB)
    index.add("whl/cpu", (name, body))
    altered = body[:10] + b"\x01" + body[11:]
    index.intercept = lambda handler: handler.path.endswith(".whl") and (handler.send_file(name, altered) or True)
    assert "SHA-256" in refused("download-corrupt", "bare-server").message
    assert [(each.position, each.stored) for each in streams] == [(len(body) - MB, 0)] and not kinds_in_cache()


class Fetching:
    """One wheel through the store and into a folder, with all of it allowed to go unstored."""

    def __init__(self, index, folder, body, allowed=math.inf, *, is_hashed=True):
        self.name, self.body, self.site = "torch-1-py3-none-any.whl", body, folder / "site"
        index.add("simple", (self.name, body))
        digest = hashlib.sha256(body).hexdigest() if is_hashed else None
        self.link = Link(self.name, (f"{index.url}/simple/{self.name}",), digest)
        self.store = Store(Client(Access()), cache.Cache(folder / "store", folder / "spare"), Reporter(None))
        self.allowance = Allowance(allowed)

    def run(self):
        def extract(arrival):
            return Extraction(arrival, self.site, lambda *_: None, lambda: None).run()

        with self.store.reading(self.link, extract, 0, self.allowance):
            pass
        with zipfile.ZipFile(io.BytesIO(self.body)) as archive:
            assert all((self.site / name).read_bytes() == archive.read(name) for name in archive.namelist())


def archive_of(sizes, method=zipfile.ZIP_DEFLATED, comment=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1) as archive:
        for number, size in enumerate(sizes):
            archive.writestr(f"torch/{number}.py", random.Random(number).randbytes(size))
            archive.filelist[-1].comment = comment
    return buffer.getvalue()


MIXED = archive_of([0, 100, 3 * MB, 5, 400_000, 400_000, 400_000, 2 * MB, 700_000, 9])


@settings(max_examples=20)
@given(st.lists(st.integers(0, len(MIXED) - MB), max_size=2), st.integers(0, len(MIXED)), st.booleans())
def test_the_files_are_the_same_wherever_it_is_cut_or_stops_storing(index, tmp_path_factory, cuts, allowed, is_hashed):
    index.cuts = [(offset, 0) for offset in sorted(cuts)]
    fetching = Fetching(index, tmp_path_factory.mktemp("stream"), MIXED, allowed, is_hashed=is_hashed)
    fetching.run()
    assert fetching.allowance.take(allowed) and not fetching.allowance.take(1)


@pytest.mark.parametrize(
    "odd",
    [{"method": zipfile.ZIP_BZIP2, "sizes": [1000, 1000, 7 * MB]}, {"comment": bytes(60_000), "sizes": [300_000] * 24}],
    ids=["another method", "long directory"],
)
def test_a_wheel_that_cannot_be_read_in_order_is_not_streamed(index, tmp_path, streams, odd):
    Fetching(index, tmp_path, archive_of(**odd)).run()
    assert [each.position for each in streams] == [0]


@pytest.mark.parametrize("ranges_served", [0, 1, 2])
def test_a_server_that_stops_taking_range(index, tmp_path, streams, ranges_served):
    fetching, served = Fetching(index, tmp_path, MIXED), []

    def count(handler):
        if handler.command == "GET":
            index.ranges = len(served) < ranges_served
            served.append(handler.path)

    index.intercept, index.cuts = count, [(4 * MB, 0)] * (ranges_served == 2)
    fetching.run()
    assert not index.ranges and (streams[0].position > 0) == (ranges_served == 2)


def test_a_member_that_reaches_into_the_next_is_refused(index, tmp_path):
    """Its own header's length is not in the directory, so only reading it tells."""
    body = bytearray(archive_of([2 * MB, 6 * MB], zipfile.ZIP_STORED))
    entry = body.index(b"PK\1\2", 8 * MB)
    body[entry + 16 : entry + 20] = struct.pack("<I", zipfile.crc32(body[48 : 48 + 2 * MB]))
    body[28:30] = struct.pack("<H", 8)
    with pytest.raises(NetworkError, match="not a whole zip archive"):
        Fetching(index, tmp_path, bytes(body)).run()


def test_a_slow_stream_gives_way_to_several_connections_and_is_the_last(index, tmp_path, streams, monkeypatch):
    monkeypatch.setattr(stream, "_GRACE", 0.01)
    fetching, index.rate = Fetching(index, tmp_path, archive_of([12 * MB])), 10e6
    assert fetching.store.connections.favour_streams
    fetching.run()
    assert streams[0].position <= MB and not fetching.store.connections.favour_streams
    assert sum(command == "GET" for command, _, _ in index.log) > 6


def test_a_silent_stream_does_not_hold_up_a_cancellation(index, tmp_path, streams):
    fetching, index.quota = Fetching(index, tmp_path, MIXED), 3 * MB
    fetching.store.client.access = Access(timeout=600)
    running = Task(fetching.run)
    while index.sent <= index.quota:
        assert not running.wait(0.01)
    fetching.store.client.cancel.set()
    assert running.wait(20) and running.error.code == "cancelled"
    index.quota = math.inf
    assert streams[0].ended.wait(20) and not (fetching.site / "torch/3.py").exists()


def test_an_allowance_is_never_overdrawn_and_a_small_download_has_none(monkeypatch):
    monkeypatch.setattr(allowance, "_IN_FLIGHT", IN_FLIGHT)
    shared = Allowance.of_download(3000 * MB)
    assert [shared.take(size * MB) for size in (300, 150, 100)] == [False, True, False]
    shared.give_back(150 * MB)
    assert shared.take(100 * MB) and not Allowance.of_download(200 * MB).take(1)
