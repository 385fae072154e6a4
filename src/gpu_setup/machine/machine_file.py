"""Reads the output of `detect --json`, the copy of it inside a `doctor --report`, or torch's own report."""

import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

from gpu_setup.hardware import amd
from gpu_setup.machine import collect_env
from gpu_setup.model import Machine, Vendor
from gpu_setup.model.errors import InputError
from gpu_setup.system import files
from gpu_setup.text import serial

SCHEMA = 1
_ARCH = {"nvidia": r"\d{1,2}\.\d", "amd": amd.TARGET.pattern}


def _checked(machine: Machine) -> Machine:
    if len(machine.gpus) > 1024:
        raise ValueError("it lists more than 1024 GPUs")
    for gpu in machine.gpus:
        if gpu.vendor not in get_args(Vendor):
            raise ValueError(f"{gpu.vendor!r} is not a GPU vendor")
        if gpu.arch is not None and not re.fullmatch(_ARCH.get(gpu.vendor, r"[\w-]+"), gpu.arch):
            raise ValueError(f"{gpu.arch!r} is not an architecture of {gpu.vendor}")
    driver = machine.nvidia
    python = machine.python_version and machine.python_version.removesuffix("t")
    for version in (driver.version, driver.library_version, machine.glibc, python, machine.jetson):
        if version is not None and not re.fullmatch(r"\d{1,6}(\.\d{1,6})*", version):
            raise ValueError(f"{version!r} is not a version")
    return machine


def read(path: Path) -> Machine:
    text = files.read_text(path, "machine")
    if fenced := re.search(r"^```json\n(.*?)^```", text, re.M | re.S):
        text = fenced[1]
    try:
        if not text.lstrip().startswith("{") and collect_env.is_one(text):
            return _checked(collect_env.read(text))
        data = serial.loads(text)
        schema = data.get("schema") if isinstance(data, dict) else None
        if isinstance(schema, int) and schema > SCHEMA:
            raise InputError("machine-invalid", f"{path} was written by a newer gpu-setup.", "Upgrade gpu-setup.")
        if schema != SCHEMA:
            raise ValueError('it has no "schema": 1')
        machine = _checked(serial.load(Machine, data))
    except ValueError as error:
        fix = "On the other machine, run: gpu-setup detect --json > machine.json"
        raise InputError("machine-invalid", f"{path} is not a machine file: {error}.", fix) from None
    return replace(machine, declared=True)
