"""Every way in which the child can end becomes a result."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest
from support.venvs import ABORTED, WINDOWS

from gpu_setup.model import Machine, Speed
from gpu_setup.verifier.bench import verdict
from gpu_setup.verifier.experiment import verify_and_explain
from gpu_setup.verifier.job import Job, Staged
from gpu_setup.verifier.run import verify


def only(folder):
    """In place of the packages of the Python that runs the tests."""
    return Staged(folder, (folder,), (Path(sysconfig.get_path("purelib")).resolve(),), folder)


@pytest.fixture
def check(standin, tmp_path):
    def check(behaviour, gpus=3, expected=3, source="", limit=60):
        (tmp_path / "torch.py").write_text(f"__version__ = '9'\nbehaviour = {behaviour!r}\n{source}")
        variables = os.environ | {"STANDIN_GPUS": "8.9 " * gpus}
        return verify(Job(sys.executable, variables, "cuda", expected, staged=only(tmp_path), time_limit=limit))

    return check


@pytest.mark.parametrize(
    ("fault", "status", "detail"),
    [
        ("os.abort()", "crashed", ABORTED),
        ("__import__('faulthandler')._sigsegv()", "crashed", "exit code 3" if WINDOWS else "SIGSEGV"),
        ("os._exit(0)", "crashed", "exit code 0"),
        ("raise WrongResult('far off')", "wrong-result", "far off"),
        ("raise RuntimeError('\\x1b[2Jno kernel image')", "error", "RuntimeError: no kernel image"),
    ],
)
def test_one_gpus_failure_does_not_hide_the_others(check, fault, status, detail):
    found = check(f"if device == 'cuda:1': {fault}")
    assert [(c.device, c.status) for c in found.devices] == [
        ("cpu", "ok"),
        ("cuda:0", "ok"),
        ("cuda:1", status),
        ("cuda:2", "ok"),
    ]
    assert re.search(detail, found.failure.detail) and found.failure.step == "matmul"


def test_a_hang(check):
    found = check("if device == 'cuda:0': __import__('time').sleep(60)", limit=2)
    assert (found.failure.device, found.failure.status, found.cpu_ok) == ("cuda:0", "timeout", True)


def test_fewer_gpus_than_chosen(check):
    assert check("", gpus=1).failure.detail == "torch sees 1 of the 3 GPUs chosen"
    assert check("print('noise', end='')").on_gpu


def test_a_runtime_that_aborts_during_the_cpu_check_is_the_gpus_fault(check):
    found = check("if os.environ.get('CUDA_VISIBLE_DEVICES') != '-1': os.abort()")
    assert found.cpu_ok and found.failure.device == "cuda"


@pytest.mark.parametrize("source", ["raise ImportError('x')", "import os; os._exit(0)"])
def test_an_import_that_fails(check, source):
    found = check("", source=source)
    assert (found.cpu_ok, found.failure.step) == (False, "import torch")


@pytest.mark.parametrize(
    ("speed", "words"), [(50, "The CPU wins:"), (150, "CPU wins at inference"), (900, "worth using")]
)
def test_the_verdict_counts_the_copies(speed, words):
    assert words in verdict([Speed("cpu", "CPU", 100, 200, 100, 200), Speed("cuda:0", "iGPU", 999, 999, speed, speed)])


HARMLESS = {
    "CUDA_HOME": "/x",
    "OMP_NUM_THREADS": "2",
    "TORCH_HOME": "/y",
    "LD_LIBRARY_PATH": os.pathsep.join(["/a", "/b", "/c"]),
}


@pytest.mark.parametrize(
    ("fails_if", "job", "expected"),
    [
        ("'PYTORCH_X' in given", None, {"PYTORCH_X": None}),
        ("'PYTORCH_X' in given or 'CUDA_HOME' in given", None, {"CUDA_HOME": None, "PYTORCH_X": None}),
        ("'/b' in path", None, {"LD_LIBRARY_PATH": f"/a{os.pathsep}/c"}),
        ("'/b' in path or {'/a': 0}[path[:2]]", None, {"LD_LIBRARY_PATH": f"/a{os.pathsep}/c"}),
        ("'PYTORCH_X' in given or {'/a': 0}[path[:2]]", None, {"PYTORCH_X": None}),
        ("'CUDA_VISIBLE_DEVICES' in given", None, {"CUDA_VISIBLE_DEVICES": None}),
        ("'CUDA_VISIBLE_DEVICES' in given", "Slurm", {}),
        ("True", None, {}),
        ("not os.path.exists('once') and not os.mkdir('once')", None, None),
    ],
)
def test_the_variable_that_matters_is_found_by_experiment(standin, tmp_path, fails_if, job, expected):
    behaviour = (
        f"given, path = os.environ, os.getenv('LD_LIBRARY_PATH', '')\nif device != 'cpu' and ({fails_if}): 1 / 0"
    )
    (tmp_path / "torch.py").write_text(f"__version__ = '9'\nbehaviour = {behaviour!r}")
    needed = {name: os.environ[name] for name in ("REAL_COMPUTE", "SYSTEMROOT") if name in os.environ}
    variables = {**needed, "PYTORCH_X": "1", "CUDA_VISIBLE_DEVICES": "0", **HARMLESS}
    found = verify_and_explain(
        Job(sys.executable, variables, "cuda", staged=only(tmp_path)), Machine("", "", (), job=job)
    )
    assert not found.ok and (found.passes_with if expected is None else dict(found.passes_with)) == expected
