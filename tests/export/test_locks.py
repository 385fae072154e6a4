"""`export pylock` and `install -r pylock.toml`."""

from pathlib import Path

import pytest
from support import wheels
from support.venvs import Venv, cli, linux_only


@pytest.fixture
def lock(index, venv):
    def lock(*words):
        Path("pylock.toml").write_text(cli("export", "pylock", *words, "--python", venv).stdout)
        return Path("pylock.toml")

    return lock


@linux_only("uv checks the lock against the real system")
def test_every_installer_gets_the_same_files_whatever_came_out_since(index, venv, lock, install, tmp_path):
    index.hashes = False
    index.add("simple", wheels.sdist("built", "1.0", wheels.wheel("built", "1.0")))
    path = lock("capped", "torchvision", "plain", "built", "-e", wheels.project("mine"), "--gpu", "RTX 4080")
    assert 'path = "mine"' in path.read_text()
    index.add("simple", wheels.wheel("plain", "2.0"), wheels.wheel("basics", "3.0"))
    venv.put(wheels.wheel("plain", "0.1"))
    install("rtx-4080", requirements=path)
    other = Venv(tmp_path / "other")
    other.uv("install", "-r", path)
    assert venv.packages() == other.packages() and venv.torch() == "2.8.0+cu128"
    assert {"plain": "1.0", "built": "1.0", "mine": "1.0", "basics": "2.0"}.items() <= venv.packages().items()
    assert not install("rtx-4080", requirements=path).changed


def test_a_lock_that_does_not_fit_is_refused(index, lock, refused):
    path = lock("plain", "--gpu", "RTX 4080")
    whole = path.read_text()
    assert "--backend cu132" in refused("lock-mismatch", "rx-7900-xt", requirements=path).fix
    assert "GTX 1070" in refused("lock-mismatch", "gtx-1070", requirements=path).message
    refused("usage", "rtx-4080", "numpy", requirements=path)
    for old, new, code in (
        ('"==3.', '"==2.', "lock-mismatch"),
        ("'linux'", "'win32'", "lock-mismatch"),
        ("plain-1.0-py3-none-any", "plain-1.0-py3-none-win_amd64", "lock-mismatch"),
        ('"1.0"\ncreated', '"2.0"\ncreated', "requirements-invalid"),
        ("hashes", "sums", "requirements-invalid"),
    ):
        path.write_text(whole.replace(old, new))
        refused(code, "rtx-4080", requirements=path)
    path.write_text(whole)
    index.add("simple", wheels.wheel("plain", "1.0", {"plain.py": "another"}))
    refused("hash-mismatch", "rtx-4080", requirements=path)


def test_a_package_whose_marker_does_not_hold_is_left_out(venv, lock, install):
    path = lock("plain", "speech", "--cpu")
    text = path.read_text().replace('name = "plain"\n', """name = "plain"\nmarker = "python_version < '3'"\n""")
    path.write_text(text.replace('name = "speech"\n', """name = "speech"\nmarker = "python_version >= '3'"\n"""))
    install("bare-server", requirements=path)
    assert "speech" in venv.packages() and "plain" not in venv.packages()


@pytest.mark.parametrize("name", ["../../plain-1.0.tar.gz", "plain-1.0-py3-none-any./../../../out.whl", "..\\out.zip"])
def test_a_files_name_that_holds_a_path_is_refused(lock, refused, name):
    path = lock("plain", "--cpu")
    path.write_text(path.read_text().replace('"plain-1.0-py3-none-any.whl"', f"'{name}'"))
    assert "is no file's name" in refused("requirements-invalid", "bare-server", requirements=path).message
