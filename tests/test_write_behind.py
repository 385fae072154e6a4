"""Large libraries go to the disk early, and leave the page cache only where that pays."""

import ctypes
import errno
import math
import os
from types import SimpleNamespace

import pytest
from support import wheels
from support.venvs import linux_only

from gpu_setup import libc
from gpu_setup.index import connections
from gpu_setup.transaction import unpack, write_behind
from gpu_setup.transaction.write_behind import WriteBehind

pytestmark = linux_only("other systems are left to write when they like")
KB = 1 << 10


@pytest.fixture
def disk(monkeypatch):
    """Writes `rate` bytes a second by its own clock, and lists the names of the files `written` and `freed`."""
    disk = SimpleNamespace(rate=math.inf, now=0.0, written=[], freed=[], on_write=lambda name: None)

    def name_of(descriptor):
        return os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}"))

    def write(descriptor):
        disk.on_write(name_of(descriptor))
        disk.now += os.fstat(descriptor).st_size / disk.rate
        disk.written.append(name_of(descriptor))

    monkeypatch.setattr(write_behind, "_LARGE", KB)
    monkeypatch.setattr(write_behind, "_FAST", 10 * KB)
    monkeypatch.setattr(write_behind, "time", SimpleNamespace(monotonic=lambda: disk.now))
    monkeypatch.setattr(libc, "write_out", write)
    monkeypatch.setattr(os, "posix_fadvise", lambda descriptor, *_: disk.freed.append(name_of(descriptor)))
    return disk


def with_files(folder, sizes, may_free=True):
    behind = WriteBehind()
    for name, size in sizes.items():
        (folder / name).write_bytes(bytes(size))
        behind.add(str(folder / name), size, may_free=may_free)
    return behind


def work_off(behind):
    behind._waiting.put(None)
    behind.start().result()


def open_below(folder):
    links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(str(folder))]


def test_large_files_are_written_and_freed_but_for_those_that_the_import_reads(disk, tmp_path):
    work_off(with_files(tmp_path, {"small.py": KB, "libtorch_cpu.so": 9 * KB, "libcufft.so": 9 * KB}))
    assert (disk.written, disk.freed) == (["libcufft.so"], ["libcufft.so"])


def test_where_pages_are_to_stay_every_large_file_is_only_written(disk, tmp_path):
    work_off(with_files(tmp_path, {"small.py": KB, "libtorch_cpu.so": 9 * KB, "libcufft.so": 9 * KB}, may_free=False))
    assert (disk.written, disk.freed) == (["libtorch_cpu.so", "libcufft.so"], [])


def test_a_slow_disk_is_left_alone_and_nothing_has_to_be_read_back_from_it(disk, tmp_path):
    disk.rate = 5 * KB
    work_off(with_files(tmp_path, {"first.so": 20 * KB, "second.so": 20 * KB}))
    assert (disk.written, disk.freed, open_below(tmp_path)) == (["first.so"], [], [])


def test_a_fast_disk_may_have_a_slow_moment(disk, tmp_path):
    disk.on_write = lambda name: setattr(disk, "rate", 5 * KB if name == "b.so" else 100 * KB)
    work_off(with_files(tmp_path, dict.fromkeys(("a.so", "b.so", "c.so"), 20 * KB)))
    assert disk.freed == ["a.so", "b.so", "c.so"]


def test_once_the_import_may_begin_no_page_is_freed(disk, tmp_path):
    behind = with_files(tmp_path, {"first.so": 9 * KB, "second.so": 9 * KB})
    disk.on_write = lambda name: behind.stop()
    behind.start().result()
    assert (disk.written, disk.freed, open_below(tmp_path)) == (["first.so"], [], [])


def test_a_file_that_cannot_be_written_keeps_its_pages(disk, tmp_path):
    def refuse_first(name):
        if name == "first.so":
            raise OSError(errno.EINVAL, "this file system does not sync")

    disk.on_write = refuse_first
    work_off(with_files(tmp_path, {"first.so": 9 * KB, "second.so": 9 * KB}))
    assert (disk.freed, open_below(tmp_path)) == (["second.so"], [])


def test_a_file_that_has_moved_is_really_written_and_stays_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(write_behind, "_LARGE", KB)
    synced, sync = [], libc.write_out
    monkeypatch.setattr(libc, "write_out", lambda descriptor: synced.append(sync(descriptor)))
    behind = with_files(tmp_path, {"lib.so": 9 * KB})
    moved = (tmp_path / "lib.so").rename(tmp_path / "moved.so")
    work_off(behind)
    assert len(synced) == 1 and moved.read_bytes() == bytes(9 * KB)


def test_the_kernels_refusal_is_an_error():
    with pytest.raises(OSError) as refusal:
        libc.write_out(-1)
    assert refusal.value.errno == errno.EBADF


def test_a_c_library_without_the_call_costs_no_page_and_no_descriptor(tmp_path, monkeypatch):
    freed = []
    monkeypatch.setattr(write_behind, "_LARGE", KB)
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: SimpleNamespace())
    monkeypatch.setattr(os, "posix_fadvise", lambda *arguments: freed.append(arguments))
    work_off(with_files(tmp_path, {"first.so": 9 * KB, "second.so": 9 * KB}))
    assert (freed, open_below(tmp_path)) == ([], [])


@pytest.mark.parametrize("is_link_the_limit", [True, False])
def test_an_install_frees_pages_only_on_a_fast_link_and_leaves_its_last_wheels_alone(
    install, index, monkeypatch, is_link_the_limit
):
    added = {}

    def add(self, path, size, *, may_free):
        added[os.path.basename(path)] = may_free

    monkeypatch.setattr(WriteBehind, "add", add)
    monkeypatch.setattr(connections.Connections, "is_link_the_limit", is_link_the_limit)
    monkeypatch.setattr(unpack, "_MUCH", 0)
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ["89", "80"], ["triton==3.8"]))
    index.add("whl/cu132", wheels.wheel("triton", "3.8", {"triton/__init__.py": "", "triton/libtriton.so": "last"}))
    assert install("rtx-4080").verification.ok
    assert added["libtorch.so"] is not is_link_the_limit and "libtriton.so" not in added
