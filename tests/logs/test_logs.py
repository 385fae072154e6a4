"""A log as people have it gives the same failure as a clean one."""

import io

import pytest

from gpu_setup.logs import failure, reading, secrets
from gpu_setup.model.errors import InputError

MESSAGE = (
    "DataLoader worker (pid 71) is killed by signal: Bus error. It is possible that dataloader's workers are out of "
    "shared memory."
)
FILE = "/env/lib/python3.12/site-packages/torch/utils/data/dataloader.py"
CLEAN = f"""Traceback (most recent call last):
  File "train.py", line 9, in <module>
    for batch in loader:
                 ^^^^^^
  File "{FILE}", line 7, in __next__
    raise RuntimeError(message)
RuntimeError: {MESSAGE}
"""
HANDLED = """Traceback (most recent call last):
  File "plug.py", line 1, in <module>
ModuleNotFoundError: No module named 'x'
"""
LAUNCHER = """W0101 12:00:00.000000 1 torch/distributed/elastic/multiprocessing/api.py:897] Sending process 2 closing signal SIGTERM
Traceback (most recent call last):
  File "/env/bin/torchrun", line 8, in <module>
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
  exitcode  : {code} (pid: 1)
"""  # noqa: E501
PEER = 'Traceback (most recent call last):\n  File "train.py", line 2, in f\nRuntimeError: Connection closed by peer\n'
BAR = "".join(f"\rEpoch 1:  {n}%|██▌   | {n}/100 [00:01<00:09, 9.1it/s, loss=0.3]" for n in range(40))


def prefixed(prefix, log=CLEAN):
    return "".join(f"{prefix}{line}\n" for line in log.splitlines())


def interleaved():
    first, second = prefixed("[rank0]: ").splitlines(), prefixed("[rank1]: ", PEER).splitlines()
    return "\n".join([*first[:3], second[0], *first[3:5], second[1], *first[5:], second[2], ""])


POWERSHELL = (
    CLEAN.replace(
        "Traceback (most recent call last):\n",
        "python : Traceback (most recent call last):\nAt line:1 char:1\n+ python train.py *> log.txt\n+ ~~~~~~~~\n"
        "    + CategoryInfo          : NotSpecified: (Traceback (most recent call last)::String) [], RemoteException\n"
        "    + FullyQualifiedErrorId : NativeCommandError\n \n",
    )
    .replace("Bus error.", "Bus \nerror.")
    .replace("\n", "\r\n")
)
NOTEBOOK = f"""RuntimeError                              Traceback (most recent call last)
Cell In[3], line 1
----> 1 next(loader)

File {FILE}:7, in _Iterator.__next__(self)
      6 def __next__(self):
----> 7     raise RuntimeError(message)

RuntimeError: {MESSAGE}
"""
RICH = f"""╭──── Traceback (most recent call last) ────╮
│ {FILE}:7 in __next__ │
│ ❱ 7 │   raise RuntimeError(message)       │
╰───────────────────────────────────────────╯
RuntimeError: {MESSAGE}
"""
FORMS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "code page": f"Größe\n{CLEAN}".encode("cp1252"),
    "coloured": CLEAN.replace("RuntimeError:", "\x1b[1;35mRuntimeError\x1b[0m:").encode(),
    "after a bar": (BAR + CLEAN).encode(),
    "powershell": POWERSHELL.encode("utf-16"),
    "long": ("step 1 loss 0.1\n" * 700_000 + CLEAN).encode(),
    "long in utf-16": ("step 1 loss 0.1\n" * 400_000 + CLEAN).encode("utf-16"),
    "after a handled one": (HANDLED + "loading\n" * 60 + CLEAN).encode(),
    "right after a handled one": (HANDLED + CLEAN).encode(),
    "ranks": (interleaved() + LAUNCHER.format(code=1)).encode(),
    "slurm": prefixed("3: ").encode(),
    "vllm": prefixed("(EngineCore_DP0 pid=42) ERROR 01-01 12:00:00 [core.py:708] ").encode(),
    "actions": prefixed("2027-01-01T12:00:00.1234567Z ").encode(),
    "compose": prefixed("trainer-1  | ").encode(),
    "quoted": prefixed("> ").encode(),
    "notebook": NOTEBOOK.encode(),
    "rich": RICH.encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_failure(form):
    found = failure.find(reading.read_stream(io.BytesIO(FORMS[form]), "It"))
    assert (found.text, found.files[0]) == (f"RuntimeError: {MESSAGE}", FILE)


def test_a_chain_is_kept_with_its_first_error_first():
    found = failure.find(f"{CLEAN}\nThe above exception was the direct cause of the following exception:\n\n{HANDLED}")
    assert [raised.kind for raised in found.chain] == ["ModuleNotFoundError", "RuntimeError"] and found.files[0] == FILE


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (HANDLED + "loading\n" * 60 + "Segmentation fault (core dumped)\n", "Segmentation fault"),
        (HANDLED + "Starting\nkilled by SIGSEGV", "SIGSEGV"),
        (HANDLED + "loading\n" * 60 + LAUNCHER.format(code=-9), "exitcode  : -9"),
        (HANDLED.replace("ModuleNotFoundError: No module named 'x'", "KeyError: 'lr'"), "KeyError"),
    ],
)
def test_an_error_that_the_program_survived_is_not_its_failure(log, words):
    found = failure.find("UserWarning: libcudart.so.11: cannot open shared object file\n" + log)
    assert words in found.text and "No module" not in found.text and "libcudart" not in found.text


def test_a_compilers_words_count_when_only_its_exit_is_raised():
    log = "a.c:5:10: fatal error: Python.h: No such file\n" + CLEAN.replace("RuntimeError: ", "CalledProcessError: ")
    assert "Python.h" in failure.find(log).text


def test_a_crash_names_its_innermost_frame():
    log = f'Fatal Python error: Segmentation fault\n\nCurrent thread 0x1 (most recent call first):\n  File "{FILE}", line 1 in f\n'  # noqa: E501
    assert failure.find(log + '  File "train.py", line 2 in <module>\n').files == [FILE, "train.py"]


@pytest.mark.parametrize(
    "words",
    [
        "bad token hf_SECRETabcdefghijklmnop",
        "Authorization: Bearer SECRET",
        "{'api_key': 'SECRET with spaces'}",
        "run --hf-token SECRET",
        "['login', '--password', 'SECRET']",
        "AWS_SECRET_ACCESS_KEY=SECRET/x+y",
        "id AKIASECRET0123456789",
        "key 0123456789abcdef0123456789SECRET",
        "dbpass=SECRET",
        "Command '['mysql', '-pSECRET', '-u', 'bob:SECRET']' returned non-zero exit status 1.",
        "no account for SECRET@corp.example",
        "the value plainSECRET of a variable",
    ],
)
def test_secrets_are_taken_out(words):
    assert "SECRET" not in secrets.without(words, {"MYSQL_PWD": "plainSECRET"}).replace("AWS_SECRET", "")


def test_what_explains_an_error_stays():
    words = "undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationESs in hf_hub_download of /home/x, tokenizers>=0.21"
    assert secrets.without(words, {"PWD": "/home/x", "TOKENIZERS_PARALLELISM": "symbol"}) == words


DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"


@pytest.mark.parametrize(("source", "length"), [("raise RuntimeError('get x')", 2), ("fall_back()", 1)])
def test_a_handled_error_counts_only_if_its_handler_restates_it(source, length):
    later = (
        f'Traceback (most recent call last):\n  File "plug.py", line 3, in <module>\n    {source}\nRuntimeError: no\n'
    )
    assert len(failure.find(HANDLED + DURING + later).chain) == length


def test_python_that_goes_on_after_a_traceback_has_not_died_of_it():
    log = HANDLED + "config.yaml: no dataset given\n"
    assert failure.find(log, is_whole=True).text == "config.yaml: no dataset given"
    assert "No module" in failure.find(HANDLED + "wandb: syncing\n", is_whole=True).text


def test_an_error_in_a_destructor_does_not_hide_the_real_one():
    assert MESSAGE in failure.find(f"{CLEAN}Exception ignored in: <function __del__>\n{HANDLED}", is_whole=True).text


def test_a_workers_own_traceback_is_the_failure():
    caught = CLEAN.replace(MESSAGE, "Caught ModuleNotFoundError in DataLoader worker process 0.")
    assert failure.find(f"{caught}Original {HANDLED}").files == ["plug.py"]


def test_what_is_no_text_is_refused():
    with pytest.raises(InputError, match="not text"):
        reading.read_stream(io.BytesIO(bytes(range(1, 256)) * 9 + b"\0"), "It")
