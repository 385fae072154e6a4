"""The files of a CUDA toolkit: NVIDIA's wheels, and for releases whose wheels have no nvcc, its archives."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from gpu_setup.building.compilers import Compilers
from gpu_setup.building.toolkits.toolkit import Toolkit, Unobtainable
from gpu_setup.catalog.packages import name_of
from gpu_setup.index.index import Index
from gpu_setup.model import Build, Python
from gpu_setup.model.errors import NetworkError
from gpu_setup.net.links import Link, from_path, local_path
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers, serial
from gpu_setup.text.tables import Row, table

COMPILER = ("nvcc", "nvvm", "crt", "cccl", "runtime")
"""These must be of one release, so they are fetched even where torch brings some."""
_LIBRARIES = ("cublas", "cusparse", "cusolver", "curand")
"""torch's headers include theirs. They are fetched only where torch's build lacks the wheel, as on Windows."""
_ARCHIVES = ("cuda_nvcc", "cuda_cudart", "cuda_cccl")
_PLATFORMS = {"linux_x86_64": "linux-x86_64", "linux_aarch64": "linux-sbsa", "win_amd64": "windows-x86_64"}


def is_wheel_of(part: str, project: str) -> bool:
    return bool(re.fullmatch(rf"nvidia-(cuda-)?{part}(-cu\d+)?", project))


def releases_for(build: Build) -> list[Row]:
    """Rows of data/toolkits.tsv: torch's own release, and then the later ones that torch also compiles with."""
    own, rows = build.toolkit[:2], table("toolkits")
    found = [row for row in rows if numbers(row["cuda"]) >= own and numbers(row["cuda"])[0] == own[0]]
    return found or [{"cuda": "{}.{}".format(*own), "archives": ""}]


def with_host_compiler(toolkit: Toolkit, compilers: Compilers) -> Toolkit:
    """For one that is here. Unchanged if the table lacks its release, or no compiler is within its limits."""
    limits = next((row for row in table("toolkits") if row["cuda"] == toolkit.version), {})
    cxx = compilers.cxx_within(limits) if toolkit.backend == "cuda" else None
    return replace(toolkit, host_variables=cxx.variables) if cxx else toolkit


def lacking_libraries(build_packages: Collection[str]) -> list[str]:
    return [part for part in _LIBRARIES if not any(is_wheel_of(part, name) for name in build_packages)]


def find_wheel(index: Index, python: Python, project: str, wanted: SpecifierSet) -> Link | None:
    """The newest on the first of the user's sources that has one."""
    for source in index.configured_sources():
        links = index.links(source, project, python, wanted)
        if found := [link for link in links if link.is_wheel and wanted.contains(link.version)]:
            return found[0]
    return None


@dataclass(frozen=True)
class _Archive:
    relative_path: str
    sha256: str


@dataclass(frozen=True)
class Files:
    release: Row
    index: Index
    python: Python
    may_ask_nvidia: bool

    def _wheel(self, project: str, wanted: SpecifierSet) -> Link:
        if link := find_wheel(self.index, self.python, project, wanted):
            return link
        fix = " ".join([*self.index.failures[-1:], "Give that wheel with --find-links."])
        raise Unobtainable(f"no source has {project}{wanted}", fix)

    def _wheels(self, parts: Iterable[str]) -> list[Link]:
        """The package cuda-toolkit holds nothing, and pins each part of its release."""
        metadata = self.index.store.metadata(self._wheel("cuda-toolkit", SpecifierSet(f"=={self.release['cuda']}.*")))
        pins = {name_of(found): found.specifier for found in metadata.requires if "==" in str(found.specifier)}
        names = [name for part in parts for name in pins if is_wheel_of(part, name)]
        return parallel(lambda name: self._wheel(name, pins[name]), names)

    def _pattern(self, component: str) -> str:
        return f"{component}-{_PLATFORMS.get(self.python.platform)}-{self.release['cuda']}.*-archive.*"

    def _users_archives(self) -> list[Link]:
        folders = [path for path in map(local_path, self.index.settings.find_links) if path and path.is_dir()]
        found = ([path for folder in folders for path in folder.glob(self._pattern(name))] for name in _ARCHIVES)
        return [from_path(max(paths)) for paths in found if paths]

    def _nvidias_archives(self, url: str) -> list[Link]:
        """Raises ValueError for a manifest that is missing, or that lacks this platform."""
        page = self.index.listings.page(f"{url}/redistrib_{self.release['archives']}.json", "application/json")
        try:
            manifest = serial.loads(page.text if page else "")
            entries = [serial.load(_Archive, manifest[name][_PLATFORMS[self.python.platform]]) for name in _ARCHIVES]
        except (KeyError, TypeError) as error:
            raise ValueError from error
        if not all(
            re.fullmatch(r"\w[\w./-]*\w", e.relative_path) and re.fullmatch(r"[0-9a-f]{64}", e.sha256) for e in entries
        ):
            raise ValueError
        return [Link(e.relative_path.rpartition("/")[2], (f"{url}/{e.relative_path}",), e.sha256) for e in entries]

    def _archives(self) -> list[Link]:
        if len(own := self._users_archives()) == len(_ARCHIVES):
            return own
        url = next(row["url"] for row in table("indexes") if row["name"] == "cuda-archives")
        by_hand = (
            f"put {', '.join(map(self._pattern, _ARCHIVES))} from {url} in a folder, and give it with --find-links."
        )
        if not self.may_ask_nvidia:
            reason = f"CUDA {self.release['cuda']}'s is only on NVIDIA's host, which --mirror and --offline rule out"
            raise Unobtainable(reason, f"Leave those out, or {by_hand}")
        try:
            return self._nvidias_archives(url)
        except NetworkError as error:
            raise Unobtainable("NVIDIA's host cannot be reached", f"{error.message} Try again, or {by_hand}") from None
        except ValueError:
            reason = f"NVIDIA's host lists no CUDA {self.release['archives']} for {self.python.platform}"
            raise Unobtainable(reason, f"If you have its files, {by_hand}") from None

    def links(self, libraries: Collection[str]) -> list[Link]:
        """The compiler's come first. Raises Unobtainable."""
        if not self.release["archives"]:
            return self._wheels([*COMPILER, *libraries])
        return [*self._archives(), *(self._wheels(libraries) if libraries else ())]
