"""What is read from shared libraries: whole, from their first bytes, and by Range."""

import contextlib
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import binaries
from support.binaries import ERROR_OF_2_8, dll, fatbin, library, needs_cc

from gpu_setup.binaries import elf_head, formats, metadata, sonames
from gpu_setup.binaries.fatbin import cuda_targets, hip_targets
from gpu_setup.binaries.library import group_of
from gpu_setup.building import source_tree
from gpu_setup.cache.cache import Cache
from gpu_setup.cache.store import Store
from gpu_setup.compat import kernels
from gpu_setup.index import wheel_contents
from gpu_setup.model import Gpu
from gpu_setup.model.progress import Reporter
from gpu_setup.net.client import Access, Client
from gpu_setup.net.links import Link

pytestmark = needs_cc
NEEDS, SYMBOLS = ("libtorch_cpu.so", "libcudart.so.12"), (ERROR_OF_2_8, "aoti_torch_sum", "__cudaRegisterFatBinary")


def extension(**more):
    return library(
        *NEEDS,
        imports=SYMBOLS,
        weak=("_ZN2at4weakEv",),
        exports=("_ZN2at3ownEv",),
        kernels=("sm_80", "compute_90"),
        **more,
    )


def test_an_elf_file():
    binary = formats.parse(extension())
    assert binary.needed()[:2] == NEEDS and sorted(binary.imports().symbols) == sorted(SYMBOLS)
    assert {"_ZN2at3ownEv", "calls"} <= binary.exports() and not binary.exports() & set(SYMBOLS)
    assert binary.kernels() == ("compute_90", "sm_80")
    assert formats.parse(library(kernels=("gfx90a", "gfx1100"))).kernels() == ("gfx1100", "gfx90a")
    assert formats.parse(library()).kernels() == ()


@pytest.mark.parametrize("style", ["gnu", "sysv", "both"])
def test_the_start_of_an_elf_file_tells_the_same_imports_or_nothing(style):
    data = extension(flags=(f"-Wl,--hash-style={style}",))
    whole = formats.parse(data).imports()
    answers = {elf_head.imports(data[:size]) for size in range(64, 4096, 8)}
    assert {(frozenset(a.libraries), a.symbols) for a in answers - {None}} == {
        (frozenset(whole.libraries), whole.symbols)
    }


def test_a_windows_dll():
    imports = {"KERNEL32.dll": ["torch_of_another"], "cudart64_12.dll": ["cudaMalloc"], "c10.dll": ["?x@c10@@YAXXZ"]}
    binary = formats.parse(dll(imports, ["PyInit__C"], ["sm_86"]))
    assert (binary.needed(), binary.imports().symbols) == (tuple(imports), ("?x@c10@@YAXXZ",))
    assert (binary.exports(), binary.kernels()) == ({"PyInit__C"}, ("sm_86",))


@given(st.booleans(), st.integers(0, 20_000), st.binary(max_size=16), st.integers(0, 20_000))
def test_a_damaged_file_raises_nothing_unexpected(is_dll, where, junk, end):
    data = dll({"c10.dll": ["a"]}, ["b"], ["sm_80"]) if is_dll else extension()
    where %= len(data)
    for damaged in (data[:where] + junk + data[where + len(junk) :], data[: end % len(data)]):
        with contextlib.suppress(elf_head.Moved, *formats.MALFORMED):
            elf_head.imports(damaged)
        with contextlib.suppress(*formats.MALFORMED):
            binary = formats.parse(damaged)
            assert isinstance(binary.exports(), set) and binary.imports().libraries == binary.needed()
            binary.kernels()


def test_gpu_code_is_gathered_over_containers_and_unknown_when_it_is_not_understood():
    data = fatbin("sm_90a") + bytes(8) + fatbin("sm_75", "compute_100f")
    assert cuda_targets(data, 0, len(data)) == ("compute_100f", "sm_75", "sm_90a")
    assert cuda_targets(data[:-60], 0, len(data)) is None
    assert hip_targets(b"CCOB amdhsa--gfx90a", 0) is None
    assert hip_targets(b"__CLANG_OFFLOAD_BUNDLE__ amdhsa--gfx90a amdhsa--gfx11-generic", 0) is None


@pytest.mark.parametrize(
    ("code", "runs", "fails"),
    [
        ("sm_80", "8.0 8.9", "7.5 9.0"),
        ("sm_86", "8.9", "8.0"),
        ("sm_90a", "9.0", "10.0"),
        ("sm_100f", "10.3", "12.0"),
        ("compute_80", "8.0 12.0", "7.5"),
        ("compute_90a", "9.0", "12.0"),
        ("gfx1030", "gfx1030 gfx1031", "gfx1100"),
    ],
)
def test_which_cards_run_which_code(code, runs, fails):
    cards = [Gpu("amd" if "gfx" in arch else "nvidia", "card", arch) for arch in f"{runs} {fails}".split()]
    assert [card.arch for card in cards if kernels.serve([code], card)] == runs.split()


@pytest.mark.parametrize(
    ("name", "backend", "majors"),
    [
        ("libcudart.so.11.0", "cuda", (11,)),
        ("cudart64_110.dll", "cuda", (11,)),
        ("nvrtc64_120_0.dll", "cuda", (12,)),
        ("libcudart.so.14", "cuda", (14,)),
        ("libcufft.so.11", "cuda", (12,)),
        ("libcusolver.so.11", "cuda", (11, 12)),
        ("libc10_hip.so", "rocm", ()),
        ("amdhip64_6.dll", "rocm", ()),
        ("libcuda.so.1", None, ()),
        ("libcurl.so.4", None, ()),
        ("libcudart-1a2b3c4d.so.12", None, ()),
    ],
)
def test_whose_library_it_is(name, backend, majors):
    assert (sonames.backend_of(name), sonames.cuda_majors(name)) == (backend, majors)


def test_alternatives():
    assert len({group_of(f"b/libb_{end}.so") for end in ("cpu", "cuda126", "cuda130", "rocm72")}) == 1
    assert group_of("a/core4.so") == group_of("a/core9.so") != group_of("a/ops4.so")


@pytest.fixture
def read(index, tmp_path):
    def read(name, body):
        deflated = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(body)) as old, zipfile.ZipFile(deflated, "w", zipfile.ZIP_DEFLATED) as new:
            for member in old.namelist():
                new.writestr(member, old.read(member))
        index.add("simple", (name, deflated.getvalue()))
        link = Link(name, (f"{index.url}/simple/{name}",), "0" * 64)
        return wheel_contents.contents(Store(Client(Access()), Cache(tmp_path, tmp_path), Reporter(None)), link)

    return read


def test_a_large_unknown_wheel_is_read_by_range_and_once(read, index):
    wheel = binaries.package("unheard", "1", files={"unheard/ops.so": extension(ballast=8 << 20)})
    (found,) = read(*wheel).libraries
    assert (set(found.needs), found.kernels) == (set(NEEDS), ("compute_90", "sm_80"))
    assert sorted(found.symbols) == sorted(SYMBOLS[:2]) and index.sent < 500_000
    index.log.clear()
    assert read(*wheel).libraries == (found,) and index.log == []


def test_a_wheel_without_gpu_code_costs_a_sample(read, index):
    files = {f"arrays/part{n}.so": library(ballast=300_000 + n) for n in range(6)}
    assert read(*binaries.package("arrays", "1", files=files)).libraries == () and index.sent < 200_000


def test_without_range_nothing_is_said_and_nothing_downloaded(read, index, tmp_path):
    index.ranges = False
    assert read(*binaries.package("unheard", "1", *NEEDS)).paths == () and not list(tmp_path.glob("wheels/*"))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"setup.py": "setup(name='A_b', version='1.0', install_requires=['torch'])"}, ("a-b", False, ("torch",))),
        ({"setup.py": "import torch\nneeds = ['einops']\nsetup(install_requires=needs)"}, ("", True, ("einops",))),
        ({"setup.py": "def f():\n  from torch.utils import x\nprint 'old'"}, ("", True, ())),
        ({"setup.py": "import torchvision_helpers"}, ("", False, ())),
        ({"CMakeLists.txt": "find_package(Torch REQUIRED)"}, ("", True, ())),
        ({"pyproject.toml": "[build-system]\nrequires = ['Torch>=2']"}, ("", True, ())),
        (
            {"PKG-INFO": "Name: c\n", "c.egg-info/requires.txt": "a\n\n[t]\nb\n"},
            ("c", False, ("a", 'b ; ((extra == "t"))')),
        ),
    ],
)
def test_what_a_source_package_tells(files, expected):
    tree = source_tree.read(lambda name: files.get(name, ""), files)
    assert (tree.name, tree.uses_torch, tree.requires) == expected


def test_remembered_requirements_are_those_of_the_platform_and_extras_asked_for():
    found = metadata.parse('Name: a\nRequires-Dist: b; os_name == "nt"\nRequires-Dist: c; extra == "more"\n')
    asked = [("nt", ()), ("posix", ()), ("posix", ["more"]), ("nt", ())]
    answers = [[needed.name for needed in found.requirements({"os_name": name}, extras)] for name, extras in asked]
    assert answers == [["b"], [], ["c"], ["b"]]
