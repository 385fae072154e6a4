"""Puts the tests' fixed catalog in place of the shipped one. As a script, it is the command line on that catalog."""

import os
import sys
from pathlib import Path

from gpu_setup import child, tables

FIXED = Path(__file__).parents[1] / "catalog"
COMMAND = [sys.executable, __file__]


def use(folder=FIXED):
    """Must come before anything looks a build up, since the answers are cached."""
    for name in ("builds", "releases"):
        tables.table(name)[:] = tables.parse((folder / f"{name}.tsv").read_text("utf-8"))


if __name__ == "__main__":
    from gpu_setup.__main__ import main

    use()
    if os.environ.get("STANDIN_COMPUTE"):
        from gpu_setup.verifier import run

        run.SCRIPT = str(Path(__file__).with_name("standin_compute.py"))
        os.environ["REAL_COMPUTE"] = child.script("compute")
    main()
