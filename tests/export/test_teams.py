"""Declared targets, bundles, exports and the pin, carried through with the real pip and uv."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from support import replay, wheels
from support.index import MODERN, closed_port
from support.venvs import Venv, cli, cli_json, codes, linux_only, pip_is_slow, run, uv_variables

import gpu_setup
from gpu_setup.api.export import export
from gpu_setup.cli.output import plain
from gpu_setup.engines import uv


def machine_file(name):
    found = gpu_setup.detect(host=replay.named(name)).machine
    Path(f"{name}.json").write_text(json.dumps({"schema": 1, **plain(found)}, indent=1), encoding="utf-16")
    return f"{name}.json"


def bundle_of(call, machine, /, *packages, **options):
    return call(lambda *a, **k: gpu_setup.download("bundle", *a, **k), machine, *packages, **options)


def exported(call, form, machine, *packages, **options):
    return call(lambda *a, **k: export(form, *a, **k), machine, *packages, **options).text


def test_several_machines_get_one_build(install, venv):
    install("login-node", machine=[machine_file("rtx-4080"), machine_file("gtx-1070"), machine_file("bare-server")])
    assert venv.torch() == "2.14.1+cu126"


@pytest.mark.parametrize(
    ("code", "machines", "gpus"),
    [
        ("targets-conflict", ["rx-7900-xt"], ["H100"]),
        ("targets-conflict", [], ["GTX 1070", "RTX 5090"]),
        ("targets-conflict", [], ["RX 580", "RX 7900 XTX"]),
        ("targets-conflict", ["rtx-4080", "windows-rtx-4080"], []),
        ("platform-mismatch", ["windows-rtx-4080"], []),
    ],
)
def test_targets_that_no_one_build_serves(refused, code, machines, gpus):
    refused(code, "bare-server", machine=list(map(machine_file, machines)), gpu=gpus)


@pytest.mark.parametrize(("options", "torch"), [({}, "2.8.0"), ({"python_version": "3.12"}, "2.16.0")])
def test_a_dry_run_takes_the_python_of_the_machine_file(call, venv, monkeypatch, options, torch):
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    found = gpu_setup.detect(host=replay.named("rtx-4080")).machine
    Path("m.json").write_text(json.dumps({"schema": 1, **plain(found), "python_version": "3.9"}))
    plan = call(gpu_setup.plan, "bare-server", machine=["m.json"], python=None, offline=True, **options)
    assert plan.build.torch.partition("+")[0] == torch


def test_a_login_node_is_named_before_the_cpu_build_is_chosen(install, call):
    assert codes(install("login-node"), "warning") == ["login-node"]
    assert call.said().index("login node") < call.said().index("torch 2.16.0+cpu")


@pip_is_slow
def test_an_amd_bundle_installs_with_the_server_stopped(call, install, index, venv, monkeypatch, tmp_path, installer):
    index.add("simple", wheels.sdist("source", "1", wheels.wheel("source", "1")))
    made = bundle_of(call, "bare-server", "viewer", "source", machine=[machine_file("halo")], installer=installer)
    assert "rocm-10.2.0-py3-none-any.whl" in [file.name for file in made.files]
    index.stop()
    for name in ("GPU_SETUP_CACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "other" / name))
    install("halo", "viewer", "source", offline=True, find_links=["bundle"], installer=installer)
    assert venv.torch() == "2.15.0+rocm10.2.0" and len(venv.packages()) == len(made.files) == 8


@pytest.mark.parametrize(
    ("harm", "machine", "code"),
    [("", "gtx-1070", "bundle-mismatch"), ("", "rx-7900-xt", "bundle-mismatch")]
    + [(harm, "rtx-4080", "bundle-damaged") for harm in ("flip", "delete", "manifest")],
)
def test_a_bundle_that_does_not_fit_or_is_damaged(call, refused, harm, machine, code):
    bundle_of(call, "bare-server", gpu=["H100"])
    victim = next(Path("bundle").glob("basics*"))
    if harm == "flip":
        victim.write_bytes(victim.read_bytes().replace(b"2.0", b"2.1"))
    elif harm == "delete":
        victim.unlink()
    elif harm:
        Path("bundle/gpu-setup-bundle.json").write_text('{"format": 1, "files": 3')
    refused(code, machine, offline=True, find_links=["bundle"])


def test_a_bundle_for_another_os_and_python(call, refused, index):
    needs = ['winonly; sys_platform == "win32"', 'triton==3.8; sys_platform == "linux"']
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", MODERN, needs, tag="cp313-cp313-win_amd64"))
    index.add("simple", *(wheels.wheel("winonly", "1", tag=f"{cp}-{cp}-win_amd64") for cp in ("cp312", "cp313")))
    bundle_of(call, "bare-server", cpu=True)
    Path("bundle/mine.txt").touch()
    bundle_of(call, "bare-server", gpu=["rtx5090"], platform="windows", python_version="3.13")
    assert sorted(os.listdir("bundle")) == [
        "basics-2.0-py3-none-any.whl",
        "gpu-setup-bundle.json",
        "mine.txt",
        "torch-2.16.0+cu132-cp313-cp313-win_amd64.whl",
        "winonly-1-cp313-cp313-win_amd64.whl",
    ]
    refused("bundle-mismatch", "rtx-4080", offline=True, find_links=["bundle"])


@pytest.mark.parametrize(
    ("machine", "options", "code"),
    [
        ("gtx-1070", {}, "wrong-build"),
        ("rtx-4080", {}, "torch-replaced"),
        ("bare-server", {"cpu": True}, "torch-replaced"),
        ("bare-server", {"gpu": ["gfx1151"]}, "torch-replaced"),
    ],
)
def test_a_swap_by_another_tool_is_noticed_and_put_back(install, doctor, venv, machine, options, code):
    before = install(machine, **options).build.torch
    venv.uv("install", "--reinstall-package", "torch", "torch")
    assert venv.torch() == "2.14.1+cu130" and code in codes(doctor(machine, no_verify=True), "warning", "error")
    install(machine)
    assert venv.torch() == before and not codes(doctor(machine), "warning", "error")
    assert ("nvidia-cudnn-cu13" in venv.packages()) == ("cu132" in before)


@pytest.mark.parametrize("machine", ["bare-server", "gtx-1070", "rx-7900-xt", "arc-a770"])
def test_exported_requirements_install_with_plain_pip(call, venv, machine):
    Path("out.txt").write_text(exported(call, "requirements", machine, "viewer"))
    plan = call(gpu_setup.plan, machine, "viewer")
    venv.pip("install", "-r", "out.txt")
    assert venv.packages() == plan.packages


@linux_only("a Dockerfile's commands are for it")
@pytest.mark.slow
def test_the_dockerfiles_commands(call, venv):
    text = exported(
        call, "dockerfile", "bare-server", "torch==2.8.0", "plain>=1; os_name != 'a b$(false)'", gpu=["RX 6700 XT"]
    )
    assert 'ENV HSA_OVERRIDE_GFX_VERSION="10.3.0"' in text and f"FROM python:3.{sys.version_info[1]}-slim" in text
    venv.say("import ensurepip; ensurepip.bootstrap()")
    for line in text.replace("\\\n", "").splitlines():
        if line.startswith("RUN") and "apt-get" not in line:
            run("sh", "-ec", line[4:], env=os.environ | {"PATH": f"{venv.bin}:{os.environ['PATH']}"})
    assert venv.torch() == "2.8.0+rocm6.4" and "plain" in venv.packages()


@pytest.mark.parametrize(
    ("machine", "flags"),
    [
        ("rtx-4080", "--gpus all "),
        ("rx-7900-xt", "--device /dev/kfd --device /dev/dri --group-add 109 "),
        ("bare-server", ""),
    ],
)
def test_docker_run(call, machine, flags):
    assert exported(call, "docker-run", machine) == f"docker run --rm -it {flags}--shm-size=2g IMAGE\n"


def test_the_cache_key_changes_only_with_the_wheels(call, index):
    first = exported(call, "cache-key", "bare-server")
    index.add("whl/cpu", wheels.torch("2.9.1+cpu"))
    assert exported(call, "cache-key", "rtx-4080", cpu=True, mirror=f"{index.url}/sub/path") == first
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", ballast=1))
    assert exported(call, "cache-key", "bare-server") != first


def test_export_falls_back_to_the_catalog_and_says_so(call):
    text = exported(call, "requirements", "rx-7900-xt", mirror=closed_port(), python_version="3.12")
    assert "torch==2.15.0+rocm10.0" in text and "catalog alone" in call.said()


@linux_only("uv goes by the real system's markers")
@pytest.mark.skipif(sys.version_info < (3, 11), reason="the newest builds are for Python 3.11 and later")
def test_a_mixed_team_through_uv_lock_sync_and_run(call, install, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    head = '[project]\nname = "team"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["plain"]\n'
    Path("pyproject.toml").write_text(f"{head}[tool.uv]\n")
    assert "uv-project" in codes(install("gtx-1070"))
    tables = exported(call, "uv", "bare-server", "torchvision", gpu=["GTX 1070", "RX 7900 XTX", "Strix Halo"])
    Path("pyproject.toml").write_text(head + tables)
    variables = uv_variables() | {"UV_PYTHON": sys.executable}
    run(uv.find_uv(), "lock", env=variables)
    for machine, extra, build in (
        ("gtx-1070", "cu126", "2.14.1+cu126"),
        ("halo", "rocm10-2-0", "2.15.0+rocm10.2.0"),
        ("bare-server", "cpu", "2.16.0+cpu"),
    ):
        advice = next(f.fix for f in call(gpu_setup.plan, machine, cpu=extra == "cpu").findings if f.code == "uv-extra")
        assert advice == f"uv sync --extra {extra}"
        run(uv.find_uv(), *shlex.split(advice)[1:], "--locked", env=variables)
        show = "import torch, basics, torchvision.version as v; print(torch.__version__, basics.version, v.__version__)"
        torch, basics, vision = run(
            uv.find_uv(), "run", "--extra", extra, "python", "-c", show, env=variables
        ).stdout.split()
        assert (torch, basics, vision.split("+")[1]) == (build, "2.0", build.split("+")[1])


def test_one_table_serves_a_bare_install_and_flags_beat_variables_beat_it(index, venv, monkeypatch):
    table = f'[tool.gpu-setup]\npackages = ["torchvision"]\nrequirements = ["r.txt"]\nmirror = "{index.url}/whl"\n'
    Path("pyproject.toml").write_text(table)
    Path("r.txt").write_text("capped\n")
    Path("deep").mkdir()
    words = ["install", "--no-verify", "--python", venv]
    monkeypatch.setenv("GPU_SETUP_CPU", "1")
    monkeypatch.setenv("GPU_SETUP_MIRROR", closed_port())
    cli(*words, cwd="deep", code=1)
    assert (
        cli_json(*words, "--dry-run", "--mirror", f"{index.url}/whl", "--gpu", "H100")["build"]["torch"]
        == "2.8.0+cu128"
    )
    monkeypatch.delenv("GPU_SETUP_MIRROR")
    cli(*words, cwd="deep")
    assert venv.packages() == {"torch": "2.8.0+cpu", "torchvision": "0.23.0+cpu", "capped": "2.0", "basics": "2.0"}


def test_stored_formats_of_version_1_open(call, install, doctor, venv, tmp_path):
    """Spelled out in full: these texts must keep working, whatever the code comes to write."""
    gpu = '{"vendor": "nvidia", "name": "A card", "arch": "6.1"}'
    Path("m.json").write_text(
        f'{{"schema": 1, "os": "linux", "arch": "x86_64", "gpus": [{gpu}], "nvidia": {{"version": "550.54"}}}}'
    )
    made = bundle_of(call, "bare-server", machine=["m.json"])
    listed = [{"name": file.name, "size": file.size, "sha256": file.sha256} for file in made.files]
    manifest = {
        "format": 1,
        "torch": "2.14.1+cu126",
        "platform": "linux_x86_64",
        "python": f"3.{sys.version_info[1]}",
        "files": listed,
    }
    Path("bundle/gpu-setup-bundle.json").write_text(json.dumps(manifest))
    second = Venv(tmp_path / "second")
    install("gtx-1070", offline=True, find_links=["bundle"], python=second)
    (second.path / ".gpu-setup/state.json").write_text('{"format": 1, "torch": "2.8.0+cu126", "pinned": true}')
    assert codes(doctor("gtx-1070", python=second), "warning") == ["torch-replaced"]
