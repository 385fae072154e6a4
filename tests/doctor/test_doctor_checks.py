"""Each finding, raised by one set of facts and not by its near miss."""

import re
from dataclasses import replace
from typing import get_args

import markdown_it
import pytest
from support import release
from support.facts import AMD, CPU_OK, STUB, commands_without_flags, compat, env, facts, failing

import gpu_setup
from gpu_setup.compat.model import Conflict, GpuPackage
from gpu_setup.doctor import hardware, pasting, report
from gpu_setup.doctor.diagnose import diagnose
from gpu_setup.doctor.toolchain import OpenClPlatform, Toolchain, ToolkitLack
from gpu_setup.environment.mismatches import MovedRuntime
from gpu_setup.environment.state import State
from gpu_setup.imports.failure import ImportFailure
from gpu_setup.imports.statements import Statement
from gpu_setup.machine import machine_file
from gpu_setup.model import DeviceCheck, PackageCheck, Verification, codes

PASSED = Verification("2", (CPU_OK, DeviceCheck("cuda:0", "ok")))
FROM_SYSTEM = replace(PASSED, system_libraries=("/usr/lib/libnccl.so.2.28.3",))
FOR_CUDA_12 = Conflict(GpuPackage("flash", "1", requires=frozenset({"torch"})), "cuda-major", "12")
DOES_NOT_IMPORT = ImportFailure(Statement("models", "models", is_main=True), "1", "ValueError", "ValueError: no")
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
MODULE = "/lib/modules/6.19.2/updates/dkms/nvidia.ko.zst"


def healthy(**more):
    return facts("rtx-4080", "2.16.0+cu132", **more)


def tried(status):
    return replace(PASSED, packages=(PackageCheck("flash", "1", status, "call", "cuda:0"),))


def override(value):
    return env(HSA_OVERRIDE_GFX_VERSION=value)


NO_TOOLKIT = ToolkitLack(("deepspeed",), "there is no nvcc")
ALL_REDUCE = DeviceCheck("cuda:0,cuda:1", "timeout", step="all-reduce", passes_with="NCCL_P2P_DISABLE=1")
WITHOUT_UVM = {"container": "docker", "files": {"/dev/nvidia0": ""}, "uvm": False}
CASES = [
    ("toolkit-missing", "warning", healthy(lacks_toolkit=NO_TOOLKIT), healthy()),
    ("peer-to-peer", "error", healthy(verification=replace(PASSED, features=(ALL_REDUCE,))), healthy()),
    (
        "shared-memory-small",
        "info",
        healthy(spec={"container": "docker", "shm": 64}, toolchain=Toolchain()),
        healthy(spec={"container": "docker", "shm": 8192}, toolchain=Toolchain()),
    ),
    ("container-no-compute", "warning", healthy(spec=WITHOUT_UVM), healthy(spec=WITHOUT_UVM, verification=PASSED)),
    (
        "container-no-compute",
        "error",
        healthy(spec=WITHOUT_UVM, verification=failing("never met")),
        healthy(spec=WITHOUT_UVM | {"uvm": True}, verification=failing("never met")),
    ),
    ("gpu-unsupported", "warning", facts("rx-570"), facts("vega-64-old-kernel")),
    ("gpu-unofficial", "info", facts("rx-6750-xt"), facts("rx-7900-xt")),
    ("gpu-too-small", "info", facts("ryzen-5700g"), facts("radeon-780m")),
    ("gpu-left-aside", "warning", facts("pascal-beside-blackwell"), facts("pascal-beside-ada")),
    ("gpu-not-enumerated", "warning", facts("mining-rig"), facts("one-of-two-passed-in")),
    ("igpu-in-the-way", "warning", facts("radeon-and-igpu", AMD), facts("radeon-and-igpu", AMD, has_hook=True)),
    ("gpu-disabled", "error", facts("windows-disabled-card"), facts("windows-code-43")),
    ("python-emulated", "warning", facts("rtx-spark-x64-python"), facts("rtx-spark")),
    ("no-gpu", "info", facts("qemu-guest"), facts("rtx-4080")),
    ("login-node", "warning", facts("login-node"), facts("login-node", spec=env(SLURM_JOB_ID="1"))),
    (
        "probe-failed",
        "warning",
        facts("no-sysfs", spec={"tools": {"lspci": "?"}, "gpus": []}),
        facts("no-sysfs", spec={"gpus": []}),
    ),
    ("nvidia-driver-missing", "error", facts("on-nouveau"), facts("smi-absent")),
    ("nvidia-driver-mismatch", "error", facts("awaiting-reboot"), facts("smi-nonsense")),
    ("nvidia-driver-unresponsive", "error", facts("smi-hangs"), facts("leftover-smi", spec={"smi": "hangs"})),
    ("nvidia-driver-old", "error", facts("gtx-1070-driver-390"), facts("gtx-1070")),
    ("nvidia-driver-old", "info", facts("rtx-3070-driver-550"), facts("gtx-1070", spec={"driver": "550.90"})),
    ("nvidia-smi-missing", "warning", facts("smi-absent"), facts("jetson-thor")),
    ("nvidia-smi-leftover", "info", facts("leftover-smi"), facts("bare-server")),
    (
        "wsl-linux-driver",
        "error",
        facts("wsl-linux-driver"),
        facts("wsl-nvidia", spec={"files": {"/usr/lib/wsl/lib/libcuda.so.1": ""}}),
    ),
    ("amd-driver-missing", "error", facts("amdgpu-not-loaded"), facts("podman-not-given-amd")),
    ("kernel-too-old", "warning", facts("halo-old-kernel"), facts("halo-backported-kernel")),
    ("xpu-runtime-missing", "error", facts("arc-without-runtime"), facts("arc-a770")),
    (
        "vc-runtime-missing",
        "warning",
        facts("windows-no-vc-runtime"),
        facts("windows-no-vc-runtime", verification=PASSED),
    ),
    ("container-no-gpu", "error", facts("podman-not-given-amd"), facts("rx-7900-xt", spec={"container": "podman"})),
    ("device-permission", "error", facts("kfd-denied"), facts("rx-7900-xt", spec={"nodes": "acl"})),
    ("device-access-temporary", "info", facts("arc-a770", spec={"nodes": "acl"}), facts("arc-a770")),
    (
        "gpu-hidden",
        "error",
        facts("rtx-4080", spec=env(CUDA_VISIBLE_DEVICES="1")),
        facts("rtx-4080", spec=env(CUDA_VISIBLE_DEVICES="0,1")),
    ),
    (
        "gpu-hidden",
        "error",
        facts("rx-7900-xt", spec=env(CUDA_VISIBLE_DEVICES="-1")),
        facts("rtx-4080", spec=env(HIP_VISIBLE_DEVICES="-1")),
    ),
    ("mig-no-instance", "error", facts("h100-mig-no-instance"), facts("h100-mig")),
    (
        "hsa-override",
        "error",
        facts("rx-7900-xt", spec=override("10.3.0")),
        facts("rx-6750-xt", "2.8.0+rocm6.4", override("10.3.0")),
    ),
    (
        "hsa-override",
        "error",
        facts("rx-7900-xt", spec=override("gfx1100")),
        facts("windows-radeon", spec=override("10.3.0")),
    ),
    ("hsa-override", "info", facts("rx-7900-xt", AMD, override("11.0.0")), facts("rtx-4080", spec=override("11.0.0"))),
    (
        "wsl-rocm",
        "error",
        facts("wsl-radeon", AMD, verification=failing("hipErrorNoDevice")),
        facts("wsl-radeon", AMD, verification=PASSED),
    ),
    ("torch-missing", "error", facts("rtx-4080", ""), facts("rtx-4080", "", interrupted=True)),
    ("interrupted-install", "error", healthy(interrupted=True), healthy()),
    ("interrupted-install", "warning", healthy(abandoned="/venv/.gpu-setup/work"), healthy()),
    ("files-damaged", "error", healthy(damage=("a",)), healthy(damage=("a",), conda_mixed=True)),
    ("conda-mixed", "error", healthy(conda_mixed=True), healthy(conda="pytorch-2")),
    ("dependency-missing", "error", healthy(missing=("sympy",)), healthy()),
    ("torch-shadowed", "error", healthy(impostor="torch.py"), healthy()),
    ("wrong-build", "error", facts("gtx-1070", "2.14.1+cu130"), facts("gtx-1070", "2.6.0+cu124")),
    ("wrong-build", "error", facts("rtx-3070-driver-550", "2.14.1+cu130"), facts("bare-server", "2.14.1+cu130")),
    ("wrong-build", "error", facts("rx-6750-xt", "2.8.0+rocm6.4"), facts("rx-6750-xt", "2.8.0+rocm6.4", has_hook=True)),
    (
        "wrong-build",
        "error",
        facts("rtx-4080", "2.8.0+cpu"),
        facts("rtx-4080", "2.8.0+cpu", state=State("2.8.0+cpu", True)),
    ),
    (
        "build-declared",
        "info",
        facts("rtx-4080", "2.8.0+cpu", state=State("2.8.0+cpu", True)),
        healthy(state=State("2.16.0+cu132", True)),
    ),
    (
        "torch-replaced",
        "warning",
        healthy(state=State("2.8.0+cu128", pinned=True)),
        healthy(state=State("2.16.0+cu132", pinned=True)),
    ),
    ("companion-mismatch", "error", healthy(mismatches=("a",)), facts("rtx-4080", "2.8.0+cpu", mismatches=("a",))),
    ("gpu-build-unused", "info", facts("bare-server", "2.14.1+cu130"), facts("bare-server", "2.14.1+cpu")),
    (
        "extension-mismatch",
        "warning",
        healthy(conflicts=(FOR_CUDA_12,)),
        healthy(conflicts=(FOR_CUDA_12,), verification=tried("ok")),
    ),
    ("package-incompatible", "warning", healthy(conflicts=(replace(FOR_CUDA_12, kind="no-kernels"),)), healthy()),
    ("package-failed", "warning", healthy(verification=tried("crashed")), healthy(verification=tried("unavailable"))),
    ("package-overwritten", "warning", healthy(rivals=(("onnxruntime", "onnxruntime-gpu"),)), healthy()),
    ("runtime-moved", "warning", healthy(moved=(MovedRuntime("nvidia-nccl-cu13==2", "3", ()),)), healthy()),
    (
        "compile-unavailable",
        "info",
        healthy(toolchain=Toolchain(has_c_compiler=False)),
        healthy(toolchain=Toolchain(has_cxx_compiler=False)),
    ),
    (
        "compile-unavailable",
        "info",
        healthy(toolchain=Toolchain(), has_python_headers=False),
        healthy(toolchain=Toolchain()),
    ),
    (
        "compile-unavailable",
        "info",
        facts("gtx-1070", "2.14.1+cu126", toolchain=Toolchain()),
        facts("rtx-4080", "2.14.1+cu126", toolchain=Toolchain()),
    ),
    (
        "feature-failed",
        "error",
        healthy(verification=replace(PASSED, features=(DeviceCheck("cuda:0", "error", step="FFT"),))),
        healthy(verification=replace(PASSED, features=(DeviceCheck("cuda:0", "ok", step="FFT"),))),
    ),
    (
        "library-shadowed",
        "warning",
        healthy(verification=FROM_SYSTEM, shipped=frozenset({"libnccl.so.2"})),
        healthy(verification=FROM_SYSTEM, shipped=frozenset({"libcudnn.so.9"})),
    ),
    ("numpy-mismatch", "error", healthy(numpy_too_new="2.1"), healthy()),
    ("leftover-packages", "warning", healthy(leftovers={"nvidia-cublas-cu12": 10**9}), healthy()),
    (
        "library-shadowed",
        "error",
        healthy(shadowing=("a",), verification=failing("libcusparse.so.12: undefined symbol")),
        healthy(),
    ),
    ("library-shadowed", "info", healthy(shadowing=("a",), verification=PASSED), healthy(verification=PASSED)),
    (
        "long-paths",
        "warning",
        facts("windows-no-gpu", "2.16.0+cpu", site="x" * 120),
        facts("windows-no-gpu", "2.16.0+cpu", {"registry": {"LongPathsEnabled": 1}}, site="x" * 120),
    ),
    (
        "torch-broken",
        "error",
        healthy(verification=failing("?", "cpu")),
        healthy(verification=failing("?", "cpu"), damage=("a",)),
    ),
    (
        "gpu-check-failed",
        "error",
        healthy(verification=failing("?", status="timeout")),
        facts("cuda-hidden", "2.16.0+cu132", verification=failing("?")),
    ),
    (
        "opencl-no-device",
        "info",
        facts("rx-570", toolchain=Toolchain((OpenClPlatform("Clover"),))),
        facts("rx-570", toolchain=Toolchain((OpenClPlatform("Clover"), OpenClPlatform("rusticl", ("RX",))))),
    ),
    (
        "opencl-devices",
        "info",
        healthy(toolchain=Toolchain((OpenClPlatform("PoCL", (), ("cpu",)),))),
        healthy(toolchain=Toolchain(())),
    ),
    ("library-gpu", "info", healthy(libraries={"cupy": (True, "A")}), healthy(libraries={"cupy": (False, "A")})),
    ("library-no-gpu", "info", healthy(libraries={"cupy": (False, "A")}), healthy(libraries={"cupy": (True, "A")})),
    ("headers-missing", "info", healthy(toolchain=Toolchain()), facts("bare-server", toolchain=Toolchain())),
    (
        "headers-found",
        "info",
        healthy(toolchain=Toolchain(cuda_headers="/x")),
        healthy(toolchain=Toolchain(hip_headers="/x")),
    ),
]
CASES += [
    ("import-failed", "warning", replace(healthy(), import_failures=(DOES_NOT_IMPORT,)), healthy()),
    ("compile-unavailable", "warning", healthy(unknown_to_triton=("GB10",)), healthy()),
    ("pin-broken", "warning", healthy(dead_pin="file:///gone"), healthy()),
    ("compile-unavailable", "warning", healthy(removed_triton="triton"), healthy()),
    (
        "job-no-gpu",
        "error",
        facts("rtx-4080", spec=env(SLURM_JOB_ID="1") | {"smi": "no-devices"}),
        facts("rtx-4080", spec=env(SLURM_JOB_ID="1", SLURM_JOB_GPUS="0") | {"smi": "no-devices"}),
    ),
    ("job-no-gpu", "error", facts("kfd-denied", spec=env(PBS_JOBID="1")), facts("rx-7900-xt", spec=env(PBS_JOBID="1"))),
    ("gpu-not-enumerated", "warning", facts("mining-rig"), facts("mining-rig", spec=env(SLURM_JOB_ID="1"))),
    (
        "container-no-compute",
        "error",
        facts("rtx-4080", spec=env(NVIDIA_DRIVER_CAPABILITIES="utility") | {"container": "docker"}),
        facts("rtx-4080", spec=env(NVIDIA_DRIVER_CAPABILITIES="all") | {"container": "docker"}),
    ),
    ("libcuda-shadowed", "error", facts("rtx-4080", spec=STUB), healthy(spec=STUB, verification=PASSED)),
    ("libcuda-shadowed", "error", facts("rtx-4080", spec=compat("535.1.2")), facts("rtx-4080", spec=compat("999.1.2"))),
    (
        "variable-harmful",
        "error",
        healthy(verification=replace(failing("?"), passes_with=(("CUDA_X", None),))),
        healthy(verification=replace(failing("?"), passes_with=())),
    ),
]


@pytest.mark.parametrize(("code", "severity", "raises", "near_miss"), CASES, ids=[case[0] for case in CASES])
def test_finding(code, severity, raises, near_miss):
    found = diagnose(raises)
    finding = next(finding for finding in found if finding.code == code)
    assert finding.severity == severity and (finding.fix or severity == "info")
    assert [f.code for f in found if f.severity == "error"] == [code] * (severity == "error")
    if code != "gpu-left-aside":  # its cure is another environment
        assert not commands_without_flags(pasting.completed(finding.fix, gpu_setup.Options(python="v")))
    assert not {code, "check-crashed"} & {finding.code for finding in diagnose(near_miss)}


def test_an_outranked_card_gets_the_command_that_serves_it():
    (finding,) = [found for found in diagnose(facts("small-nvidia-big-radeon")) if found.code == "gpu-left-aside"]
    assert finding.fix == "To use it instead: gpu-setup install --gpu 6.1"


def test_every_code_of_a_check_has_a_case():
    from test_causes import ERRORS

    assert {case[0] for case in (*CASES, *ERRORS)} == set(get_args(codes.CheckCode)) - {"packages-changed"}


def test_every_code_is_documented():
    assert release.documented_codes() == sorted(get_args(codes.Code))


def test_a_crashing_check_becomes_a_finding_and_the_rest_run(monkeypatch):
    monkeypatch.setattr(hardware, "CHECKS", (lambda facts: 1 / 0,))
    assert [finding.code for finding in diagnose(facts("kfd-denied"))] == ["device-permission", "check-crashed"]


@pytest.mark.parametrize(
    ("machine", "spec", "words"),
    [
        ("kfd-denied", {}, "then log out and in again: sudo usermod -aG render"),
        ("rtx-4080", env(SLURM_JOB_ID="1", SLURM_JOB_GPUS="2", CUDA_VISIBLE_DEVICES=""), "start a new job"),
        ("kfd-denied", {"member": True}, "log out and in again"),
        ("kfd-denied", {"container": "podman", "gid": 65534}, "keep-groups"),
        ("podman-not-given-amd", {}, "with: podman run --device /dev/kfd --device /dev/dri"),
        ("container-not-given-nvidia", {}, "with: docker run --gpus all"),
        ("container-not-given-nvidia", env(DISTROBOX_ENTER_PATH="/x"), "with: distrobox create --nvidia"),
        ("on-nouveau", {"distro": "arch"}, "pacman -S nvidia-open"),
        ("on-nouveau", {"files": {MODULE: ""}}, "Reboot"),
        ("on-nouveau", {"files": {MODULE: "", SECURE_BOOT: "\x06\0\0\0\x01"}}, "mokutil"),
        ("gtx-970-no-driver", {}, "apt install nvidia-driver-580"),
        ("rtx-5080-closed-module", {}, "open variant"),
        ("windows-basic-adapter", {}, "In Windows"),
        ("arc-without-runtime", {"distro": "fedora"}, "dnf install"),
        ("mining-rig", {}, "6 GPUs found, 2 usable"),
        ("rx-570", {}, "mesa-opencl-icd"),
        ("r9-290", {}, "older than any card"),
        ("windows-vega", {}, "DirectML"),
        ("jetson-orin-jetpack-6", {}, "JetPack 6"),
    ],
)
def test_the_fix_suits_the_machine(machine, spec, words):
    first = diagnose(facts(machine, spec=spec))[0]
    assert words in f"{first.message} {first.fix}"


def test_a_gpus_name_is_inert_in_the_report():
    name = "x`` ![a](http://b) @c <img src=d>\n# e\n```json"
    machine = facts("rtx-4080").machine
    machine = replace(machine, gpus=(replace(machine.gpus[0], name=name),))
    page = gpu_setup.Diagnosis(machine, None, "3.12", None, (gpu_setup.Finding("no-gpu", "info", name),)).report()
    rendered = markdown_it.MarkdownIt().render(page)
    prose = re.sub(r"(?s)<code.*?</code>", "", rendered)
    assert "@c" in rendered and not re.search("@c|img|http|<h1>e", prose)


def test_the_report_replays_and_names_nobody(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "own_names", lambda: ("/data/jdoe", ["jdoe", "lab-box"]))
    secrets = env(LD_LIBRARY_PATH="/data/jdoe/lib:/home/other/lib:/mnt/lab-box", CUDA_VISIBLE_DEVICES="GPU-0000000a")
    machine = facts("awaiting-reboot", spec=secrets).machine
    machine = replace(machine, gpus=(replace(machine.gpus[0], uuid="GPU-0000000a"),))
    finding = gpu_setup.Finding("x", "error", "at https://jdoe:hunter2@example.invalid/", r"C:\Users\Other\env")
    text = gpu_setup.Diagnosis(machine, "/data/jdoe/.venv", "3.12.1", None, (finding,)).report()
    assert not re.search("(?i)jdoe|other|lab-box|hunter2|0000000a", text)
    (tmp_path / "report.md").write_text(text)
    assert machine_file.read(tmp_path / "report.md").nvidia == machine.nvidia
    assert (
        gpu_setup.diagnose(gpu_setup.Options(machine=tmp_path / "report.md")).findings[0].code
        == "nvidia-driver-mismatch"
    )
