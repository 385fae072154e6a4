"""The build as a Dockerfile, and the flags that give its container the GPU."""

import json
import shlex
from collections.abc import Sequence

from gpu_setup.export import pip
from gpu_setup.export.recipe import Recipe
from gpu_setup.model import Backend, Machine
from gpu_setup.selection import containers
from gpu_setup.text.variables import VARIABLE

_INSTALL = "python -m pip install --no-cache-dir -r"
_SYSTEM_PACKAGES = {"rocm": "libatomic1 libquadmath0"}


def _from_pipe(run: str, wanted: Sequence[str]) -> list[str]:
    steps = [f"{run} printf '%s\\n'", *(f"    {shlex.quote(line)}" for line in wanted), f"  | {_INSTALL} /dev/stdin"]
    return [" \\\n".join(steps)]


def _from_file(run: str, wanted: Sequence[str]) -> list[str]:
    """Hashes soon pass the 128 KiB that Linux allows a command."""
    return ["COPY <<'END' /requirements.txt", *wanted, "END", f"{run} {_INSTALL} /requirements.txt"]


def dockerfile(recipe: Recipe) -> str:
    backend = recipe.build.backend
    lines = [pip.comment(f"torch {recipe.build.name} for {recipe.serves}. Written by gpu-setup.")]
    lines += [f"FROM python:{recipe.python.minor}-slim"]
    if packages := _SYSTEM_PACKAGES.get(backend):
        lines += [f"RUN apt-get update && apt-get install -y {packages} && rm -rf /var/lib/apt/lists/*"]
    if backend == "xpu":
        lines += [
            pip.comment(
                "Add Intel's compute runtime here (libze1, libze-intel-gpu1), or start from an image that has it."
            )
        ]
    variables = recipe.variables | ({"NVIDIA_DRIVER_CAPABILITIES": "compute,utility"} if backend == "cuda" else {})
    lines += [f"ENV {name}={json.dumps(value)}" for name, value in variables.items()]
    wanted = [line for line in pip.requirements(recipe).splitlines() if not line.startswith("#")]
    # pip fills the variables in. As secrets of the build, they stay out of the image and of its history.
    secrets = list(dict.fromkeys(VARIABLE.findall("\n".join(wanted))))
    if secrets:
        lines.append(
            pip.comment(f"Build it with: docker build {' '.join(f'--secret id={name}' for name in secrets)} .")
        )
    run = "RUN" + "".join(f" --mount=type=secret,id={name},env={name},required=true" for name in secrets)
    lines += _from_file(run, wanted) if recipe.hashed else _from_pipe(run, wanted)
    lines.append('RUN python -c "import torch; print(torch.__version__)"')
    syntax = ["# syntax=docker/dockerfile:1"] if secrets or recipe.hashed else []
    return "\n".join([*syntax, *lines]) + "\n"


def docker_run(backend: Backend, machine: Machine) -> str:
    # Docker's 64 MB of shared memory is too little for DataLoader workers.
    return (
        shlex.join(
            ["docker", "run", "--rm", "-it", *containers.flags(backend, "docker", machine), "--shm-size=2g", "IMAGE"]
        )
        + "\n"
    )
