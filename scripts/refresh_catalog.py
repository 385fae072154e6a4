#!/usr/bin/env python3
"""Brings builds.tsv and releases.tsv up to date with the indexes, reading each new wheel by HTTP Range.

Rows are never dropped, since an index that is down looks like one that lists nothing. The known-broken marks live
in faults.tsv, which this does not touch.
"""

import argparse
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_setup import files, tables
from gpu_setup.catalog import known
from gpu_setup.catalog.live import Live, Offer
from gpu_setup.environment import packages, settings
from gpu_setup.errors import GpuSetupError
from gpu_setup.installer import pip, uv
from gpu_setup.model import COMPANIONS, Python
from gpu_setup.net import cache
from gpu_setup.net.client import Client
from gpu_setup.net.links import Link
from gpu_setup.net.listing import Listings, Source
from gpu_setup.net.store import Store
from gpu_setup.tables import Row
from gpu_setup.tasks import parallel
from gpu_setup.text import numbers

PYTHONS = [f"3.{minor}{threads}" for minor in range(8, 21) for threads in ("", "t") if minor >= 13 or not threads]


class Table:
    def __init__(self, name: str, folder: Path, key: Sequence[str]) -> None:
        self.path, self.key = folder / f"{name}.tsv", key
        text = self.path.read_text("utf-8")
        self.comments = [line for line in text.splitlines() if line.startswith("#")]
        self.rows = {tuple(row[column] for column in key): row for row in tables.parse(text)}

    def write(self) -> None:
        rows = [self.rows[key] for key in sorted(self.rows, key=lambda key: (numbers(key[0]), key[1:]))]
        lines = ["\t".join(rows[0]), *("\t".join(row[column] or "-" for column in rows[0]) for row in rows)]
        files.write_text(self.path, "\n".join([*self.comments, *lines]) + "\n")


class Refresh:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        client = Client(settings.read(None, os.environ).access)
        self.listings, self.store = Listings(client), Store(client, cache.Cache(cache.default_folder()), lambda _: None)
        self.default = Source(options.index_url or uv.default_index() or pip.default_index() or "")
        self.builds = Table("builds", options.data, ("torch", "platform", "flavour"))
        self.releases = Table("releases", options.data, ("torch", "platform"))
        self.read = self.changes = 0
        self.troubles: set[str] = set()

    def _live(self, platform: str, abi: str) -> Live:
        python = Python(abi.rstrip("t"), platform, free_threaded=abi.endswith("t"))
        return Live(self.listings, self.store, python, self.options.mirror)

    def _sources(self, platform: str) -> Iterator[Source]:
        index = self._live(platform, PYTHONS[0])
        for backend in () if self.options.no_vendors else ("cpu", "mps", "xpu", "cuda", "rocm"):
            flavours = {b.flavour for b in known.every_build(platform) if b.backend == backend and not b.per_device}
            flavours |= set(index.new_flavours(backend, "stable") if backend in ("cuda", "rocm") else ())
            yield from index.vendor_sources(backend, flavours, "stable")
        yield self.default

    def _offers(self, platform: str) -> list[tuple[Offer, list[str]]]:
        """One wheel of each build on each source, with the Pythons that the build has wheels for there."""
        found: dict[tuple[Source, str], Offer] = {}
        pythons: dict[tuple[Source, str], list[str]] = defaultdict(list)
        for source in self._sources(platform):
            for abi in PYTHONS:
                index = self._live(platform, abi)
                for offer in index.offers([source]):
                    found[source, offer.build.name] = offer
                    pythons[source, offer.build.name].append(abi)
                self.troubles.update(index.troubles)
        return [(offer, pythons[key]) for key, offer in found.items()]

    def _set(self, table: Table, key: tuple[str, ...], row: Row, facts: Sequence[str]) -> None:
        before = table.rows.get(key)
        differing = [f"{c}: {before[c] or '-'} -> {row[c] or '-'}" for c in facts if before and before[c] != row[c]]
        if differing or not before:
            self.changes += 1
            print(f"{' '.join(key)}: {'; '.join(differing) or 'new'}")
        table.rows[key] = row

    def _companions(self, project: str, offer: Offer) -> str:
        def suits(link: Link) -> bool:
            needs = [r for r in packages.requirements_in(self.store.metadata(link)) if packages.name_of(r) == "torch"]
            return bool(needs) and needs[0].specifier.contains(offer.link.version)

        wheels = {link.version: link for link in self.listings.links(offer.source, project) if link.is_wheel}
        newest = sorted(version for version in wheels if not version.is_prerelease)[-4:]
        return " ".join(dict.fromkeys(version.public for version in newest if suits(wheels[version])))

    def _release(self, offer: Offer, pythons: list[str], default_flavour: str | None) -> Row:
        build = offer.build
        key = (build.version, build.platform)
        row = self.releases.rows.get(key)
        if not row:
            tag = re.search(r"(?:manylinux|macosx)_(\d+)_(\d+)", offer.link.filename)
            row = known.release(*key) | {"torch": build.version, "pythons": " ".join(pythons), "default_flavour": ""}
            row |= {name: self._companions(name, offer) or row[name] for name in COMPANIONS}
            row |= {"min_os": f"{tag[1]}.{tag[2]}" if tag else row["min_os"], "source": "index listing"}
        row = row | {"default_flavour": default_flavour or row["default_flavour"]}
        self._set(self.releases, key, row, ["default_flavour"])
        return row

    def _wants_reading(self, offer: Offer) -> bool:
        row = self.builds.rows.get((offer.build.version, offer.build.platform, offer.build.flavour), {})
        telling = offer.build.backend in ("cuda", "rocm") or (
            offer.source == self.default and "linux" in offer.build.platform
        )
        return telling and (self.options.reread or row.get("basis") != "read")

    def platform(self, platform: str) -> None:
        offers, index = self._offers(platform), self._live(platform, PYTHONS[0])
        results = parallel(
            lambda entry: index.read(entry[0].link) if self._wants_reading(entry[0]) else None, offers, 4
        )
        for (offer, pythons), contents in zip(offers, results, strict=True):
            build, plain = offer.build, offer.source == self.default and not offer.link.version.local
            self.read += bool(contents)
            if self._wants_reading(offer) and not contents:
                self.troubles.add(f"{offer.link.filename} could not be read.")
                if build.basis == "unconfirmed":
                    continue
            flavour = contents.flavour if contents and plain else build.flavour
            release = self._release(offer, pythons, flavour if plain else None)
            key = (build.version, platform, flavour)
            new = dict(zip(self.builds.key, key, strict=True)) | {"index": build.index, "source": "index listing"}
            new |= {"targets": " ".join(build.targets), "ptx": "", "pythons": "", "min_os": "", "basis": "inferred"}
            row = dict(self.builds.rows.get(key, new))
            if row["basis"] == "unseen":
                row |= {"basis": "inferred"}
            if contents and (contents.targets or flavour == "cpu"):
                targets = known.trusted_targets(contents.targets, known.find(build.version, flavour, platform))
                row |= {
                    "targets": " ".join(targets),
                    "ptx": " ".join(contents.ptx),
                    "basis": "read",
                    "source": "the wheel",
                }
            elif key not in self.builds.rows and build.basis == "unconfirmed":
                continue  # a guess in the catalog would pass for knowledge; at run time it stays unconfirmed
            if offer.source.publisher:
                row["pythons"] = " ".join(pythons) * (set(pythons) != set(release["pythons"].split()))
            self._set(self.builds, key, row, ["targets", "ptx", "pythons"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index-url", help="the default index; without this, the one that uv or pip names")
    parser.add_argument("--mirror", help="stands for PyTorch's index, and leaves out AMD's")
    parser.add_argument("--no-vendors", action="store_true", help="read the default index alone")
    parser.add_argument("--platform", action="append", choices=sorted(known.platforms()))
    parser.add_argument("--reread", action="store_true", help="also read the wheels whose rows were read before")
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if the catalog disagrees")
    parser.add_argument("--data", type=Path, default=Path(tables.DATA), help="the folder of the tables")
    options = parser.parse_args()
    try:
        refresh = Refresh(options)
        for platform in options.platform or sorted(known.platforms()):
            refresh.platform(platform)
    except GpuSetupError as error:
        parser.exit(1, f"{error}\n")
    print(*sorted(refresh.troubles), f"{refresh.read} wheels read, {refresh.changes} rows differ.", sep="\n")
    if options.check:
        return int(bool(refresh.changes or refresh.troubles))
    refresh.builds.write()
    refresh.releases.write()
    return 0


if __name__ == "__main__":
    sys.exit(main())
