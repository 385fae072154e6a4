"""`verify`, `diagnose`, and the repairs that `doctor --fix` makes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_setup import __version__
from gpu_setup.catalog import known
from gpu_setup.doctor import gather, report
from gpu_setup.doctor.diagnose import diagnose as run_checks
from gpu_setup.doctor.diagnose import softened
from gpu_setup.doctor.facts import Facts
from gpu_setup.environment import state
from gpu_setup.environment.inventory import Inventory
from gpu_setup.errors import ResolutionError
from gpu_setup.host import Host
from gpu_setup.model import Benchmark, DeviceCheck, Finding, Machine, Progress, Verification
from gpu_setup.probe import toolchain
from gpu_setup.resolver import explain
from gpu_setup.resolver.rank import Wish, rank, serves
from gpu_setup.tasks import Task
from gpu_setup.verifier import bench, libraries, run
from gpu_setup.workflows import checks, plans
from gpu_setup.workflows.options import Options
from gpu_setup.workflows.session import Session, running


@dataclass(frozen=True)
class Diagnosis:
    machine: Machine
    environment: str | None
    """None when a machine file was examined instead of this machine."""
    python: str
    torch: str | None
    findings: tuple[Finding, ...]
    """Root cause first."""
    verification: Verification | None = None
    benchmark: Benchmark | None = None

    @property
    def ok(self) -> bool:
        return not checks.errors(self.findings)

    def report(self) -> str:
        """Markdown for a bug report, without names, home paths, serials or credentials."""
        machine = self.machine
        summary = {
            "gpu-setup": __version__,
            "System": " ".join(filter(None, (machine.platform, machine.distro, machine.os_version, machine.container))),
            "GPUs": ", ".join(gpu.label for gpu in machine.gpus) or "none",
            "Python": f"{self.python} in {self.environment}" if self.environment else self.python,
            "torch": self.torch or "none",
        }
        return report.markdown(machine, summary, self.findings, self.verification, report.own_names())


def _wish(session: Session, inventory: Inventory | None) -> Wish:
    build = inventory.build if inventory else None
    builds = [*known.builds(session.python.platform), *([build] if build and build.targets else [])]
    wish = session.target.wish(builds, session.python, build.backend if build else None)
    before = state.read(session.environment)
    if build and before and before.declared and not wish.selection.gpus and not session.options.declared:
        # --backend may have put torch on a tiny GPU that would not be chosen unasked.
        ordered = replace(session.target, backend=build.backend).wish(builds, session.python)
        return ordered if ordered.selection.gpus else wish
    return wish


def _unserved(wish: Wish, cpu_asked: bool) -> list[Finding]:
    """Why no install could help, if none could."""
    try:
        explain.check_platform(wish.python, wish.machine, cpu_asked)
        ranking = rank(known.builds(wish.python.platform), wish)
        if not ranking.fits:
            raise explain.refusal(ranking.rejected, wish)
    except ResolutionError as error:
        return [Finding(error.code, "error", error.message, fix=error.fix)]
    return []


def _job(session: Session, facts: Facts, inventory: Inventory) -> run.Job:
    wish, build = facts.wish, inventory.build
    on_gpu = checks.can_try_gpu(wish) and (build is None or serves(build, wish.selection.backend))
    return checks.job(session, wish, on_gpu, inventory.by_name)


def _examine(session: Session, verifying: bool, thorough: bool, benchmark: bool = False) -> Diagnosis:
    environment, options = session.environment, session.options
    replay = bool(options.machine) and not options.python and thorough
    tools = Task(lambda: toolchain.probe(session.host)) if thorough and not replay else None
    inventory = None if replay else Inventory(environment)
    found = gather.installed(inventory, session.variables) if inventory else None
    wish = _wish(session, inventory)
    plans.announce_target(session, wish)
    facts = replace(checks.facts_of(wish), installed=found, toolchain=tools.result() if tools else None)
    measured = None
    if inventory and verifying and thorough:
        facts = replace(facts, libraries=libraries.reach(environment.executable, session.variables, inventory.by_name))
    if inventory and verifying and (inventory.torch or inventory.torch_folder):
        job = _job(session, facts, inventory)
        verification = run.verify(job)
        faults = checks.errors(run_checks(replace(facts, verification=verification)))
        if verification.ok and faults and job.backend == "cpu" and wish.selection.gpus and not wish.machine.declared:
            skipped = DeviceCheck(
                wish.selection.backend, "unavailable", wish.selection.gpus[0].name, detail=faults[0].message
            )
            verification = replace(verification, devices=(*verification.devices, skipped))
        if verification.ok:
            session.step("Checked", checks.summary(verification))
            measured = bench.measure(job, len(verification.devices) - 1) if benchmark else None
        facts = replace(facts, verification=verification)
    findings = list(run_checks(facts))
    if options.declared:
        findings = [finding for finding in findings if finding.code not in ("no-gpu", "login-node")]
    if not facts.build or wish.python.platform != wish.machine.platform:
        blocked = _unserved(wish, options.wants_cpu)
        findings = [*blocked, *(f for f in findings if not (blocked and f.code == "torch-missing"))]
    place = None if replay else str(environment.prefix)
    name = facts.build.name if facts.build else None
    return Diagnosis(wish.machine, place, wish.python.version, name, tuple(findings), facts.verification, measured)


def diagnose(
    options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> Diagnosis:
    """Causes and fixes. Changes nothing and uses no network."""
    with running(options, progress, host, changes=False) as session:
        return _examine(session, verifying=not session.options.no_verify, thorough=True)


def verify(
    options: Options | None = None, progress: Progress | None = None, *, bench: bool = False, host: Host | None = None
) -> Diagnosis:
    """Computes on every chosen GPU. `ok` says whether that worked, and `findings` why not."""
    with running(options, progress, host, changes=False) as session:
        found = _examine(session, verifying=True, thorough=False, benchmark=bench)
    passed = found.verification and found.verification.ok
    kept = [f for f in found.findings if f.severity == "error" or f.code in ("build-declared", "gpu-unsupported")]
    return replace(found, findings=tuple(softened(f) if passed else f for f in kept))


def fixes(findings: Sequence[Finding]) -> list[str]:
    """What `repair` would do about these findings, a line each."""
    codes = {finding.code for finding in findings if finding.fixable}
    spare = [f"remove {finding.evidence}" for finding in findings if finding.code == "leftover-packages"]
    return ["gpu-setup install"] * bool(codes - {"leftover-packages"}) + spare


def repair(
    findings: Sequence[Finding],
    options: Options | None = None,
    progress: Progress | None = None,
    *,
    host: Host | None = None,
) -> None:
    """Applies the fixes that lie inside the environment."""
    from gpu_setup.workflows.decide import as_recorded
    from gpu_setup.workflows.install import install
    from gpu_setup.workflows.transaction import Transaction, exclusive

    options = options or Options()
    codes = {finding.code for finding in findings if finding.fixable}
    if codes - {"leftover-packages"}:
        with running(options, None, host, changes=False) as session:
            before = state.read(session.environment)
        if before and before.declared and not options.declared:
            options = as_recorded(options, before)
        install(replace(options, mirror=options.mirror or (before.mirror if before else None)), progress, host=host)
    if "leftover-packages" in codes:
        with running(options, progress, host, changes=True) as session, exclusive(session):
            inventory = Inventory(session.environment)
            removed = Transaction(session, inventory).commit(None, {}, frozenset(p.name for p in inventory.leftovers))
            session.step("Removed", ", ".join(removed) or "nothing more")
