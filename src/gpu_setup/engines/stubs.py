"""Wheels that hold metadata alone, so that an engine can solve with torch without downloading it."""

import io
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from gpu_setup.system import files


def write(folder: Path, project: str, version: str, requires: Iterable[str] = ()) -> Path:
    requires = list(requires)
    extras = {extra for line in requires for extra in re.findall(r"""extra *== *["']([\w.-]+)""", line)}
    stem = f"{project.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    lines = ["Metadata-Version: 2.1", f"Name: {project}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{stem}.dist-info/RECORD", "")
    path.write_bytes(content.getvalue())
    return path


def requirement(work: Path, project: str, version: str, requires: Iterable[str] = ()) -> str:
    """By URL, so that neither an installed copy nor one on the user's index can take its place."""
    return f"{project} @ {write(files.new_folder(work), project, version, requires).as_uri()}"


def projects_in(lines: Iterable[str], work: Path) -> list[str]:
    """Those of which the lines name a stand-in."""
    return [re.split(r"[ \[]", line)[0] for line in lines if f" @ {work.as_uri()}/" in line]
