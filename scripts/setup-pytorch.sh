#!/bin/sh
# Installs gpu-setup and runs `gpu-setup install` with this script's arguments, in the active environment or,
# if none is active, in ./.venv. PYTHON names the interpreter to make that with.
# Python runs with -I, so that it imports nothing from the working folder. gpu-setup's children still get PYTHONPATH.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)

fail() {
    echo "$1" >&2
    exit 1
}

recent() {
    "$1" -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
}

make_venv() {
    for base in ${PYTHON:+"$PYTHON"} python3 python python3.14 python3.13 python3.12 python3.11 python3.10; do
        if recent "$base"; then
            "$base" -I -m venv "$1" >&2 || fail "Could not make $1. On Debian or Ubuntu: sudo apt install python3-venv"
            return
        fi
    done
    fail "gpu-setup needs Python 3.10 or later. Install one, or name it with PYTHON=/path/to/python."
}

python_in() {
    for candidate in "$1/bin/python" "$1/Scripts/python.exe" "$1/python.exe"; do
        if [ -x "$candidate" ]; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

environment=${VIRTUAL_ENV:-${CONDA_PREFIX:-}}
if [ -z "$environment" ]; then
    environment=$PWD/.venv
    python_in "$environment" >/dev/null || make_venv "$environment"
    echo "Using $environment; activate it with: . .venv/bin/activate" >&2
fi
target=$(python_in "$environment") || fail "$environment has no Python. Deactivate it, or make it again."

tool=$target
if ! recent "$tool" || ! { "$tool" -I -m pip --version || "$tool" -I -m ensurepip; } >/dev/null 2>&1; then
    # The environment is too old for the tool, or cannot get a pip, so the tool lives beside the checkout.
    python_in "$root/.venv-tool" >/dev/null || make_venv "$root/.venv-tool"
    tool=$(python_in "$root/.venv-tool")
fi
"$tool" -I -m pip install -qq --disable-pip-version-check "$root" >&2
GPU_SETUP_PYTHON=${GPU_SETUP_PYTHON:-$target} exec "$tool" -I -m gpu_setup install "$@"
