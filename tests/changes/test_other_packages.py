"""What an install does to the files and packages beside those that it changes."""

import pytest
from support import wheels
from support.venvs import codes, not_on_windows

import gpu_setup


@pytest.mark.parametrize("listing", ["installed-files.txt", "top_level.txt"])
def test_an_egg_info_install_is_replaced_whole(install, venv, index, listing):
    (venv.site / "legacy").mkdir()
    (venv.site / "legacy/__init__.py").write_text("release = 1")
    info = venv.site / "old_name-1.0-py3.11.egg-info"
    info.mkdir()
    (info / "PKG-INFO").write_text("Metadata-Version: 1.1\nName: old-name\nVersion: 1.0\n")
    (info / listing).write_text("legacy\n" if listing == "top_level.txt" else "../legacy/__init__.py\nPKG-INFO\n")
    index.add("simple", wheels.wheel("old-name", "2.0", {"legacy.py": "release = 2"}))
    install("bare-server", "old-name==2.0", no_verify=True)
    assert venv.say("import legacy; print(legacy.release)") == "2" and not info.exists()


@not_on_windows("symbolic links take a privilege")
def test_files_in_torchs_folder_that_are_not_its_own_stay(install, venv, tmp_path):
    venv.uv("install", "torch")
    (venv.site / "torch/lib/mine.so").write_text("mine")
    (venv.site / "triton/data").symlink_to(tmp_path)
    install("bare-server", cpu=True)
    assert (venv.site / "torch/lib/mine.so").read_text() == "mine" and (venv.site / "triton/data").is_symlink()
    assert venv.torch() == "2.14.1+cpu"


def test_a_requirement_that_breaks_and_a_package_of_condas_are_told(install, refused, call, venv):
    venv.put(wheels.numpy("1.26.4"), wheels.wheel("jit", "1", requires=["numpy<2"]))
    venv.put(wheels.wheel("easy", "1", requires=["numpy>=1", 'numpy<2; extra == "old"']))
    (venv.path / "conda-meta").mkdir()
    (venv.path / "conda-meta/numpy-1.26.4-py311_0.json").write_text("{}")
    refused("requirement-broken", "bare-server", "numpy>=2", strict=True)
    for result in (call(gpu_setup.plan, "bare-server", "numpy>=2"), install("bare-server", "numpy>=2")):
        assert codes(result, "warning") == ["requirement-broken", "conda-replaced"]
        assert "jit 1 requires numpy<2, and this install brings 2.3.0." in [f.message for f in result.findings]


def test_an_installed_package_moves_to_a_release_that_suits(install, index, venv):
    index.publish("vision", "4", requires=["numpy"])
    index.publish("vision", "5", requires=["numpy>=2"])
    install("bare-server", "vision")
    result = install("bare-server", "numpy<2")
    assert (venv.packages()["numpy"], venv.packages()["vision"], codes(result, "warning")) == ("1.26.4", "4", [])
    assert "vision 4, since the installed 5 requires numpy>=2." in result.plan.reasons


def test_an_installed_package_with_no_other_release_keeps_what_it_needs(install, index, venv):
    index.publish("jit", "1", requires=["numpy<2"])
    index.publish("frames", "1", requires=["numpy"])
    index.publish("frames", "2", requires=["numpy>=2"])
    install("bare-server", "jit")
    assert not codes(install("bare-server", "frames"), "warning")
    assert (venv.packages()["numpy"], venv.packages()["frames"]) == ("1.26.4", "1")
