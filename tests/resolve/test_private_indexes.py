"""A public package never takes the place of a private one of the same name."""

import os
import re
from pathlib import Path

import pytest
from support import wheels
from support.index import closed_port
from support.venvs import not_on_windows, pip_is_slow

from gpu_setup.index import vendors
from gpu_setup.net import client


@pytest.fixture
def private(index, other):
    """The address of an index with our `internal`. The public one has a newer, whose build would leave a mark."""
    other.add("private", wheels.wheel("internal", "1"))
    index.add("simple", wheels.sdist("internal", "99", wheels.wheel("internal", "99")))
    return f"{other.url}/private"


def fetched_public(index):
    return any("internal-99" in path for _, path, _ in index.log)


@pytest.fixture
def fails(other, monkeypatch):
    monkeypatch.setattr(client, "backoff", lambda failures: 0)

    def fails(how):
        if how == "down":
            other.stop()
        elif how == "form":
            other.intercept = lambda handler: handler.reply(200, b"<input type=password>", Content_Type="text/html")
        else:
            other.intercept = lambda handler: handler.reply(how)

    return fails


@pip_is_slow
@pytest.mark.parametrize(
    ("how", "code"),
    [
        ("down", "unreachable"),
        (401, "login-required"),
        (403, "login-required"),
        (503, "http-error"),
        ("form", "login-required"),
    ],
)
def test_an_extra_index_that_fails_stops_the_install(refused, index, private, fails, monkeypatch, how, code, installer):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private)
    fails(how)
    error = refused(code, "bare-server", "internal", installer=installer)
    assert "PIP_EXTRA_INDEX_URL" in error.message and "take it out of PIP_EXTRA_INDEX_URL" in error.fix
    assert not fetched_public(index)


@pytest.mark.parametrize("place", ["flag", "requirements", "pip.conf", "UV_INDEX", "uv.toml", "find-links", "default"])
def test_the_setting_is_named(refused, private, fails, pip_files, monkeypatch, place):
    options, public = {}, os.environ["PIP_INDEX_URL"]
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    Path("r.txt").write_text("internal\n" + f"--extra-index-url {private}\n" * (place == "requirements"))
    if place == "flag":
        options, name = {"extra_index_url": private}, "--extra-index-url"
    elif place == "requirements":
        name = "r.txt, line 2"
    elif place == "pip.conf":
        pip_files.write_text(f"[install]\nextra-index-url = {private}\n")
        name = f"extra-index-url in {pip_files}"
    elif place == "uv.toml":
        monkeypatch.delenv("UV_NO_CONFIG")
        Path("uv.toml").write_text(f'[[index]]\nurl = "{private}"\n')
        name = "uv's settings in"
    else:
        name = {"find-links": "PIP_FIND_LINKS", "default": "PIP_INDEX_URL"}.get(place, place)
        monkeypatch.setenv(name, private)
        if place == "default":
            monkeypatch.setenv("PIP_EXTRA_INDEX_URL", public)
    fails("down")
    assert name in refused("unreachable", "bare-server", requirements="r.txt", **options).message


def test_a_folder_that_is_not_mounted_is_down(refused, private, tmp_path):
    assert (
        "no folder"
        in refused("unreachable", "bare-server", "internal", extra_index_url=(tmp_path / "x").as_uri()).message
    )


def test_the_vendors_index_does_not_stand_in_for_the_users_own(refused, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", closed_port())
    assert "PIP_INDEX_URL" in refused("unreachable", "bare-server").message


def test_a_refusal_of_one_dependencys_page_counts(refused, index, other, private):
    index.add("simple", wheels.wheel("internal", "99"), wheels.wheel("outer", "1", requires=["internal"]))
    other.intercept = lambda handler: "/internal/" in handler.path and handler.reply(401)
    refused("login-required", "bare-server", "outer", extra_index_url=private)


def test_what_needs_no_index_goes_on(install, refused, venv, private, fails):
    install("bare-server", "plain")
    name, body = wheels.wheel("local", "1", requires=["plain"])
    Path(name).write_bytes(body)
    fails("down")
    install("bare-server", "plain", "local", find_links=".", extra_index_url=private)
    assert "local" in venv.packages()
    refused("unreachable", "bare-server", "plain", upgrade=True, extra_index_url=private)


@pytest.mark.parametrize("named", ["internal==1", "outer"])
def test_an_index_that_answers_403_for_what_it_lacks_is_used(install, index, other, venv, private, named):
    index.add("simple", wheels.wheel("outer", "1", requires=["internal==1"]))
    other.intercept = lambda handler: "internal" not in handler.path and handler.reply(403)
    install("bare-server", named, "plain", extra_index_url=private)
    install("bare-server", "numpy", extra_index_url=private)
    assert {"internal": "1", "plain": "1.0", "numpy": "2.3.0"}.items() <= venv.packages().items()


def test_uvs_settings_can_say_that_403_is_no_refusal(install, venv, private, fails, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    Path("uv.toml").write_text(f'[[index]]\nurl = "{private}"\nignore-error-codes = [403]\n')
    fails(403)
    install("bare-server", "plain")
    assert "plain" in venv.packages()


def test_an_expired_login_is_called_that(refused, other, private):
    other.login = "ann:new"
    error = refused("login-required", "bare-server", extra_index_url=private.replace("://", "://ann:old@"))
    assert "refuses the login" in error.message and "old" not in str(error)


@not_on_windows("its keyring is a shell script")
@pytest.mark.parametrize(
    "setting", ["UV_KEYRING_PROVIDER", pytest.param("PIP_KEYRING_PROVIDER", marks=pytest.mark.slow)]
)
def test_a_login_that_only_the_engine_has_is_no_refusal(install, other, venv, private, tmp_path, monkeypatch, setting):
    keyring = tmp_path / "bin/keyring"
    keyring.parent.mkdir()
    keyring.write_text(
        """#!/bin/sh\ncase "$*" in *json*) echo '{"username": "ann", "password": "pw"}';; *) echo pw;; esac\n"""
    )
    keyring.chmod(0o755)
    monkeypatch.setenv("PATH", f"{keyring.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv(setting, "subprocess")
    other.login = "ann:pw"
    install("bare-server", "internal==1", extra_index_url=private.replace("://", "://ann@"))
    assert venv.packages()["internal"] == "1"


@pytest.mark.parametrize("how", ["down", 503])
@pytest.mark.parametrize("setting", ["PIP_EXTRA_INDEX_URL", "UV_INDEX", "uv.toml"])
def test_a_vendors_index_that_is_dead_stops_nothing(install, call, venv, other, fails, monkeypatch, setting, how):
    monkeypatch.setattr(vendors, "_OTHERS", re.compile(re.escape(other.url)))
    if setting == "uv.toml":
        monkeypatch.delenv("UV_NO_CONFIG")
        Path("uv.toml").write_text(f'[[index]]\nurl = "{other.url}/nvidia"\n')
    else:
        monkeypatch.setenv(setting, f"{other.url}/nvidia")
    fails(how)
    install("bare-server", "plain")
    assert "plain" in venv.packages() and "Going on without it" in call.said()


@pytest.mark.parametrize(
    ("url", "is_vendors"),
    [
        ("https://pypi.ngc.nvidia.com", True),
        ("https://download.pytorch.org/whl/cpu", True),
        ("https://repo.radeon.com/rocm/manylinux/", True),
        ("https://ann:pw@private.nvidia.com/simple", False),
        ("https://nvidia.com.example/simple", False),
        ("https://notnvidia.com/simple", False),
    ],
)
def test_which_addresses_are_a_vendors(url, is_vendors):
    assert vendors.is_vendors(url) == is_vendors


def test_pip_chosen_unasked_gets_no_index_but_uvs_first(install, refused, index, other, venv, private, monkeypatch):
    monkeypatch.setenv("UV_INDEX", private)
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "import")
    error = refused("engine-missing", "bare-server", "internal")
    assert "UV_INDEX" in error.message and "--installer uv" in error.fix and "--installer pip" in error.fix
    other.add("private", wheels.wheel("basics", "2.0"))
    install("bare-server", "internal")
    assert venv.packages()["internal"] == "1" and not fetched_public(index)


def test_a_package_that_we_build_comes_from_uvs_first_index_too(install, index, other, venv, private, monkeypatch):
    for server, shelf, version in ((other, "private", "1"), (index, "simple", "2")):
        server.add(shelf, wheels.sdist("ext", version, wheels.wheel("ext", version), needs=["torch"]))
    monkeypatch.setenv("UV_INDEX", private)
    install("bare-server", "ext")
    assert venv.packages()["ext"] == "1"
