"""Puts the tests' fixed catalog in place of the shipped one. As a script, it is the command line on that catalog."""

import os
import sys
from pathlib import Path

from gpu_setup import child
from gpu_setup.text import tables

FIXED = Path(__file__).parents[1] / "fixed_catalog"
COMMAND = [sys.executable, __file__]


def use(folder=FIXED):
    """Must come before anything looks a build up, since the answers are cached."""
    for name in ("builds", "releases"):
        tables.table(name)[:] = tables.parse((folder / f"{name}.tsv").read_text("utf-8"))


def command_line():
    from gpu_setup.__main__ import main

    use()
    if os.environ.get("STANDIN_LINUX"):
        import posing

        posing.in_command_line()
    if os.environ.get("STANDIN_COMPUTE"):
        from gpu_setup.verifier import run

        run.SCRIPT = str(Path(__file__).with_name("standin_compute.py"))
        os.environ["REAL_COMPUTE"] = child.script("compute")
    main()


def altered(code):
    """The command line, after this code has run in it."""
    start = f"import sys\nsys.path.insert(0, {str(Path(__file__).parent)!r})\nimport catalog\n"
    return [sys.executable, "-c", f"{start}{code}\ncatalog.command_line()"]


if __name__ == "__main__":
    command_line()
