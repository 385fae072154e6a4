"""`repair`, which is `doctor --fix`."""

import os
from collections.abc import Sequence
from dataclasses import replace

from gpu_setup import text
from gpu_setup.api.install import install
from gpu_setup.api.plan import plan
from gpu_setup.api.resources import reporting
from gpu_setup.changes.changes import Changes
from gpu_setup.compat.survey import Survey
from gpu_setup.engines import prefix
from gpu_setup.environment import state
from gpu_setup.environment.interpreter import find_environment, find_environment_or_own
from gpu_setup.environment.inventory import Inventory
from gpu_setup.inputs import settings, uv_config
from gpu_setup.inputs.options import Options, PathLike
from gpu_setup.machine.host import Host, user_variables
from gpu_setup.model import Finding, Progress
from gpu_setup.model.fix import command
from gpu_setup.net import links
from gpu_setup.planning.restore import as_recorded
from gpu_setup.staging.stage import Stage
from gpu_setup.swap.commit import commit
from gpu_setup.swap.exclusive import exclusive
from gpu_setup.system import interrupts
from gpu_setup.views.plan import Plan


def _needs_install(findings: Sequence[Finding]) -> bool:
    return any(finding.fixable and finding.code != "leftover-packages" for finding in findings)


def _leftovers(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.fixable and finding.code == "leftover-packages"]


def _packages(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(name for finding in findings if finding.fixable for name in finding.packages))


def _imports(findings: Sequence[Finding]) -> list[str]:
    return [wanted for finding in findings if finding.fixable for wanted in finding.imports]


def _needs_toolkit(findings: Sequence[Finding]) -> bool:
    return any(finding.fixable and finding.code == "toolkit-missing" for finding in findings)


def _record(options: Options) -> state.State | None:
    return state.read(find_environment_or_own(options.python, system=options.system))


def within_record(configured: Options, given: Options) -> Options:
    """The working folder may be any project's, so its sources count only if the environment came from them.

    `configured` has the project's settings, and `given` only the flags and variables.
    """
    record = _record(configured)
    if record is None:
        return configured

    def was_used(location: PathLike) -> bool:
        url = text.without_secrets(links.as_url(settings.check_url(os.fspath(location), "The source"))).rstrip("/")
        return url == record.mirror or any(link.startswith(f"{url}/") for link in record.links)

    mirror = configured.mirror if configured.mirror and was_used(configured.mirror) else given.mirror
    return replace(given, mirror=mirror, find_links=given.find_links or tuple(filter(was_used, configured.find_links)))


def _install_step(findings: Sequence[Finding], options: Options) -> str:
    """With every source that the user may not have in mind."""
    flags = ["--toolkit"] if _needs_toolkit(findings) else []
    flags += [word for wanted in _imports(findings) for word in ("--import", wanted)]
    step = command("install", *flags, *_packages(findings), *as_recorded(options, _record(options)).source_flags)
    if indexes := uv_config.sources_of_project(user_variables()):
        return step + f"\nwith {text.series(indexes)}, from this folder's settings for uv"
    return step


def fixes(findings: Sequence[Finding], options: Options) -> list[str]:
    """What `repair` would do about these findings."""
    steps = [_install_step(findings, options)] if _needs_install(findings) else []
    return steps + [f"remove {finding.evidence}" for finding in _leftovers(findings)]


def _for_install(findings: Sequence[Finding], options: Options) -> Options:
    recorded = as_recorded(options, _record(options))
    packages = (*recorded.packages, *_packages(findings))
    return replace(recorded, packages=packages, toolkit=_needs_toolkit(findings), imports=_imports(findings))


def plan_repair(findings: Sequence[Finding], options: Options, progress: Progress | None = None) -> Plan | None:
    """The dry run of its install; None if it needs none."""
    return plan(_for_install(findings, options), progress) if _needs_install(findings) else None


def repair(
    findings: Sequence[Finding],
    options: Options | None = None,
    progress: Progress | None = None,
    *,
    host: Host | None = None,
) -> None:
    """Applies the fixes that lie inside the environment."""
    options = options or Options()
    if _needs_install(findings):
        install(_for_install(findings, options), progress, host=host)
    if _leftovers(findings):
        _remove_leftovers(options, progress)


def _remove_leftovers(options: Options, progress: Progress | None) -> None:
    with reporting(progress) as reporter:
        environment = find_environment(options.python, system=options.system)
        with exclusive(environment, reporter), interrupts.postponed():
            inventory = Inventory(environment)
            changes = Changes(remove=frozenset(package.name for package in Survey(inventory).leftovers))
            removed = commit(Stage(prefix.create(environment.work)), changes, {}, inventory)
            interrupts.stop_no_more()
        reporter.step("Removed", ", ".join(removed) or "nothing more")
