"""Real shared libraries made with the C compiler, and the bytes of GPU code and Windows DLLs."""

import random
import shutil
import struct
import tempfile
from functools import cache
from pathlib import Path

import pytest

from support import posing, wheels
from support.venvs import run

needs_cc = pytest.mark.skipif(
    posing.IS_NEEDED or not shutil.which("cc"), reason="needs Linux x86_64 and cc, to make ELF libraries"
)
TAG = "py3-none-manylinux_2_17_x86_64"
ERROR_OF_2_8, ERROR_OF_2_14 = "_ZN3c105ErrorC2Ev", "_ZN3c105ErrorC2Ei"


def fatbin(*targets):
    """One container for targets such as "sm_80", "sm_90a", "compute_75", and "compute_80 8.8" with its version."""
    entries = b""
    for target in targets:
        target, _, version = target.partition(" ")
        major, minor = map(int, (version or "0.0").split("."))
        kind, _, number = target.partition("_")
        flags = {"a": 0x100000, "f": 0x200000}.get(number[-1], 0)
        entries += struct.pack(
            "<H2xIQ8xHHI8xQ16x8x", 1 if kind == "compute" else 2, 64, 8, minor, major, int(number.rstrip("af")), flags
        )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


@cache
def library(*needs, imports=(), exports=(), weak=(), kernels=(), ballast=0, soname="", flags=()):
    """Linked to `needs`. `ballast` is bytes that do not compress, after its GPU code."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        is_hip = any(target.startswith("gfx") for target in kernels)
        code = b"__CLANG_OFFLOAD_BUNDLE__" + b"\0".join(b"hipv4-amdgcn-amd-amdhsa--" + k.encode() for k in kernels)
        (folder / "code").write_bytes(code if is_hip else fatbin(*kernels))
        (folder / "ballast").write_bytes(random.Random(0).randbytes(ballast))
        lines = [f"void {symbol}(void) {{}}" for symbol in exports]
        lines += [f"void {symbol}(void);" for symbol in imports]
        lines += [f"__attribute__((weak)) void {symbol}(void);" for symbol in weak]
        lines.append("void calls(void) {" + "".join(f"{symbol}();" for symbol in (*imports, *weak)) + "}")
        sections = {".hip_fatbin" if is_hip else ".nv_fatbin": "code"} if kernels else {}
        for section, file in (sections | {".zz": "ballast"}).items():
            lines.append(f'__asm__(".pushsection {section},\\"a\\"\\n.incbin \\"{file}\\"\\n.popsection");')
        (folder / "a.c").write_text("\n".join(lines))
        for need in needs:
            (folder / need).write_bytes(library(soname=need))
        options = [f"-Wl,-soname,{soname}"] if soname else []
        run("cc", "-shared", "-fPIC", "-o", "out", "a.c", *options, *flags, "-Wl,--no-as-needed", *needs, cwd=folder)
        return (folder / "out").read_bytes()


def dll(imports, exports=(), kernels=()):
    """`imports` has the names taken from each DLL. One section holds everything, at the address of its offset."""
    start, data = 0x400, bytearray(20 * (len(imports) + 1) + 40)

    def add(content):
        data.extend(content)
        return start + len(data) - len(content)

    for number, (name, symbols) in enumerate(imports.items()):
        hints = [add(b"\0\0" + symbol.encode() + b"\0") for symbol in symbols]
        table = add(struct.pack(f"<{len(hints) + 2}Q", *hints, 1 << 63 | 7, 0))
        struct.pack_into("<I8xII", data, 20 * number, table, add(name.encode() + b"\0"), table)
    names = [add(symbol.encode() + b"\0") for symbol in exports]
    export_table = 20 * (len(imports) + 1)
    struct.pack_into("<24xI4xI", data, export_table, len(names), add(struct.pack(f"<{len(names)}I", *names) + b"\0"))
    sections = [(b".rdata", start, len(data))]
    if kernels:
        sections.append((b".nv_fatb", add(fatbin(*kernels)), len(fatbin(*kernels))))
    header = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I4s2xH12xH2xH", 0x40, b"PE\0\0", len(sections), 240, 0x20B)
    header += bytes(110) + struct.pack("<I4xI", start + export_table, start).ljust(128, b"\0")
    header += b"".join(struct.pack("<8s4I16x", name, size, at, size, at) for name, at, size in sections)
    return header.ljust(start, b"\0") + bytes(data)


def package(project, version, *needs, requires=(), extras=(), source="", files=None, **more):
    """A wheel with one compiled module."""
    module = project.replace("-", "_")
    contents = {f"{module}/__init__.py": source} | (files or {f"{module}/_ops.so": library(*needs, **more)})
    return wheels.wheel(project, version, contents, requires, extras, TAG)


def runtime(project, version, *paths):
    contents = {path: library(soname=Path(path).name) for path in paths}
    return wheels.wheel(project, version, contents, tag=TAG)


def torch(name, targets=(), requires=(), symbols=(), stable=("aoti_torch_sum",), links=()):
    """A stand-in that has and loads libraries. `links` are the runtime's, which real builds find by themselves."""
    libraries = {"libtorch_cpu.so": (*symbols, *stable), "libtorch.so": (), **dict.fromkeys(links, ())}
    more = {f"torch/lib/{file}": library(soname=file, exports=exports) for file, exports in libraries.items()}
    more["torch/include/torch/csrc/stable/c/shim.h"] = "".join(f"int {symbol}(void);\n" for symbol in stable)
    more["torch/version.py"] = (
        f"__version__ = {name!r}\nimport ctypes, os\n"
        f"for file in {list(libraries)}: ctypes.CDLL(os.path.dirname(__file__) + '/lib/' + file)\n"
    )
    return wheels.torch(name, targets, requires, more=more)
