"""The findings that an install, a dry run or a download ends with."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_setup.catalog import publishers
from gpu_setup.compat.survey import Survey
from gpu_setup.doctor import examine, gather, stack, toolchain
from gpu_setup.doctor.diagnose import diagnose_after_install, error_codes, softened
from gpu_setup.doctor.facts import Facts, Installed
from gpu_setup.environment.interpreter import Environment
from gpu_setup.imports.failure import ImportFailure
from gpu_setup.inputs.request import Request
from gpu_setup.machine.host import Host
from gpu_setup.model import VENDOR_BACKENDS, Finding, Verification
from gpu_setup.model.fix import command
from gpu_setup.resolve import namesakes
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.selection.constraints import BuildConstraints
from gpu_setup.selection.select import used_gpus
from gpu_setup.text import series, some
from gpu_setup.views import next_sync


def of_packages(resolution: Resolution, request: Request, environment: Environment) -> tuple[Finding, ...]:
    conflicts = (stack.incurable(conflict, resolution.build) for conflict in resolution.conflicts)
    return (*conflicts, *_ready_elsewhere(resolution, request), *_of_choice(resolution, request, environment))


def _ready_elsewhere(resolution: Resolution, request: Request) -> Iterator[Finding]:
    for name in (name for name, source in resolution.source_packages.items() if source.link):
        if request.publishers:
            names = series(publisher.name for publisher in request.publishers)
            message = f"No wheel of {name} from {names} fits torch {resolution.build.name}, so it is compiled."
            yield Finding("ready-wheels", "info", message, packages=(name,))
        elif offer := publishers.offer(name, resolution.build):
            yield Finding(
                "ready-wheels", "info", f"{name} must be compiled, which is slow.", fix=offer, packages=(name,)
            )


def _passed_over_gpus(resolution: Resolution) -> list[Finding]:
    """A flavour that cannot run here is taken to be for another machine, but may be from an old README."""
    target, selection = resolution.target, resolution.constraints.selection
    if selection.gpus or not target.flavour:
        return []
    own = [gpu.name for gpu in used_gpus(target.machine) if VENDOR_BACKENDS[gpu.vendor] == selection.backend]
    if not own:
        return []
    message = f"No {target.flavour} build runs on {series(dict.fromkeys(own))} with its driver."
    fix = "For one that does, leave out --backend, or the PyTorch index that stands for it."
    return [Finding("build-declared", "warning", message, fix=fix)]


def _lifted(resolution: Resolution, request: Request) -> list[Finding]:
    """A project lifts pins unasked."""
    pins = [
        *map(str, resolution.overridden),
        *(f"{line.text} ({line.origin})" for line, _ in request.requirements.moved),
    ]
    if not (pins and request.project):
        return []
    message = (
        f"No torch that the project's pins allow runs here, so it gets {resolution.build.name}. Lifted: {some(pins)}."
    )
    return [Finding("pins-lifted", "info", message)]


def _of_choice(resolution: Resolution, request: Request, environment: Environment) -> tuple[Finding, ...]:
    findings = [*request.findings, *_lifted(resolution, request), *_passed_over_gpus(resolution)]
    findings += namesakes.findings(resolution, request.requirements)
    for line in request.requirements.deleted:
        if version := resolution.versions.get(line.name or ""):
            message = f"The index no longer has {line.text} ({line.origin}), so it gets the next release, {version}."
            findings.append(Finding("pins-lifted", "warning", message, fix="The project should write its lock again."))
    findings += next_sync.advice(resolution, request, environment)
    if resolution.held_back:
        packages = series(f"{held.name} {held.version} instead of {held.newest}" for held in resolution.held_back)
        message = f"torch {resolution.build.version} holds back {packages}."
        findings.append(Finding("package-held-back", "info", message))
    return tuple(findings)


def _is_news(finding: Finding, resolution: Resolution) -> bool:
    """The reasons for the choice have told of a newer driver already, and of a plain machine with no GPU."""
    if finding.code in ("no-gpu", "login-node"):
        return bool(finding.fix) and not (resolution.target.is_explicit or resolution.keeps_torch)
    return (finding.code, finding.severity) != ("nvidia-driver-old", "info")


def _facts(resolution: Resolution, constraints: BuildConstraints, installed: Installed) -> Facts:
    """The environment as it is, or will be, once the resolution is installed."""
    build = resolution.build
    if resolution.fit.devices and not resolution.keeps_torch:
        build = replace(build, targets=resolution.fit.devices)
    has_hook = constraints.machine.os == "linux"
    return Facts(constraints, replace(installed, build=build, present=True, has_hook=has_hook))


def _of_host(facts: Facts, resolution: Resolution, request: Request) -> tuple[Finding, ...]:
    findings = [finding for finding in diagnose_after_install(facts) if _is_news(finding, resolution)]
    errors, is_explicit = error_codes(findings), resolution.target.is_explicit
    gpu_is_here = bool(facts.selection.gpus) and not facts.machine.declared
    check_failed = facts.verification is not None and not facts.verification.ok
    if request.require_gpu:
        if not gpu_is_here:
            findings.insert(
                0, Finding("gpu-required", "error", "No GPU for this build is here.", fix=command("doctor"))
            )
    elif (is_explicit or "container-no-gpu" in errors) and not check_failed:
        findings = list(map(softened, findings))  # image builds must pass
    if is_explicit and facts.selection.backend != "cpu" and (errors or not gpu_is_here):
        message = f"torch {resolution.build.name} is for the declared target, and has not run on a GPU here."
        findings.append(Finding("target-declared", "info", message, fix="On that machine, run: gpu-setup verify"))
    return tuple(findings)


def unfinished(evidence: str) -> Finding:
    message = "The install is complete, but the checks after it were cut short."
    return Finding("checks-unfinished", "warning", message, evidence, command("doctor"))


def interrupted() -> Finding:
    message = "Interrupted. The install is complete, but not all of its packages were tried."
    return Finding("checks-unfinished", "warning", message)


def foreseen(resolution: Resolution, request: Request) -> tuple[Finding, ...]:
    """What would keep the build off the GPU, without running anything."""
    return _of_host(_facts(resolution, resolution.constraints, Installed()), resolution, request)


def _incurable(
    resolution: Resolution, request: Request, survey: Survey, verification: Verification | None
) -> list[Finding]:
    """For the packages that the install was free to move. `doctor`'s cure for the others is to name them."""
    conflicts = resolution.conflicts_in_play(request.requirements.other_names)
    standing = [conflict for conflict in conflicts if not stack.is_disproved(conflict, verification)]
    standing = [replace(conflict, held_by=survey.holder_of(conflict.package.name)) for conflict in standing]
    return [stack.incurable(conflict, resolution.build) for conflict in standing]


def after_install(
    resolution: Resolution,
    request: Request,
    survey: Survey,
    verification: Verification | None,
    import_failures: tuple[ImportFailure, ...],
    host: Host,
) -> tuple[Finding, ...]:
    """What keeps torch or a package off the GPU. `survey` is of the environment after the install."""
    inventory = survey.inventory
    conflicts = survey.conflicts(resolution.constraints)
    installed = Installed(
        conflicts=conflicts, known_unfixable=gather.known_unfixable(inventory), shadowing=gather.shadowing(inventory)
    )
    installed = replace(installed, site=str(inventory.environment.site), conda=inventory.conda_package)
    if verification:
        installed = replace(installed, unknown_to_triton=gather.unknown_to_triton(inventory, resolution.constraints))
        installed = replace(installed, lacks_toolkit=toolchain.lack_at_run_time(survey, resolution.constraints, host))
    if verification and verification.system_libraries:
        installed = replace(installed, shipped=gather.shipped(inventory))
    facts = replace(
        _facts(resolution, resolution.local_constraints, installed),
        verification=verification,
        import_failures=import_failures,
    )
    facts = examine.with_gpu_users(facts, host)
    incurable = _incurable(resolution, request, survey, verification)
    told = {finding.packages for finding in incurable}
    others = [finding for finding in _of_host(facts, resolution, request) if finding.packages not in told]
    return (*others, *incurable, *_of_choice(resolution, request, inventory.environment))
