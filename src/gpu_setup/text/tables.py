"""Reads the tab-separated tables under data/."""

import os
from functools import cache

DATA = os.path.join(os.path.dirname(os.path.dirname(__file__)), "data")
Row = dict[str, str]


def parse(text: str) -> list[Row]:
    """Lines starting with # are comments, the first other line names the columns, and - is an empty cell."""
    header, *lines = [line.split("\t") for line in text.splitlines() if line and not line.startswith("#")]
    return [{key: "" if cell == "-" else cell for key, cell in zip(header, line, strict=True)} for line in lines]


@cache
def table(name: str) -> list[Row]:
    with open(os.path.join(DATA, f"{name}.tsv"), encoding="utf-8") as file:
        return parse(file.read())


def by_pci_id(name: str, device: str) -> Row | None:
    """The first row whose `pci_ids`, single ids or ranges, hold this four-digit device id."""
    for row in table(name):
        if any(span[:4] <= device <= span[-4:] for span in row["pci_ids"].split()):
            return row
    return None
