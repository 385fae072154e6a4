"""A large wheel arrives whole wherever it is cut, costs little more than its size, and leaves no thread behind."""

import contextlib
import hashlib
import io
import math
import random
import threading
import zipfile
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import wheels

from gpu_setup import NetworkError
from gpu_setup.cache.cache import Cache
from gpu_setup.cache.store import Store
from gpu_setup.model.progress import Reporter
from gpu_setup.net import transfer
from gpu_setup.net.client import ATTEMPTS, Access, Client
from gpu_setup.net.links import Link
from gpu_setup.net.remote_zip import open_zip
from gpu_setup.staging.extract import extract
from gpu_setup.system import tasks

NEW = "2.16.0+cpu"
MB = 1 << 20


def archive_of(sizes, method=zipfile.ZIP_DEFLATED, comment=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1) as archive:
        for number, size in enumerate(sizes):
            archive.writestr(f"torch/{number}.py", random.Random(number).randbytes(size))
            archive.filelist[-1].comment = comment
    return buffer.getvalue()


MIXED = archive_of([0, 100, 3 * MB, 5, 400_000, 400_000, 400_000, 2 * MB, 700_000, 9])


def assert_arrives_whole(index, folder, body, *, is_hashed=True, timeout=None):
    name, site = "torch-1-py3-none-any.whl", folder / "site"
    index.add("simple", (name, body))
    link = Link(name, (f"{index.url}/simple/{name}",), hashlib.sha256(body).hexdigest() if is_hashed else None)
    store = Store(Client(Access(timeout=timeout)), Cache(folder / "store", folder / "spare"), Reporter(None))
    with store.reading(link, lambda wheel: extract(wheel, site)), zipfile.ZipFile(io.BytesIO(body)) as archive:
        assert all((site / name).read_bytes() == archive.read(name) for name in archive.namelist())


def fail_at(index, offset):
    """The wheel breaks off there, and is gone from then on."""
    index.cuts = [(offset, 0)]
    index.intercept = lambda handler: handler.path.endswith(".whl") and not index.cuts and handler.reply(404)


@pytest.mark.parametrize("shares", [[0.5], [0.965], [0.3, 0.965]])
def test_cuts_that_end_runs_cost_a_tenth_at_most(install, call, index, venv, shares):
    name, body = wheels.torch(NEW, ballast=32 * MB)
    index.add("whl/cpu", (name, body))
    for share in shares:
        fail_at(index, int(len(body) * share))
        with pytest.raises(NetworkError):
            install("bare-server")
        assert not index.cuts
    index.intercept = lambda _: False
    install("bare-server")
    assert venv.torch() == NEW and index.sent <= 1.1 * len(body)
    assert "Carrying on from where" in call.said()


@settings(max_examples=20)
@given(st.lists(st.integers(0, len(MIXED) - 1), max_size=3), st.booleans())
def test_the_files_are_the_same_wherever_it_is_cut(index, tmp_path_factory, cuts, is_hashed):
    index.cuts = [(offset, 0) for offset in sorted(cuts)]
    assert_arrives_whole(index, tmp_path_factory.mktemp("cut"), MIXED, is_hashed=is_hashed)


@pytest.mark.parametrize(
    "odd",
    [{"method": zipfile.ZIP_BZIP2, "sizes": [1000, 1000, 7 * MB]}, {"comment": bytes(60_000), "sizes": [300_000] * 48}],
    ids=["another method", "long directory"],
)
def test_an_unusual_wheel(index, tmp_path, odd):
    assert_arrives_whole(index, tmp_path, archive_of(**odd))


@pytest.mark.parametrize("ranges_served", [0, 1, 3])
def test_a_server_that_stops_taking_range(index, tmp_path, ranges_served):
    served = []

    def count(handler):
        if handler.command == "GET":
            index.ranges = len(served) < ranges_served
            served.append(handler.path)

    index.intercept = count
    assert_arrives_whole(index, tmp_path, MIXED)
    assert not index.ranges


def test_a_byte_that_no_crc_covers_is_still_under_the_hash(refused, index):
    """It lies in a member's time."""
    name, body = wheels.torch(NEW, ballast=8 * MB)
    index.add("whl/cpu", (name, body))
    altered = body[:10] + b"\x01" + body[11:]
    index.intercept = lambda handler: handler.path.endswith(".whl") and (handler.send_file(name, altered) or True)
    assert "SHA-256" in refused("download-corrupt", "bare-server").message


def test_a_silent_server_does_not_hold_up_a_cancellation(index, tmp_path):
    index.quota = 3 * MB
    with pytest.raises(tasks.Cancelled), tasks.stopping_when(lambda: index.sent > index.quota, tasks.Cancelled()):
        assert_arrives_whole(index, tmp_path, MIXED, timeout=600)
    assert not our_threads()
    index.quota = math.inf


def our_threads():
    """Those of the test's own server aside."""
    return [thread for thread in threading.enumerate() if thread.name.endswith("(_run)")]


@pytest.mark.parametrize("fails", [False, True])
def test_no_thread_outlives_its_stage(index, install, call, fails):
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ["89", "80"], ["triton==3.8"], ballast=8 * MB))
    running = {}

    class Events(list):
        def append(self, event):
            if event.kind == "step" or event.message in ("Resolving", "Checking that it computes"):
                running[event.message] = our_threads()

    call.events = Events()
    if fails:
        fail_at(index, 4 * MB)
    with pytest.raises(NetworkError) if fails else contextlib.nullcontext():
        install("rtx-4080", "torch", "plain")
    assert len(running) > 4 and not any(running.values()) and not our_threads()


def test_a_server_that_stays_silent_is_said_to_be_and_is_not_tried_for_long(refused, call, index, monkeypatch):
    monkeypatch.setenv("PIP_TIMEOUT", "0.3")
    monkeypatch.setattr(transfer, "backoff", lambda failures: 0)
    index.add("whl/cpu", wheels.torch(NEW, ballast=16 * MB))
    index.quota = 4 * MB
    refused("unreachable", "bare-server")
    index.quota = math.inf
    assert "Trying again" in call.said()
    assert max(Counter(headers["Range"] for *_, headers in index.log if "Range" in headers).values()) <= ATTEMPTS + 1


def test_a_directory_is_read_from_a_server_that_cuts_long_answers_off(index):
    name, body = "torch-1-py3-none-any.whl", archive_of([1] * 20, comment=bytes(10_000))

    def cut_off(handler):
        start, end = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
        handler.close_connection = True
        sent, span = body[start : end + 1], f"bytes {start}-{end}/{len(body)}"
        return handler.reply(206, sent[:60_000], Content_Length=len(sent), Content_Range=span, Connection="close")

    index.intercept = cut_off
    with open_zip(Client(Access()), transfer.Remote(f"{index.url}/{name}", len(body))) as archive:
        assert len(archive.namelist()) == 20
