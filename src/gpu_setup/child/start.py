"""Does what `python -c CODE` and `python -m MODULE ...` do, but away from the working folder."""

import os
import runpy
import sys


def main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != here]
    os.chdir(here)  # for the Pythons that it starts in turn, as ensurepip does
    flag, program = sys.argv[1:3]
    del sys.argv[1:3]
    if flag == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    main()
