"""What each release offered and stored keeps working. The files under tests/released were written by that release."""

from pathlib import Path

import pytest
from support import release, wheels
from support.index import closed_port, point_vendors_at
from support.venvs import cli, cli_json, codes, linux_only

import gpu_setup


@pytest.fixture(params=sorted(release.RELEASED.iterdir()), ids=lambda folder: folder.name)
def released(request):
    return request.param


@pytest.fixture
def promised(released):
    return release.load(released / "interface.json")


def test_public_names_and_their_arguments(promised):
    today = release.public_names()
    assert release.lost(promised["names"], today) == []
    for name, then in promised["names"].items():
        added = {
            key: how for key, how in today[name].get("parameters", {}).items() if key not in then.get("parameters", ())
        }
        assert not any(how.endswith("required") for how in added.values()), name


def test_commands_flags_and_variables(promised):
    assert release.lost(promised["commands"], release.commands()) == []


def test_codes(promised):
    assert release.lost(promised["codes"], release.documented_codes()) == []


def test_json_fields_and_exit_codes(promised, released, index, venv):
    assert release.lost(promised["json"], release.json_fields(venv, released / "machine.json")) == []


def test_the_comparison_notices_a_loss():
    then = {"flags": {"-q": ["switch"], "-r": ["repeatable"]}, "bench": "keyword"}
    now = {"flags": {"-r": [], "-new": []}, "bench": "2"}
    assert release.lost(then, now) == ["/flags/-q", "/flags/-r/repeatable", "/bench: keyword became 2"]


def test_machine_file_opens_whole(released):
    stored = release.load(released / "machine.json")
    assert release.lost(stored | {"declared": True}, cli_json("detect", "--machine", released / "machine.json")) == []


def test_report_replays(released):
    found = gpu_setup.diagnose(gpu_setup.Options(machine=released / "report.md"))
    assert [gpu.arch for gpu in found.machine.gpus] == ["6.1", "12.0"]
    assert found.machine.variables == {"LD_LIBRARY_PATH": "/opt/lib"}
    assert codes(found, "warning", "error") == ["gpu-left-aside"]


def test_bundle_installs_offline(released, index, install, venv):
    release.unpack(released / "bundle.json", Path("bundle").absolute(), index)
    install("gtx-1070", "viewer", offline=True, find_links=["bundle"], no_verify=True)
    assert (venv.torch(), len(venv.packages()), index.log) == ("2.14.1+cu126", 6, [])


@linux_only("that lock is for it")
@pytest.mark.parametrize("lock", sorted(release.RELEASED.glob("*/lock.json")), ids=lambda path: path.parent.name)
def test_lock_installs(lock, index, install, venv):
    release.unpack(lock, Path.cwd(), index)
    install("gtx-1070", requirements=["pylock.toml"], no_verify=True)
    assert (venv.torch(), len(venv.packages())) == ("2.14.1+cu126", 6)


def test_every_key_of_the_config_takes_effect(released, index, venv, monkeypatch):
    Path("pyproject.toml").write_text((released / "config.toml").read_text().replace("<INDEX>", index.url))
    Path("r.txt").write_text("local\n")
    Path("c.txt").write_text("torch<2.9\n")
    Path("wheels").mkdir()
    name, body = wheels.wheel("local", "1")
    Path("wheels", name).write_bytes(body)
    monkeypatch.delenv("GPU_SETUP_MIRROR")
    cli("install", "--cpu", "--no-verify", "--python", venv)
    assert venv.packages() == {"torch": "2.8.0+cpu", "torchvision": "0.23.0+cpu", "local": "1", "basics": "2.0"}
    assert next(venv.site.glob("basics-*/INSTALLER")).read_text() == "pip\n"
    assert not (venv.path / "pip.conf").exists()


@pytest.fixture
def pinned(released, index, venv):
    release.unpack(released / "pinned.json", venv.path, index)
    return venv


@linux_only("that environment was recorded there")
def test_an_environment_of_that_release_keeps_its_packages_and_its_pin(pinned, install, doctor, pip_files):
    before = pinned.packages()
    assert codes(doctor("rx-6750-xt"), "warning", "error") == []
    assert install("rx-6750-xt").plan.packages == {} and pinned.packages() == before
    assert (pinned.path / "pip.conf").read_text() == release.USERS_PIP_CONF
    assert "constraint" in pinned.pip("install", "torch==2.14.1", check=False).stdout
    assert not install("rx-6750-xt").changed


@linux_only("that environment was recorded there")
def test_its_pin_is_mended_after_pip_rewrote_the_file_and_the_venv_moved(pinned, install, doctor):
    config = pinned.path / "pip.conf"
    config.write_text("[install]\nno-compile = true\nconstraint = file:///gone/.gpu-setup/pin.txt\n\n")
    assert codes(doctor("rx-6750-xt", no_verify=True), "warning") == ["pin-broken"]
    install("rx-6750-xt", no_verify=True)
    assert config.read_text() == "[install]\nno-compile = true\n\n"


@linux_only("that environment was recorded there")
def test_state_puts_the_build_back_from_its_mirror(pinned, install, index, monkeypatch):
    pinned.uv("install", "torch==2.14.1")
    point_vendors_at(monkeypatch, closed_port())
    result = install("login-node")
    assert (pinned.torch(), [gpu.arch for gpu in result.plan.gpus]) == ("2.8.0+rocm6.4", ["gfx1031"])
    assert result.build.index_url == f"{index.url}/whl/rocm6.4"


@linux_only("that environment was recorded there")
def test_pin_holds_and_can_be_lifted(pinned, install, pip_files):
    assert "constraint" in pinned.pip("install", "torch==2.14.1", check=False).stdout
    install("rx-6750-xt", no_pin=True)
    assert (pinned.path / "pip.conf").read_text() == release.USERS_PIP_CONF
    pinned.pip("install", "torch==2.14.1")
    assert pinned.torch() == "2.14.1+cu130"


@linux_only("that environment was recorded there")
def test_journal_is_undone(released, index, venv, install, doctor):
    release.unpack(released / "interrupted.json", venv.path, index)
    assert codes(doctor("rtx-4080", no_verify=True), "error") == ["interrupted-install"]
    assert not install("rtx-4080").changed
    assert venv.packages() == {"torch": "2.14.1", "basics": "2.0", "nvidia-cudnn-cu13": "9.1", "triton": "3.8"}
    assert venv.torch() == "2.14.1+cu130"
