"""Decides what an environment should come to hold: which build, which files, and what else changes."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from gpu_setup.catalog import known
from gpu_setup.catalog.live import Offer
from gpu_setup.environment.inventory import Inventory
from gpu_setup.environment.packages import name_of
from gpu_setup.errors import GpuSetupError, InputError, NetworkError, ResolutionError
from gpu_setup.hardware import amd
from gpu_setup.installer import solve
from gpu_setup.installer.engine import Engine, Pick
from gpu_setup.installer.stack import Package, Shelves, Unavailable, Walker
from gpu_setup.model import COMPANIONS, Build
from gpu_setup.net.listing import Source
from gpu_setup.resolver import explain, installed, rank
from gpu_setup.resolver.fit import Fit, Rejection
from gpu_setup.resolver.rank import Pin, Ranking, Wish
from gpu_setup.tasks import parallel
from gpu_setup.text import numbers, series
from gpu_setup.workflows import offers
from gpu_setup.workflows.session import Session

T = TypeVar("T")
_MAX_CONFLICTS = 3


@dataclass(frozen=True)
class Choice:
    wish: Wish
    fit: Fit
    reasons: tuple[str, ...]
    rejected: tuple[Rejection, ...] = ()
    keep: bool = False
    """Whether `fit` is the installed torch, which stays."""
    source: Source | None = None
    stack: Mapping[str, Package] = field(default_factory=dict)
    """The build's packages to install; empty in an answer from the catalog alone."""
    picks: Mapping[str, Pick] = field(default_factory=dict)
    companions: frozenset[str] = frozenset()
    held_back: tuple[str, ...] = ()

    @property
    def unjudged(self) -> bool:
        """Whether the installed torch stays only because no GPU is seen to judge it by."""
        return self.keep and not rank.serves(self.fit.build, self.wish.selection.backend)


class Chooser:
    def __init__(self, session: Session, inventory: Inventory | None = None, preferred: str | None = None) -> None:
        """`preferred` names a build to take if it fits, in place of the newest."""
        self._session, self._inventory, self._preferred = session, inventory, preferred
        self._companions = session.demand.companions | {p.name for p in (inventory.companions if inventory else ())}
        asked = {line.name for line in session.demand.others}
        demands = inventory.demands_on_family() if inventory else []
        standing = [
            Pin(name_of(r), r.specifier, f"required by the installed {p.name} {p.version}")
            for p, r in demands
            if r.specifier and p.name not in asked
        ]
        self._demand = replace(session.demand, pins=[*session.demand.pins, *standing])
        explain.check_platform(session.python, session.target.machine, session.options.wants_cpu)

    def wish(self, builds: Sequence[Build] | None = None) -> Wish:
        session, present = self._session, self._inventory and self._inventory.build
        builds = known.builds(session.python.platform) if builds is None else builds
        if present and present.targets and self._preferred is None and not session.options.reinstall:
            builds = [*builds, present]  # it may serve a card that the catalog cannot: a nightly, or JetPack's
        wish = session.target.wish(builds, session.python, present.backend if present else None)
        return replace(
            wish, pins=tuple(pin for pin in self._demand.pins if pin.project in {"torch", *self._companions})
        )

    def _with_engine(self, work: Callable[[Engine], T]) -> T:
        """If the network fails, finds which sources are down and tries once more without them."""
        session = self._session
        try:
            return work(session.engine())
        except (NetworkError, ResolutionError) as error:
            before = len(session.listings.down)
            # pip tells of a source that is down as it does of a package that does not exist.
            if isinstance(error, ResolutionError) and "from versions: none" not in error.evidence:
                raise
            parallel(lambda source: session.live.links(source, "filelock"), session.own_sources())
            if len(session.listings.down) == before:
                raise
            session.notice(f"{session.live.troubles[-1]} Trying without it.")
            return work(session.engine())

    def _survey(self, builds: Sequence[Build]) -> solve.Survey:
        if not self._demand.others:
            return solve.Survey()
        return self._with_engine(lambda engine: solve.survey(engine, self._demand, builds))

    def _walker(self, found: Fit, sources: Sequence[Source], surveyed: solve.Survey) -> Walker:
        session = self._session
        flagged = [Source(url, flat=True) for url in session.find_links]
        folders = [Source(url, flat=True) for url in session.settings.find_links]
        home = list(dict.fromkeys([*flagged, *sources, *folders]))
        shelves = Shelves(home, session.own_sources)
        return Walker(
            session.live,
            session.store,
            session.engine,
            session.python,
            self._demand,
            found,
            shelves,
            surveyed.companions,
        )

    def _home(self, build: Build) -> list[Source]:
        """The vendor's index for a build."""
        sources = offers.vendor_sources(self._session, build.backend, {build.flavour})
        return [source for source in sources if (source.publisher or "").startswith("amd") == build.per_device]

    def _held_back(self, picks: Mapping[str, Pick], builds: Sequence[Build]) -> tuple[str, ...]:
        if not (self._demand.others and picks):
            return ()
        return tuple(solve.held_back(picks, solve.unbound(self._session.engine(), self._demand, builds)))

    def keep(self, solving: bool = True) -> Choice | None:
        """The installed torch and what must be added to it; None if it does not suit the machine and request."""
        inventory, session = self._inventory, self._session
        if not (inventory and inventory.torch and (build := inventory.build)) or inventory.damage:
            return None
        wish, ordered = self.wish(), session.target.backend
        verdict = installed.judge(build, wish)
        on_torch = [pin for pin in wish.pins if pin.project == "torch"]
        if (
            isinstance(verdict, Rejection)
            or (ordered and not rank.serves(build, ordered))
            or (wish.flavour and not rank.is_flavour(build, wish.flavour))
            or rank.broken_pin(build, on_torch)
            or (session.options.channel == "nightly" and "dev" not in build.version and not build.nightly)
        ):
            return None
        unseen = wish.selection.backend == "cpu" and not rank.serves(build, "cpu")
        reason = (
            "No GPU for it is seen here, but it is installed and stays; --cpu replaces it."
            if unseen
            else "It is installed already, and fits."
        )
        choice = Choice(wish, verdict, (reason,), keep=True, companions=frozenset(self._companions))
        with contextlib.suppress(ResolutionError, Unavailable):
            return self._add_to(choice, inventory) if solving else choice
        return None

    def _add_to(self, choice: Choice, inventory: Inventory) -> Choice:
        build, present = choice.fit.build, inventory.by_name
        surveyed = self._survey([build])
        if surveyed.release not in (None, build.version):
            raise Unavailable("is not the release that the requirements need")
        unfit = {
            name
            for name in self._companions
            if name not in present or not self._demand.specifier(name).contains(present[name].version, prereleases=True)
        }
        adding = unfit | set(inventory.companion_mismatches) | set(surveyed.companions)
        stack = (
            self._walker(choice.fit, self._home(build), surveyed).walk(present["torch"].version, adding)
            if adding
            else {}
        )
        stack = {n: p for n, p in stack.items() if n in adding or n not in present or present[n].version != p.version}
        also = [f"{r.name}{r.specifier}" for r in inventory.missing]
        also += ["numpy<2"] * (build.numpy1 and (inventory.numpy_too_new or bool(stack or self._demand.others)))
        if extras := self._demand.extras["torch"]:
            also.append(f"torch[{','.join(sorted(extras))}]")
        if not (stack or also or self._demand.others):
            return choice
        kept = {name: package.version for name, package in inventory.stack.items() if name not in stack}
        picks = self._with_engine(lambda engine: solve.solve(engine, self._demand, stack, kept, also))
        companions = choice.companions | adding
        return replace(
            choice, stack=stack, picks=picks, companions=companions, held_back=self._held_back(picks, [build])
        )

    def _choice(self, found: Fit, ranking: Ranking, wish: Wish) -> Choice:
        reasons = explain.why(found, ranking, wish)
        if found.build.name == self._preferred:
            reasons = ("It is the build that this environment had; --upgrade moves on.",)
        return Choice(wish, found, reasons, ranking.rejected, companions=frozenset(self._companions))

    def from_catalog(self) -> Choice:
        wish, mirror = self.wish(), self._session.mirror
        if self._session.options.channel == "nightly":
            raise ResolutionError("no-source", "The catalog holds no nightly builds.", "Leave out --offline.")
        ranking = rank.rank([b for b in known.builds(wish.python.platform) if not (mirror and b.per_device)], wish)
        if not ranking.fits:
            raise explain.refusal(ranking.rejected, wish)
        return self._choice(ranking.fits[0], ranking, wish)

    def _with_override_kernels(self, found: Fit, wish: Wish) -> Fit:
        """A sound override in the user's shell would ask for kernels that were not installed, so add them."""
        posing = amd.from_override(wish.machine.variables.get(amd.OVERRIDE, ""))
        sound = posing and any(amd.stand_in(gpu.arch) == posing for gpu in wish.selection.gpus)
        if posing and sound and found.devices and posing in found.build.targets:
            return replace(found, devices=tuple(sorted({*found.devices, posing})))
        return found

    def _complete(self, found: Fit, offer: Offer, surveyed: solve.Survey) -> tuple[dict[str, Package], dict[str, Pick]]:
        session = self._session
        if offer.source.publisher:
            session.fallback_index = offer.source.url
        flagged = offer.source.url in session.find_links
        walker = self._walker(found, [offer.source, *(self._home(found.build) if flagged else ())], surveyed)
        torch = walker.load(offer.link, offer.source)
        if not torch:
            raise Unavailable(f"does not support Python {session.python.version}")
        stack = walker.walk(torch, self._companions | set(surveyed.companions))
        also = ["numpy<2"] * found.build.numpy1
        # A survey that was content with the installed torch names no release. A newer one must then not win by
        # pushing the user's packages back to versions that set no cap; an older one may need them to give way.
        present = self._inventory and self._inventory.build
        newer = present and not surveyed.release and numbers(found.build.version) > numbers(present.version)
        held = solve.newest_asked(self._demand, surveyed) if newer and not found.build.numpy1 else []
        return stack, self._with_engine(lambda engine: solve.solve(engine, self._demand, stack, {}, also, held))

    def _survey_or_explain(self, fits: Sequence[Fit], wish: Wish) -> solve.Survey:
        builds = list({found.build.version: found.build for found in reversed(fits)}.values())
        try:
            return self._survey(builds)
        except ResolutionError as error:
            free = solve.unbound(self._session.engine(), self._demand, builds)
            if not free:
                raise
            releases = sorted((build.version for build in builds), key=numbers)
            subject = series(gpu.label for gpu in wish.selection.gpus) or "this machine"
            needed = f"torch {free.release}" if free.release else "another torch"
            message = (
                f"The requirements need {needed}, and the builds at hand for {subject} "
                f"are of {releases[0]} to {releases[-1]}."
            )
            fix = "Loosen the requirement that caps torch" + (", or pass --cpu." if wish.selection.gpus else ".")
            raise ResolutionError("pin-conflict", message, fix, error.evidence) from None

    def from_sources(self, portable: bool = False) -> Choice:
        session = self._session
        market = offers.explore(session, self.wish, portable)
        wish, rejected = market.wish, list(market.ranking.rejected)
        fits = sorted(market.ranking.fits, key=lambda found: found.build.name != self._preferred)
        conflicts: list[GpuSetupError] = []
        while fits:
            surveyed = self._survey_or_explain(fits, wish)
            candidates = [found for found in fits if surveyed.release in (None, found.build.version)]
            if not candidates:
                break
            for found in candidates:
                if found not in fits:
                    continue
                offer, failed = market.offers[found.build.name], [found]
                widened = self._with_override_kernels(found, wish)
                try:
                    stack, picks = self._complete(widened, offer, surveyed)
                except Unavailable as lack:
                    rejected.append(Rejection(found.build, "source", str(lack)))
                except ResolutionError as error:
                    conflicts.append(error)
                    if len(conflicts) >= _MAX_CONFLICTS and not self._demand.others:
                        raise conflicts[0] from None
                    failed = [other for other in fits if other.build.version == found.build.version]
                    rejected += [
                        Rejection(other.build, "request", "conflicts with the requirements") for other in failed
                    ]
                else:
                    passed = [f for f in fits if f not in candidates]
                    rejected += [
                        Rejection(f.build, "request", "is not the release that the requirements allow") for f in passed
                    ]
                    choice = self._choice(widened, Ranking(tuple(fits), rank.newest_first(rejected)), wish)
                    held = self._held_back(picks, [found.build])
                    return replace(
                        choice,
                        source=offer.source,
                        stack=stack,
                        picks=picks,
                        companions=frozenset(stack) & set(COMPANIONS),
                        held_back=held,
                    )
                fits = [other for other in fits if other not in failed]
        raise conflicts[0] if conflicts else self._refusal(rejected, wish)

    def _refusal(self, rejected: Sequence[Rejection], wish: Wish) -> GpuSetupError:
        session = self._session
        # A build that was found but lacks a file says more than the many that were not found at all.
        telling = [r for r in rejected if r.kind == "source" and not re.match("is not on", r.reason)]
        error = explain.refusal([*telling, *rejected], wish, session.live.troubles)
        if (line := self._demand.hashed.get("torch")) and error.code == "no-source":
            message = f"{line.origin} pins torch by hash, and no file with that hash is a build for this machine."
            fix = "Take torch out of the hashed file, or lock it from `gpu-setup export requirements`."
            return ResolutionError("pin-hash", message, fix, error.message)
        if session.bundles and session.options.offline and error.code == "no-source":
            folder, manifest = next(iter(session.bundles.items()))
            message = (
                f"The bundle in {folder} holds torch {manifest.torch} for "
                f"{series(manifest.gpus) or 'the CPU'}, which does not fit here."
            )
            fix = (
                "Make one with `gpu-setup download DIR --machine FILE`, or declare "
                "the bundle's target with --gpu or --cpu."
            )
            return InputError("bundle-mismatch", message, fix, error.message)
        return error
