#!/usr/bin/env python3
"""Writes the GPU name table from a current pci.ids (https://github.com/pciutils/pciids)."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from gpu_setup.hardware.identify import VENDORS, from_pci_id
from gpu_setup.text import tables

NOT_A_GPU = re.compile(
    r"audio|usb|pcie host|bridge|switch|controller\b(?<!graphics controller)|ucsi|smbus|reserved", re.I
)
GPU = {
    "10de": re.compile(r"^(G[FKMPVAHBR]|TU|AD)\d+"),
    "1002": re.compile(r"Radeon|Instinct|FirePro"),
    "8086": re.compile(r"Graphics\]|Arc\b|GPU|(HD|Iris.*) Graphics"),
}


def devices(text: str) -> Iterator[tuple[str, str]]:
    vendor = ""
    for line in text.splitlines():
        if re.match(r"\w", line):
            vendor = line[:4]
        elif vendor in VENDORS and (found := re.match(r"\t([0-9a-f]{4})  (.+)", line)):
            yield f"{vendor}:{found[1]}", found[2]


def rows(text: str) -> Iterator[tuple[str, str, str]]:
    for pci_id, title in devices(text):
        # AMD's table lists ids one by one, so an id in it is a GPU whatever its title.
        listed = pci_id.startswith("1002") and from_pci_id(pci_id, title).arch
        if listed or (GPU[pci_id[:4]].search(title) and not NOT_A_GPU.search(title)):
            parts = re.fullmatch(r"(.*?) *\[(.+)\].*", title)
            yield (pci_id, parts[2], parts[1] or "-") if parts else (pci_id, title, "-")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pci_ids", type=Path)
    parser.add_argument("--output", type=Path, default=Path(tables.DATA, "names.tsv"))
    options = parser.parse_args()
    text = options.pci_ids.read_text(encoding="utf-8")
    version = re.search(r"Version: (\S+)", text)
    if not version:
        parser.error(f"{options.pci_ids} has no version line; is it a pci.ids file?")
    head = [
        f"# GPU names from pci.ids {version[1]}, by the PCI ID Project (https://pci-ids.ucw.cz), maintained by",
        "# Albert Pool and Martin Mares, under its 3-clause BSD licence. Written by scripts/generate_names.py.",
        "pci_id\tname\tchip",
    ]
    options.output.write_text("\n".join([*head, *map("\t".join, rows(text))]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
