"""With --mirror no vendor's host is contacted, and a host that a vendor's page links to may be blocked."""

import re
from functools import partial
from pathlib import Path

import pytest
from support import wheels
from support.index import closed_port, stock

from gpu_setup.api.export import export
from gpu_setup.index import vendors


@pytest.fixture
def vendor(other, monkeypatch):
    """A server that counts as PyTorch's host below /whl, and as AMD's elsewhere."""
    stock(other)
    for pattern in ("_PYTORCH", "_AMD"):
        monkeypatch.setattr(vendors, pattern, re.compile(re.escape(f"{other.url}/")))
    return other


def link_elsewhere(index, shelf, project, host):
    page = index.page

    def altered(*place):
        return page(*place).replace('href="', f'href="{host}') if place == (shelf, project) else page(*place)

    index.page = altered


@pytest.mark.parametrize("has_mirror", [False, True])
def test_the_users_copy_stands_in_for_a_file_on_a_blocked_host(install, index, venv, has_mirror):
    index.add("simple", *index.shelves["whl/xpu"].items())
    link_elsewhere(index, "whl/xpu", "new-intel-runtime", closed_port())
    install("bare-server", backend="xpu", no_verify=True, mirror=f"{index.url}/whl" if has_mirror else None)
    assert venv.packages()["new-intel-runtime"] == "1"


def test_a_file_of_the_same_name_and_another_hash_is_no_copy(install, index, other, venv):
    other.add("whl/xpu", *index.shelves["whl/xpu"].items())
    index.add("simple", wheels.wheel("new-intel-runtime", "1", {"impostor.py": ""}))
    link_elsewhere(index, "whl/xpu", "new-intel-runtime", other.url)
    install("bare-server", backend="xpu", no_verify=True)
    assert "new-intel-runtime" in venv.packages() and not (venv.site / "impostor.py").exists()


def test_a_mirrored_page_leads_to_no_vendor(refused, index, vendor):
    link_elsewhere(index, "whl/xpu", "new-intel-runtime", vendor.url)
    refused("no-source", "bare-server", backend="xpu", mirror=f"{index.url}/whl")
    assert vendor.log == []


@pytest.fixture
def lock_at_vendor(call, index, vendor):
    def write(machine, shelf):
        lock = call(partial(export, "pylock"), machine).text
        Path("pylock.toml").write_text(lock.replace(f"{index.url}/{shelf}/", f"{vendor.url}/{shelf}/"))
        return "pylock.toml"

    return write


@pytest.mark.parametrize("holder", ["mirror", "default index"])
def test_a_locks_files_come_from_elsewhere(install, index, venv, vendor, lock_at_vendor, holder):
    lock, mirror = lock_at_vendor("rtx-4080", "whl"), f"{index.url}/whl"
    if holder != "mirror":
        index.add("simple", *index.shelves["whl/cu132"].items())
        mirror = closed_port()
    install("rtx-4080", requirements=lock, mirror=mirror, no_verify=True)
    assert venv.torch() == "2.16.0+cu132" and vendor.log == []


def test_a_lock_whose_files_only_a_vendor_has_is_refused(refused, index, vendor, lock_at_vendor):
    error = refused("lock-mismatch", "halo", requirements=lock_at_vendor("halo", "amd"), mirror=f"{index.url}/whl")
    assert "--mirror" in error.message and vendor.log == []


def test_pytorchs_addresses_in_requirements_and_settings_mean_the_mirror(install, index, venv, vendor, monkeypatch):
    name, body = wheels.wheel("tool", "1")
    index.add("whl/cpu", (name, body), wheels.wheel("other-tool", "1"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{vendor.url}/whl/cpu")
    install("bare-server", f"tool @ {vendor.url}/whl/cpu/{name}", "other-tool", mirror=f"{index.url}/whl")
    assert {"tool", "other-tool"} <= venv.packages().keys() and vendor.log == []
