"""Work that an install overlaps or spares, told by what happens and not by the clock."""

import contextlib
import json
import math
import os
import platform
import queue
import random
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
import requests
from support import catalog, wheels
from support.index import held_back
from support.venvs import changes, linux_only, not_on_windows, run

from gpu_setup.binaries import metadata
from gpu_setup.cache import cache
from gpu_setup.engines import prefix
from gpu_setup.engines.uv import Uv
from gpu_setup.net import adapter, connections, transfer
from gpu_setup.net.client import Access, Client
from gpu_setup.net.ledger import Ledger
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.planning import target
from gpu_setup.staging import extract
from gpu_setup.system import files, tasks
from gpu_setup.system.tasks import Task, give_way, parallel, parallel_once_slow


@pytest.mark.parametrize(
    ("of_torch", "of_user", "expected"),
    [
        (["tool<2"], ["torch"], {"tool": "1", "user": "2"}),
        (["tool<2"], ["torch", "tool>=2"], {"tool": "1", "user": "1"}),
        (["tool[more]"], ["torch"], {"tool": "2", "user": "2", "plain": "1.0"}),
        (["tool"], ["torch<2.15"], {"user": "2", "torch": "2.14.1+cpu"}),
    ],
)
def test_what_torch_requires_counts_for_the_users_packages(plan, index, of_torch, of_user, expected):
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", requires=of_torch))
    index.add("simple", wheels.wheel("user", "1", requires=["torch"]), wheels.wheel("user", "2", requires=of_user))
    index.add("simple", wheels.wheel("tool", "1"))
    index.add("simple", wheels.wheel("tool", "2", requires=['plain; extra == "more"'], extras=["more"]))
    assert changes(plan("bare-server", "user")) == {"torch": "2.16.0+cpu", "basics": "2.0", **expected}


@pytest.mark.parametrize("is_dry", [False, True])
def test_the_index_is_read_while_the_machine_is_probed(install, plan, index, monkeypatch, is_dry):
    asked, probe, waited = threading.Event(), target.probe, []
    index.intercept = lambda handler: handler.path == "/whl/cu132/torch/" and asked.set()
    monkeypatch.setattr(target, "probe", lambda host: waited.append(asked.wait(20)) or probe(host))
    (plan if is_dry else install)("rtx-4080", no_verify=True)
    assert waited == [True]


def test_a_wheels_metadata_is_parsed_once(plan, monkeypatch):
    parsed, parse = [], metadata.parse
    plan("bare-server", "app")
    monkeypatch.setattr(metadata, "parse", lambda text: parsed.append(text) or parse(text))
    plan("bare-server", "app")
    assert [parse(text).name for text in parsed] == ["torch"]


def test_remembered_requirements_are_those_of_the_platform_and_extras_asked_for():
    found = metadata.parse('Name: a\nRequires-Dist: b; os_name == "nt"\nRequires-Dist: c; extra == "more"\n')
    asked = [("nt", ()), ("posix", ()), ("posix", ["more"]), ("nt", ())]
    answers = [[needed.name for needed in found.requirements({"os_name": name}, extras)] for name, extras in asked]
    assert answers == [["b"], [], ["c"], ["b"]]


def test_quick_work_stays_on_one_thread(monkeypatch):
    monkeypatch.setattr(tasks, "_QUICK", 60)
    threads = parallel_once_slow(lambda _: time.sleep(0.001) or threading.current_thread(), range(20), 4)
    assert len(threads) == 20 and len(set(threads)) == 1


def test_work_that_turns_slow_gets_every_thread_and_keeps_its_order():
    together = threading.Barrier(4, timeout=20)

    def work(number):
        if number >= 10:
            together.wait()
        return number

    assert parallel_once_slow(work, range(18), 4) == list(range(18))
    with pytest.raises(ZeroDivisionError):
        parallel_once_slow(lambda number: 1 / number, [2, 1, 0, 3], 4)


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


def is_unpacked(project):
    return any(project in label.read_text() for label in cache.default_folder().glob("*/unpacked/*/wheel.json"))


def test_a_small_wheel_does_not_wait_for_a_large_ones_turn(install, index, monkeypatch):
    monkeypatch.setattr(connections, "cores", lambda: 2)
    names = [f"nvidia-large{number}" for number in range(3)]
    needs = [*names, "nvidia-cudnn-cu13==9.1"]
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ["89", "80"], needs, ballast=13 << 20))
    index.add("simple", *(wheels.wheel(name, "1", {f"nvidia/{name}.bin": bytes(13 << 20)}) for name in names))

    def is_in_middle(handler):
        start, end = map(int, handler.headers.get("Range", "bytes=0-0").removeprefix("bytes=").split("-"))
        return start <= 8 << 20 <= end

    outcomes = held_back(index, is_in_middle, lambda: is_unpacked("cudnn"))
    install("rtx-4080", no_verify=True)
    assert outcomes == [True] * 4


def test_on_two_cores_no_other_large_wheel_begins_before_torch_is_unpacked(install, index, monkeypatch):
    monkeypatch.setattr(connections, "cores", lambda: 2)
    monkeypatch.setattr(connections, "_WINDOWS_TO_TELL", math.inf)
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ["89", "80"], ["nvidia-large"], ballast=13 << 20))
    index.add("simple", wheels.wheel("nvidia-large", "1", {"nvidia/large.bin": bytes(13 << 20)}))
    outcomes = set()

    def note(handler):
        if "nvidia_large" in handler.path and "Range" in handler.headers:
            outcomes.add(is_unpacked("torch"))

    index.intercept = note
    install("rtx-4080", no_verify=True)
    assert outcomes == {True}


def test_a_large_member_does_not_wait_for_small_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "cores", lambda: 2)
    noise = random.Random(0).randbytes
    contents = {f"torch/{number}.py": noise(400_000) for number in range(8)} | {"torch/large.so": noise(2 << 20)}
    (tmp_path / "wheel.zip").write_bytes(wheels.wheel("torch", "1", contents)[1])
    arrival, written = PartialFile(tmp_path / "wheel.zip", threading.Event()), queue.Queue()
    extraction = extract.Extraction(arrival, tmp_path / "site", lambda _, path, __: written.put(path), lambda: None)
    with files.MANY_SMALL:
        running = Task(extraction.run)
        assert written.get(timeout=20).endswith("large.so")
    assert contents.keys() <= {member.name for member in running.result()}


def test_sizes_are_asked_for_while_the_engine_resolves(plan, index, monkeypatch):
    asked, resolve, waited = threading.Event(), Uv.resolve, []
    index.intercept = lambda handler: handler.command == "HEAD" and "/torch-" in handler.path and asked.set()
    monkeypatch.setattr(Uv, "resolve", lambda *arguments: waited.append(asked.wait(20)) or resolve(*arguments))
    plan("bare-server", "torch")
    assert waited == [True]
    assert sum(command == "HEAD" and "/torch-" in path for command, path, _ in index.log) == 1


def test_the_checks_python_starts_before_torch_has_arrived(install, index, venv, tmp_path):
    started = tmp_path / "started"
    is_check = "'compute.py' in str(sys.orig_argv)"
    note = f"print(os.getpid(), file=open({str(started)!a}, 'a'), flush=True)"
    (venv.site / "note.pth").write_text(f"import os, sys; {is_check} and {note}\n")
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", ballast=2 << 20))
    outcomes = held_back(index, lambda handler: "/torch-" in handler.path, started.exists)
    assert install("bare-server").verification.ok
    assert set(outcomes) == {True} and len(set(started.read_text().split())) == 1


def test_a_check_of_the_cpu_that_started_early_still_sees_no_gpu(install, index):
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", behaviour="assert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'"))
    assert install("bare-server").verification.ok


def test_a_waiting_check_ends_with_an_install_that_fails(refused, index, monkeypatch):
    children, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: children.append(start(*a, **k)) or children[-1])
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", more={"../out.py": ""}))
    refused("download-corrupt", "bare-server")
    assert [child.poll() is None for child in children if child.args[-1].endswith("compute.py")] == [False]


def connections_by_piece(tmp_path, monkeypatch, seconds_for):
    """Whether each piece of a gigabyte was one of many. `seconds_for` is given its number and its size."""
    clock, in_parallel = threading.local(), []

    class Simulated(transfer.Transfer):
        def _finish(self, span):
            in_parallel.append(self._in_parallel)
            clock.now += seconds_for(len(in_parallel), span[1] - span[0])
            self.ledger.advance(span, span[1] - span[0])

    fake = SimpleNamespace(perf_counter=lambda: vars(clock).setdefault("now", 0), process_time=lambda: 0)
    monkeypatch.setattr(transfer, "time", fake)
    with contextlib.closing(Ledger(tmp_path / "part", 1 << 30, threading.Event())) as spans:
        Simulated(None, "", tmp_path / "part", spans, contextlib.nullcontext, None).run()
    assert spans.missing == 0
    return in_parallel


def test_a_brief_first_piece_brings_no_more_connections(tmp_path, monkeypatch):
    assert not any(connections_by_piece(tmp_path, monkeypatch, lambda _, size: 0.04 + size / 500e6))


def test_after_a_slow_start_a_fast_link_is_back_to_one_connection(tmp_path, monkeypatch):
    pieces = connections_by_piece(tmp_path, monkeypatch, lambda number, size: size / (500e6 if number > 1 else 1e6))
    assert pieces[1] and not any(pieces[-10:])


def test_a_link_that_allows_bursts_keeps_its_connections(tmp_path, monkeypatch):
    pieces = connections_by_piece(tmp_path, monkeypatch, lambda _, size: 0.001 + max(size - (4 << 20), 0) / 10e6)
    assert all(pieces[3:])


@pytest.mark.parametrize(("rate", "windows", "at_once"), [(1e6, 8, 3), (1e6, 7, 2), (1e12, 8, 2)])
def test_there_is_a_wheel_for_each_core_and_one_more_on_a_slow_link(monkeypatch, rate, windows, at_once):
    now = [0.0]
    monkeypatch.setattr(connections, "cores", lambda: 2)
    with monkeypatch.context() as clock:
        clock.setattr(time, "monotonic", lambda: now[0])
        shared = connections.Connections()
        for _ in range(windows):
            now[0] += 1
            shared.count(int(rate))
    with contextlib.ExitStack() as turns:
        for _ in range(at_once):
            assert Task(lambda: turns.enter_context(shared.wheel())).wait(20)
        turn = shared.wheel()
        waiting = Task(turn.__enter__)
        assert not waiting.wait(0.2)
    assert waiting.wait(20)


@pytest.mark.parametrize(("rates", "is_fast"), [([125, 125, 80, 170, 125], False), ([20, 90, 300, 300], True)])
def test_a_backlog_does_not_pass_for_a_fast_link(monkeypatch, rates, is_fast):
    now = [0.0]
    monkeypatch.setattr(connections, "cores", lambda: 2)
    monkeypatch.setattr(connections, "time", SimpleNamespace(monotonic=lambda: now[0], process_time=lambda: 0))
    shared = connections.Connections()
    for megabytes_a_second in rates:
        now[0] += 0.3
        shared.count(int(megabytes_a_second * 1e6 * 0.3))
    assert (shared.favour_streams, shared.is_link_the_limit) == (is_fast, not is_fast)


def test_the_proxy_is_chosen_once_for_each_host(index, monkeypatch):
    asked, choose = [], requests.sessions.get_environ_proxies
    monkeypatch.setattr(
        requests.sessions, "get_environ_proxies", lambda url, **k: asked.append(url) or choose(url, **k)
    )
    monkeypatch.setenv("http_proxy", index.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    paths, client = [], Client(Access())
    index.intercept = lambda handler: paths.append(handler.path)
    for url in (f"{base}/simple/{name}/" for name in ("plain", "basics") for base in (index.url, "http://far.test")):
        client.read(client.open(url), 1 << 20)
    assert [path.startswith("http://far.test") for path in paths] == [False, True, False, True] and len(asked) == 2


@linux_only("elsewhere a priority is the whole process's")
def test_a_thread_gives_way_without_its_process():
    before = os.nice(0)
    assert Task(lambda: give_way() or os.nice(0)).result() == min(before + 5, 19)
    assert os.nice(0) == before


def test_a_merge_leaves_deleting_for_later(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    source, target = prefix.create(work), prefix.create(work)
    site = "Lib/site-packages" if os.name == "nt" else "lib/python3.11/site-packages"
    for folder, own in ((source, "a"), (target, "b")):
        (folder / site / "nvidia").mkdir(parents=True)
        (folder / site / "nvidia/__init__.py").write_text(own)
        (folder / site / "nvidia" / own).touch()
    prefix.merge(source, target)
    assert sorted(path.read_text() for path in tmp_path.glob("**/nvidia/__init__.py")) == ["a", "b"]
    prefix.clear_away([source])
    assert list(work.iterdir()) == [target]
    merged = {path.name: path.read_text() for path in (target / site / "nvidia").iterdir()}
    assert merged == {"__init__.py": "b", "a": "", "b": ""}


def test_the_journal_is_synced_when_a_file_leaves_and_only_then(install, monkeypatch):
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(descriptor) or sync(descriptor))
    install("bare-server", "torch==2.14.1", no_verify=True)
    assert not synced
    install("bare-server", "torch==2.16.0", no_verify=True)
    assert synced


@not_on_windows("it deletes no open file")
def test_a_file_is_gone_before_the_disk_has_freed_it(tmp_path, monkeypatch):
    path, may_free, freed, close = tmp_path / "wheel", threading.Event(), threading.Event(), os.close
    path.touch()
    monkeypatch.setattr(os, "close", lambda descriptor: (may_free.wait(20), close(descriptor), freed.set()))
    cache.unlink_without_waiting(path)
    assert not path.exists() and not freed.is_set()
    may_free.set()
    assert freed.wait(20)


FAULTS = """
import resource, sys
from gpu_setup.cli import allocator
if sys.argv[1] == "tuned":
    allocator.reuse_blocks()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(50):
    blocks = [b"x" * (1 << 20) for _ in range(8)]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_freed_blocks_are_used_again():
    tuned, plain = (int(run(sys.executable, "-c", FAULTS, how).stdout) for how in ("tuned", "plain"))
    assert tuned < plain / 5


@not_on_windows("every Python has ctypes there")
@pytest.mark.parametrize("words", [["install", "--cpu", "--no-verify"], ["doctor", "--no-verify"]])
def test_a_python_without_ctypes_does_without_the_tuning(install, venv, words):
    install("bare-server", "torch==2.8.0")
    without = catalog.altered("sys.modules['_ctypes'] = None")
    done = run(*without, *words, "--json", "--python", venv)
    assert "error" not in json.loads(done.stdout) and venv.torch()
