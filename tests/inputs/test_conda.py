"""conda's files give their pins, and no name of conda's is taken for pip's."""

from pathlib import Path

import pytest
from support import wheels
from support.index import MODERN
from support.venvs import codes

from gpu_setup.inputs import conda

EXPORTED = """name: paper
channels: [pytorch, defaults]
dependencies:
  - _libgcc_mutex=0.1=main
  - cudatoolkit=12.6.1=h2bc3f7f_2
  - libpng=1.6.37=hbc83047_0
  - mkl_fft=1.3.1=py38hd3c417c_0
  - numpy=1.26.4=py38h6c91a56_0
  - plain=1.0=pyhd3eb1b0_0
  - python=3.8.5=h7579374_1
  - pytorch=2.14.1=py3.8_cuda12.6_cudnn9.1_0
  - tqdm=4.1=py_0
  - pip:
    - tqdm==5
    - -r more.txt
    - -e .
prefix: /home/someone/miniconda3/envs/paper
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_exported_file(plan, index, encoding):
    index.publish("tqdm", "5")
    wheels.project("paper")
    Path("paper/more.txt").write_text("speech")
    Path("paper/environment.yml").write_text(EXPORTED, encoding, newline="\r\n")
    found = plan("rtx-4080", requirements=["paper/environment.yml"])
    assert [found.packages[name] for name in ("torch", "numpy", "tqdm")] == ["2.14.1+cu126", "1.26.4", "5"]
    assert {"speech", "paper"} <= found.packages.keys() and "plain" not in found.packages
    left_out = {finding.severity: finding.message for finding in found.findings if finding.code == "conda-left-out"}
    assert left_out["warning"].endswith(": plain.") and left_out["info"].endswith(": libpng.")


def test_a_cuda_that_cannot_run_here_is_only_a_wish(plan, index):
    index.add("whl/cu128", wheels.torch("2.14.1+cu128", MODERN))
    Path("environment.yml").write_text("dependencies:\n  - pytorch=2.14\n  - pytorch-cuda=12.8\n")
    found = plan("gtx-1070", requirements=["environment.yml"])
    assert found.build.torch == "2.14.1+cu126" and not codes(found, "warning")


@pytest.mark.parametrize(
    ("spec", "line"),
    [
        ("pytorch::pytorch=2.1", "torch==2.1.*"),
        ("conda-forge/linux-64::numpy >= 1.2", "numpy>=1.2"),
        ("numpy 1.24.* py310_0", "numpy==1.24.*"),
        ("numpy==1.24", "numpy==1.24"),
        ("numpy[version='>=1.2']", "numpy>=1.2"),
        ("numpy=1.8|1.9", "numpy"),
        ("py-opencv", "opencv-python"),
        ("pytorch=*=*cuda*", "torch"),
        ("einops=0.7.0=pypi_0", "einops==0.7.0"),
    ],
)
def test_each_form_of_a_spec(spec, line):
    Path("requirements.txt").write_text(f"# This file may be used to create an environment using:\n{spec}\n")
    assert [text for text, _ in conda.read(Path("requirements.txt")).lines] == [line]


def test_a_freeze_made_in_conda_installs_by_name(plan, refused):
    lines = [
        "numpy @ file:///croot/numpy_and_numpy_base_1708638617955/work/dist/numpy-1.26.4-cp311-cp311-linux_x86_64.whl",
        "plain @ file:///home/conda/feedstock_root/build_artifacts/plain_1700000000000/work",
        "speech @ file:///C:/b/abs_a1b2/croot/speech_1700000000000/work",
        "mkl-fft @ file:///tmp/build/80754af9/mkl_fft_1623423424/work",
    ]
    Path("r.txt").write_text("\n".join(lines))
    packages = plan("bare-server", requirements=["r.txt"]).packages
    assert packages["numpy"] == "1.26.4" and {"plain", "speech"} <= packages.keys()
    Path("r.txt").write_text("plain @ file:///home/someone/plain")
    refused("requirements-invalid", "bare-server", requirements=["r.txt"])
