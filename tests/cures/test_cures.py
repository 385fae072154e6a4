"""A failed import leads to the smallest change that cures it, and that change lasts."""

import json

import pytest
from support import wheels
from support.index import MODERN
from support.venvs import cli, codes, needs_links_to_folders, pip_is_slow, split

import gpu_setup

MACHINE = "bare-server"
LAZY = "_NAMES = {!r}\ndef __getattr__(name):\n    if name in _NAMES: return 1\n    raise AttributeError(name)"


@pytest.fixture
def hub(index):
    """Releases 2 to 5 of 9 have `old`, and those from 7 on have `new`."""
    for release in range(1, 10):
        index.publish("hub", str(release), "old = 1" if 2 <= release <= 5 else "new = 1" * (release >= 7))
    index.publish("models", "1", "from hub import old", ["torch", "hub"])
    return index


def warnings(result):
    return [finding for finding in result.findings if finding.severity == "warning"]


@pip_is_slow
def test_the_newest_release_with_the_name_is_taken(install, hub, venv, installer):
    result = install(MACHINE, "models", installer=installer)
    assert (venv.packages()["hub"], venv.torch(), warnings(result)) == ("5", "2.16.0+cpu", [])
    assert "hub 5, since models imports hub.old, which 6 dropped." in result.plan.reasons


def test_a_release_that_is_too_old_moves_up(install, hub, venv):
    install(MACHINE, "hub==6")
    hub.publish("recent", "1", "import hub; hub.new", ["hub"])
    assert not warnings(install(MACHINE, "recent")) and int(venv.packages()["hub"]) >= 7


@pytest.mark.parametrize(
    ("having", "lacking", "use"),
    [
        ({"lib/part.py": ""}, {}, "import lib.part"),
        ({"lib_extras.py": ""}, {}, "import lib_extras"),
        ({"lib/__init__.py": "from .a import *", "lib/a.py": "def f(): 0"}, {"lib/a.py": ""}, "from lib import f"),
        ({"lib/__init__.py": LAZY.format(["f"])}, {"lib/__init__.py": LAZY.format([])}, "from lib import f"),
        ({"lib/__init__.py": "f = 1; GONE = ['f']"}, {"lib/__init__.py": "GONE = ['f']"}, "import lib; lib.f"),
    ],
)
def test_each_way_of_having_a_name(install, index, venv, having, lacking, use):
    for release, files in enumerate((having, having, lacking, lacking), 1):
        index.publish("lib", str(release), files=files)
    index.publish("user", "1", use, ["lib"])
    assert not warnings(install(MACHINE, "user")) and venv.packages()["lib"] == "2"


def test_a_lazy_package_is_tried_below_its_top(install, hub, venv):
    hub.publish("lazy", "1", "", ["torch", "hub"], files={"lazy/nets/__init__.py": "from hub import old"})
    assert not warnings(install(MACHINE, "lazy")) and venv.packages()["hub"] == "5"


def test_one_cure_uncovers_the_next(install, hub, venv):
    hub.publish("codec", "1", "read = 1")
    hub.publish("codec", "2")
    hub.publish("both", "1", "from hub import old\nfrom codec import read", ["hub", "codec"])
    assert not warnings(install(MACHINE, "both"))
    assert (venv.packages()["hub"], venv.packages()["codec"]) == ("5", "1")


def test_limits_that_cure_nothing_are_taken_back(install, hub, venv):
    hub.publish("hopeless", "1", "from hub import old\n1 / 0", ["hub"])
    assert [finding.packages for finding in warnings(install(MACHINE, "hopeless"))] == [("hopeless",)]
    assert venv.packages()["hub"] == "9"


def test_an_error_without_a_name_is_cured_by_the_date(install, index, venv):
    for release, day in (("1", "2021-01-01"), ("2", "2022-01-01"), ("3", "2024-01-01")):
        index.publish("arrays", release, f"size = {8 if release < '3' else 16}", day=day)
        index.publish("bystander", release, day=day)
    source = "import arrays\nif arrays.size != 8: raise ValueError('arrays.dtype size changed')"
    index.publish("compiled", "1", source, ["torch", "arrays", "bystander"], day="2022-06-01")
    assert not warnings(install(MACHINE, "compiled"))
    assert [venv.packages()[name] for name in ("arrays", "bystander", "torch")] == ["2", "3", "2.16.0+cpu"]


def test_a_module_that_a_dependency_used_to_bring_is_added_and_a_namesake_never(install, index, venv):
    index.add("simple", wheels.wheel("real-plots", "1", {"plots.py": ""}))
    index.publish("plots", "1", "raise SystemError('a stranger')")
    index.publish("forgotten", "1")
    index.publish("metrics", "1", requires=["real-plots"], day="2021-01-01")
    index.publish("metrics", "2", day="2024-01-01")
    index.publish("audio", "1", "import plots", ["metrics"], day="2022-01-01")
    index.publish("careless", "1", "import forgotten", day="2022-01-01")
    (warning,) = warnings(install(MACHINE, "audio", "careless"))
    assert warning.packages == ("careless",) and "forgotten" in warning.message
    assert venv.packages().keys() & {"real-plots", "plots", "forgotten"} == {"real-plots"}
    assert venv.packages()["metrics"] == "2"


def test_pkg_resources_comes_with_a_setuptools_that_has_it(install, index, venv):
    index.publish("setuptools", "81", files={"pkg_resources/__init__.py": ""})
    index.publish("setuptools", "82")
    index.publish("aged", "1", "import pkg_resources")
    assert not warnings(install(MACHINE, "aged")) and venv.packages()["setuptools"] == "81"


@pytest.fixture
def dropped_by_torch(index):
    """`layers` needs a module that torch 2.8 has, and later releases lack."""
    old = {"torch/six.py": ""}
    index.add("whl/cpu", wheels.torch("2.8.0+cpu", more=old))
    index.add("whl/cu128", wheels.torch("2.8.0+cu128", ("70", *MODERN), more=old))
    index.publish("layers", "1", "import torch.six", ["torch"])


def test_torch_gives_way_to_a_package_that_needs_what_it_dropped(install, dropped_by_torch, venv):
    assert not warnings(install("rtx-4080", "layers")) and venv.torch() == "2.8.0+cu128"


def test_the_card_is_never_overruled(install, dropped_by_torch, venv):
    (warning,) = warnings(install("gtx-1070", "layers"))
    assert venv.torch() == "2.14.1+cu126" and "torch.six" in warning.message and "--cpu" in warning.fix


def test_a_pin_that_leaves_room_is_not_blamed_for_the_card(install, index):
    contents = {"torchvision/__init__.py": "class ops:\n    def nms(*boxes): pass\n", "torchvision/old.py": ""}
    for shelf, local in (("whl/cpu", "+cpu"), ("simple", "")):
        index.add(shelf, wheels.wheel("torchvision", f"0.17.2{local}", contents, ["torch==2.2.2"]))
    index.publish("filters", "1", "import torchvision.old", ["torchvision"])
    (warning,) = warnings(install("rtx-5080-driver-575", "filters", "torch>=1.7"))
    assert "cannot be had here" in warning.fix and "your torch" not in warning.fix


def test_a_pin_is_never_overruled_and_is_named(install, hub, venv):
    (warning,) = warnings(install(MACHINE, "models", "hub>=8"))
    assert venv.packages()["hub"] == "9" and "hub.old" in warning.message and "your hub>=8 rules out" in warning.fix


def test_an_installed_package_moves_along_if_another_release_suits(install, dropped_by_torch, index, venv):
    install(MACHINE, "torch==2.8.0", "layers")
    index.publish("layers", "2", "import torch", ["torch"])
    assert not warnings(install(MACHINE, "torch==2.16.0")) and venv.packages()["layers"] == "2"


def test_a_bare_upgrade_breaks_nothing(call, install, dropped_by_torch, venv):
    install(MACHINE, "torch==2.8.0", "layers")
    bare = gpu_setup.Options(python=venv, upgrade=True)
    assert not warnings(call(lambda _, *rest, **more: gpu_setup.install(bare, *rest, **more), MACHINE))
    assert venv.torch() == "2.8.0+cpu"


@pytest.mark.parametrize("options", [{"packages": ("torch==2.16.0",)}, {"packages": ("torch",), "upgrade": True}])
@pytest.mark.parametrize("source", ["import torch.six", "import torch; assert torch.__version__[:3] == '2.8'"])
def test_what_the_user_names_wins_with_a_warning_and_a_way_back(
    install, index, dropped_by_torch, venv, options, source
):
    index.publish("layers", "1", source, ["torch"])
    install(MACHINE, "torch==2.8.0", "layers")
    (warning,) = warnings(install(MACHINE, **options))
    assert venv.torch() == "2.16.0+cpu" and "layers 1 worked" in warning.message
    assert not warnings(install(MACHINE, *split(warning.fix.partition("gpu-setup install")[2])[2:]))
    assert venv.torch() == "2.8.0+cpu"


def test_a_limit_lasts_until_its_holder_moves(install, call, hub, venv):
    install(MACHINE, "models")
    hub.publish("greedy", "1", requires=["hub"])
    hub.publish("greedy", "2", requires=["hub>=7"])
    install(MACHINE, "greedy", upgrade=True, no_verify=True)
    assert (venv.packages()["hub"], venv.packages()["greedy"]) == ("5", "1")
    for format in ("requirements", "dockerfile", "pylock"):
        exported = cli("export", format, "--cpu", "models", "--python", venv).stdout
        assert "hub==5" in exported or "hub-5-" in exported
    hub.publish("models", "2", "from hub import new", ["torch", "hub>=7"])
    assert not warnings(install(MACHINE, "models", upgrade=True)) and venv.packages()["hub"] == "9"
    assert "needs" not in json.loads((venv.path / ".gpu-setup/state.json").read_text())


def test_pip_keeps_to_a_limit_until_its_holder_goes(install, hub, venv):
    install(MACHINE, "models")
    venv.pip("install", "-U", "hub")
    assert venv.packages()["hub"] == "5"
    venv.pip("uninstall", "-y", "models")
    venv.pip("install", "-U", "hub")
    assert venv.packages()["hub"] == "9"


def test_doctor_names_the_cause_in_an_environment_of_pips_and_fixes_it(doctor, call, hub, venv):
    venv.uv("install", "models", "--index", f"{hub.url}/whl/cpu", "--index-strategy", "unsafe-best-match")
    found = doctor(MACHINE)
    (warning,) = warnings(found)
    assert "it needs hub.old, which the installed hub lacks" in warning.message and warning.fixable
    call(lambda *a, **k: gpu_setup.repair(found.findings, *a, **k), MACHINE)
    assert venv.packages()["hub"] == "5" and "import-failed" not in codes(doctor(MACHINE))


def test_a_limit_that_uv_has_overstepped_is_not_forced_back(install, hub, venv):
    install(MACHINE, "models")
    venv.uv("install", "hub==9")
    install(MACHINE, "plain")
    assert venv.packages()["hub"] == "9"
    assert not warnings(install(MACHINE, "models")) and venv.packages()["hub"] == "5"


def test_a_build_for_a_gpu_that_is_elsewhere_never_becomes_the_cpus(install, dropped_by_torch, index, venv):
    venv.uv("install", "torch", "layers")
    (warning,) = warnings(install(MACHINE, "layers"))
    assert venv.torch() == "2.14.1+cu130" and "--gpu" in warning.fix
    index.publish("layers", "2", "import torch", ["torch"])
    assert not warnings(install(MACHINE, "layers"))
    assert (venv.torch(), venv.packages()["layers"]) == ("2.14.1+cu130", "2")


def test_the_package_that_raises_goes_back_alone_and_no_further_than_it_must(install, index, venv):
    for release, day in (("1", "2021-01-01"), ("2", "2023-01-01"), ("3", "2025-01-01")):
        index.publish("arrays", release, day=day)
        index.publish(
            "tables", release, "raise ImportError('needs a newer arrays')" * (release == "3"), ["arrays"], day
        )
    index.publish("loader", "1", "import tables", ["tables", "arrays<3"], day="2021-06-01")
    assert not warnings(install(MACHINE, "loader"))
    assert (venv.packages()["tables"], venv.packages()["arrays"]) == ("2", "2")


def test_an_upgrade_that_a_cure_stops_short_says_so(install, hub, venv):
    hub.publish("reader", "1", requires=["hub<6"])
    install(MACHINE, "reader")
    hub.publish("reader", "2", "from hub import old", ["hub>=7"])
    assert "Not reader 2, since reader imports hub.old" in " ".join(
        install(MACHINE, "reader", upgrade=True).plan.reasons
    )


@needs_links_to_folders
def test_a_new_setuptools_does_not_break_a_package_that_takes_it_for_granted(install, index, venv):
    index.publish("setuptools", "81", files={"pkg_resources/__init__.py": ""})
    index.publish("aged", "1", "import pkg_resources")
    install(MACHINE, "setuptools", "aged")
    index.publish("setuptools", "82")
    (warning,) = warnings(install(MACHINE, "setuptools==82"))
    assert warning.packages == ("aged",)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("from collections import Callable", "another Python"),
        ("raise OSError('sndfile library not found')", "apt install libsndfile1"),
        ("raise RuntimeError('ffmpeg or ffprobe could not be found!')", "apt install ffmpeg"),
    ],
)
def test_what_python_or_the_system_lacks_is_no_package_to_add_or_remove(install, index, source, words):
    index.publish("audio", "1", source)
    (warning,) = warnings(install(MACHINE, "audio"))
    assert words in warning.fix and "gpu-setup install" not in warning.fix and "uninstall" not in warning.fix


@pytest.fixture
def vision_needs_pkg_resources(index):
    contents = {"torchvision/__init__.py": "import pkg_resources\nclass ops:\n    def nms(*boxes): pass\n"}
    index.add("whl/cpu", wheels.wheel("torchvision", "0.29.2+cpu", contents, ["torch==2.16.0"]))


def test_what_torchs_own_build_takes_for_granted_is_added(install, index, venv, vision_needs_pkg_resources):
    index.add("simple", wheels.wheel("setuptools", "80.9", {"pkg_resources/__init__.py": ""}))
    index.add("simple", wheels.wheel("setuptools", "84.0"))
    index.publish("hopeless", "1", "raise ValueError")
    result = install(MACHINE, "torchvision", "hopeless")
    assert venv.packages()["setuptools"] == "80.9" and result.verification.ok
    assert [warning.packages for warning in warnings(result)] == [("hopeless",)]


def test_a_build_that_no_limit_cures_is_still_refused(refused, vision_needs_pkg_resources):
    assert "pkg_resources" in refused("verify-failed", MACHINE, "torchvision").evidence
