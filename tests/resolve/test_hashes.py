"""Pinned hashes, and --require-hashes, as pip has them."""

import hashlib
from functools import partial
from pathlib import Path

import pytest
from support import wheels
from support.venvs import pip_is_slow

from gpu_setup import GpuSetupError
from gpu_setup.api.export import export


@pytest.fixture
def line(index):
    def line(requirement, algorithm="sha256"):
        stem = requirement.replace("==", "-")
        shelves = (index.shelves["simple"], index.shelves["whl/cpu"])
        body = next(body for shelf in shelves for name, body in shelf.items() if name.startswith(f"{stem}-"))
        return f"{requirement} --hash={algorithm}:{hashlib.new(algorithm, body).hexdigest()}\n"

    return line


@pytest.mark.parametrize("way", ["line", "PIP_REQUIRE_HASHES", "UV_REQUIRE_HASHES", "setting"])
def test_required_hashes_are_required_of_every_package(refused, line, pip_files, monkeypatch, way):
    Path("r.txt").write_text("--require-hashes\n" * (way == "line") + line("plain==1.0") + "basics\n")
    if way == "setting":
        pip_files.write_text("[install]\nrequire-hashes = yes\n")
    if way.isupper():
        monkeypatch.setenv(way, "1")
    error = refused("hash-missing", "bare-server", requirements=["r.txt"])
    assert error.evidence == line("torch==2.16.0+cpu") + "basics==2.0"


def test_a_whole_gpu_build_with_its_hashes_installs(install, index, venv, line):
    index.add("simple", *index.shelves["whl/cu128"].items())
    wanted = ["torch==2.8.0+cu128", "nvidia_cudnn_cu12==9.1", "triton==3.8", "basics==2.0"]
    Path("r.txt").write_text("".join(map(line, wanted)))
    install("rtx-4080", requirements=["r.txt"], require_hashes=True, no_verify=True)
    assert len(venv.packages()) == 4


def test_a_folder_is_refused_before_its_code_runs(refused):
    Path("mine").mkdir()
    Path("mine/setup.py").write_text("open('ran', 'w')")
    Path("r.txt").write_text("--require-hashes\n./mine\n")
    refused("hash-missing", "bare-server", requirements=["r.txt"])
    assert not Path("mine/ran").exists()


@pytest.mark.parametrize(("algorithm", "listed"), [("sha256", False), ("sha384", True), ("sha512", True)])
def test_any_hash_that_pip_takes_is_checked(install, refused, venv, index, line, monkeypatch, algorithm, listed):
    monkeypatch.setenv("UV_REQUIRE_HASHES", "1")
    index.hashes = listed
    basics, torch = line("basics==2.0", algorithm), line("torch==2.8.0+cpu", algorithm)
    Path("r.txt").write_text(basics + torch.replace("2.8.0", "2.14.1"))
    refused("hash-mismatch", "bare-server", requirements=["r.txt"])
    Path("r.txt").write_text(basics + torch)
    install("bare-server", requirements=["r.txt"], no_verify=True)
    assert venv.packages() == {"torch": "2.8.0+cpu", "basics": "2.0"}


@pytest.fixture
def user(index):
    """A package that needs `plain`, and one that needs what torch needs too."""
    index.add("simple", wheels.wheel("user", "1", requires=["plain"]), wheels.wheel("sharer", "1", requires=["basics"]))


@pip_is_slow
@pytest.mark.parametrize(("wanted", "lacking"), [("user==1", "plain==1.0"), ("sharer==1", "basics==2.0")])
def test_one_hash_makes_them_required_but_for_torch(install, refused, venv, line, user, wanted, lacking, installer):
    Path("r.txt").write_text(line(wanted))
    assert refused("hash-missing", "rtx-4080", requirements="r.txt", installer=installer).evidence == lacking
    Path("r.txt").write_text(line(wanted) + line(lacking))
    install("rtx-4080", requirements="r.txt", no_verify=True, installer=installer)
    assert {"torch", "basics", "nvidia-cudnn-cu13", wanted.partition("=")[0]} <= venv.packages().keys()


def test_that_holds_beside_an_installed_torch_until_it_is_waived(install, refused, venv, line, user):
    install("bare-server", no_verify=True)
    Path("r.txt").write_text(line("user==1"))
    assert "--no-require-hashes" in refused("hash-missing", "bare-server", requirements="r.txt").fix
    refused("hash-missing", "bare-server", requirements="r.txt", editable=wheels.project("mine"))
    install("bare-server", requirements="r.txt", no_require_hashes=True)
    assert "plain" in venv.packages()


def test_the_hash_of_a_constraint_does_not_replace_that_of_the_requirement(refused, line):
    Path("r.txt").write_text(f"plain==1.0 --hash=sha256:{'0' * 64}\n")
    Path("c.txt").write_text(line("plain==1.0"))
    refused("hash-mismatch", "bare-server", requirements="r.txt", constraints="c.txt")


@pytest.mark.parametrize("form", ["pylock", "requirements", "dockerfile"])
@pytest.mark.parametrize("wanted", ["plain==1.0 --hash=sha256:", "plain==1.0 --hash=sha512:", "URL --hash=sha256:"])
def test_no_export_turns_a_wrong_hash_into_a_right_one(call, index, line, form, wanted):
    address = f"plain @ {index.url}/simple/plain-1.0-py3-none-any.whl"
    Path("r.txt").write_text(f"{wanted.replace('URL', address)}{'0' * 64}\n{line('basics==2.0')}")
    with pytest.raises(GpuSetupError) as caught:
        call(partial(export, form), "bare-server", requirements="r.txt")
    assert caught.value.code == "hash-mismatch"


@pytest.mark.parametrize("form", ["pylock", "requirements"])
def test_a_wrong_hash_in_an_address_stays_wrong(call, refused, index, form):
    wanted = f"plain @ {index.url}/simple/plain-1.0-py3-none-any.whl#sha256={'0' * 64}"
    saved = Path("pylock.toml" if form == "pylock" else "r.txt")
    saved.write_text(call(partial(export, form), "bare-server", wanted).text)
    refused("hash-mismatch", "bare-server", requirements=saved)


def test_a_lock_names_the_file_that_the_users_hash_is_of(call, index, line):
    Path("r.txt").write_text(line("plain==1.0"))
    index.add("simple", wheels.wheel("plain", "1.0", tag="py3-none-manylinux_2_17_x86_64"))
    assert "plain-1.0-py3-none-any.whl" in call(partial(export, "pylock"), "bare-server", requirements="r.txt").text


def test_exported_requirements_keep_the_hashes_and_pip_takes_them(call, venv, line):
    Path("r.txt").write_text(line("plain==1.0", "sha512"))
    exported = call(partial(export, "requirements"), "rtx-4080", requirements="r.txt").text
    assert line("plain==1.0", "sha512") in exported
    Path("out.txt").write_text(exported)
    venv.pip("install", "--require-hashes", "-r", "out.txt")
    assert venv.torch() == "2.16.0+cu132" and "plain" in venv.packages()
    dockerfile = call(partial(export, "dockerfile"), "rtx-4080", requirements="r.txt").text
    assert line("plain==1.0", "sha512") in dockerfile.partition("COPY <<'END'")[2].partition("END\n")[0]
    call(partial(export, "uv"), "bare-server", requirements="r.txt", cpu=True)
    assert "no place for your hashes" in call.said()
