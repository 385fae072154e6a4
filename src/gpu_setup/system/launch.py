"""How this process was started, which decides the environment that it serves."""

import sys

is_command = False
"""Whether it is the `gpu-setup` command. `python -m gpu_setup`, and a caller of the API, have named a Python."""


def words() -> list[str]:
    """Those that start the tool again in the same way."""
    return [sys.argv[0]] if is_command else [sys.executable, "-m", "gpu_setup"]
