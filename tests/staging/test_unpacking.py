"""What gpu-setup makes of a wheel: the same as uv, as it arrives, and nothing of one that is not what it claims."""

import base64
import csv
import hashlib
import io
import os
import random
import re
import stat
import struct
import zipfile

import pytest
from support import wheels
from support.index import held_back
from support.venvs import WINDOWS, Venv, not_on_windows, run

from gpu_setup.binaries import deflate
from gpu_setup.net.download import Corrupt
from gpu_setup.net.partial_file import PartialFile
from gpu_setup.staging.extract import extract

NEW = "2.16.0+cpu"
DATA = f"torch-{NEW}.data"
INSTALLERS_OWN = ("INSTALLER", "RECORD", "REQUESTED", "direct_url.json", "uv_cache.json", "torchrun")


def repacked(body, method=zipfile.ZIP_DEFLATED, executable=()):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(body)) as source, zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("torch/", "")
        for name in source.namelist():
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFREG | (0o755 if name in executable else 0o644)) << 16
            archive.writestr(info, source.read(name), method)
    return buffer.getvalue()


def extracted(body, folder):
    (folder / "wheel.zip").write_bytes(body)
    return extract(PartialFile(folder / "wheel.zip"), folder / "site")


def files_of(venv):
    """By the RECORD, which must be true of them."""
    found = {}
    for name, digest, size in csv.reader(next(venv.site.glob("torch-*/RECORD")).read_text("utf-8").splitlines()):
        path = venv.site / name
        content = path.read_bytes()
        hashed = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        assert (digest, size) == (f"sha256={hashed}", str(len(content))) or path.name == "RECORD"
        is_launcher = WINDOWS and path.resolve().parent == venv.bin  # each installer has its own kind
        if path.name not in INSTALLERS_OWN and not is_launcher:
            found[path.resolve().relative_to(venv.path.resolve())] = (
                content.replace(os.fsencode(venv.path), b""),
                stat.S_IMODE(path.stat().st_mode),
            )
    return found


@pytest.mark.parametrize("place", ["plain", "with space"])
def test_the_result_is_uvs_file_for_file_fresh_and_from_the_cache(install, index, tmp_path, place):
    more = {
        "torch/bin/protoc": "#!/bin/sh\n",
        "torch/empty.py": "",
        "torch/naïve name.txt": "é",
        "torch/lib/zeros.so": bytes(3 << 20),
        f"{DATA}/scripts/tool": "#!python\nimport sys; print(sys.prefix)\n",
        f"{DATA}/scripts/shell": "#!/bin/sh\necho\n",
        f"{DATA}/data/lib/libsycl.so": "sycl",
        f"{DATA}/headers/torch.h": "int",
        f"{DATA}/purelib/pure.py": "pure",
        f"{DATA}/platlib/torch/plat.py": "plat",
    }
    name, body = wheels.torch(NEW, ballast=7 << 20, more=more)
    index.add("whl/cpu", (name, repacked(body, executable=["torch/bin/protoc"])))
    theirs, fresh, cached = (Venv(tmp_path / f"{place}{number}") for number in range(3))
    theirs.uv("install", f"{index.url}/whl/cpu/{name.replace('+', '%2B')}")
    for ours in (fresh, cached):
        install("bare-server", python=ours, no_verify=True)
        assert files_of(ours) == files_of(theirs)
        on_disk = [
            {str(p.relative_to(v.site)) for p in v.site.rglob("*") if p.name not in INSTALLERS_OWN}
            for v in (ours, theirs)
        ]
        assert on_disk[0] == on_disk[1]
        assert run(ours.script("torchrun")).stdout == f"{NEW}\n"
        assert WINDOWS or run(ours.bin / "tool").stdout == f"{ours}\n"


@not_on_windows("its launchers hold a full path")
def test_scripts_of_a_relocatable_venv_follow_it(install, venv, tmp_path):
    with open(venv.path / "pyvenv.cfg", "a") as file:
        file.write("relocatable = true\n")
    install("bare-server", no_verify=True)
    assert run(venv.path.rename(tmp_path / "moved") / "bin/torchrun").stdout.strip() == NEW


def test_everything_is_compiled_when_uvs_variable_asks(install, venv, monkeypatch):
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "1")
    install("bare-server", no_verify=True)
    assert list(venv.site.glob("torch/__pycache__/version.*.pyc"))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
@pytest.mark.parametrize("library", ["fastest", "standard"])
def test_every_method_gives_the_members_back(tmp_path, monkeypatch, method, library):
    if library == "standard":
        monkeypatch.setattr(deflate, "zlib_ng", None)
    contents = {
        f"torch/{size}": random.Random(size).randbytes(size // 9) + bytes(size) for size in (0, 1, 1 << 20, 3 << 20)
    }
    extracted(repacked(wheels.wheel("torch", "1", contents)[1], method), tmp_path)
    assert {name: (tmp_path / "site" / name).read_bytes() for name in contents} == contents


@pytest.mark.parametrize("name", ["../out.py", "torch/../../out.py", "/out.py", "torch/.."])
def test_a_member_that_leaves_its_folder_is_refused(tmp_path, name):
    with pytest.raises(Corrupt, match="would leave the folder"):
        extracted(wheels.wheel("torch", "1", {name: "x"})[1], tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["wheel.zip"]


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        (24, 100, "outgrows its stated size"),
        (24, 30 << 20, "fails its CRC"),
        (16, 1, "fails its CRC"),
        (20, 1 << 20, "overlaps"),
    ],
)
def test_a_member_that_is_not_as_the_directory_says_is_refused(tmp_path, field, value, words):
    body = bytearray(repacked(wheels.wheel("torch", "1", {"torch/bomb": bytes(20 << 20)})[1]))
    struct.pack_into("<I", body, body.rindex(b"torch/bomb") - 46 + field, value)
    with pytest.raises(Corrupt, match=words):
        extracted(bytes(body), tmp_path)
    assert field != 24 or sum(path.stat().st_size for path in tmp_path.glob("site/torch/bomb")) <= value


@pytest.mark.parametrize(
    "more",
    [{"../../../../out.py": "x"}, {f"{DATA}/nowhere/x": "x"}, {f"{DATA}/x": "x"}, {"torch-1.dist-info/METADATA": "x"}],
)
def test_a_malformed_wheel_changes_nothing(refused, index, more):
    index.add("whl/cpu", wheels.torch(NEW, more=more))
    refused("download-corrupt", "bare-server")


@pytest.mark.parametrize("member", ["torch/lib/libtorch.so", "torch/version.py"])
def test_nor_does_a_member_with_another_name_in_its_own_header(refused, index, member):
    name, body = wheels.torch(NEW)
    index.add("whl/cpu", (name, body.replace(member.encode(), member.upper().encode(), 1)))
    refused("download-corrupt", "bare-server")


def test_nor_does_a_script_that_leaves_its_folder(refused, index):
    index.add("whl/cpu", wheels.wheel("torch", NEW, script="../../../../out = torch:main"))
    assert "would leave the folder" in refused("download-corrupt", "bare-server").message


def test_nothing_runs_of_a_sound_zip_with_the_wrong_hash(refused, index, tmp_path):
    index.add("whl/cpu", wheels.torch(NEW, ballast=7 << 20))
    page, marker = index.page("whl/cpu", "torch"), tmp_path / "ran"
    forged = wheels.torch(NEW, ballast=7 << 20, more={"torch/version.py": f"open({str(marker)!r}, 'w')"})
    index.add("whl/cpu", forged)
    listing = index.page
    index.page = lambda shelf, project: page if (shelf, project) == ("whl/cpu", "torch") else listing(shelf, project)
    assert "SHA-256" in refused("download-corrupt", "bare-server").message
    kept = [path for part in ("unpacked", "bytecode") for path in tmp_path.glob(f"cache/*/{part}/*/*")]
    assert not marker.exists() and kept == []


def test_a_small_wheel_that_fails_stops_the_install(refused, index):
    index.intercept = lambda h: h.command == "GET" and h.path.endswith("/triton-3.8-py3-none-any.whl") and h.reply(404)
    refused("http-error", "rtx-4080")


def test_a_member_that_reaches_into_the_next_is_refused(tmp_path):
    """Its own header's length is not in the directory, so only reading it tells."""
    body = bytearray(repacked(wheels.wheel("torch", "1", {"torch/first": "12345678"})[1], zipfile.ZIP_STORED))
    struct.pack_into("<H", body, body.index(b"torch/first") - 2, 8)
    with pytest.raises(Corrupt, match="overlaps another"):
        extracted(bytes(body), tmp_path)


def test_a_wheel_is_unpacked_while_it_arrives(install, index, venv):
    index.add("whl/cpu", wheels.torch(NEW, ballast=24 << 20))

    def has_middle(handler):
        start, end = map(int, handler.headers.get("Range", "bytes=0-0").removeprefix("bytes=").split("-"))
        return start <= 20 << 20 <= end

    outcomes = held_back(index, has_middle, lambda: list(venv.path.glob(".gpu-setup/**/torch/lib/libtorch.so")))
    install("bare-server")
    assert outcomes == [True]


def test_torchs_first_import_finds_its_bytecode_fresh_and_from_the_cache(install, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # or the check itself would write it
    for venv in (Venv(tmp_path / "fresh"), Venv(tmp_path / "cached")):
        install("bare-server", python=venv)
        said = run(venv.python, "-v", "-c", "import torch").stderr
        assert re.search(r"torch.__pycache__.__init__\S+ matches", said)
