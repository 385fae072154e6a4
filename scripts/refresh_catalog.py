#!/usr/bin/env python3
"""Brings builds.tsv and releases.tsv up to date with the indexes, reading each new wheel by HTTP Range.

Rows are never dropped, since an index that is down looks like one that lists nothing. The known-broken marks live
in faults.tsv, which this does not touch.
"""

import argparse
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from gpu_setup.binaries.torch_build import TorchBuildInfo
from gpu_setup.cache import cache
from gpu_setup.cache.store import Store
from gpu_setup.catalog import known, live
from gpu_setup.catalog.live import Candidate
from gpu_setup.catalog.packages import COMPANIONS, name_of
from gpu_setup.engines.choose import default_index
from gpu_setup.index.index import Index
from gpu_setup.index.sources import Source
from gpu_setup.inputs import settings
from gpu_setup.model import Backend, Python
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.model.progress import Reporter
from gpu_setup.net.client import Client
from gpu_setup.net.links import Link
from gpu_setup.system import files
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers, tables
from gpu_setup.text.tables import Row

PYTHONS = [f"3.{minor}{threads}" for minor in range(8, 21) for threads in ("", "t") if minor >= 13 or not threads]


def _python(abi: str, platform: str) -> Python:
    return Python(abi.rstrip("t"), platform, free_threaded=abi.endswith("t"))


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
        sources = settings.read(None, os.environ).sources
        store = Store(
            Client(sources.access), cache.lasting(Path(tempfile.gettempdir(), "gpu-setup-catalog")), Reporter(None)
        )
        self.index = Index(sources, store, Reporter(None), default_index)
        self.default = Source(options.index_url or default_index() or "")
        self.builds = Table("builds", options.data, ("torch", "platform", "flavour"))
        self.releases = Table("releases", options.data, ("torch", "platform"))
        self.read = self.changes = 0
        self.unreadable: set[str] = set()

    @property
    def troubles(self) -> list[str]:
        return sorted({*self.index.failures, *self.unreadable})

    def _sources(self, platform: str) -> Iterator[Source]:
        mirror = self.options.mirror
        for backend in () if self.options.no_vendors else get_args(Backend):
            flavours = {build.flavour for build in live.pytorch_builds(backend, platform)}
            if backend in ("cuda", "rocm"):
                flavours.update(live.new_flavours(self.index, backend, platform, "stable", mirror))
            yield from live.vendor_sources(backend, flavours, "stable", mirror, platform)
        yield self.default

    def _candidates(self, platform: str) -> list[tuple[Candidate, list[str]]]:
        """One wheel of each build on each source, with the Pythons that the build has wheels for there."""
        found: dict[tuple[Source, str], Candidate] = {}
        pythons: dict[tuple[Source, str], list[str]] = defaultdict(list)
        for source in self._sources(platform):
            for abi in PYTHONS:
                for candidate in live.candidates(self.index, [source], _python(abi, platform), "stable"):
                    found[source, candidate.build.name] = candidate
                    pythons[source, candidate.build.name].append(abi)
        return [(candidate, pythons[key]) for key, candidate in found.items()]

    def _set(self, table: Table, key: tuple[str, ...], row: Row, facts: Sequence[str]) -> None:
        before = table.rows.get(key)
        differing = [f"{c}: {before[c] or '-'} -> {row[c] or '-'}" for c in facts if before and before[c] != row[c]]
        if differing or not before:
            self.changes += 1
            print(f"{' '.join(key)}: {'; '.join(differing) or 'new'}")
        table.rows[key] = row

    def _companions(self, project: str, candidate: Candidate) -> str:
        def suits(link: Link) -> bool:
            needs = [r for r in self.index.store.metadata(link).requires if name_of(r) == "torch"]
            return bool(needs) and needs[0].specifier.contains(candidate.link.version)

        pythons = [_python(abi, platform) for platform in sorted(known.platforms()) for abi in PYTHONS]
        listed = (link for python in pythons for link in self.index.listings.links(candidate.source, project, python))
        wheels = {link.version: link for link in listed if link.is_wheel}
        newest = sorted(version for version in wheels if not version.is_prerelease)[-4:]
        return " ".join(dict.fromkeys(version.public for version in newest if suits(wheels[version])))

    def _release(self, candidate: Candidate, pythons: list[str], default_flavour: str | None) -> Row:
        build = candidate.build
        key = (build.version, build.platform)
        row = self.releases.rows.get(key)
        if not row:
            tag = re.search(r"(?:manylinux|macosx)_(\d+)_(\d+)", candidate.link.filename)
            row = known.release(*key) | {"torch": build.version, "pythons": " ".join(pythons), "default_flavour": ""}
            row |= {name: self._companions(name, candidate) or row[name] for name in COMPANIONS}
            row |= {"min_os": f"{tag[1]}.{tag[2]}" if tag else row["min_os"], "source": "index listing"}
        row = row | {"default_flavour": default_flavour or row["default_flavour"]}
        self._set(self.releases, key, row, ["default_flavour"])
        return row

    def _wants_reading(self, candidate: Candidate) -> bool:
        row = self.builds.rows.get((candidate.build.version, candidate.build.platform, candidate.build.flavour), {})
        telling = candidate.build.backend in ("cuda", "rocm") or (
            candidate.source == self.default and "linux" in candidate.build.platform
        )
        return telling and (self.options.reread or row.get("basis") != "read")

    def _read(self, candidate: Candidate) -> TorchBuildInfo | None:
        return live.read_wheel(self.index.store, candidate.link) if self._wants_reading(candidate) else None

    def _update(self, candidate: Candidate, pythons: list[str], info: TorchBuildInfo | None) -> None:
        build = candidate.build
        is_default = candidate.source == self.default and not candidate.link.version.local
        flavour = info.flavour if info and is_default else build.flavour
        release = self._release(candidate, pythons, flavour if is_default else None)
        key = (build.version, build.platform, flavour)
        new = dict(zip(self.builds.key, key, strict=True)) | {"index": build.index, "source": "index listing"}
        new |= {"targets": " ".join(build.targets), "ptx": "", "pythons": "", "min_os": "", "basis": "inferred"}
        row = dict(self.builds.rows.get(key, new))
        if row["basis"] == "unseen":
            row["basis"] = "inferred"
        if info and (info.targets or flavour == "cpu"):
            targets = known.trusted_targets(info.targets, known.find(build.version, flavour, build.platform))
            row |= {"targets": " ".join(targets), "ptx": " ".join(info.ptx), "basis": "read", "source": "the wheel"}
        elif key not in self.builds.rows and build.basis == "unconfirmed":
            return  # a guess in the catalog would pass for knowledge; at run time it stays unconfirmed
        if candidate.source.publisher:
            row["pythons"] = "" if set(pythons) == set(release["pythons"].split()) else " ".join(pythons)
        self._set(self.builds, key, row, ["targets", "ptx", "pythons"])

    def platform(self, platform: str) -> None:
        candidates = self._candidates(platform)
        infos = parallel(self._read, [candidate for candidate, _ in candidates], 4)
        for (candidate, pythons), info in zip(candidates, infos, strict=True):
            if info:
                self.read += 1
            elif self._wants_reading(candidate):
                self.unreadable.add(f"{candidate.link.filename} could not be read.")
                if candidate.build.basis == "unconfirmed":
                    continue
            self._update(candidate, pythons, info)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index-url", help="the default index; without this, the one that uv or pip names")
    parser.add_argument("--mirror", help="stands for PyTorch's index, and leaves out AMD's and NVIDIA's")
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
    print(*refresh.troubles, f"{refresh.read} wheels read, {refresh.changes} rows differ.", sep="\n")
    if options.check:
        return int(bool(refresh.changes or refresh.troubles))
    refresh.builds.write()
    refresh.releases.write()
    return 0


if __name__ == "__main__":
    sys.exit(main())
