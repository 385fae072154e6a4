"""Windows, Windows on Arm and Macs, from replayed machines and machine files, so that these run on any system."""

import ctypes
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from support import catalog, replay, wheels
from support.facts import cause, constraints_for, facts, unix_commands
from support.index import closed_port
from support.venvs import run

import gpu_setup
from gpu_setup.api.export import export
from gpu_setup.catalog import known
from gpu_setup.cli.output import plain
from gpu_setup.doctor.diagnose import diagnose
from gpu_setup.doctor.toolchain import Toolchain
from gpu_setup.environment.interpreter import find_environment, markers
from gpu_setup.machine import setupapi
from gpu_setup.machine.host import Host
from gpu_setup.machine.probe import probe
from gpu_setup.model import Python
from gpu_setup.planning.target import find_target
from gpu_setup.selection import explain
from gpu_setup.selection.rank import rank
from gpu_setup.system import files
from gpu_setup.text import tables
from gpu_setup.verifier import job
from gpu_setup.verifier.run import verify

ARM = "cp312-cp312-win_arm64"
SPARK = ["89", "120", "121"]
WINDOWS = [name for name, spec in replay.MACHINES.items() if spec.get("os") == "windows"]


def machine_file(name, path="machine.json", **changes):
    machine = replace(probe(replay.named(name)), **{"python_version": "3.12"} | changes)
    Path(path).write_text(json.dumps({"schema": 1, **plain(machine)}))
    return path


def options(name, *packages, changes=None, **more):
    return gpu_setup.Options(machine=machine_file(name, **changes or {}), packages=packages or ("torch",), **more)


def plan_for(name, *packages, **more):
    return gpu_setup.plan(options(name, *packages, **more))


def refusal_for(name, *packages, **more):
    with pytest.raises(gpu_setup.GpuSetupError) as caught:
        plan_for(name, *packages, **more)
    return caught.value


def findings(name, **spec):
    return {finding.code: finding for finding in diagnose(facts(name, spec=spec))}


def asked_powershell(host):
    return any("powershell" in argv[0] for argv in host.calls)


# Windows' adapters


@pytest.mark.parametrize("name", ["windows-no-gpu", "windows-radeon", "windows-rtx-4080", "windows-basic-adapter"])
def test_powershell_is_not_started_when_windows_lists_its_devices(name):
    host = replay.named(name)
    assert not probe(host).failed_gpu_lists and not asked_powershell(host)


@pytest.mark.parametrize("name", ["windows-radeon", "windows-no-smi", "windows-disabled-card", "windows-basic-adapter"])
def test_both_sources_find_the_same(name):
    native, by_shell = probe(replay.named(name)), probe(replay.named(name, setupapi=False))
    assert native.gpus and native.nvidia == by_shell.nvidia
    assert [replace(gpu, memory_mib=0) for gpu in native.gpus] == [replace(gpu, memory_mib=0) for gpu in by_shell.gpus]


def test_a_removed_card_lends_neither_its_driver_nor_its_memory():
    removed = ["10de:2484 8.6 NVIDIA GeForce RTX 3070; driver=460.89; mib=4096"]
    machine = probe(replay.named("windows-no-smi", removed=removed))
    assert ([gpu.memory_mib for gpu in machine.gpus], machine.nvidia.version) == ([8192], "572.16")


def test_twins_have_their_own_memory_whichever_way_it_is_stored():
    host = replay.ReplayHost(os="windows", gpus=["1002:7590 gfx1200 Radeon RX 9060 XT; count=2"])
    last = [values for values in host.keys.values() if "DriverDesc" in values][-1]
    last["HardwareInformation.qwMemorySize"] = (16 << 30).to_bytes(8, "little")
    assert [gpu.memory_mib for gpu in probe(host).gpus] == [8192, 16384]


def test_nvidia_smi_is_matched_with_the_twin_that_works():
    gpus = probe(replay.named("windows-one-twin-stopped")).gpus
    assert [(gpu.attached, gpu.problem_code, bool(gpu.uuid)) for gpu in gpus] == [
        (True, None, True),
        (False, 43, False),
    ]


@pytest.mark.parametrize(("name", "words"), [("windows-basic-adapter", "4080"), ("windows-tesla-without-driver", "T4")])
def test_a_card_without_a_driver_is_named_from_its_id(name, words):
    machine = probe(replay.named(name))
    assert words in machine.gpus[0].name and not machine.gpus[0].attached and machine.nvidia.version is None


def test_a_disabled_card_that_is_not_needed_is_only_mentioned():
    assert findings("windows-disabled-beside-radeon")["gpu-disabled"].severity == "info"


@pytest.mark.parametrize("how", replay.POWERSHELL_FAILURES)
def test_no_answer_is_not_taken_for_no_gpu(how):
    found = findings("windows-no-source-answers", powershell=how)
    assert list(found) == ["probe-failed"]
    assert "setupapi" in found["probe-failed"].evidence and "powershell" in found["probe-failed"].evidence


def test_a_plan_says_that_detection_failed():
    assert "probe-failed" in [finding.code for finding in plan_for("windows-no-source-answers", offline=True).findings]


def test_an_empty_list_from_powershell_is_no_gpu():
    assert list(findings("windows-no-gpu", setupapi=False, gpus=[])) == ["no-gpu"]


def test_wsl_asks_powershell_alone():
    host = replay.named("wsl-radeon")
    host.present_pci_devices = lambda: pytest.fail("WSL has no SetupAPI")
    assert len(probe(host).gpus) == 2 and asked_powershell(host)


@pytest.mark.parametrize(
    ("card", "wsl", "is_doubted"),
    [
        ("1002:744c gfx1100 Radeon RX 7900 XT", True, False),
        ("1002:73bf gfx1030 Radeon RX 6800 XT", True, True),
        ("1002:73bf gfx1030 Radeon RX 6800 XT", False, False),
        ("1002:7480 gfx1102 Radeon RX 7600", True, True),
        ("1002:1900 gfx1103 Radeon 780M", True, False),
        ("1002:15bf gfx1103 Radeon 780M", True, True),
    ],
)
def test_a_radeon_that_amd_does_not_list_for_wsl_is_doubted(card, wsl, is_doubted):
    constraints = constraints_for({"gpus": [card], "wsl": wsl})
    ranking = rank(known.builds("linux_x86_64"), constraints)
    assert ("AMD lists for WSL" in " ".join(explain.doubts(ranking.fits[0], constraints))) == is_doubted


@pytest.mark.parametrize(("gpu", "is_doubted"), [("gfx1100", False), ("gfx1030", True)])
def test_so_is_a_target_that_is_named_there(plan, gpu, is_doubted):
    assert ("AMD lists for WSL" in " ".join(plan("wsl-radeon", gpu=(gpu,)).reasons)) == is_doubted


def test_a_rocm_container_under_wsl_gets_dxcore_where_its_loader_looks(call):
    command = call(lambda *arguments, host: export("docker-run", *arguments, host=host), "wsl-radeon").text
    assert "--device /dev/dxg" in command and "-v /usr/lib/wsl/lib/libdxcore.so:/usr/lib/libdxcore.so:ro" in command


@pytest.mark.parametrize("real_devices", [None, {r"PCI\VEN_10DE&DEV_2684\1": 0}, {r"PCI\VEN_144D&DEV_A80A\1": 0}])
def test_a_host_that_knows_only_powershell_still_works(real_devices, monkeypatch):
    monkeypatch.setattr(Host, "present_pci_devices", lambda _: real_devices)
    monkeypatch.delattr(replay.ReplayHost, "present_pci_devices")
    found = gpu_setup.detect(host=replay.named("windows-radeon"))
    assert (found.backend, len(found.gpus), found.machine.failed_gpu_lists) == ("rocm", 2, ())


@pytest.mark.parametrize(("last_error", "expected"), [(259, {"A": 0, "B": 22}), (5, None)])
def test_setupapi_is_read_to_its_end_and_closed(last_error, expected, monkeypatch):
    nodes, closed = [("A", 0x8, 99), ("B", 0x400, 22), ("gone", None, 0)], []

    def enumerate_device(_, index, info):
        info._obj.node = index
        return index < len(nodes)

    def instance_id(_, info, name, *__):
        name.value = nodes[info._obj.node][0]
        return True

    def node_status(status, problem, node, _):
        status._obj.value, problem._obj.value = nodes[node][1] or 0, nodes[node][2]
        return 13 if nodes[node][1] is None else 0

    api = SimpleNamespace(
        SetupDiGetClassDevsW=lambda *_: 7,
        SetupDiEnumDeviceInfo=enumerate_device,
        SetupDiGetDeviceInstanceIdW=instance_id,
        CM_Get_DevNode_Status=node_status,
        SetupDiDestroyDeviceInfoList=lambda handle: closed.append(handle.value),
    )
    windows = {"WinDLL": lambda *_, **__: api, "WinError": OSError, "get_last_error": lambda: last_error}
    host = Host()
    monkeypatch.setattr(setupapi, "ctypes", SimpleNamespace(**vars(ctypes) | windows))
    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", "win32")
        devices = host.present_pci_devices()
    assert (devices, closed) == (expected, [7])


# Old Windows, and advice


@pytest.mark.parametrize("version", ["6.1.7601", "6.2.9200", "6.3.9600", "10.0.10240", "10.0.26100"])
def test_windows_has_its_real_version(version):
    machine = probe(replay.ReplayHost(os="windows", registry={"CurrentBuildNumber": version.rpartition(".")[2]}))
    assert (machine.os_version, machine.predates_windows_10) == (version, version.startswith("6"))


@pytest.mark.parametrize(("version", "is_old"), [("6.3.9600", True), ("10.0.9600", True), ("10.0.19045", False)])
def test_no_driver_is_advised_that_this_windows_cannot_take(version, is_old):
    changes = {"os_version": version}
    plan = plan_for("windows-7", changes=changes, offline=True)
    reasons = " ".join(plan.reasons)
    assert plan.build.torch == "2.7.1+cu118"
    assert ("would unlock" in reasons, "needs Windows 10" in reasons) == (not is_old, is_old)
    refused = refusal_for("windows-7", "torch==2.8.0", changes=changes, offline=True)
    assert ("update the NVIDIA driver" in refused.fix) != is_old
    found = gpu_setup.diagnose(options("windows-7", changes=changes)).findings
    assert ("nvidia-driver-old" in [finding.code for finding in found]) != is_old


def test_an_old_windows_is_told_the_last_driver_that_it_takes():
    assert "452.39 or later (at most 475" in findings("windows-8-driver-441")["nvidia-driver-old"].fix
    assert "end at 475" in cause("PTX was compiled with an unsupported toolchain", "windows-7", "2.4.1+cu118").fix


@pytest.mark.parametrize("name", ["windows-8-rtx-4080", "windows-8-radeon"])
def test_a_card_that_needs_windows_10_says_so(name):
    finding = findings(name)["gpu-unsupported"]
    assert "Windows 10" in finding.message and "upgrade Windows" in finding.fix


@pytest.mark.parametrize("smi", ["absent", *replay.SMI_FAILURES])
def test_findings_on_windows_hold_no_unix_command(smi):
    spec, bare = {"smi": smi, "smi_at": r"C:\Windows\System32\nvidia-smi.exe"}, Toolchain(opencl=())
    found = [finding for name in WINDOWS for finding in diagnose(facts(name, spec=spec, toolchain=bare))]
    assert found and not unix_commands(finding.fix for finding in found)
    assert "check-crashed" not in [finding.code for finding in found]


# Windows on Arm


@pytest.fixture
def arm_index(index, monkeypatch):
    """With no mirror, as that would rule out NVIDIA's index."""
    monkeypatch.delenv("GPU_SETUP_MIRROR")
    index.shelves.clear()
    index.add("simple", wheels.wheel("basics", "2.0"))
    index.add("whl/cpu", wheels.torch("2.12.1+cpu", tag=ARM), wheels.torch("2.16.0+cpu", tag="cp312-cp312-win_amd64"))
    index.add("nvidia", wheels.torch("2.15.0+cu134", SPARK, tag=ARM), wheels.vision("0.29.2", "2.15.0", "cu134"))
    return index


@pytest.mark.parametrize("spelling", ["win_arm64", "windows-arm64", "windows-arm", "aarch64-pc-windows-msvc"])
def test_platform_flag(spelling):
    plan = gpu_setup.plan(gpu_setup.Options(platform=spelling, python_version="3.12", offline=True))
    assert plan.build.torch == "2.14.1+cpu"


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_arm_gets_arm_wheels(arm_index, installer):
    x64 = wheels.wheel("native", "2", tag="cp312-cp312-win_amd64")
    arm_index.add("simple", wheels.wheel("native", "1", tag=ARM), x64)
    plan = plan_for("windows-on-arm", "native", installer=installer)
    assert (plan.build.torch, plan.packages["native"]) == ("2.12.1+cpu", "1")


def test_a_cpu_release_that_nobody_had_seen_is_taken_once_listed(arm_index):
    arm_index.add("whl/cpu", wheels.torch("2.16.0+cpu", tag=ARM))
    assert plan_for("windows-on-arm").build.torch == "2.16.0+cpu"


def test_torchvision_may_be_named_for_its_commit(arm_index):
    arm_index.add("whl/cpu", wheels.wheel("torchvision", "0.27.1+df56172", requires=["torch==2.12.1"], tag=ARM))
    assert plan_for("windows-on-arm", "torchvision").packages["torchvision"] == "0.27.1+df56172"


@pytest.mark.parametrize("offline", [True, False])
def test_the_cpu_build_has_no_torchaudio(arm_index, offline):
    error = refusal_for("windows-on-arm", "torchaudio", offline=offline)
    assert error.code == "no-wheel" and "torchaudio" in error.message and "x64 Python" in error.fix


def test_torchaudio_is_taken_if_it_appears(arm_index):
    arm_index.add("whl/cpu", wheels.wheel("torchaudio", "2.11.0+cpu", tag=ARM))
    assert plan_for("windows-on-arm", "torchaudio").packages["torchaudio"] == "2.11.0+cpu"


def test_an_nvidia_gpu_gets_nvidias_build(arm_index):
    plan = plan_for("rtx-spark", "torchvision")
    assert (plan.build.torch, plan.build.index_url) == ("2.15.0+cu134", f"{arm_index.url}/nvidia")
    assert plan.packages["torchvision"] == "0.29.2+cu134"
    assert "--index-url" not in plan.pip_command and f"-f {arm_index.url}/nvidia/torch/" in plan.pip_command


def test_nvidias_new_release_is_read_from_its_wheel(arm_index):
    arm_index.add("nvidia", wheels.torch("2.40.0+cu136", SPARK, tag=ARM), wheels.torch("2.41.0+cu136", ["89"], tag=ARM))
    build = plan_for("rtx-spark").build
    assert (build.torch, build.confirmed) == ("2.40.0+cu136", True)


def test_nvidias_nightly(arm_index):
    arm_index.add("nvidia-nightly", wheels.torch("2.17.0.dev20261201+cu135", SPARK, tag=ARM))
    assert plan_for("rtx-spark", channel="nightly").build.torch == "2.17.0.dev20261201+cu135"


def test_nvidias_index_is_asked_for_no_other_platform(arm_index):
    arm_index.add("whl/cu132", wheels.torch("2.16.0+cu132", ["86"], tag="cp312-cp312-win_amd64"))
    assert plan_for("windows-rtx-4080").build.torch == "2.16.0+cu132"
    assert arm_index.log and "nvidia" not in str(arm_index.log)


def test_a_mirror_rules_out_nvidias_index_and_gives_no_cpu_build(arm_index):
    error = refusal_for("rtx-spark", mirror=f"{arm_index.url}/whl")
    assert error.code == "no-source" and f"{arm_index.url}/nvidia" in error.fix
    assert "nvidia" not in str(arm_index.log)


def test_the_catalog_alone_also_says_that_a_mirror_is_in_the_way(arm_index):
    error = refusal_for("rtx-spark", mirror=f"{arm_index.url}/whl", offline=True)
    assert error.code == "no-source" and f"{arm_index.url}/nvidia" in error.fix


def test_an_unreachable_nvidia_index_gives_no_cpu_build(arm_index, monkeypatch):
    row = next(row for row in tables.table("indexes") if row["name"] == "nvidia")
    monkeypatch.setitem(row, "url", f"{closed_port()}/nvidia")
    assert refusal_for("rtx-spark").code == "no-source"


def test_exports_name_the_arm_platform(arm_index):
    Path("pylock.toml").write_text(export("pylock", options("rtx-spark")).text)
    lock = files.read_toml(Path("pylock.toml"))
    assert lock["environments"] == ["sys_platform == 'win32' and platform_machine == 'ARM64'"]
    assert lock["packages"][-1]["wheels"][0]["name"] == f"torch-2.15.0+cu134-{ARM}.whl"

    team = options("rtx-spark", platform="win_arm64", python_version="3.12")
    Path("uv.txt").write_text(export("uv", team).text)
    project = files.read_toml(Path("uv.txt"))
    marker = Requirement(project["project"]["optional-dependencies"]["cu134-arm64"][0]).marker
    assert [marker.evaluate(markers(Python("3.12", name))) for name in ("win_arm64", "win_amd64")] == [True, False]
    assert f"{arm_index.url}/nvidia" in [index["url"] for index in project["tool"]["uv"]["index"]]


def test_a_refresh_keeps_and_adds_arm_rows(arm_index, tmp_path):
    arm_index.add("whl/cpu", wheels.torch("2.40.0+cpu", tag=ARM))
    arm_index.add("nvidia", wheels.torch("2.40.0+cu136", SPARK, tag=ARM))
    data = Path(shutil.copytree(catalog.FIXED, tmp_path / "data"))
    script = Path(__file__).parents[2] / "scripts/refresh_catalog.py"
    on_loopback = (
        "import runpy; from gpu_setup.text import tables\n"
        f"tables.table('indexes')[:] = {tables.table('indexes')!r}\n"
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    run(
        sys.executable, "-c", on_loopback, "--platform=win_arm64", f"--index-url={arm_index.url}/simple", "--data", data
    )
    rows = [row for row in tables.parse((data / "builds.tsv").read_text()) if row["platform"] == "win_arm64"]
    builds = {f"{row['torch']}+{row['flavour']}": (row["index"], row["targets"], row["basis"]) for row in rows}
    assert set(builds) == {build.name for build in known.every_build("win_arm64")} | {"2.40.0+cpu", "2.40.0+cu136"}
    assert builds["2.40.0+cu136"] == ("nvidia", "89 120 121", "read")


@pytest.mark.parametrize("asked", [{}, {"gpu": "12.1"}])
def test_an_x64_python_on_arm_keeps_its_own_platform(asked):
    environment = SimpleNamespace(python=Python("3.12", "win_amd64"))
    target = find_target(gpu_setup.Options(**asked), environment, replay.named("rtx-spark-x64-python"))
    assert (target.machine.platform, target.python.platform, target.is_foreign) == ("win_arm64", "win_amd64", False)


def test_an_arm_machine_file_can_be_planned_for_an_x64_python():
    plan = plan_for("windows-on-arm", platform="win_amd64", offline=True)
    assert plan.build.torch == "2.16.0+cpu" and "python-emulated" in [finding.code for finding in plan.findings]


@pytest.mark.parametrize(("name", "ending"), [("windows-on-arm", ".arm64"), ("windows-on-arm-x64-python", ".x64")])
def test_the_visual_cpp_runtime_is_that_of_the_python(name, ending):
    assert findings(name, vc_runtime=False)["vc-runtime-missing"].fix.endswith(ending)


# Macs


@pytest.mark.parametrize(
    ("name", "backend", "gpus"),
    [
        ("intel-mac", "mps", ["AMD Radeon Pro 5500M"]),
        ("intel-mac-without-radeon", "cpu", []),
        ("virtual-mac", "cpu", []),
    ],
)
def test_a_macs_backend(name, backend, gpus):
    plan = plan_for(name, offline=True)
    assert (plan.build.backend, [gpu.name for gpu in plan.gpus]) == (backend, gpus)
    assert gpu_setup.detect(host=replay.named(name)).backend == backend
    assert "error" not in [finding.severity for finding in plan.findings]


def test_a_radeon_can_be_named_for_mps():
    named = {"gpu": "gfx1012", "backend": "mps", "platform": "macos_x86_64", "python_version": "3.12"}
    plan = gpu_setup.plan(gpu_setup.Options(offline=True, **named))
    assert (plan.build.torch, plan.build.backend, len(plan.gpus)) == ("2.2.2", "mps", 1)


def test_a_radeon_needs_macos_12_3():
    finding = findings("intel-mac-macos-12-2")["gpu-unsupported"]
    assert "macOS 12.3" in finding.message and finding.fix == "Update macOS."


@pytest.mark.parametrize(
    ("name", "devices"),
    [("intel-mac", ["cpu", "mps"]), ("mac-pro-two-radeons", ["cpu", "mps"]), ("virtual-mac", ["cpu"])],
)
def test_what_is_verified_on_a_mac(standin, venv, name, devices):
    (venv.site / "torch.py").write_text("__version__ = '2.2.2'\nbehaviour = ''\n")
    found = verify(job.with_gpus(job.on_cpu(find_environment(venv), ()), constraints_for(replay.MACHINES[name])))
    assert found.ok and [check.device for check in found.devices] == devices


@pytest.mark.parametrize("gpus", [["apple apple Apple M1"], []])
def test_a_virtual_mac_is_told_why(gpus):
    (finding,) = findings("virtual-mac", gpus=gpus).values()
    assert "virtual machine" in finding.message and "CPU" in finding.fix and finding.severity != "error"


def test_a_radeon_passed_through_to_a_virtual_mac_is_used():
    assert gpu_setup.detect(host=replay.named("intel-mac", virtual=True)).backend == "mps"


@pytest.mark.parametrize(("name", "behaviour"), [("virtual-mac", "assert device == 'cpu'"), ("intel-mac", "")])
def test_install_on_a_mac(name, behaviour, install, index, monkeypatch):
    spec = replay.MACHINES[name]
    platform = probe(replay.named(name)).platform

    def on_a_mac(*arguments, **keywords):
        environment = find_environment(*arguments, **keywords)
        return replace(environment, python=Python(environment.python.version, platform, spec["version"]))

    monkeypatch.setattr("gpu_setup.api.install.find_environment", on_a_mac)
    index.shelves.clear()
    index.add("simple", wheels.wheel("basics", "2.0"), wheels.numpy("1.26.4"))
    index.add("whl/cpu", wheels.torch(spec["torch"], behaviour=behaviour))
    for result in (install(name), install(name)):
        assert (result.exit_code, result.verification.on_gpu) == (0, name == "intel-mac")
        assert any("virtual machine" in finding.message for finding in result.findings) == (name == "virtual-mac")


# Alpine


@pytest.mark.parametrize("more", [{}, {"gpu": "RTX 4090"}])
@pytest.mark.parametrize("distro", ["alpine", "postmarketos alpine"])
def test_a_machine_file_from_alpine_is_refused(distro, more):
    error = refusal_for("rtx-4080", changes={"distro": distro, "glibc": None}, offline=True, **more)
    assert error.code == "platform-unsupported" and "musl" in error.message


def test_an_install_for_alpine_is_refused():
    asked = options("rtx-4080", changes={"distro": "alpine", "glibc": None})
    environment = SimpleNamespace(python=Python("3.12", "linux_x86_64", "2.39"))
    assert find_target(asked, environment, replay.named("rtx-4080")).python.musl
