"""Records what the checked-out commit promises, for test_promises.py: pytest tests/record_release.py"""

import json
import shutil
from pathlib import Path

import pytest
from support import release, replay
from support.venvs import KILLED_AT_RENAME, cli, run

import gpu_setup
from gpu_setup.cli import detect
from gpu_setup.cli.main import group

CONFIG = """[tool.gpu-setup]
format = 1
packages = ["torchvision"]
requirements = ["r.txt"]
constraints = "c.txt"
mirror = "<INDEX>/whl"
find-links = ["wheels"]
installer = "pip"
channel = "stable"
no-pin = true
"""


@pytest.fixture
def folder():
    commit = run("git", "-C", Path(__file__).parent, "rev-parse", "--short=7", "HEAD").stdout.strip()
    (release.RELEASED / commit).mkdir(exist_ok=True)
    return release.RELEASED / commit


def files_of(venv):
    """What an installer wrote, as opposed to the venv module, without scratch files."""
    roots = [venv.site, venv.path / ".gpu-setup"]
    paths = [path for root in roots for path in root.rglob("*")] + [venv.path / "pip.conf", venv.bin / "torchrun"]
    return [path for path in paths if path.is_file() and "__pycache__" not in path.parts]


def test_record_the_machine_and_the_interface(folder, call, venv, monkeypatch, capsys):
    host = replay.named("pascal-beside-blackwell", env={"LD_LIBRARY_PATH": "/opt/lib"})
    monkeypatch.setattr(detect, "detect", lambda: gpu_setup.detect(host=host))
    group.main(["detect", "--json"], standalone_mode=False)
    (folder / "machine.json").write_text(capsys.readouterr().out)
    report = call(gpu_setup.diagnose, host).report()
    (folder / "report.md").write_text(report.replace(str(venv), "~/.venv"))
    (folder / "config.toml").write_text(CONFIG)
    interface = {
        "names": release.public_names(),
        "commands": release.commands(),
        "json": release.json_fields(venv, folder / "machine.json"),
        "codes": release.documented_codes(),
    }
    (folder / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")
    assert "install" in interface["names"] and "install" in interface["commands"]


def test_record_a_bundle(folder, index):
    cli("download", "bundle", "viewer", "--gpu", "GTX 1070")
    paths = list(Path("bundle").absolute().iterdir())
    release.pack(paths, Path("bundle").absolute(), index, folder / "bundle.json")
    assert len(paths) == 7


def test_record_a_lock(folder, index):
    lock = Path("pylock.toml").absolute()
    lock.write_text(cli("export", "pylock", "viewer", "--gpu", "GTX 1070").stdout)
    release.pack([lock], lock.parent, index, folder / "lock.json")
    assert lock.read_text().count("[[packages]]") == 6


def test_record_a_pinned_environment(folder, index, venv):
    (venv.path / "pip.conf").write_text(release.USERS_PIP_CONF)
    cli("install", "torch==2.8.0", "--gpu", "RX 6700 XT", "--no-verify", "--python", venv)
    release.pack(files_of(venv), venv.path, index, folder / "pinned.json")
    assert (venv.path / ".gpu-setup/pin.txt").exists()


def test_record_an_interrupted_swap(folder, index, venv):
    venv.uv("install", "torch")
    run(*KILLED_AT_RENAME, 8, "install", "--cpu", "--no-verify", "--python", venv, check=False)
    kept = json.loads((venv.path / ".gpu-setup/journal.json").read_text())["kept"]
    for path in (venv.path / ".gpu-setup/work").iterdir():
        if path.name != kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    release.pack(files_of(venv), venv.path, index, folder / "interrupted.json")
    assert venv.torch() != "2.14.1+cu130"
