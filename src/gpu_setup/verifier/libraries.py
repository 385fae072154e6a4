"""Whether GPU libraries other than torch can reach a GPU."""

from collections.abc import Iterable

from gpu_setup import child, text
from gpu_setup.environment.interpreter import Environment
from gpu_setup.system import process
from gpu_setup.system.tasks import parallel

LIBRARIES = ("numba", "cupy", "pyopencl")


def reach(environment: Environment, installed: Iterable[str]) -> dict[str, tuple[bool, str]]:
    """For each one installed: whether it works, and the GPU's name or the error."""
    words = {word for name in installed for word in name.split("-")}  # cupy-cuda12x, amd-cupy
    present = [library for library in LIBRARIES if library in words]

    def ask(library: str) -> tuple[bool, str]:
        done = process.run(
            child.command(environment.executable, child.script("reach"), library), 60, environment.variables
        )
        answer = text.excerpt(done.out if done.code == 0 else done.err, 1)
        return done.code == 0, answer or done.ending

    return dict(zip(present, parallel(ask, present), strict=True))
