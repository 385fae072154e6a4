"""Small wheels with the metadata and telltale files of real ones."""

import base64
import hashlib
import io
import random
import tarfile
import zipfile
from pathlib import Path

TAG = "py3-none-any"


def wheel(project, version, contents=None, requires=(), extras=(), tag=TAG, script=None, python=None):
    """Returns the file's name and bytes."""
    module = project.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {project}", f"Version: {version}"]
    headers += [f"Requires-Python: {python}"] * bool(python)
    headers += [*(f"Provides-Extra: {e}" for e in extras), *(f"Requires-Dist: {r}" for r in requires)]
    members = dict(contents or {f"{module}/__init__.py": f"version = {version!r}\n"})
    members[f"{info}/METADATA"] = "\n".join(headers) + "\n"
    members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if script:
        members[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script}\n"
    members = {name: body.encode() if isinstance(body, str) else body for name, body in members.items()}
    digests = {n: base64.urlsafe_b64encode(hashlib.sha256(b).digest()).decode().rstrip("=") for n, b in members.items()}
    record = "".join(f"{name},sha256={digests[name]},{len(body)}\n" for name, body in members.items())
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, body in (members | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}).items():
            archive.writestr(zipfile.ZipInfo(name), body)
    return f"{module}-{version}-{tag}.whl", buffer.getvalue()


def with_rows(body, rows):
    """The wheel with these at the start of its RECORD, in place of those for the same files."""
    buffer, paths = io.BytesIO(), tuple(row.partition(",")[0] for row in rows.splitlines())
    with zipfile.ZipFile(io.BytesIO(body)) as source, zipfile.ZipFile(buffer, "w") as archive:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("/RECORD"):
                content = rows + "".join(row for row in content.decode().splitlines(True) if not row.startswith(paths))
            archive.writestr(name, content)
    return buffer.getvalue()


def torch(name, targets=(), requires=(), behaviour="", ballast=0, suffix=True, tag=TAG, more=None, extras=()):
    """`behaviour` is Python for standin_compute.py to run with `device` set; `ballast` is bytes of library."""
    version, _, flavour = name.partition("+")
    gencode = "".join(f"-gencode;arch=compute_{sm},code=sm_{sm};" for sm in targets if sm.isdecimal())
    contents = {
        "torch/__init__.py": f"import basics\nfrom .version import __version__\n"
        f"behaviour = {behaviour!r}\ndef main(): print(__version__)\n",
        "torch/version.py": f"__version__ = {name!r}\n",
        "torch/lib/libtorch.so": random.Random(name).randbytes(ballast + 64),
        "torch/include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{gencode}"\n',
    } | (more or {})
    needs, extras = ["basics", *requires], list(extras)
    for target in (target for target in targets if target.startswith("gfx")):
        if flavour.count(".") == 2:
            extras.append(f"device-{target}")
            needs.append(f'amd-torch-device-{target}=={name}; extra == "device-{target}"')
        else:
            contents[f"torch/lib/rocblas/library/TensileLibrary_lazy_{target}.dat"] = ""
    return wheel("torch", name if suffix else version, contents, needs, extras, tag, "torchrun = torch:main")


def vision(version, torch_version, flavour, suffix=True, nms="pass"):
    contents = {
        "torchvision/__init__.py": f"class ops:\n    def nms(*boxes): {nms}\n",
        "torchvision/version.py": f"__version__ = '{version}+{flavour}'\n",
    }
    return wheel("torchvision", f"{version}+{flavour}" if suffix else version, contents, [f"torch=={torch_version}"])


def numpy(version):
    return wheel("numpy", version, {"numpy/__init__.py": f"version = {version!r}\nones = int\n"})


def sdist(project, version, built, needs=()):
    """An sdist whose backend imports `needs` and hands over the ready-made wheel `built`."""
    name, body = built
    backend = "".join(f"import {need}\n" for need in needs) + (
        "def build_wheel(folder, *args, **kwargs):\n"
        f"    open(folder + '/{name}', 'wb').write({body!r})\n    return {name!r}\n"
        "build_editable = build_wheel\n"
    )
    system = f"[build-system]\nrequires = {list(needs)!r}\nbuild-backend = 'maker'\nbackend-path = ['.']\n"
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in {"pyproject.toml": system, "maker.py": backend}.items():
            entry = tarfile.TarInfo(f"{project}-{version}/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return f"{project}-{version}.tar.gz", buffer.getvalue()


def project(folder, requires=(), more=""):
    """A local project named after its folder. Its build notes the settings that it was given in `settings.txt`."""
    folder = Path(folder).absolute()
    folder.mkdir(parents=True)
    name, body = wheel(folder.name, "1.0", requires=requires)
    (folder / "maker.py").write_text(
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        f"    open({str(folder / 'settings.txt')!r}, 'w').write(repr(config_settings))\n"
        f"    open(folder + '/{name}', 'wb').write({body!r})\n    return {name!r}\n"
        "build_editable = build_wheel\n"
    )
    (folder / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'maker'\nbackend-path = ['.']\n"
        f"[project]\nname = '{folder.name}'\nversion = '1.0'\ndependencies = {list(requires)!r}\n{more}"
    )
    return folder
