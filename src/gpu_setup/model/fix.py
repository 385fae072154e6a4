"""Advice whose commands are still lists of words, so that flags can be added before a user reads them."""

from gpu_setup import text

Command = tuple[str, ...]
"""The words after `gpu-setup`."""


class Fix(str):
    """It is a str, since that is what the API promises. `+` keeps its commands; an f-string makes mere text of them."""

    parts: tuple[str | Command, ...]

    def __new__(cls, *parts: str | Command) -> "Fix":
        flat = tuple(inner for part in parts for inner in (part.parts if isinstance(part, Fix) else (part,)))
        words = (part if isinstance(part, str) else text.command(["gpu-setup", *part]) for part in flat)
        fix = super().__new__(cls, text.clean("".join(words)))
        fix.parts = flat
        return fix

    def __add__(self, other: str) -> "Fix":
        return Fix(self, other)

    def __radd__(self, other: str) -> "Fix":
        return Fix(other, self)


def command(*words: str) -> Fix:
    """One of ours that means the environment at hand. One that means another machine is written as plain text."""
    return Fix(words)


REPORT = "Please report it, with the output of: " + command("doctor", "--report")
