"""Finds which builds can really be had, asking the vendors' indexes first and the user's sources when they fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from gpu_setup.catalog import live
from gpu_setup.catalog.live import Candidate
from gpu_setup.index.index import Index
from gpu_setup.inputs.request import Request
from gpu_setup.model import VENDOR_BACKENDS, Backend, Build, Channel
from gpu_setup.net.links import local_path
from gpu_setup.planning.resolver_input import ResolverInput
from gpu_setup.resolve.torch_build.source_order import find_links_sources, vendor_sources
from gpu_setup.selection import fit, rank
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.fit import Fit
from gpu_setup.selection.rank import Ranking
from gpu_setup.selection.reasons import Rejection
from gpu_setup.system.tasks import parallel
from gpu_setup.text import numbers

MAX_READS = 12
"""Wheels read by Range in one run; each costs about 1.3 MB, once."""


@dataclass(frozen=True)
class Candidates:
    constraints: BuildConstraints
    ranking: Ranking
    """Builds that the catalog knows and no source has are among the rejected."""
    by_name: Mapping[str, Candidate]


def _backends(constraints: BuildConstraints, channel: Channel) -> list[Backend]:
    """The selected one, and those of cards that the catalog cannot serve but a newer build might."""
    backends = [constraints.selection.backend]
    for gpu in (unused.gpu for unused in constraints.selection.unused if unused.is_unsupported and unused.gpu.arch):
        if fit.is_newer_than_tables(gpu) or (channel == "nightly" and gpu.vendor == "amd"):
            backends.append(VENDOR_BACKENDS[gpu.vendor])
    return list(dict.fromkeys(backends))


def _likely_flavours(backend: Backend, constraints: BuildConstraints, channel: Channel) -> set[str]:
    platform = constraints.python.platform
    flavours = live.recent_flavours(backend, platform)
    if channel == "stable":
        builds = live.pytorch_builds(backend, platform)
        flavours |= {build.flavour for build in builds if isinstance(rank.judge(build, constraints), Fit)}
    return flavours


def _from_vendors(
    backend: Backend, constraints: BuildConstraints, request: Request, mirror: str | None, index: Index
) -> list[Candidate]:
    def listed_under(flavours: set[str]) -> list[Candidate]:
        sources = vendor_sources(backend, flavours, request, mirror, constraints.python.platform)
        return live.candidates(index, sources, constraints.python, request.channel, constraints.torch_specifier)

    if backend in ("cpu", "mps"):
        return listed_under({"cpu"})
    if backend == "xpu":
        return listed_under({"xpu"})
    if constraints.flavour:
        return listed_under({constraints.flavour})
    flavours = _likely_flavours(backend, constraints, request.channel)
    if not request.sources.offline:
        flavours.update(live.new_flavours(index, backend, constraints.python.platform, request.channel, mirror))
    return listed_under(flavours)


def _from_users_sources(constraints: BuildConstraints, request: Request, index: Index) -> list[Candidate]:
    sources = index.user_sources()
    if request.portable:
        sources = [source for source in sources if not local_path(source.url)]
    found = live.candidates(index, sources, constraints.python, request.channel, constraints.torch_specifier)
    if request.channel == "nightly":
        return [candidate for candidate in found if candidate.link.version.is_prerelease]
    return found


def _is_worth_reading(build: Build, constraints: BuildConstraints, best: Build | None) -> bool:
    """Whether only its unknown targets keep it from beating `best`."""
    if build.basis != "unconfirmed" or rank.broken_pin(build, constraints.pins):
        return False
    if fit.on_python(build, constraints.python) or fit.on_driver(
        build, constraints.selection.driver, constraints.machine
    ):
        return False
    if constraints.flavour and not rank.is_flavour(build, constraints.flavour):
        return False
    if best is None:
        return True
    if best.nightly:
        return Version(build.version) >= Version(best.version)
    return numbers(build.version)[:2] >= numbers(best.version)[:2]


def _next_to_read(builds: Mapping[str, Build], read: set[str], inputs: ResolverInput) -> list[str]:
    """Newest first, and one of each flavour: an older nightly, or patch, rarely tells more than the newest."""
    constraints = inputs.constraints(list(builds.values()))
    ranked = (found.build for found in rank.rank(list(builds.values()), constraints).fits)
    best = next((build for build in ranked if build.basis != "unconfirmed"), None)
    by_flavour: dict[str, str] = {}
    for name, build in sorted(builds.items(), key=lambda item: Version(item[1].version), reverse=True):
        if name not in read and _is_worth_reading(build, constraints, best):
            by_flavour.setdefault(build.flavour, name)
    return list(by_flavour.values())[: MAX_READS - len(read)]


def _first_of_each_build(candidates: Sequence[Candidate]) -> dict[str, Candidate]:
    by_name: dict[str, Candidate] = {}
    for candidate in candidates:
        by_name.setdefault(candidate.build.name, candidate)
    return by_name


def _confirmed(candidates: Sequence[Candidate], inputs: ResolverInput, index: Index) -> dict[str, Candidate]:
    """Reads the wheels that the catalog lacks, until one is found that no unread one would beat."""
    by_name = _first_of_each_build(candidates)
    read: set[str] = set()
    while names := _next_to_read({name: candidate.build for name, candidate in by_name.items()}, read, inputs):
        confirmed = parallel(lambda name: live.confirm(index.store, by_name[name]), names, 4)
        by_name.update(zip(names, confirmed, strict=True))
        read.update(names)
    return _first_of_each_build(list(by_name.values()))  # reading a wheel without a suffix can change its name


def _ranked(found: Sequence[Candidate], backends: list[Backend], inputs: ResolverInput, index: Index) -> Candidates:
    relevant = [candidate for candidate in found if any(rank.serves(candidate.build, backend) for backend in backends)]
    allowed = [candidate for candidate in relevant if inputs.requirements.allows_hash_of(candidate.link)]
    by_name = _confirmed(allowed, inputs, index)
    builds = [candidate.build for candidate in by_name.values()]
    constraints = inputs.constraints(builds)
    ranking = rank.rank(builds, constraints)

    absent = rank.rank([build for build in inputs.catalog if build.name not in by_name], constraints)
    rejected = [*ranking.rejected, *absent.rejected]
    listed = {candidate.build.name for candidate in relevant}
    for build in (would_fit.build for would_fit in absent.fits):
        rejected.append(Rejection(build, "other-hash" if build.name in listed else "not-listed"))
    return Candidates(constraints, Ranking(ranking.fits, rank.newest_first(rejected)), by_name)


def _lacks_own_build(candidates: Candidates, inputs: ResolverInput) -> bool:
    """Whether the build or release that the environment had would fit, and may be on the user's sources alone."""
    unlisted = [rejection.build for rejection in candidates.ranking.rejected if rejection.kind == "not-listed"]
    if any(build.name == inputs.preferred for build in unlisted):
        return True
    is_listed = any(fit.build.version == inputs.release for fit in candidates.ranking.fits)
    return not is_listed and any(build.version == inputs.release for build in unlisted)


def find_candidates(request: Request, inputs: ResolverInput, index: Index) -> Candidates:
    constraints, mirror = inputs.constraints(), inputs.mirror
    backends = _backends(constraints, request.channel)
    if request.sources.lock:
        return _ranked(
            live.candidates(index, index.user_sources(), constraints.python, "nightly"), backends, inputs, index
        )
    # A pre-release in a folder that the user names was put there on purpose.
    found = live.candidates(
        index, find_links_sources(request), constraints.python, "nightly", constraints.torch_specifier
    )
    for backend in backends:
        found += _from_vendors(backend, constraints, request, mirror, index)
    index.note_refusals()
    candidates = _ranked(found, backends, inputs, index)
    if candidates.ranking.fits and not index.failures and not _lacks_own_build(candidates, inputs):
        return candidates

    for failure in index.failures:
        index.notice(f"{failure} Trying the other sources, pip's included.")
    mirror_lists_nothing = not any(candidate.source.mirror for candidate in found)
    if mirror and mirror_lists_nothing and not index.failures and not request.sources.offline:
        backend = constraints.selection.backend
        index.notice(f"The mirror {mirror} lists no {backend} build that can be used. Trying pip's sources.")
    found += _from_users_sources(constraints, request, index)
    index.note_refusals()
    return _ranked(found, backends, inputs, index)
