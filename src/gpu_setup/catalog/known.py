"""The catalog that ships with the package."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, cast

from gpu_setup.model import Build
from gpu_setup.model.build import Basis
from gpu_setup.text import numbers
from gpu_setup.text.tables import Row, table


@cache
def _releases() -> dict[tuple[str, str], Row]:
    return {(row["torch"], row["platform"]): row for row in table("releases")}


def platforms() -> set[str]:
    return {platform for _, platform in _releases()}


def release(version: str, platform: str) -> Row:
    """A release's facts. One that the catalog lacks borrows those of the nearest older release."""
    if exact := _releases().get((version, platform)):
        return exact
    rows = [row for row in table("releases") if row["platform"] == platform] or table("releases")
    return next((row for row in reversed(rows) if numbers(row["torch"]) <= numbers(version)), rows[0])


def default_flavour(version: str, platform: str) -> str | None:
    """The flavour behind a wheel with no +suffix, where that is known."""
    if not platform.startswith("linux"):
        return "cpu"
    row = _releases().get((version, platform))
    return (row and row["default_flavour"]) or None


def new_build(version: str, flavour: str, platform: str, index: str, basis: Basis) -> Build:
    """A build with what its release implies, and no targets yet."""
    facts = release(version, platform)
    return Build(
        version,
        flavour,
        platform,
        index,
        min_os=facts["min_os"],
        mps_os=facts["mps_os"],
        numpy1=bool(facts["numpy1"]),
        basis=basis,
    )


@cache
def every_build(platform: str) -> tuple[Build, ...]:
    """Oldest first, those that nobody has seen published included."""
    found = []
    for row in table("builds"):
        if row["platform"] == platform:
            facts = release(row["torch"], platform)
            found.append(
                Build(
                    row["torch"],
                    row["flavour"],
                    platform,
                    row["index"],
                    tuple(row["targets"].split()),
                    tuple(row["ptx"].split()),
                    tuple((row["pythons"] or facts["pythons"]).split()),
                    row["min_os"] or facts["min_os"],
                    facts["mps_os"],
                    bool(facts["numpy1"]),
                    cast(Basis, row["basis"]),
                )
            )
    return tuple(found)


def builds(platform: str) -> list[Build]:
    return [build for build in every_build(platform) if build.basis != "unseen"]


def find(version: str, flavour: str, platform: str) -> Build | None:
    return next((b for b in every_build(platform) if (b.version, b.flavour) == (version, flavour)), None)


def trusted_targets(read: tuple[str, ...], listed: Build | None) -> tuple[str, ...]:
    """Older ROCm wheels carry rocBLAS files for targets, gfx803 among them, that torch itself has no code for."""
    if listed and listed.backend == "rocm" and listed.toolkit < (7,):
        return tuple(target for target in read if target in listed.targets)
    return read


def companion_versions(project: str, build: Build) -> list[str]:
    """The versions of torchvision or torchaudio made for a build's release, oldest first."""
    return release(build.version, build.platform)[project].split()


def is_unpublished(project: str, build: Build) -> bool:
    """Whether the build's publisher is known to leave this companion out on its platform."""
    wanted = (project, build.platform, build.index)
    return any((row["project"], row["platform"], row["index"]) == wanted for row in table("unpublished"))


def is_newest_torch_for(project: str, version: tuple[int, ...], build: Build) -> bool:
    """Whether the catalog has this release of a companion for no later minor release of torch than the build's."""
    rows = [row for row in table("releases") if version[:3] in map(numbers, row[project].split())]
    return bool(rows) and all(numbers(row["torch"])[:2] <= numbers(build.version)[:2] for row in rows)


def is_known_companion(project: str, version: tuple[int, ...]) -> bool:
    return version <= max(numbers(known) for row in table("releases") for known in row[project].split())


@dataclass(frozen=True)
class Fault:
    level: Literal["broken", "doubtful"]
    description: str


def faults(build: Build, target: str) -> list[Fault]:
    """What data/faults.tsv knows against this target on this build."""
    found = []
    for row in table("faults"):
        if target not in row["target"].split() or row["backend"] != build.backend:
            continue
        if row["where"] and not {build.index, build.platform} & set(row["where"].split()):
            continue
        if _satisfies(numbers(build.version), row["torch"]) and _satisfies(build.toolkit, row["toolkit"]):
            found.append(Fault("broken" if row["level"] == "broken" else "doubtful", row["reason"]))
    return found


@cache
def _satisfies(release: tuple[int, ...], specifiers: str) -> bool:
    from packaging.specifiers import SpecifierSet  # slow to import, and `detect` rarely gets here

    return SpecifierSet(specifiers).contains(".".join(map(str, release)) or "0")


def index_url(name: str, flavour: str, mirror: str | None = None) -> str | None:
    """Where a publisher keeps a flavour. A mirror stands for PyTorch's index and rules out AMD's and NVIDIA's."""
    urls = {row["name"]: row["url"] for row in table("indexes")}
    if not name.startswith("pytorch"):
        return None if mirror else urls[name]
    root = urls[name].replace(urls["pytorch"], mirror.rstrip("/")) if mirror else urls[name]
    return f"{root}/{flavour}".rstrip("/")
