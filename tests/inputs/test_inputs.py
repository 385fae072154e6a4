"""Files and names as people write them, and as they get them wrong."""

import io
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import replay

from gpu_setup import text
from gpu_setup.doctor import toolchain
from gpu_setup.hardware import names
from gpu_setup.hardware.nvidia import driver_from_windows
from gpu_setup.inputs import config, requirements_file
from gpu_setup.machine import amd, machine_file, nvidia, pci
from gpu_setup.machine.probe import probe
from gpu_setup.model.errors import InputError, UsageError
from gpu_setup.system import files, process


def read(content, name="r.txt"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    reader = requirements_file.Reader({"TOKEN": "abc"}, {}, lambda url: b"remote\n")
    reader.add_file(name)
    return reader.parsed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_requirements_in_any_encoding(encoding, newline):
    lines = ["# café", "", "  Torch == 2.8.0  # pinned", "plain==1 \\", "    --hash=sha256:AB \\", "\t--hash sha256:cd"]
    found = read(newline.join(lines).encode(encoding)).requirements
    assert [(line.name, line.hashes) for line in found] == [("torch", ()), ("plain", ("sha256:ab", "sha256:cd"))]
    assert str(found[1].origin) == "r.txt, line 4"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content", ["Radeon™", "./café/x.whl\n", '{"name": "Intel® Arc™ A770"}', "-f Müller\n", ""])
def test_short_files_are_read_exactly(content, encoding):
    assert files.decode(content.encode(encoding)) == content


@pytest.mark.parametrize(("comment", "encoding"), [("依赖包", "gbk"), ("зависимости", "cp1251"), ("必要", "shift_jis")])
def test_a_comment_in_another_code_page_spoils_nothing(comment, encoding):
    found = read(f"# {comment}\nplain==1  # {comment}\ntorch\n".encode(encoding)).requirements
    assert [line.text for line in found] == ["plain==1", "torch"]


@pytest.mark.parametrize(("line", "encoding"), [("-f Müller", "cp1252"), ("./依赖/x.whl", "gbk"), ("-f я", "cp1251")])
def test_another_code_page_is_never_guessed_where_it_matters(line, encoding):
    with pytest.raises(InputError, match="line 2 that is not UTF-8") as caught:
        read(f"plain\n{line}\n".encode(encoding))
    assert caught.value.fix == "Save it as UTF-8."


def test_a_pyproject_that_says_nothing_of_us_may_be_in_any_code_page():
    Path("pyproject.toml").write_text('[project]\nauthors = [{ name = "Müller" }]\n', "cp1252")
    assert config.read(config.find_from_here()) == {}


def test_standard_input_past_the_limit_is_refused_and_not_cut(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"first\n" + b"#" * files.MAX_TEXT + b"\nlast\n")))
    with pytest.raises(InputError, match="Standard input is larger than 8 MiB"):
        requirements_file.Reader({}, {}, None).add_file("-")


def test_nested_files_options_and_variables():
    Path("a b").mkdir()
    Path("a b/more.txt").write_text("-climits.txt\ninner\n-r http://127.0.0.1/r.txt\n")
    Path("a b/limits.txt").write_text("numpy<2\n")
    found = read(
        '--requirement="a b/more.txt"\n-i https://u:${TOKEN}@127.0.0.1/simple --pre\n-e .\nname @ git+https://x/y#egg=z\n'
    )
    assert [line.text for line in found.requirements] == ["inner", "remote", "-e .", found.requirements[3].text]
    assert found.requirements[3].requirement.url.endswith("#egg=z") and [line.text for line in found.constraints] == [
        "numpy<2"
    ]
    assert found.options == (("index-url", "https://u:abc@127.0.0.1/simple"), ("pre", ""))


@pytest.mark.parametrize(
    "content",
    [
        "torch=2.8",
        "-r r.txt",
        "-r missing.txt",
        "--frobnicate",
        "-r",
        "a --hash=md5:1",
        b"PK\x03\x04\0\0",
        "a\n" * 20_001,
        "a" * 5000,
        "a;" + "(" * 3000,
        b"#" * (9 << 20),
    ],
    ids=lambda content: repr(content[:12]),
)
def test_bad_requirements(content):
    with pytest.raises(InputError) as caught:
        read(content)
    assert ".txt" in caught.value.message and caught.value.fix


def test_a_machine_file_may_name_a_free_threaded_python():
    Path("m.json").write_text('{"schema": 1, "os": "linux", "arch": "x86_64", "gpus": [], "python_version": "3.14t"}')
    assert machine_file.read(Path("m.json")).python_version == "3.14t"


def test_nesting_has_a_limit():
    for depth in range(30):
        Path(f"{depth}.txt").write_text(f"-r {depth + 1}.txt")
    with pytest.raises(InputError, match="deep"):
        read("-r 0.txt")


@pytest.mark.parametrize(
    ("spec", "arch"),
    {
        "RTX 5090": "12.0",
        "rtx5090": "12.0",
        "4090": "8.9",
        "NVIDIA GeForce RTX 4060 Laptop GPU": "8.9",
        "H100": "9.0",
        "NVIDIA H100 80GB HBM3": "9.0",
        "Tesla V100-PCIE-32GB": "7.0",
        "t4": "7.5",
        "A10": "8.6",
        "A100": "8.0",
        "gtx 1080ti": "6.1",
        "DGX Spark": "12.1",
        "RX 7900 XTX": "gfx1100",
        "rx580": "gfx803",
        "Radeon VII": "gfx906",
        "MI300X": "gfx942",
        "Strix Halo": "gfx1151",
        "Radeon 780M": "gfx1103",
        "Intel(R) Arc(TM) B580 Graphics": "bmg",
        "GFX1151": "gfx1151",
        "sm_86": "8.6",
        "sm_120": "12.0",
        "12.1": "12.1",
        "A40": "8.6",
        "780M": "gfx1103",
        "RTX 2070 with Max-Q Design": "7.5",
        "8.6": "8.6",
        "10DE:2684": "8.9",
        "Apple M3 Max": "apple",
    }.items(),
)
def test_gpu_names(spec, arch):
    assert names.parse(spec).arch == arch


def test_a_gpu_is_shown_as_the_variant_that_was_named():
    assert names.parse("A100 80GB PCIe").name == "A100 PCIe 80GB"


@pytest.mark.parametrize(
    ("spec", "code", "hint"),
    [
        ("RTX 5091", "gpu-unknown", "RTX 5090"),
        ("GT 730", "gpu-ambiguous", "10de:1287"),
        ("", "gpu-unknown", "PCI id"),
        ("11.8", "gpu-unknown", "--backend cu118"),
        ("12.4", "gpu-unknown", "--backend cu124"),
        ("cuda12.1", "gpu-unknown", "--backend cu121"),
        ("nvidia", "gpu-unknown", "--backend nvidia"),
    ],
)
def test_gpu_names_that_do_not_settle_it(spec, code, hint):
    with pytest.raises(UsageError) as caught:
        names.parse(spec)
    assert caught.value.code == code and hint in str(caught.value)


@pytest.mark.parametrize(
    "change",
    [
        {"schema": 2},
        {"schema": None},
        {"gpus": None},
        {"gpus": [{"vendor": "amd"}]},
        {"nvidia": {"version": "new"}},
        {"gpus": [{"vendor": "amd", "name": "x", "arch": "8.6"}]},
    ],
)
def test_bad_machine_files(change):
    Path("m.json").write_text(json.dumps({"schema": 1, "os": "linux", "arch": "x86_64", "gpus": []} | change))
    with pytest.raises(InputError, match=r"m\.json"):
        machine_file.read(Path("m.json"))


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("pakages = []", "'pakages'"),
        ("gpu = 'H100'", "'gpu'"),
        ("mirror = 3", "'mirror'"),
        ("format = 2", "newer"),
        ("=", "TOML"),
    ],
)
def test_bad_config(table, words):
    Path("pyproject.toml").write_text(f"[tool.gpu-setup]\n{table}\n")
    with pytest.raises(InputError, match=words):
        config.read(config.find_from_here())


@pytest.mark.parametrize("password", ["pw", "p@w", "p/w", "p%40w", "12#w"])
def test_passwords_are_hidden(password):
    assert text.clean(f"at https://ann:{password}@host:8/x and") == "at https://****@host:8/x and"
    assert text.clean("git+https://host:8443/repo@v1") == "git+https://host:8443/repo@v1"


def test_escapes_and_controls_are_removed():
    assert text.clean("a\x1b[31mb\x1b]0;title\x07c\x9bd\re\u202e") == "abcde"


def test_commands_have_limits():
    assert process.run([sys.executable, "-c", "while 1: print('y' * 9999)"], 60).stopped == "overflow"
    assert process.run([sys.executable, "-c", "import time; time.sleep(60)"], 0.2).stopped == "timeout"
    assert process.run(["no-such-program"], 1).stopped == "unstartable"


@pytest.mark.parametrize(
    ("machine", "name", "memory"),
    [
        ("rx-6750-xt", "AMD Radeon RX 6700/6700 XT/6750 XT / 6800M/6850M XT", 8192),
        ("unknown-amd-id", "AMD GPU 1002:7fff", 8192),
        ("wsl-radeon-by-rocminfo", "Radeon RX 7900 XT", 16384),
        ("smi-absent", "NVIDIA GeForce RTX 3070", None),
        ("h100-mig-no-instance", "NVIDIA H100 80GB HBM3", 81559),
        ("macos-14", "Apple M2 Pro", 16384),
    ],
)
def test_names_and_memory(machine, name, memory):
    assert [(gpu.name, gpu.memory_mib) for gpu in probe(replay.named(machine)).gpus] == [(name, memory)]


def test_a_hanging_tool_is_asked_once_and_recorded():
    host = replay.named("smi-hangs")
    assert [(e.source, e.status) for e in probe(host).evidence] == [("sysfs", "ok"), ("nvidia-smi", "timeout")]
    assert len(host.calls) == 1


@given(
    st.data(), st.sampled_from(sorted(replay.MACHINES)), st.text(st.sampled_from('0x9 ,:.\n[]{}"gfx_-²'), max_size=40)
)
def test_nonsense_in_any_one_file_or_tool_does_not_stop_the_probe(data, name, nonsense):
    host = replay.named(name)
    victim = data.draw(st.sampled_from(sorted(host.files)))
    host.files[victim] = nonsense
    if victim in host.tools:
        host.tools[victim] = lambda *_: process.Completed(0, nonsense)
    assert probe(host).os == host.os


def test_parsers_on_awkward_output():
    lspci = (
        "0000:03:00.0 3D controller [0302]: Maker [A/B] Chip [X / Y] [10de:1140] "
        "(rev a1)\n03:00.1 Audio [0403]: S [10de:1aef]\n"
    )
    assert [(gpu.slot, gpu.pci_id) for gpu in pci.parse_lspci(lspci)] == [("0000:03:00.0", "10de:1140")]
    assert nvidia.parse_rows("WARNING: infoROM\n[N/A], Card, Inc.\n", ["memory.total", "name"]) == [
        {"name": "Card, Inc."}
    ]
    assert amd.parse_node("simd_count 4\nvendor_id 4098\ngfx_target_version 90010\n").arch == "gfx90a"
    assert driver_from_windows("32.0.16.79") == "600.79" and driver_from_windows("31.0.24002.92") is None
    clinfo = (
        "  Platform Name   A\nNumber of devices   0\n\n  Platform Name   B\nNumber of devices "
        "  1\n  Device Name   cpu-Radeon\n  Device Type   CPU\n"
    )
    assert [(p.name, p.gpus, p.others) for p in toolchain.parse_clinfo(clinfo)] == [
        ("A", (), ()),
        ("B", (), ("cpu-Radeon",)),
    ]
