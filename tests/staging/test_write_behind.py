"""Large libraries go to the disk early, where the disk can keep up."""

import ctypes
import errno
import math
import os
from types import SimpleNamespace

import pytest
from support import wheels
from support.venvs import linux_only

from gpu_setup.staging import unpack, write_behind
from gpu_setup.staging.write_behind import WriteBehind
from gpu_setup.system import libc

pytestmark = linux_only("other systems are left to write when they like")
KB = 1 << 10


@pytest.fixture
def disk(monkeypatch):
    """Writes `rate` bytes a second by its own clock, and lists the names of the files `written`."""
    disk = SimpleNamespace(rate=math.inf, now=0.0, written=[], on_write=lambda name: None)

    def write(descriptor):
        name = os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}"))
        disk.on_write(name)
        disk.now += os.fstat(descriptor).st_size / disk.rate
        disk.written.append(name)

    monkeypatch.setattr(write_behind, "_LARGE", KB)
    monkeypatch.setattr(write_behind, "_FAST", 10 * KB)
    monkeypatch.setattr(write_behind, "time", SimpleNamespace(monotonic=lambda: disk.now))
    monkeypatch.setattr(libc, "write_out", write)
    return disk


def with_files(folder, sizes):
    behind = WriteBehind()
    for name, size in sizes.items():
        (folder / name).write_bytes(bytes(size))
        behind.add(str(folder / name), size)
    return behind


def work_off(behind):
    behind._waiting.put(None)
    behind.start().result()


def open_below(folder):
    links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(str(folder))]


def test_only_large_files_are_written(disk, tmp_path):
    work_off(with_files(tmp_path, {"small.py": KB, "libtorch_cpu.so": 9 * KB, "libcufft.so": 9 * KB}))
    assert (disk.written, open_below(tmp_path)) == (["libtorch_cpu.so", "libcufft.so"], [])


def test_a_slow_disk_is_left_alone(disk, tmp_path):
    disk.rate = 5 * KB
    work_off(with_files(tmp_path, {"first.so": 20 * KB, "second.so": 20 * KB}))
    assert (disk.written, open_below(tmp_path)) == (["first.so"], [])


def test_a_fast_disk_may_have_a_slow_moment(disk, tmp_path):
    disk.on_write = lambda name: setattr(disk, "rate", 5 * KB if name == "b.so" else 100 * KB)
    work_off(with_files(tmp_path, dict.fromkeys(("a.so", "b.so", "c.so"), 20 * KB)))
    assert disk.written == ["a.so", "b.so", "c.so"]


def test_once_the_import_may_begin_no_other_file_is_written(disk, tmp_path):
    behind = with_files(tmp_path, {"first.so": 9 * KB, "second.so": 9 * KB})
    disk.on_write = lambda name: behind.stop()
    behind.start().result()
    assert (disk.written, open_below(tmp_path)) == (["first.so"], [])


def test_a_file_that_cannot_be_written_does_not_stop_the_next(disk, tmp_path):
    def refuse_first(name):
        if name == "first.so":
            raise OSError(errno.EINVAL, "this file system does not sync")

    disk.on_write = refuse_first
    work_off(with_files(tmp_path, {"first.so": 9 * KB, "second.so": 9 * KB}))
    assert (disk.written, open_below(tmp_path)) == (["second.so"], [])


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


def test_a_c_library_without_the_call_costs_no_descriptor(tmp_path, monkeypatch):
    monkeypatch.setattr(write_behind, "_LARGE", KB)
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: SimpleNamespace())
    behind = with_files(tmp_path, {"first.so": 9 * KB, "second.so": 9 * KB})
    assert len(open_below(tmp_path)) == 2
    work_off(behind)
    assert open_below(tmp_path) == []


def test_an_install_leaves_its_last_wheels_alone(install, index, monkeypatch):
    added = []
    monkeypatch.setattr(WriteBehind, "add", lambda self, path, size: added.append(os.path.basename(path)))
    monkeypatch.setattr(unpack, "_MUCH", 0)
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ["89", "80"], ["triton==3.8"]))
    index.add("whl/cu132", wheels.wheel("triton", "3.8", {"triton/__init__.py": "", "triton/libtriton.so": "last"}))
    assert install("rtx-4080").verification.ok
    assert "libtorch.so" in added and "libtriton.so" not in added
