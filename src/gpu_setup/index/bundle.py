"""A folder of wheels with a manifest, for machines without a network."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from gpu_setup.model import Python
from gpu_setup.model.errors import InputError
from gpu_setup.system import files
from gpu_setup.system.tasks import parallel
from gpu_setup.text import serial

FORMAT = 1
MANIFEST = "gpu-setup-bundle.json"
_AGAIN = "Copy the folder again, or make it again with `gpu-setup download`."


@dataclass(frozen=True)
class BundleFile:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    torch: str
    platform: str
    python: str
    files: tuple[BundleFile, ...]
    gpus: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    format: int = FORMAT

    def suits(self, python: Python) -> bool:
        return (self.platform, self.python) == (python.platform, python.abi)


def describe(wheels: Sequence[Path]) -> tuple[BundleFile, ...]:
    return tuple(parallel(lambda path: BundleFile(path.name, path.stat().st_size, files.sha256(path)), wheels, 4))


def read(folder: Path) -> Manifest | None:
    """None for a folder that is no bundle."""
    if not (folder / MANIFEST).exists():
        return None
    try:
        data = serial.loads(files.read_text(folder / MANIFEST, "bundle"))
        if isinstance(data, dict) and data.get("format") != FORMAT:
            raise InputError("bundle-invalid", f"{folder} is a bundle of another format.", "Upgrade gpu-setup.")
        manifest = serial.load(Manifest, data)
        if any(os.path.basename(file.name) != file.name or not file.name.endswith(".whl") for file in manifest.files):
            raise ValueError("it lists something other than a wheel beside it")
    except ValueError as error:
        raise InputError("bundle-damaged", f"The manifest in {folder} is damaged: {error}.", _AGAIN) from None
    return manifest


def write(folder: Path, manifest: Manifest, wheels: Sequence[Path]) -> None:
    """The manifest comes last. Wheels of the bundle that this one replaces are removed, and no other file."""
    try:
        before = read(folder)
    except InputError:
        before = None
    for wheel in (wheel for wheel in wheels if wheel.parent.resolve() != folder.resolve()):
        draft = folder / f".{wheel.name}.part"
        try:
            shutil.copyfile(wheel, draft)
            draft.replace(folder / wheel.name)
        finally:
            draft.unlink(missing_ok=True)
    files.write_text(folder / MANIFEST, json.dumps(asdict(manifest), indent=1) + "\n")
    for name in {file.name for file in (before.files if before else ())} - {wheel.name for wheel in wheels}:
        (folder / name).unlink(missing_ok=True)


def check(folder: Path, manifest: Manifest, python: Python) -> None:
    if not manifest.suits(python):
        raise InputError(
            "bundle-mismatch",
            f"The bundle in {folder} is for Python {manifest.python} on {manifest.platform}, "
            f"and this is Python {python.abi} on {python.platform}.",
            f"Make it again with `gpu-setup download --platform {python.platform} --python-version {python.abi}`.",
        )
    for file in manifest.files:
        if not (folder / file.name).is_file():
            raise InputError("bundle-damaged", f"The bundle in {folder} lacks {file.name}.", _AGAIN)
    for listed, found in zip(manifest.files, describe([folder / file.name for file in manifest.files]), strict=True):
        if listed != found:
            raise InputError("bundle-damaged", f"{listed.name} in {folder} does not match its hash.", _AGAIN)
