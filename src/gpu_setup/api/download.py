"""`download`: every wheel for an offline install."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup import text
from gpu_setup.api.resources import open_engine, open_index, reporting, scratch_folder
from gpu_setup.environment.interpreter import find_environment_or_own
from gpu_setup.export.bundling import write_bundle
from gpu_setup.index.bundle import BundleFile
from gpu_setup.inputs.options import Options, PathLike
from gpu_setup.inputs.request import read_request
from gpu_setup.machine.host import Host
from gpu_setup.model import Progress
from gpu_setup.model.errors import InputError
from gpu_setup.planning.assess import assess_empty
from gpu_setup.planning.target import find_described_target
from gpu_setup.resolve.resolve import resolve, unpinned
from gpu_setup.views import announce, findings
from gpu_setup.views.plan import Plan, plan_of


@dataclass(frozen=True)
class Bundle:
    directory: str
    plan: Plan
    files: tuple[BundleFile, ...]
    install_command: str


def download(
    directory: PathLike, options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> Bundle:
    """Fills `directory` with wheels and a manifest, for `install --offline --find-links`."""
    options, host, folder = options or Options(), host or Host(), Path(directory).absolute()
    if folder.exists() and not folder.is_dir():
        raise InputError("bundle-invalid", f"{folder} is a file.", "Name a folder for the bundle.")
    with reporting(progress) as reporter:
        environment = find_environment_or_own(options.python, system=options.system)
        target = find_described_target(options, environment, host)
        request = read_request(options, environment, target)
        announce.ignored_input(reporter, request)

        with (
            scratch_folder(reporter) as work,
            open_index(request, work, reporter) as index,
            open_engine(request, environment, target, work, reporter, as_empty=True) as engine,
        ):
            request = unpinned(request, target, None, index, engine)
            current = assess_empty(target, request)
            announce.assessment(reporter, current, environment)
            resolution = resolve(request, current, index, engine, host, reporter)
            plan = plan_of(resolution, request, environment)
            announce.plan(reporter, plan)
            manifest = write_bundle(folder, resolution, request.requirements, index, engine, reporter)

        flags = ["--cpu"] if options.wants_cpu else []
        flags += ["--unpin"] if resolution.overridden else []
        flags += ["--no-deps"] if request.requirements.no_deps else []
        flags += ["--offline", "--find-links", folder.name]
        command = text.command(["gpu-setup", "install", *flags, *manifest.requirements])
        size = text.size(sum(file.size for file in manifest.files))
        reporter.step("Bundle", f"{len(manifest.files)} wheels, {size}, in {folder}")
        reporter.step("Install", command)
        of_host = [finding for finding in findings.foreseen(resolution, request) if finding.code != "target-declared"]
        return Bundle(str(folder), replace(plan, findings=(*of_host, *plan.findings)), manifest.files, command)
