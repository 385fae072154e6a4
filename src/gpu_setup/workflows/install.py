"""`install` and its dry run, `plan`."""

import os
from dataclasses import dataclass, replace

from gpu_setup import text
from gpu_setup.catalog import known
from gpu_setup.doctor import gather, running
from gpu_setup.environment import state
from gpu_setup.environment.inventory import Inventory
from gpu_setup.errors import InstallError, TargetError, UsageError
from gpu_setup.host import Host
from gpu_setup.installer import hook
from gpu_setup.model import Finding, Progress, Verification
from gpu_setup.probe.machine import probe
from gpu_setup.resolver.rank import Wish, serves
from gpu_setup.verifier.run import verify
from gpu_setup.workflows import checks, plans, record, target
from gpu_setup.workflows.choose import Choice
from gpu_setup.workflows.decide import decide
from gpu_setup.workflows.options import Options
from gpu_setup.workflows.outcome import conclude
from gpu_setup.workflows.plans import ChosenBuild, Plan
from gpu_setup.workflows.session import Session
from gpu_setup.workflows.session import running as session_for
from gpu_setup.workflows.transaction import Transaction, exclusive

_BEYOND_REINSTALLING = ("library-shadowed", "vc-runtime-missing", "system-library-missing")


@dataclass(frozen=True)
class InstallResult:
    plan: Plan
    changed: bool
    removed: tuple[str, ...]
    verification: Verification | None
    findings: tuple[Finding, ...]
    exit_code: int
    """0, or 3 when the right build is installed and a fault of the host keeps it off the GPU."""

    @property
    def build(self) -> ChosenBuild:
        return self.plan.build


def _local_wish(session: Session, choice: Choice) -> Wish:
    """The GPUs to check on. For a declared target those are this machine's only under --require-gpu."""
    wish = choice.wish
    if wish.machine.declared and session.options.require_gpu:
        here = target.Target(probe(session.host), choice.fit.build.backend)
        return here.wish(known.builds(wish.python.platform), wish.python)
    return wish


def plan(options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None) -> Plan:
    """What `install` would do. With `offline`, the catalog alone answers."""
    with session_for(options, progress, host, changes=False) as session:
        session.fresh = session.is_foreign
        inventory = None if session.fresh else Inventory(session.environment)
        choice = decide(session, inventory, state.read(session.environment), dry=True)
        found = plans.plan_of(session, choice)
        plans.announce(session, found)
        return replace(found, findings=(*conclude(session.options, choice)[0], *found.findings))


def _refuse_if_worse(
    session: Session, inventory: Inventory, wish: Wish, verification: Verification, keep: bool
) -> None:
    failure = verification.failure
    if not failure:
        return
    if verification.cpu_ok:
        if not (inventory.build and serves(inventory.build, wish.selection.backend)):
            return
        if not verify(checks.job(session, wish, True, ())).ok:
            return
    cause = running.cause(failure)
    what = "The new packages fail" if keep else "The new build fails"
    message = f"{what} the check, so the environment stays as it was. {cause.message}"
    fix = (
        "Run `gpu-setup doctor`, or ask for an older release, such as 'torch<VERSION'." if cause.fixable else cause.fix
    )
    raise InstallError("verify-failed", message, fix, cause.evidence)


def _install(session: Session) -> InstallResult:
    environment = session.environment
    inventory, before = Inventory(environment), state.read(environment)
    choice = decide(session, inventory, before, dry=False)
    wish, checking = _local_wish(session, choice), not session.options.no_verify
    on_gpu = checks.can_try_gpu(wish)
    verification, damaged = None, bool(inventory.damage) or session.options.reinstall
    if choice.keep and checking and not inventory.missing:
        sound = set(inventory.by_name) - set(choice.stack) - set(choice.picks)
        verification = verify(checks.job(session, wish, on_gpu and _hook_is_current(session, choice), sound))
        cause = running.cause(verification.devices[0]) if not verification.cpu_ok else None
        if cause and cause.code not in _BEYOND_REINSTALLING:
            session.notice(f"The installed torch is broken: {cause.message}")
            choice, verification, damaged = decide(session, inventory, before, dry=False, broken=True), None, True
    found = plans.plan_of(session, choice)
    plans.announce(session, found)

    texts = record.texts(session, inventory, choice, before)
    changed = bool(choice.stack or choice.picks or not _hook_is_current(session, choice))
    removed: list[str] = []
    if changed or texts:
        with Transaction(session, inventory) as transaction:
            if changed:
                transaction.fill(choice, damaged)
                if (wanted := _hook(session, choice)).source:
                    hook.write(wanted, transaction.stage.site)
                if checking:
                    present = {*inventory.by_name, *choice.stack, *choice.picks}
                    verification = verify(checks.job(session, wish, on_gpu, present, transaction.stage.site))
                    _refuse_if_worse(session, inventory, wish, verification, choice.keep)
            removed = transaction.commit(choice, texts, frozenset([hook.PROJECT] * changed))
    _report(session, found, removed, verification)
    shadowing = gather.shadowing(Inventory(environment) if changed else inventory, session.variables)
    findings, code = conclude(session.options, choice, wish, verification, shadowing)
    return InstallResult(found, changed, tuple(removed), verification, (*findings, *found.findings), code)


def _hook(session: Session, choice: Choice) -> hook.Hook:
    if choice.keep and not choice.wish.selection.gpus and choice.fit.build.backend != "cpu":
        return hook.Hook(hook.installed(session.environment.site))  # its GPU is elsewhere, so it stays as it is
    return hook.wanted(choice.fit, choice.wish.selection, choice.wish.machine)


def _hook_is_current(session: Session, choice: Choice) -> bool:
    return _hook(session, choice).source == hook.installed(session.environment.site)


def _report(session: Session, found: Plan, removed: list[str], verification: Verification | None) -> None:
    for label, names in (
        ("Added", [f"{n} {v or ''}".strip() for n, v in found.packages.items()]),
        ("Removed", removed),
    ):
        if names:
            session.step(label, text.series(names if len(names) < 6 else [*names[:4], f"{len(names) - 4} more"]))
    if verification and verification.ok:
        session.step("Checked", checks.summary(verification))
    elif not verification:
        session.step("Checked", "nothing, as --no-verify asks")
    now = state.read(session.environment)
    if now and now.pinned:
        rival = "PIP_CONSTRAINT" in session.variables or session.variables.get("PIP_CONFIG_FILE") == os.devnull
        caveat = ", except while PIP_CONSTRAINT or a null PIP_CONFIG_FILE overrides it" * rival
        session.step("Pinned", f"a later `pip install` cannot swap this torch{caveat}; --no-pin lifts that")


def install(
    options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> InstallResult:
    """Chooses, installs and verifies. When this raises, the environment is as it was."""
    if options and (options.platform or options.python_version):
        message = "--platform and --python-version describe another machine, which cannot be installed into from here."
        raise UsageError("usage", message, "Add --dry-run, or use `gpu-setup download`.")
    with session_for(options, progress, host, changes=True) as session:
        if session.is_foreign:
            message = (
                f"The target is {session.python.platform}, and this environment "
                f"is {session.environment.python.platform}."
            )
            raise TargetError(
                "platform-mismatch", message, "Use `gpu-setup download DIR` and install there, or --dry-run."
            )
        _ = session.settings  # bad input is refused before waiting for the lock
        with exclusive(session):
            return _install(session)
