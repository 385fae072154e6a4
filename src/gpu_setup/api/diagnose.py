"""`diagnose`, which is `doctor`, and `verify`."""

from dataclasses import dataclass, replace

from gpu_setup import __version__
from gpu_setup.api.resources import reporting
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor import examine, pasting, report
from gpu_setup.doctor.diagnose import error_codes
from gpu_setup.doctor.facts import Facts
from gpu_setup.doctor.second_opinion import inventory_of
from gpu_setup.environment.interpreter import find_environment_or_own
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs.options import Options
from gpu_setup.machine.host import Host
from gpu_setup.model import Benchmark, Finding, Machine, Progress, Verification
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


def diagnose(
    options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> Diagnosis:
    """Causes and fixes. Changes nothing and uses no network."""
    options, host = options or Options(), host or Host()
    with reporting(progress) as reporter:
        environment = find_environment_or_own(options.python, system=options.system)
        if options.machine and not options.python:  # the file alone is examined
            target = find_described_target(options, environment, host)
            facts = examine.facts_of_machine(target)
            announce.target(reporter, target, facts.constraints, environment)
            return _diagnosis(facts, target, None, Options())

        target = find_target(options, environment, host)
        survey = Survey(Inventory(environment) if options.no_verify else inventory_of(environment, target))
        facts = examine.facts_of_environment(target, survey)
        announce.target(reporter, target, facts.constraints, environment)
        facts = examine.with_toolchain(facts, survey, host)
        if not options.no_verify:
            reporter.status("Running torch")
            facts = replace(facts, libraries=libraries.reach(environment, survey.inventory.by_name))
            facts = examine.with_run(facts, survey, host)
        if facts.verification and facts.verification.ok:
            announce.passed(reporter, facts.verification)
        return _diagnosis(facts, target, str(environment.prefix), options)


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
        facts = replace(facts, verification=verification)
        diagnosis = _diagnosis(facts, target, str(environment.prefix), options)
        diagnosis = replace(diagnosis, findings=examine.as_verdict(diagnosis.findings, verification))
        if verification is None or not verification.ok:
            return diagnosis
        announce.passed(reporter, verification)
        return replace(diagnosis, benchmark=measure(job, len(verification.devices) - 1) if bench else None)


def _diagnosis(facts: Facts, target: Target, environment: str | None, options: Options) -> Diagnosis:
    torch = facts.build.label if facts.build else None
    findings = tuple(pasting.with_flags(found, options) for found in examine.conclude(facts, target))
    return Diagnosis(target.machine, environment, target.python.version, torch, findings, facts.verification)
