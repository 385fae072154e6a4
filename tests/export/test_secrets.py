"""A token reaches no export, no message and no file that others can read."""

import contextlib
import os
import stat
from pathlib import Path

import pytest
from support import wheels
from support.venvs import cli, not_on_windows

from gpu_setup import text
from gpu_setup.inputs.requirements_file import expanded
from gpu_setup.text import variables

TOKEN = "s3cr3t"


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(variables, "_written_as", {})


@pytest.mark.parametrize(
    ("line", "exported"),
    [
        ("-i https://ann:${T}@host/simple", None),
        ("-i https://${T}@host/simple", None),
        ("--extra-index-url=https://host/${T}/simple", None),
        ("-i https://ann:${T}@host/${T}/simple", None),
        ("x @ git+https://${T}:x-oauth-basic@host/x.git", "x @ git+https://${T}@host/x.git"),
        ("x @ https://host/x.whl?key=${T}&signature=other", "x @ https://host/x.whl?key=${T}"),
        ("-i ${URL}", None),
        ("x @ git+ssh://git@host/x.git", None),
        ("-i https://ann:plain@host/simple", "-i https://host/simple"),
        ("-i https://${HOST}/simple", "-i https://host/simple"),
        ("-f https://download.pytorch.org/whl/${FLAVOUR}", "-f https://download.pytorch.org/whl/cu126"),
    ],
)
def test_an_address_gets_its_variable_back(line, exported):
    values = {"T": TOKEN, "URL": f"https://ann:pw@host/{TOKEN}/", "HOST": "host", "FLAVOUR": "cu126"}
    filled = expanded(line, values)
    assert "$" not in filled and text.without_secrets(filled) == (exported or line)
    assert TOKEN not in text.clean(filled) + text.clean(text.without_userinfo(filled))


@pytest.fixture
def project(index, other, monkeypatch):
    """Its private index has the token in its path, and so has each of that index's links."""
    other.add(f"{TOKEN}/simple", wheels.wheel("inhouse", "1"), wheels.wheel("nvidia-cudnn-cu13", "9.1"))
    monkeypatch.setenv("REPO", TOKEN)
    Path("r.txt").write_text(f"--extra-index-url {other.url}/${{REPO}}/simple\ninhouse\n")
    return ["-r", "r.txt", "--gpu", "RTX 4080", "-vv"]


@pytest.mark.parametrize("form", ["requirements", "dockerfile", "pylock"])
def test_an_export_keeps_the_variable_and_installs(project, venv, form):
    done = cli("export", form, *project, "--python", venv)
    assert "${REPO}" in done.stdout and TOKEN not in done.stdout + done.stderr
    if form == "dockerfile":
        assert "RUN --mount=type=secret,id=REPO,env=REPO" in done.stdout
        return
    saved = Path("pylock.toml" if form == "pylock" else "out.txt")
    saved.write_text(done.stdout)
    cli("install", "-r", saved, "--gpu", "RTX 4080", "--no-verify", "--python", venv)
    assert "inhouse" in venv.packages()


def test_a_lock_keeps_a_variable_that_is_the_password(index, other, venv, monkeypatch):
    other.add("private", wheels.wheel("inhouse", "1"))
    other.login = f"ann:{TOKEN}"
    Path("r.txt").write_text(f"--extra-index-url {other.url.replace('://', '://ann:${REPO}@')}/private\ninhouse\n")
    words = ["--cpu", "--python", venv]
    assert "${REPO}, and that variable is not set" in cli("export", "pylock", "-r", "r.txt", *words, code=1).stderr
    with_token = os.environ | {"REPO": TOKEN}
    Path("pylock.toml").write_text(cli("export", "pylock", "-r", "r.txt", *words, env=with_token).stdout)
    assert "Set REPO" in cli("install", "-r", "pylock.toml", *words, code=1).stderr
    cli("install", "-r", "pylock.toml", "--no-verify", *words, env=with_token)
    assert "inhouse" in venv.packages() and readable_files_with(TOKEN, venv.path, Path.cwd()) == []


def readable_files_with(secret, *folders):
    found = []
    for parent, below, names in (entry for folder in folders for entry in os.walk(folder)):
        below[:] = [name for name in below if os.stat(Path(parent, name)).st_mode & stat.S_IXOTH]
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):  # the install goes on meanwhile
                if path.stat().st_mode & stat.S_IROTH and secret.encode() in path.read_bytes():
                    found.append(path)
    return found


def test_an_install_writes_it_nowhere(project, venv, tmp_path):
    done = cli("install", *project, "--no-verify", "--python", venv)
    assert TOKEN not in done.stdout + done.stderr
    assert readable_files_with(TOKEN, venv.path, tmp_path / "cache") == []


@not_on_windows("modes do not decide there who can read a file")
def test_a_login_is_in_no_readable_file_while_a_lock_installs(install, index, venv, monkeypatch):
    Path("pylock.toml").write_text(cli("export", "pylock", "plain", "--cpu", "--python", venv).stdout)
    index.login, seen = f"ann:{TOKEN}", []
    index.intercept = lambda handler: seen.extend(readable_files_with(TOKEN, venv.path))
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url.replace('://', f'://{index.login}@')}/simple")
    install("bare-server", requirements="pylock.toml", no_verify=True)
    assert "plain" in venv.packages() and seen == []
