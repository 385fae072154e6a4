"""Written by gpu-setup: points packages that compile at run time at this environment's CUDA or ROCm toolkit.

Your own CUDA_HOME or ROCM_HOME wins. `pip uninstall gpu-setup-toolkit` removes this, with the toolkit.
"""

from __future__ import annotations

import os

HOME = ""
HOME_VARIABLES: tuple[str, ...] = ()
HOST_COMPILER: dict[str, str] = {}


def apply() -> None:
    # What another environment's Python has set, before it started this one, is not the user's.
    defaulted = [name for name in os.environ.get("GPU_SETUP_DEFAULTED", "").split(",") if name]
    users = {name for name, value in os.environ.items() if value and name not in defaulted}
    if HOME_VARIABLES[0] in users:
        return
    home = os.path.normpath(os.path.join(os.path.dirname(os.path.abspath(__file__)), HOME))
    values = {**dict.fromkeys(HOME_VARIABLES, home), **({} if "CXX" in users else HOST_COMPILER)}
    values = {name: value for name, value in values.items() if name not in users}
    os.environ.update(values)
    os.environ["GPU_SETUP_DEFAULTED"] = ",".join(dict.fromkeys([*defaulted, *values]))
    programs, path = os.path.join(home, "bin"), os.environ.get("PATH", os.defpath)
    if programs not in path.split(os.pathsep):
        os.environ["PATH"] = programs + os.pathsep + path
