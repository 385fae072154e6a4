"""The packages of torch's build: their extras count, their names stay the vendor's, and torch stays whole."""

import hashlib
import io
import zipfile
from functools import partial
from pathlib import Path

import pytest
from support import wheels
from support.venvs import changes, codes, pip_is_slow

import gpu_setup
from gpu_setup.api.export import export


@pytest.fixture
def extras(index):
    """cuDNN has the extra `tools`, and torch the extra `more`."""
    library = {"nvidia/cudnn/lib/libcudnn.so.9": "cu13"}
    index.add("simple", wheels.wheel("nvidia-cudnn-cu13", "9.1", library, ['devtools; extra == "tools"'], ["tools"]))
    needs = ["nvidia-cudnn-cu13==9.1", 'plain; extra == "more"']
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ("80",), needs, extras=["more"]))
    index.add("simple", wheels.wheel("devtools", "1"))
    index.add("simple", wheels.wheel("wants-tools", "1", requires=["torch[more]", "nvidia-cudnn-cu13[tools]"]))


@pip_is_slow
@pytest.mark.parametrize("has_torch", [False, True])
@pytest.mark.parametrize(
    "named", [["wants-tools"], ["torch[more]", "nvidia-cudnn-cu13[tools]"]], ids=["needed", "named"]
)
def test_an_extra_is_installed(install, venv, extras, named, has_torch, installer):
    if has_torch:
        install("rtx-4080", no_verify=True)
    install("rtx-4080", *named, no_verify=True, installer=installer)
    assert {"devtools", "plain"} <= venv.packages().keys()


def test_an_extra_may_pin_a_package_that_torch_does_not(install, index, venv):
    index.add("simple", wheels.wheel("nvidia-cudnn-cu13", "9.1", None, ['nvidia-cccl==1; extra == "tools"'], ["tools"]))
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ("80",), ["nvidia-cudnn-cu13==9.1", "nvidia-cccl"]))
    index.add("simple", wheels.wheel("nvidia-cccl", "1"), wheels.wheel("nvidia-cccl", "2"), wheels.wheel("user", "1"))
    index.add("simple", wheels.wheel("user", "2", requires=["nvidia-cudnn-cu13[tools]"]))
    install("rtx-4080", "user", no_verify=True)
    assert {"user": "2", "nvidia-cccl": "1", "torch": "2.16.0+cu132"}.items() <= venv.packages().items()


def test_an_extra_of_a_frozen_pin_outlives_its_version(install, venv, extras):
    Path("r.txt").write_text("torch==2.16.0\nnvidia-cudnn-cu13[tools]==9.0\n")
    install("rtx-4080", requirements="r.txt", no_verify=True)
    assert {"devtools": "1", "nvidia-cudnn-cu13": "9.1"}.items() <= venv.packages().items()


@pytest.mark.parametrize("has_torch", [False, True])
def test_a_frozen_pin_holds_where_torch_allows_it(install, call, index, venv, has_torch):
    index.add("whl/cu132", wheels.torch("2.16.0+cu132", ("80",), ["nvidia-cudnn-cu13>=9", "triton==3.8"]))
    index.add("simple", wheels.wheel("nvidia-cudnn-cu13", "9.2"))
    if has_torch:
        install("rtx-4080", no_verify=True)
    Path("r.txt").write_text("torch==2.16.0\nnvidia-cudnn-cu13==9.1\ntriton==3.0\n")
    install("rtx-4080", requirements="r.txt", no_verify=True)
    assert {"nvidia-cudnn-cu13": "9.1", "triton": "3.8"}.items() <= venv.packages().items()
    assert "Ignoring 1 pin(s) such as triton==3.0" in call.said()


def test_an_extra_is_in_locks_bundles_and_exports(call, extras):
    lock = call(partial(export, "pylock"), "rtx-4080", "wants-tools").text
    assert 'name = "devtools"' in lock and 'name = "plain"' in lock
    bundle = call(partial(gpu_setup.download, "bundle"), "rtx-4080", "torch[more]", "nvidia-cudnn-cu13[tools]")
    assert {"devtools", "plain"} <= {file.name.partition("-")[0] for file in bundle.files}
    assert "torch[more]" in bundle.install_command
    assert "torch[more]==" in call(partial(export, "requirements"), "rtx-4080", "torch[more]", offline=True).text


@pytest.fixture
def sdk(index):
    """AMD's `rocm` has the extra `devel`. On the default index, strangers have both names."""
    needs = ['rocm-sdk-core; extra == "libraries"', 'rocm-sdk-devel==10.2.0; extra == "devel"']
    meta = wheels.wheel("rocm", "10.2.0", requires=needs, extras=["libraries", "devel"])
    index.add("amd", wheels.sdist("rocm", "10.2.0", meta), wheels.wheel("rocm-sdk-devel", "10.2.0"))
    del index.shelves["simple"]["rocm-0.1.0-py3-none-any.whl"]
    index.add("simple", wheels.sdist("rocm", "99", wheels.wheel("rocm", "99")), wheels.wheel("rocm-sdk-devel", "99"))
    index.add("simple", wheels.wheel("wants-sdk", "1", requires=["rocm[devel]>=7"]))
    return lambda: [path for _, path, _ in index.log if path.startswith("/simple/rocm-99")]


@pip_is_slow
@pytest.mark.parametrize("has_torch", [False, True])
@pytest.mark.parametrize("named", ["rocm[devel]", "rocm-sdk-devel", "wants-sdk"])
def test_a_vendors_name_comes_from_the_builds_index(install, doctor, venv, sdk, named, has_torch, installer):
    if has_torch:
        install("halo", no_verify=True)
    install("halo", named, no_verify=True, upgrade=True, installer=installer)
    assert {"rocm": "10.2.0", "rocm-sdk-devel": "10.2.0"}.items() <= venv.packages().items() and not sdk()
    assert not install("halo", named, no_verify=True).changed
    assert "leftover-packages" not in codes(doctor("halo", no_verify=True))


def test_what_that_index_lacks_is_refused_and_moves_no_torch(install, refused, index, sdk):
    del index.shelves["amd"]["rocm_sdk_devel-10.2.0-py3-none-any.whl"]
    install("halo", no_verify=True)
    assert "rocm-sdk-devel==10.2.0 is not on the index" in refused("no-wheel", "halo", "rocm[devel]").message


@pytest.mark.parametrize("named", ["rocm", "rocm-sdk-core", "wants-core"])
def test_beside_another_build_a_vendors_name_is_refused(refused, index, sdk, named):
    index.add("simple", wheels.wheel("wants-core", "1", requires=["rocm-sdk-core"]))
    refused("no-wheel", "rtx-4080", named, mirror=f"{index.url}/nothing")
    assert not sdk()


def test_other_packages_of_a_vendor_come_as_with_pip(install, index, venv):
    index.add("simple", wheels.wheel("amd-quark", "1"), wheels.wheel("rocm-docs-core", "1"))
    install("halo", "amd-quark", "rocm-docs-core", no_verify=True)
    assert {"amd-quark", "rocm-docs-core"} <= venv.packages().keys()


@pytest.mark.parametrize("options", [{}, {"no_deps": True}], ids=["plain", "no-deps"])
@pytest.mark.parametrize("has_torch", [False, True])
def test_no_request_breaks_what_torch_requires(install, refused, index, has_torch, options):
    for version in ("2.2.2", "2.8.0", "2.14.1", "2.16.0"):
        index.add("whl/cpu", wheels.torch(f"{version}+cpu", requires=["basics>=2"]))
    index.add("simple", wheels.wheel("basics", "1.0"))
    if has_torch:
        install("bare-server", no_verify=True)
    error = refused("requirements-conflict", "bare-server", "basics==1.0", **options)
    assert ("would break torch" in error.message) == has_torch


def test_an_upgrade_stays_within_what_torch_requires(install, plan, index):
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", requires=["basics<3"]))
    install("bare-server", no_verify=True)
    index.add("simple", wheels.wheel("basics", "2.5"), wheels.wheel("basics", "3.0"))
    assert changes(plan("bare-server", "basics", upgrade=True)) == {"basics": "2.5"}


def test_another_version_of_a_library_under_torch_is_refused(install, refused, index):
    index.add("simple", wheels.wheel("nvidia-cudnn-cu13", "9.2"))
    install("rtx-4080", no_verify=True)
    assert (
        "would break torch" in refused("requirements-conflict", "rtx-4080", "torch", "nvidia-cudnn-cu13==9.2").message
    )


def test_hashes_in_hex_are_no_damage(install, doctor, index, venv):
    name, body = wheels.torch("2.16.0+cpu", behaviour="raise RuntimeError('something new')")
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name.startswith("torch/")}
    rows = "".join(f"{path},sha256={hashlib.sha256(data).hexdigest()},{len(data)}\n" for path, data in files.items())
    venv.put((name, wheels.with_rows(body, rows)), wheels.wheel("basics", "2.0"))
    assert codes(doctor("bare-server"), "error") == ["torch-broken"]
    venv.garble("torch/lib/libtorch.so")
    assert codes(doctor("bare-server"), "error") == ["files-damaged"]


@pytest.mark.parametrize(
    ("of_torch", "of_user", "expected"),
    [
        (["tool<2"], ["torch"], {"tool": "1", "user": "2"}),
        (["tool<2"], ["torch", "tool>=2"], {"tool": "1", "user": "1"}),
        (["tool[more]"], ["torch"], {"tool": "2", "user": "2", "plain": "1.0"}),
        (["tool"], ["torch<2.15"], {"user": "2", "torch": "2.14.1+cpu"}),
    ],
)
def test_what_torch_requires_counts_for_the_users_packages(plan, index, of_torch, of_user, expected):
    index.add("whl/cpu", wheels.torch("2.16.0+cpu", requires=of_torch))
    index.add("simple", wheels.wheel("user", "1", requires=["torch"]), wheels.wheel("user", "2", requires=of_user))
    index.add("simple", wheels.wheel("tool", "1"))
    index.add("simple", wheels.wheel("tool", "2", requires=['plain; extra == "more"'], extras=["more"]))
    assert changes(plan("bare-server", "user")) == {"torch": "2.16.0+cpu", "basics": "2.0", **expected}
