"""`diagnose` and `explain`, which are `doctor`, and `verify`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_setup import __version__
from gpu_setup.api.resources import reporting
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor import changed, examine, pasting, report
from gpu_setup.doctor.diagnose import error_codes
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.second_opinion import inventory_of
from gpu_setup.environment.interpreter import Environment, find_environment_or_own
from gpu_setup.environment.inventory import Inventory
from gpu_setup.explaining import cause, conclusion, origin
from gpu_setup.explaining.cause import Case
from gpu_setup.history import recording
from gpu_setup.imports.failure import Owners
from gpu_setup.inputs.options import Options
from gpu_setup.logs.failure import find as find_failure
from gpu_setup.logs.running import python_of
from gpu_setup.machine.host import Host
from gpu_setup.model import Benchmark, Finding, Machine, Progress, Verification
from gpu_setup.model.progress import Reporter
from gpu_setup.planning.target import find_described_target, find_target
from gpu_setup.selection.target import Target
from gpu_setup.verifier import features, libraries
from gpu_setup.verifier.bench import measure
from gpu_setup.views import announce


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
        return not error_codes(self.findings)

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


@dataclass(frozen=True)
class _Examined:
    target: Target
    facts: Facts
    inventory: Inventory | None = None
    """None when a machine file was examined instead of this machine."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return examine.conclude(self.facts, self.target)


def _examine(
    options: Options, environment: Environment, host: Host, reporter: Reporter, also_import: Sequence[str] = ()
) -> _Examined:
    if options.machine and not options.python:  # the file alone is examined
        target = find_described_target(options, environment, host)
        facts = examine.facts_of_machine(target)
        announce.target(reporter, target, facts.constraints, environment)
        return _Examined(target, facts)

    target = find_target(options, environment, host)
    survey = Survey(Inventory(environment) if options.no_verify else inventory_of(environment, target))
    facts = examine.facts_of_environment(target, survey)
    announce.target(reporter, target, facts.constraints, environment)
    facts = examine.with_toolchain(facts, survey, host)
    if not options.no_verify:
        reporter.status("Running torch")
        facts = replace(facts, libraries=libraries.reach(environment, survey.inventory.by_name))
        facts = examine.with_peers(examine.with_run(facts, survey, host, also_import), survey.inventory)
    if facts.verification and facts.verification.ok:
        announce.passed(reporter, facts.verification)
    return _Examined(target, facts, survey.inventory)


def diagnose(
    options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> Diagnosis:
    """Causes and fixes. It changes no package and uses no network."""
    options, host = options or Options(), host or Host()
    with reporting(progress) as reporter:
        examined = _examine(options, find_environment_or_own(options.python, system=options.system), host, reporter)
        return _diagnosis(examined, _with_history(examined, examined.findings), options)


def explain(
    error: str,
    options: Options | None = None,
    progress: Progress | None = None,
    *,
    command: Sequence[str] = (),
    host: Host | None = None,
) -> Diagnosis:
    """Like `diagnose`, with the cause of a program's `error` first. That is its output, or any part with the error.

    `command` is the one that gave it, if that is known. It tells which Python ran, and is not run again.
    """
    options, host = options or Options(), host or Host()
    failure = find_failure(error, is_whole=python_of(command, host.variables) is not None)
    with reporting(progress) as reporter:
        environment = find_environment_or_own(options.python, system=options.system)
        is_of_file = bool(options.machine and not options.python)
        elsewhere = None if is_of_file else origin.other_prefix(failure, environment, command)
        owners = None if is_of_file or elsewhere else Owners(Inventory(environment))
        where = origin.of(failure, owners)
        examined = _examine(options, environment, host, reporter, where.involved if owners else ())
        own, inventory = examined.findings, examined.inventory

        if elsewhere or inventory is None:  # what is installed here says nothing about it
            facts = examined.facts if is_of_file else Facts(examined.facts.constraints)
            found = [cause.of(Case(failure, where, facts, own if is_of_file else ()))]
            if elsewhere:
                found = conclusion.in_other_python(found[0], failure, elsewhere, Inventory(environment))
            return _diagnosis(examined, conclusion.ahead_of(own, found, failure, host.variables), options)

        job = None if options.no_verify else examine.job_for(examined.facts, inventory)
        explanation = cause.of(Case(failure, where, examined.facts, own, inventory, owners, job))
        findings = conclusion.ahead_of(own, [explanation], failure, host.variables)
        return _diagnosis(examined, changed.added_to(findings, inventory, findings[:1]), options)


def verify(
    options: Options | None = None,
    progress: Progress | None = None,
    *,
    bench: bool = False,
    full: bool = False,
    host: Host | None = None,
) -> Diagnosis:
    """Computes on every chosen GPU and tries each GPU package. `ok` says if that worked, and `findings` why not."""
    options, host = options or Options(), host or Host()
    with reporting(progress) as reporter:
        environment = find_environment_or_own(options.python, system=options.system)
        target = find_target(options, environment, host)
        survey = Survey(inventory_of(environment, target))
        facts = examine.facts_of_environment(target, survey)
        announce.target(reporter, target, facts.constraints, environment)

        reporter.status("Running torch")
        facts = examine.with_run(facts, survey, host)
        job, verification = examine.job_for(facts, survey.inventory), facts.verification
        if full and verification and verification.ok:
            verification = features.check(job, verification, target.machine.os)
        examined = _Examined(target, replace(facts, verification=verification), survey.inventory)
        verdict = _with_history(examined, examine.as_verdict(examined.findings, verification))
        diagnosis = _diagnosis(examined, verdict, options)
        if verification is None or not verification.ok:
            return diagnosis
        announce.passed(reporter, verification)
        return replace(diagnosis, benchmark=measure(job, len(verification.devices) - 1) if bench else None)


def _with_history(examined: _Examined, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """Records a set of packages that passes. For one that does not, it adds what has changed."""
    inventory = examined.inventory
    if inventory is None:
        return findings
    if not error_codes(findings):
        recording.after_check(inventory, examined.facts.verification)
    faults = [
        found for found in findings if found.severity == "error" or (found.severity == "warning" and found.packages)
    ]
    return changed.added_to(findings, inventory, faults)


def _diagnosis(examined: _Examined, findings: Sequence[Finding], options: Options) -> Diagnosis:
    target, facts, inventory = examined.target, examined.facts, examined.inventory
    return Diagnosis(
        target.machine,
        str(inventory.environment.prefix) if inventory else None,
        target.python.version,
        facts.build.label if facts.build else None,
        tuple(pasting.with_flags(found, options if inventory else Options()) for found in findings),
        facts.verification,
    )
