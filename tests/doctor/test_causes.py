"""From a failing torch's words, and the machine around it, to the cause and a cure that exists."""

import re
import shlex
from dataclasses import replace

import pytest
from support import replay, wheels
from support.facts import AMD, STUB, cause, commands_without_flags, compat, env, facts, failing, unix_commands
from support.venvs import codes

from gpu_setup import Options
from gpu_setup.doctor import examine, pasting
from gpu_setup.doctor.diagnose import diagnose
from gpu_setup.verifier import evidence

DOCKER, NIXOS, WSL = {"container": "docker"}, {"distro": "nixos"}, {"wsl": True}
JOB = env(SLURM_JOB_ID="1")
NO_DRIVER = "Found no NVIDIA driver on your system"
ERRORS = [
    ("libcuda-shadowed", "Error 34: CUDA driver is a stub library", {}, "stubs folder"),
    ("libcuda-shadowed", "Error 34: CUDA driver is a stub library", STUB, "export LD_LIBRARY_PATH='/my lib'"),
    ("libcuda-shadowed", "Error 804: forward compatibility was attempted", compat("999.1"), "00-compat.conf &&"),
    ("libcuda-shadowed", "The NVIDIA driver on your system is too old", compat("470.1"), "/cuda/compat"),
    ("wrong-build", "The NVIDIA driver on your system is too old", {}, "gpu-setup install"),
    ("nvidia-driver-mismatch", "Error 803: system has unsupported display driver", {}, "sudo reboot"),
    ("nvidia-driver-mismatch", "cuda runtime error (804)", DOCKER, "from the image"),
    ("nvidia-driver-old", "the provided PTX was compiled with an unsupported toolchain.", {}, "Update"),
    ("nvidia-driver-missing", NO_DRIVER, {}, "apt install libnvidia-compute-615"),
    ("nvidia-driver-missing", NO_DRIVER, NIXOS, "/run/opengl-driver/lib"),
    ("nvidia-driver-missing", NO_DRIVER, WSL, "wsl --shutdown"),
    ("container-no-compute", NO_DRIVER, env(APPTAINER_CONTAINER="x"), "with: apptainer run --nv"),
    ("container-no-compute", "Error 500: named symbol not found", DOCKER, "Docker Desktop"),
    ("gpu-check-failed", "Error 500: named symbol not found", {}, "unknown"),
    ("job-no-gpu", "No CUDA GPUs are available", JOB, "--gres"),
    ("container-no-gpu", "no CUDA-capable device is detected", DOCKER, "--gpus all"),
    ("nvidia-driver-unresponsive", "Error 802: system not yet initialized", {}, "exactly the driver's, 615."),
    ("nvidia-driver-unresponsive", "CUDA unknown error", {"uvm": False}, "/dev/nvidia-uvm"),
    ("nvidia-driver-unresponsive", "CUDA unknown error", {}, "suspend"),
    ("nvidia-driver-unresponsive", "CUDA driver initialization failed", DOCKER, "Restart the container"),
    ("nvidia-driver-unresponsive", "Error 101: invalid device ordinal", {}, "dmesg"),
    ("gpu-restricted", "Error 304: OS call failed or operation not supported on this OS", DOCKER, "seccomp"),
    ("gpu-restricted", "device doesn't have valid Grid license", {}, "licence"),
    ("gpu-restricted", "Error 805: MPS client failed to connect", {}, "nvidia-cuda-mps-control"),
    ("gpu-restricted", "CUDA error: operation not supported", {}, "profile"),
    (
        "allocator-setting",
        "CUDA driver error: operation not supported",
        env(PYTORCH_ALLOC_CONF="expandable_segments:True"),
        "unset PYTORCH_ALLOC_CONF",
    ),
    ("resources-low", "Unexpected error from cudaGetDeviceCount(). Error 2: out of memory", {}, "ulimit -v"),
    ("resources-low", "Unexpected error from cudaGetDeviceCount(). Error 2: out of memory", WSL, "WSL"),
    ("gpu-busy", "CUDA error: out of memory", DOCKER, "on the host"),
    ("gpu-fault", "CUDA error: uncorrectable ECC error encountered", {}, "hardware"),
    ("library-shadowed", "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH", {}, "cuDNN"),
    ("wrong-build", "HIP error: invalid device function", {}, "no code"),
    ("amd-driver-missing", "No HIP GPUs are available", {}, "kfd"),
    ("job-no-gpu", "No HIP GPUs are available", JOB, "Slurm"),
    ("pcie-atomics", "the operation cannot be performed in the present state", {}, "riser"),
    ("gpu-fault", "Memory access fault by GPU node-1", {}, "firmware"),
    ("gpu-restricted", "MIOpen Error: attempt to write a readonly database", {}, "MIOPEN_USER_DB_PATH"),
    ("xpu-runtime-missing", "No XPU devices are available.", {}, "compute runtime"),
    ("wrong-build", "libamdhip64.so: cannot enable executable stack", {"glibc": "2.41"}, "glibc"),
    ("library-blocked", "libtorch_cpu.so: cannot enable executable stack", {}, "SELinux"),
    (
        "system-library-missing",
        "Error: libcuda.so: cannot open shared object file",
        WSL,
        "LD_LIBRARY_PATH=/usr/lib/wsl",
    ),
    ("system-library-missing", "libatomic.so.1: cannot open shared object file", {}, "apt install libatomic1"),
    ("system-library-missing", "libgomp.so.1: cannot open shared object file", {"distro": "rhel"}, "install libgomp"),
    ("system-library-missing", "libstdc++.so.6: cannot open shared object file", NIXOS, "stdenv.cc.cc.lib"),
    ("torch-broken", "libcudart.so.12: cannot open shared object file", {}, "own packages"),
    ("system-library-missing", "/x/miniconda3/lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found", {}, "conda"),
    ("library-shadowed", "/opt/matlab/libstdc++.so.6: version `CXXABI_1.3.13' not found", {}, "/opt/matlab"),
    ("system-library-missing", "libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent", {}, "mkl<2024.1"),
    ("library-shadowed", "libtorch_cuda.so: undefined symbol: ncclCommRegister", {}, "another version"),
    ("library-blocked", "libtorch_global_deps.so: failed to map segment from shared object", {}, "noexec"),
    ("library-blocked", "/x/libgomp.so.1: cannot allocate memory in static TLS block", {}, "LD_PRELOAD=/x/libgomp"),
    ("wrong-build", "incompatible architecture (have 'arm64', need 'x86_64')", {}, "Rosetta"),
    ("library-blocked", "code signature in <1> not valid for use in process", {}, "signed app"),
    ("wrong-build", "libtorch.dylib (built for macOS 14.0 which is newer than running OS)", {}, "macOS 14.0"),
    ("system-library-missing", "Library not loaded: @rpath/libomp.dylib", {}, "brew install libomp"),
    ("vc-runtime-missing", "[WinError 126] x. Error loading fbgemm.dll", {}, "winget"),
    ("resources-low", "crashed with 0xC0000017: STATUS_NO_MEMORY", {}, "paging file"),
    ("vc-runtime-missing", "[WinError 1114] x. Error loading c10.dll", {}, "winget"),
    ("library-shadowed", "[WinError 127] x. Error loading cublas64_11.dll", {}, "PATH"),
    ("resources-low", "[WinError 1455] Die Auslagerungsdatei ist zu klein", {}, "paging file"),
    ("library-shadowed", "[WinError 193] %1 is not a valid Win32 application", {}, "PATH"),
    ("library-blocked", "[WinError 4551] x", {}, "Smart App Control"),
    ("library-blocked", "[WinError 5] Access is denied", {}, "Smart App Control"),
    ("companion-mismatch", "operator torchvision::nms does not exist", {}, "companion"),
    ("numpy-mismatch", "RuntimeError: Numpy is not available", {}, "numpy<2"),
    ("cpu-unsupported", "killed by SIGILL", {}, "torch!=2.16.0"),
    ("cpu-unsupported", "crashed with 0xC000001D: STATUS_ILLEGAL_INSTRUCTION", {}, "instruction"),
    ("resources-low", "killed by SIGKILL", {}, "memory"),
    ("resources-low", "OpenBLAS error: Memory allocation still failed after 10 retries", {}, "ulimit -v"),
    ("resources-low", "libgomp: Thread creation failed", {}, "OMP_NUM_THREADS"),
    ("files-damaged", "EOFError: marshal data too short", {}, "compileall"),
]


@pytest.mark.parametrize(("code", "text", "spec", "words"), ERRORS, ids=[row[1][:40] for row in ERRORS])
def test_known_error(code, text, spec, words):
    found = cause(text, "wsl-nvidia", spec={}) if spec == WSL else cause(text, spec=spec)
    assert found.code == code and words in f"{found.message} {found.fix}"
    assert "--reinstall" not in found.fix
    assert not commands_without_flags(pasting.completed(found.fix, Options(python="v")))


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_an_unknown_error_is_called_that(device):
    found = cause("RuntimeError: never met", device=device)
    assert "cause is unknown" in found.message and found.fix.endswith("doctor --report") and not found.fixable


@pytest.mark.parametrize(("virtual", "code"), [(True, "gpu-restricted"), (False, "gpu-busy")])
def test_a_virtual_mac_is_not_told_that_its_gpu_is_busy(virtual, code):
    assert cause("MPS backend out of memory", "macos-14", "", {"virtual": virtual}, "mps").code == code


def test_the_libcuda_that_was_loaded_beats_the_one_that_the_settings_point_to():
    verification = replace(failing("Error 803"), driver_library="/opt/app/libcuda.so.470.1/../compat/libcuda.so.470.1")
    assert "/opt/app" in diagnose(facts("rtx-4080", "2.16.0+cu132", None, verification))[0].message


KFD = {"/sys/class/kfd/kfd/proc/77/vram_1": "9000000000\n", "/proc/77/comm": "ollama\n"}


@pytest.mark.parametrize(
    ("machine", "torch", "spec"),
    [
        ("rtx-4080", "2.16.0+cu132", {"processes": "5, [N/A], /bin/Xorg\n77, 8583, /usr/bin/ollama\n"}),
        ("rx-7900-xt", AMD, {"files": KFD}),
    ],
)
def test_a_busy_gpu_names_who_holds_it(machine, torch, spec):
    found = facts(machine, torch, spec, failing("out of memory"))
    finding = diagnose(examine.with_gpu_users(found, replay.named(machine, **spec)))[0]
    assert "held by ollama (process 77, 9.0 GB)" in finding.message


def test_evidence_is_the_error_and_not_what_surrounds_it():
    frames = "".join(f"frame #{n}: <unknown function> + 0x1 (in libc10.so)\n" for n in range(45))
    crash = f"terminate called after throwing 'c10::Error'\n  what():  bad option\nException raised from f\n{frames}"
    assert evidence.of_crash(f"loading\n{crash}") == "what():  bad option"
    assert evidence.of_crash("a\nb\nc\nd\ne\n") == "b\nc\nd\ne"
    busy = (
        "AcceleratorError: CUDA error: out of memory\nSearch for `cudaErrorMemoryAllocation' in the docs\n"
        "CUDA kernel errors might be asynchronously reported at some other API call\n"
        "For debugging consider passing CUDA_LAUNCH_BLOCKING=1\nCompile with `TORCH_USE_CUDA_DSA` to enable\n"
    )
    assert evidence.of_exception(busy) == "AcceleratorError: CUDA error: out of memory"


def on(distro, version):
    return {"files": {"/etc/os-release": f'ID={distro}\nVERSION_ID="{version}"\n'}}


@pytest.mark.parametrize(
    ("machine", "spec", "right", "wrong"),
    [
        ("arc-without-runtime", on("debian", 12), "github.com/intel", "libze-intel-gpu1"),
        ("arc-without-runtime", on("debian", 13), "github.com/intel", "libze-intel-gpu1"),
        ("arc-without-runtime", on("ubuntu", "24.04"), "libze-intel-gpu1", "github"),
        ("arc-without-runtime", on("opensuse-tumbleweed", 1), "libze_intel_gpu1", "github"),
        ("on-nouveau", on("debian", 12), "debian12/x86_64/cuda-keyring", "non-free"),
        ("on-nouveau", on("debian", 13), "debian13/x86_64/cuda-keyring", "non-free"),
        ("gtx-970-no-driver", on("debian", 13), "non-free", "keyring"),
    ],
)
def test_a_cure_names_what_that_release_has(machine, spec, right, wrong):
    fix = diagnose(facts(machine, spec=spec))[0].fix
    assert right in fix and wrong not in fix


@pytest.mark.parametrize("distro", ["ubuntu", "debian", "fedora", "rhel", "arch", "opensuse"])
def test_a_command_in_a_cure_runs_to_the_end_of_its_line(distro):
    for name in replay.MACHINES:
        for finding in diagnose(facts(name, spec=on(distro, 12))):
            for command in re.findall(r"(?m)(?:^|: )((?:sudo|unset|export) .*)", finding.fix):
                assert not re.search(r"[,.]$|[a-z][,.] | # |\b(KEY|then|and)\b", command), finding.fix
                assert shlex.split(command)


@pytest.mark.parametrize(("is_there", "code"), [(True, "system-library-missing"), (False, "vc-runtime-missing")])
def test_a_missing_dll_is_blamed_on_visual_cpp_only_where_that_is_missing(is_there, code):
    error = r'[WinError 126] x. Error loading "C:\env\torch\lib\c10_xpu.dll" or one of its dependencies.'
    found = cause(error, spec={"os": "windows", "vc_runtime": is_there}, device="cpu")
    assert found.code == code and ("c10_xpu.dll needs" in found.message) == is_there


NO_HIP_GPU = failing("No HIP GPUs are available", "cuda", "unavailable")


def on_named_gpu(detail, status="error"):
    verification = failing(detail, status=status)
    return replace(verification, devices=(verification.devices[0], replace(verification.failure, name="Radeon")))


@pytest.mark.parametrize(
    ("code", "verification", "spec"),
    [
        ("wsl-rocm", NO_HIP_GPU, {}),
        ("wsl-rocm", failing("never met", "cuda", "crashed"), {}),
        ("wsl-rocm", failing("Cannot load libdxcore.so: libdxcore.so: cannot open shared object file", "cuda"), {}),
        ("resources-low", failing("killed by SIGKILL", "cuda", "crashed"), {}),
        ("gpu-busy", on_named_gpu("HIP out of memory"), {}),
        ("gpu-fault", on_named_gpu("Memory access fault by GPU node-1", "crashed"), {}),
        ("gpu-check-failed", on_named_gpu("off by 3", "wrong-result"), {}),
        ("gpu-hidden", NO_HIP_GPU, env(HIP_VISIBLE_DEVICES="-1")),
        ("variable-harmful", replace(NO_HIP_GPU, passes_with=(("HSA_ENABLE_DXG_DETECTION", None),)), {}),
    ],
)
def test_wsl_is_blamed_only_where_rocm_finds_no_gpu_and_nothing_says_why(code, verification, spec):
    found = diagnose(facts("wsl-radeon", AMD, spec, verification))
    assert [finding.code for finding in found if finding.severity == "error"] == [code]


@pytest.mark.parametrize(
    ("machine", "spec", "words"),
    [
        ("wsl-radeon", {}, "Windows 11"),
        ("wsl-radeon", DOCKER, "/usr/lib/libdxcore.so"),
        ("wsl-radeon-not-listed", {}, "RX 6800 XT is not among the cards that AMD lists for WSL"),
    ],
)
def test_the_cure_under_wsl_suits_the_machine(machine, spec, words):
    first = diagnose(facts(machine, AMD, spec, NO_HIP_GPU))[0]
    assert words in f"{first.message} {first.fix}" and "HSA_ENABLE_DXG_DETECTION" not in first.fix
    assert first.evidence == "No HIP GPUs are available"


@pytest.mark.parametrize(("spec", "is_advised"), [({}, True), (env(HSA_ENABLE_DXG_DETECTION="1"), False)])
def test_an_images_own_rocm_7_2_is_told_of_the_variable(spec, is_advised):
    found = facts("wsl-radeon", "2.14.1+rocm7.2", spec, NO_HIP_GPU)
    of_image = replace(found.installed, build=replace(found.build, installed_as="2.14.1+git0a1b2c3"))
    first = diagnose(replace(found, installed=of_image))[0]
    assert first.code == "wsl-rocm" and ("export HSA_ENABLE_DXG_DETECTION=1" in first.fix) == is_advised


@pytest.mark.parametrize(("gpus", "code"), [("", "wsl-rocm"), ("gfx1100", "gpu-busy")])
def test_an_install_under_wsl_tells_a_missing_gpu_from_a_failing_one(install, index, monkeypatch, gpus, code):
    behaviour = "if device != 'cpu': raise RuntimeError('HIP out of memory')"
    index.add("amd", wheels.torch(AMD, ("gfx1100",), ["rocm[libraries]==10.2.0"], behaviour))
    monkeypatch.setenv("STANDIN_GPUS", gpus)
    monkeypatch.delenv("GPU_SETUP_MIRROR")
    assert codes(install("wsl-radeon"), "error") == [code]


@pytest.mark.parametrize("name", ["windows-rtx-4080", "windows-radeon"])
def test_cures_for_gpu_errors_on_windows_hold_no_unix_command(name):
    of_gpus = [row[1] for row in ERRORS[: [row[1] for row in ERRORS].index("No XPU devices are available.") + 1]]
    texts = [text for text in of_gpus if "stub" not in text]
    assert len(texts) > 20 and not unix_commands(cause(text, name, "").fix for text in texts)
