"""Makes one folder, fit to be CUDA_HOME, of a fetched compiler and the headers and libraries that torch brings."""

import os
import re
from pathlib import Path

from gpu_setup.building.toolkits import nvidia
from gpu_setup.building.toolkits.toolkit import Toolkit
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.system import files, process
from gpu_setup.text import numbers

_OF_TORCH = re.compile(r"nvidia/[^/]+/(include/.+(?<!\.py)(?<!\.pyc)|lib/lib[^/]+\.so[.\d]*)")
_NEW_IN_GLIBC = {(2, 41): "sinpi|cospi", (2, 42): "rsqrt"}
"""It declares these as noexcept, and CUDA did not before 13.0 and 13.2. No file compiles while the two differ."""


def _add_torchs_files(home: Path, inventory: Inventory, final_home: Path | None) -> None:
    """The libraries are large, so they are symbolic links."""
    for name, package in inventory.build_packages.items():
        if not name.startswith("nvidia-") or any(nvidia.is_wheel_of(part, name) for part in nvidia.COMPILER):
            continue
        for found in filter(None, (_OF_TORCH.fullmatch(entry.path) for entry in package.record)):
            source, target = package.absolute(found[0]), home / found[1]
            if os.path.lexists(target) or not (files.is_inside(found[1]) and os.path.exists(source)):
                continue
            if found[1].startswith("include/"):
                files.link_or_copy(source, target)
                continue
            if final_home:  # relative, so that the environment can be moved
                is_staged = package.site not in inventory.environment.import_paths
                source = os.path.relpath(final_home.parent / found[0] if is_staged else source, final_home / "lib")
            files.folder(target.parent)
            target.symlink_to(source)


def _add_names_for_linking(home: Path) -> None:
    """The wheels have only libcudart.so.13, where -lcudart wants libcudart.so."""
    for library in sorted(files.folder(home / "lib").iterdir()):
        found = re.fullmatch(r"(lib.+\.so)(\.\d+)[.\d]*", library.name)
        for name in (found[1], found[1] + found[2]) if found else ():
            if not os.path.lexists(library.with_name(name)):
                library.with_name(name).symlink_to(library.name)
    if not os.path.lexists(home / "lib64"):
        (home / "lib64").symlink_to("lib")


def _add_driver_stub(home: Path, toolkit: Toolkit, environment: Environment) -> None:
    """For -lcuda on a machine with no driver. It must define each function, or --as-needed would drop the library."""
    stub = home / "lib/stubs/libcuda.so"
    if stub.exists():
        return
    declared = re.findall(r"\bcu[A-Z]\w+", files.read_or_empty(home / "include/cuda.h"))
    names = {name + ending for name in declared for ending in ("", "_ptsz", "_ptds")}
    functions = (f"int {name}(void) {{ return 34; }}\n" for name in sorted(names))
    source = files.write_private(environment.work, ".c", "".join(functions))  # 34 is CUDA_ERROR_STUB_LIBRARY
    variables = {**environment.variables, **toolkit.host_variables}
    cxx = variables.get("CXX", "").split() or ["c++"]
    files.folder(stub.parent)
    # A failure shows in the test of the whole toolkit, which links with it.
    process.run(
        [*cxx, "-x", "c", source, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", str(stub)], 300, variables
    )


def _suit_glibc(home: Path, glibc: str) -> None:
    header = home / "include/crt/math_functions.h"
    names = "|".join(names for since, names in _NEW_IN_GLIBC.items() if numbers(glibc) >= since)
    if names and header.exists():
        declaration = rf"(?m)^(extern .*\s(?:{names})f?\(\w+ x\));".encode()
        content = re.sub(declaration, rb"\1 noexcept (true);", header.read_bytes())
        header.unlink()  # it is a link to the cache's
        header.write_bytes(content)


def complete(home: Path, toolkit: Toolkit, inventory: Inventory, final_home: Path | None = None) -> None:
    """`home` holds the fetched files. `final_home` is its place in site-packages, if it is to be moved there."""
    _add_torchs_files(home, inventory, final_home)
    if os.name != "nt":
        _add_names_for_linking(home)
        _add_driver_stub(home, toolkit, inventory.environment)
        _suit_glibc(home, inventory.environment.python.os_version or "")
