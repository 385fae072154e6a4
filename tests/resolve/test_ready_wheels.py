"""Ready wheels from a package's makers, and by consent from others."""

import hashlib
import json
from pathlib import Path
from urllib.parse import quote

import pytest
from support import wheels
from support.binaries import needs_cc, package
from support.sources import sdist
from support.venvs import changes, cli, codes

from gpu_setup.api.export import export
from gpu_setup.catalog import publishers
from gpu_setup.catalog.publishers import Publisher
from gpu_setup.catalog.stack import Maker
from gpu_setup.compat import labels
from gpu_setup.index import github
from gpu_setup.model import Build

pytestmark = needs_cc


def ready(version, major=13, project="ext", **more):
    return package(project, version, "libtorch_cpu.so", f"libcudart.so.{major}", **more)


@pytest.fixture
def shop(shelves, other, table, monkeypatch):
    """A known publisher of ext, which is slow to build."""
    table("ext", long_build=True, builds_on_torch=True)
    shelves.add("simple", sdist())
    variants = {"cu126": "cu126", "cu130": "cu130"}
    known = Publisher("shop", other.url + "/{variant}", "a shop", ("ext", "rare"), ("linux",), variants)
    monkeypatch.setattr(publishers, "known", lambda: (known,))
    other.add("cu130", ready("1+cu.13.0.torch.2.15"), ready("1+cu.13.0.torch.2.16"))
    other.add("cu126", ready("1+cu.12.6.torch.2.14", 12))
    return other


def releases_at(server, monkeypatch, *files):
    monkeypatch.setattr(github, "API", server.url)
    server.add("download", *files)
    assets = [
        {
            "name": name,
            "browser_download_url": f"{server.url}/download/{quote(name)}",
            "digest": f"sha256:{hashlib.sha256(body).hexdigest()}",
        }
        for name, body in files
    ]
    body = json.dumps([{"assets": assets}]).encode()
    server.intercept = lambda handler: "/releases?" in handler.path and handler.reply(200, body)


def test_without_consent_nobody_is_contacted_and_the_flag_is_named_before_the_build(install, plan, call, shop, venv):
    assert "--wheels-from shop" in next(f.fix for f in plan("rtx-4080", "ext").findings if f.code == "ready-wheels")
    install("rtx-4080", "ext")
    assert call.said().index("--wheels-from shop (a shop)") < call.said().index("ext against torch")
    assert venv.packages()["ext"] == "1" and not shop.log


def test_with_consent_the_wheel_for_this_torch_is_taken(install, call, shop, venv):
    install("rtx-4080", "ext", wheels_from="shop")
    assert venv.packages()["ext"] == "1+cu.13.0.torch.2.16" and "is a ready wheel from shop" in call.said()


def test_torch_gives_way_to_the_only_ready_wheel(plan, shop):
    shop.shelves["cu130"].clear()
    found = changes(plan("rtx-4080", "ext", wheels_from="shop"))
    assert (found["torch"], found["ext"]) == ("2.14.1+cu126", "1+cu.12.6.torch.2.14")


def test_a_ready_wheel_is_judged_like_any_other(plan, shop):
    shop.shelves.clear()
    shop.add("cu130", ready("1+cu.13.0.torch.2.16", kernels=("sm_90",)))
    found = plan("rtx-4080", "ext", wheels_from="shop")
    assert changes(found)["ext"] == "1" and "No wheel of ext from shop" in found.findings[-1].message


def test_its_hash_goes_into_a_lock(call, shop):
    shop.hashes = False
    lock = call(lambda *a, **k: export("pylock", *a, **k), "rtx-4080", "ext", wheels_from="shop").text
    assert hashlib.sha256(ready("1+cu.13.0.torch.2.16")[1]).hexdigest() in lock


@pytest.mark.parametrize("kind", ["index", "folder", "github", "file"])
def test_an_address_of_the_users(plan, shop, monkeypatch, kind):
    name, body = ready("0.9+cu130torch2.16")
    shop.add("mine", (name, body))
    Path("mine").mkdir()
    Path("mine", name).write_bytes(body)
    releases_at(shop, monkeypatch, (name, body), ready("0.9+cu130torch2.15"))
    address = {
        "index": f"{shop.url}/mine",
        "folder": "mine",
        "github": "https://github.com/a/b/releases",
        "file": f"{shop.url}/mine/{quote(name)}",
    }[kind]
    assert changes(plan("rtx-4080", "ext", wheels_from=address))["ext"] == "0.9+cu130torch2.16"


def test_a_package_that_only_a_publisher_has(plan, refused, shop):
    shop.add("cu130", ready("2+cu.13.0.torch.2.16", project="rare"))
    assert "--wheels-from shop" in refused("no-wheel", "rtx-4080", "rare").fix and not shop.log
    assert changes(plan("rtx-4080", "rare", wheels_from="shop"))["rare"] == "2+cu.13.0.torch.2.16"


def test_no_project_can_consent_and_a_mistyped_name_is_refused(shop, venv, refused):
    assert "shop" in refused("usage", "rtx-4080", "ext", wheels_from="shoop").fix
    Path("pyproject.toml").write_text(f'[tool.gpu-setup]\nwheels-from = ["{shop.url}/cu130"]\n')
    assert "no project can decide" in cli("install", "--python", venv, "ext", code=1).stderr
    Path("pyproject.toml").unlink()
    Path("r.txt").write_text(f"--wheels-from {shop.url}/cu130\next\n")
    refused("requirements-invalid", "rtx-4080", requirements="r.txt")
    assert not shop.log


@pytest.mark.parametrize(
    ("label", "suits"),
    [
        ("cu128torch2.10", True),
        ("cu12.6torch2.10.0cxx11abitrue", True),
        ("cu.12.8.torch.2.10", True),
        ("cu128torch2.9.0andhigher.post4", True),
        ("torch210cu12", True),
        ("cu128torch2.1", False),
        ("cu130torch2.10", False),
        ("cu12torch2.10cxx11abifalse", False),
        ("rocm7.2torch2.10", False),
    ],
)
def test_what_a_version_says_of_its_torch(label, suits):
    assert labels.allow(f"1+{label}", Build("2.10.0", "cu128", "linux_x86_64")) == suits


def test_a_makers_wheel_brings_its_parts_from_the_same_index(install, shelves, other, table, venv):
    table("cache", makers=(Maker("index", other.url + "/{flavour}"),), only_from_makers=True)
    other.add("cu132", wheels.wheel("cache", "1+cu132", requires=["cache-sm80==1+cu132", "cache-sm89", "plain"]))
    other.add("cu132", *(wheels.wheel(name, "1+cu132") for name in ("cache-sm80", "cache-sm89", "plain")))
    shelves.add("simple", wheels.wheel("cache-sm89", "99"))  # a stranger's
    install("rtx-4080", "cache")
    assert [venv.packages()[name] for name in ("cache-sm80", "cache-sm89", "plain")] == ["1+cu132", "1+cu132", "1.0"]


def test_the_page_of_the_first_release_stands_for_a_patch_release(plan, shop, table):
    table("ext", builds_on_torch=True, makers=(Maker("page", shop.url + "/torch-{torch}/ext/"),))
    shop.add("torch-2.14.0", ready("1+pt214cu126", 12))
    assert changes(plan("gtx-1070", "ext"))["ext"] == "1+pt214cu126"


def test_nunchaku_comes_from_its_makers_releases_and_else_is_named_as_a_namesake(plan, shelves, other, monkeypatch):
    shelves.add("simple", wheels.wheel("nunchaku", "0.16.1"), wheels.wheel("science", "1", requires=["nunchaku"]))
    releases_at(other, monkeypatch, ready("1.2.1+cu12.6torch2.14", 12, "nunchaku"))
    found = plan("rtx-4080", "nunchaku")
    assert (found.build.torch, changes(found)["nunchaku"], codes(found)) == (
        "2.14.1+cu126",
        "1.2.1+cu12.6torch2.14",
        [],
    )
    assert codes(plan("bare-server", "nunchaku"), "warning") == ["package-namesake"]
    found = plan("rtx-4080", "science")
    assert (changes(found)["nunchaku"], codes(found)) == ("0.16.1", [])


def test_a_namesake_that_does_not_even_build_is_named_too(index, plan, refused):
    index.add("simple", wheels.sdist("apex", "0.9.10", ("not a wheel", b"")))
    assert "git+https://github.com/NVIDIA/apex" in refused("build-failed", "rtx-4080", "apex").fix
    index.add("simple", wheels.wheel("apex", "0.1"))  # NVIDIA's, as on a private index
    assert not codes(plan("rtx-4080", "apex==0.1"))
