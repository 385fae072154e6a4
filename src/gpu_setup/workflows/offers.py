"""Finds which builds can really be had, asking the vendors' indexes first and the user's sources when they fail."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from gpu_setup.catalog import known
from gpu_setup.catalog.live import Offer, recent_flavours
from gpu_setup.model import VENDOR_BACKENDS, Build
from gpu_setup.net.links import local_path
from gpu_setup.net.listing import Source
from gpu_setup.resolver import fit, rank
from gpu_setup.resolver.fit import Fit, Rejection
from gpu_setup.resolver.rank import Ranking, Wish
from gpu_setup.tasks import Task, parallel
from gpu_setup.text import numbers
from gpu_setup.workflows.session import Session

MAX_READS = 12
"""Wheels read by Range in one run; each costs about 1.3 MB, once."""
Wisher = Callable[[Sequence[Build]], Wish]


@dataclass(frozen=True)
class Market:
    wish: Wish
    ranking: Ranking
    offers: dict[str, Offer]


def vendor_sources(session: Session, backend: str, flavours: set[str]) -> list[Source]:
    sources = session.live.vendor_sources(backend, flavours, session.options.channel)
    return [source for source in sources if not session.options.offline or local_path(source.url)]


def _from_vendors(session: Session, backend: str, wish: Wish) -> list[Offer]:
    live, options, platform = session.live, session.options, wish.python.platform
    nightly = options.channel == "nightly"
    if backend not in ("cuda", "rocm"):
        return live.offers(vendor_sources(session, backend, {"xpu" if backend == "xpu" else "cpu"}), nightly)
    listed = [b for b in known.every_build(platform) if b.backend == backend and not b.per_device and not nightly]
    flavours = {b.flavour for b in listed if isinstance(rank.judge(b, wish), Fit)} | recent_flavours(backend, platform)
    flavours = {wish.flavour} if wish.flavour else flavours
    search = not wish.flavour and not options.offline
    new = Task(lambda: live.new_flavours(backend, options.channel) if search else [])
    live.offers(vendor_sources(session, backend, flavours), nightly)  # fills the page cache meanwhile
    return live.offers(vendor_sources(session, backend, flavours | set(new.result())), nightly)


def _worth_reading(offer: Offer, wish: Wish, best: Build | None) -> bool:
    build = offer.build
    return (
        build.basis == "unconfirmed"
        and not (fit.on_python(build, wish.python) or fit.on_driver(build, wish.selection.driver, wish.machine))
        and not rank.broken_pin(build, wish.pins)
        and (not wish.flavour or rank.is_flavour(build, wish.flavour))
        and (best is None or numbers(build.version)[:2] >= numbers(best.version)[:2])
    )


def _confirmed(session: Session, offers: dict[str, Offer], wisher: Wisher) -> dict[str, Offer]:
    """Reads the wheels that the catalog lacks, newest first, until one is found that no unread one would beat."""
    catalog, tried = known.builds(session.python.platform), set[str]()
    while len(tried) < MAX_READS:
        builds = [offer.build for offer in offers.values()]
        wish = wisher([*catalog, *builds])
        best = next((f.build for f in rank.rank(builds, wish).fits if f.build.basis != "unconfirmed"), None)
        unread = [o for name, o in offers.items() if name not in tried and _worth_reading(o, wish, best)]
        if best and best.nightly:
            unread = [offer for offer in unread if Version(offer.build.version) >= Version(best.version)]
        # One of each flavour: an older nightly, or patch, of a flavour rarely tells more than its newest.
        batch = list({o.build.flavour: o for o in sorted(unread, key=lambda o: Version(o.build.version))}.values())
        batch = sorted(batch, key=lambda offer: Version(offer.build.version))[len(tried) - MAX_READS :]
        if not batch:
            break
        tried |= {offer.build.name for offer in batch}
        offers = offers | dict(
            zip((o.build.name for o in batch), parallel(session.live.confirm, batch, 4), strict=True)
        )
    return {offer.build.name: offer for offer in reversed(offers.values())}


def _backends(wish: Wish, nightly: bool) -> list[str]:
    """The selected one, and those of cards that the catalog cannot serve but a newer build might."""
    cards = [aside.gpu for aside in wish.selection.aside if aside.kind == "unsupported" and aside.gpu.arch]
    hopeful = [gpu for gpu in cards if fit.is_newer_than_tables(gpu) or (nightly and gpu.vendor == "amd")]
    return list(dict.fromkeys([wish.selection.backend, *(VENDOR_BACKENDS[gpu.vendor] for gpu in hopeful)]))


def _market(session: Session, found: Sequence[Offer], wisher: Wisher) -> Market:
    catalog = known.builds(session.python.platform)
    first = wisher(catalog)
    backends = _backends(first, session.options.channel == "nightly")
    relevant = [offer for offer in found if any(rank.serves(offer.build, backend) for backend in backends)]
    admitted = [o for o in relevant if session.demand.admits(o.link)]
    offers = _confirmed(session, {offer.build.name: offer for offer in reversed(admitted)}, wisher)
    builds = [offer.build for offer in offers.values()]
    wish = wisher([*catalog, *builds])
    ranking = rank.rank(builds, wish)
    absent = rank.rank([build for build in catalog if build.name not in offers], wish)
    listed = {offer.build.name for offer in relevant}
    missing = [
        Rejection(
            f.build,
            "source",
            "has another hash than the requirements pin"
            if f.build.name in listed
            else "is not on the sources within reach",
        )
        for f in absent.fits
    ]
    rejected = rank.newest_first([*ranking.rejected, *absent.rejected, *missing])
    return Market(wish, replace(ranking, rejected=rejected), offers)


def explore(session: Session, wisher: Wisher, portable: bool = False) -> Market:
    """`portable` leaves out the user's local folders, for a result that must work on another machine."""
    live, options = session.live, session.options
    nightly = options.channel == "nightly"
    wish = wisher(known.builds(session.python.platform))
    found = live.offers([Source(url, flat=True) for url in session.find_links], True)
    for backend in _backends(wish, nightly):
        found += _from_vendors(session, backend, wish)
    market = _market(session, found, wisher)
    troubles = list(live.troubles)
    if market.ranking.fits and not troubles:
        return market
    for trouble in troubles:
        session.notice(f"{trouble} Trying the other sources, pip's included.")
    if session.mirror and not troubles and not options.offline and not any(offer.source.mirror for offer in found):
        session.notice(f"The mirror {session.mirror} lists no {wish.selection.backend} build. Trying pip's sources.")
    own = [source for source in session.own_sources() if not (portable and local_path(source.url))]
    found += [offer for offer in live.offers(own, nightly) if offer.link.version.is_prerelease == nightly]
    return _market(session, found, wisher)
