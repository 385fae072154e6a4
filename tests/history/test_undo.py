"""What passed is remembered, doctor says what has changed since, and `undo` goes back."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import sources, wheels
from support.venvs import cli, cli_json, codes, pip_is_slow

import gpu_setup
from gpu_setup.history import history

MACHINE = "bare-server"


@pytest.fixture
def undo(call):
    def undo(machine=MACHINE, dry_run=False, **options):
        return call(lambda *given, host: gpu_setup.undo(*given, dry_run=dry_run, host=host), machine, **options)

    return undo


@pytest.fixture
def working(install, index, venv):
    index.publish("hub", "1", "old = 1")
    index.publish("models", "1", "from hub import old", ["torch", "hub"])
    install(MACHINE, "models")
    index.publish("hub", "2", "", ["plain"])
    return venv.packages()


@pytest.fixture
def broken(working, venv):
    venv.uv("install", "--upgrade", "hub")
    return venv.packages()


def stored(venv):
    return json.loads((venv.path / ".gpu-setup/history.json").read_text())


def refusal(undo, venv, **options):
    before = venv.snapshot()
    with pytest.raises(gpu_setup.GpuSetupError) as caught:
        undo(**options)
    assert venv.snapshot() == before and caught.value.fix
    return caught.value


@pytest.mark.parametrize("function", [gpu_setup.diagnose, gpu_setup.verify])
def test_a_failure_comes_with_what_has_changed(broken, call, function):
    found = call(function, MACHINE)
    (changed,) = [finding for finding in found.findings if finding.code == "packages-changed"]
    assert "hub 1 -> 2 and plain 1.0 added" in changed.message and "gpu-setup undo --python" in changed.fix


def test_a_harmless_change_is_recorded_and_not_mentioned(working, doctor, undo, venv):
    venv.uv("install", "plain")
    assert "packages-changed" not in codes(doctor(MACHINE))
    venv.uv("install", "--upgrade", "hub")
    undo()
    assert venv.packages() == working | {"plain": "1.0"}


@pip_is_slow
def test_undo_goes_back_and_a_second_returns_with_a_warning(broken, working, undo, doctor, venv, installer):
    doctor(MACHINE)
    result = undo(installer=installer)
    assert venv.packages() == working and not result.findings and result.verification.ok
    assert codes(undo(installer=installer), "warning") == ["import-failed"] and venv.packages() == broken
    assert not undo().findings and venv.packages() == working


def test_after_another_install_it_no_longer_returns_to_a_set_that_failed(broken, install, undo, venv):
    undo()
    venv.uv("install", "--no-deps", "hub==2")
    install(MACHINE, "hub==1")
    assert refusal(undo, venv).code == "undo-nothing"


def test_a_wheel_that_has_moved_is_taken_from_its_new_folder(working, doctor, undo, venv):
    name, body = wheels.wheel("mine", "1")
    Path("old").mkdir()
    Path("old", name).write_bytes(body)
    venv.pip("install", f"old/{name}")
    doctor(MACHINE)
    venv.pip("uninstall", "-y", "mine")
    Path("old").rename("new")
    assert refusal(undo, venv).code == "undo-unavailable"
    undo(find_links=["new"])
    assert "mine" in venv.packages() and [change.kind for change in undo().changes] == ["remove"]


def test_a_dry_run_shows_the_changes_and_makes_none(broken, undo, venv):
    before, result = venv.snapshot(), undo(dry_run=True)
    assert [(change.name, change.kind) for change in result.changes] == [("hub", "downgrade"), ("plain", "remove")]
    assert venv.snapshot() == before and not result.changed


def test_torchs_whole_build_comes_back_with_its_pin(install, undo, venv):
    install("rtx-4080", "torch==2.8.0", "torchvision")
    then, pin = venv.packages(), (venv.path / ".gpu-setup/pin.txt").read_text()
    install("rtx-4080", "torch", upgrade=True)
    assert undo("rtx-4080").verification.on_gpu and venv.packages() == then
    assert (venv.path / ".gpu-setup/pin.txt").read_text() == pin
    assert (venv.site / "nvidia/cudnn/lib/libcudnn.so.9").read_text() == "cu12"


def test_amds_build_comes_back_with_its_hook(install, undo, venv, monkeypatch):
    monkeypatch.delenv("GPU_SETUP_MIRROR")
    install("radeon-and-igpu")
    then = venv.packages()
    install("radeon-and-igpu", cpu=True)
    assert "gpu-setup-env" in then.keys() - venv.packages().keys()
    undo("radeon-and-igpu")
    assert venv.packages() == then


def test_a_set_that_no_resolver_would_make_is_returned_to(install, undo, venv):
    install(MACHINE, "torch==2.8.0", "torchvision", no_pin=True)
    venv.uv("install", "--no-deps", "torch==2.14.1")
    mixed = venv.packages()
    undo()
    undo()
    assert venv.packages() == mixed


def test_so_is_one_without_torch(working, undo, venv):
    venv.pip("uninstall", "-y", "torch")
    assert undo().verification.ok and venv.packages() == working
    assert codes(undo()) == ["torch-missing"] and venv.torch() is None


def test_a_package_that_was_overwritten_is_put_back_too(install, index, undo, venv):
    index.add("simple", wheels.wheel("viewer-gui", "1", {"cv/__init__.py": "kind = 'gui'"}))
    index.add("simple", wheels.wheel("viewer-headless", "1", {"cv/__init__.py": "kind = 'headless'"}))
    install(MACHINE, "viewer-gui")
    venv.uv("install", "viewer-headless")
    undo()
    assert venv.say("import cv; print(cv.kind)") == "gui"


def test_an_extension_is_built_again_against_the_torch_that_comes_back(install, undo, venv):
    install(MACHINE, "torch==2.8.0", sources.folder(), no_pin=True)
    then, seen = venv.packages(), sources.seen(venv)
    venv.pip("uninstall", "-y", "ext")
    venv.uv("install", "torch==2.14.1")
    undo()
    assert venv.packages() == then and sources.seen(venv)["torch"] == seen["torch"]


def test_each_package_that_is_gone_is_named_before_anything_changes(broken, index, undo, venv):
    venv.pip("uninstall", "-y", "models")
    for name in [name for name in index.shelves["simple"] if name.startswith(("hub-1", "models-1"))]:
        del index.shelves["simple"][name]
    for dry_run in (True, False):
        error = refusal(undo, venv, dry_run=dry_run)
        assert error.code == "undo-unavailable" and "hub 1 and models 1" in error.message


def test_so_is_a_folder_that_is_gone(install, undo, venv):
    wheels.project(Path("mine"))
    install(MACHINE, "./mine")
    venv.pip("uninstall", "-y", next(name for name in venv.packages() if name not in ("torch", "basics")))
    shutil.rmtree("mine")
    assert "which is gone" in refusal(undo, venv).evidence


@pytest.fixture
def private(install, other, venv):
    other.publish("ours", "1", "private = True")
    other.publish("ours", "2")
    install(MACHINE, "ours==1", extra_index_url=other.url.replace("://", "://me:hunter2@") + "/simple")
    venv.pip("uninstall", "-y", "ours")


def test_a_package_comes_from_where_it_came_and_no_login_is_kept(private, index, undo, venv):
    index.publish("ours", "1", "private = False")
    undo()
    assert venv.say("import ours; print(ours.private)") == "True" and "hunter2" not in json.dumps(stored(venv))


def test_a_public_namesake_never_takes_its_place(private, index, other, undo, venv):
    index.publish("ours", "1", "private = False")
    other.shelves["simple"].clear()
    assert refusal(undo, venv).code == "undo-unavailable"


def test_a_set_that_fails_today_does_not_replace_a_working_torch(install, index, undo, venv, monkeypatch):
    index.add("whl/cpu", wheels.torch("2.8.0+cpu", behaviour="assert 'SPOILT' not in os.environ"))
    install(MACHINE, "torch==2.8.0")
    install(MACHINE, "torch", upgrade=True)
    monkeypatch.setenv("SPOILT", "1")
    assert refusal(undo, venv).code == "verify-failed"


def test_the_first_install_into_another_tools_environment_can_be_undone(install, undo, venv):
    venv.uv("install", "torch==2.14.1")
    then = venv.packages()
    install(MACHINE, cpu=True)
    undo()
    assert venv.packages() == then and not (venv.path / ".gpu-setup/state.json").exists()


def test_an_install_that_breaks_a_package_is_no_set_to_go_back_to(working, install, undo, venv):
    assert codes(install(MACHINE, "hub==2"), "warning") == ["import-failed"]
    venv.uv("install", "numpy")
    undo()
    assert venv.packages() == working


def test_with_nothing_to_go_back_to_it_says_so(working, undo, venv):
    assert refusal(undo, venv).code == "undo-nothing"


@pytest.mark.parametrize("content", ["", "{", "[]", '{"format": 1, "sets": [{"time": 3}]}'])
def test_a_damaged_history_begins_anew(working, doctor, undo, venv, content):
    (venv.path / ".gpu-setup/history.json").write_text(content)
    assert refusal(undo, venv).code == "undo-nothing"
    assert doctor(MACHINE).ok and len(stored(venv)["sets"]) == 1


def test_version_1_opens_and_unknown_fields_do_no_harm(working, undo, venv):
    packages = [
        {
            "name": "basics",
            "version": "2.0",
            "location": "",
            "file": {"name": "basics-2.0-py3-none-any.whl", "url": ""},
        },
        {"name": "torch", "version": "2.8.0+cpu", "is_of_build": True, "later": 1},
    ]
    python = "{}.{}".format(*sys.version_info)
    old = {"time": "2027-01-01T00:00:00+00:00", "python": python, "packages": packages, "torch": "2.8.0+cpu"}
    old |= {"has_passed": True, "failing": [], "hooks": {}, "state": {"torch": "2.8.0+cpu"}}
    (venv.path / ".gpu-setup/history.json").write_text(json.dumps({"format": 1, "sets": [old]}))
    undo()
    assert venv.packages() == {"basics": "2.0", "torch": "2.8.0+cpu"}


def test_a_newer_releases_history_is_left_alone(working, install, undo, venv):
    (venv.path / ".gpu-setup/history.json").write_text('{"format": 2, "sets": {}}')
    install(MACHINE, "plain")
    assert stored(venv) == {"format": 2, "sets": {}} and "newer gpu-setup" in refusal(undo, venv).message


@pytest.mark.parametrize(("bound", "value", "count"), [("MOST_SETS", 3, 3), ("MOST_BYTES", 10, 2)])
def test_the_history_is_bounded(working, doctor, venv, monkeypatch, bound, value, count):
    monkeypatch.setattr(history, bound, value)
    for number in range(3):
        venv.put(wheels.wheel(f"more{number}", "1"))
        doctor(MACHINE)
    assert len(stored(venv)["sets"]) == count and stored(venv)["format"] == 1


def test_the_command_changes_nothing_without_a_yes(broken, working, venv):
    asked = cli("undo", "--python", venv, code=1, standin=True)
    assert "downgrade: hub 2 -> 1" in asked.stdout and "--yes" in asked.stderr and venv.packages() == broken
    assert cli_json("undo", "--python", venv, "--yes", standin=True)["changed"] and venv.packages() == working
