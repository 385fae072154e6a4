"""Scripts that run in the target Python: 3.8 and later, with the standard library and what they examine."""

import os
import re


def script(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), f"{name}.py")


def command(python: "str | os.PathLike[str]", *words: str) -> "list[str]":
    """The command line of every Python that we start. None imports from the working folder, which may be a stranger's.

    Python puts that folder on sys.path for -c and -m. Its own -I would also drop PYTHONPATH and the user site, which
    the user's program sees, and -P came only with 3.11.
    """
    starter = [script("start")] if words[0] in ("-c", "-m") else []
    return [os.fspath(python), *starter, *words]


def filled(name: str, **constants: object) -> str:
    """The source of a script, with these values for its constants."""

    def line_for(line: "re.Match[str]") -> str:
        return f"{line[1]} = {constants[line[1]]!r}" if line[1] in constants else line[0]

    with open(script(name), encoding="utf-8") as file:
        return re.sub(r"(?m)^([A-Z_]+)\b.* = .*", line_for, file.read())
