"""`download`: every wheel for an offline install."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_setup import text
from gpu_setup.catalog import tags
from gpu_setup.errors import InputError, ResolutionError
from gpu_setup.host import Host
from gpu_setup.installer import bundle, room
from gpu_setup.installer.bundle import BundleFile, Manifest
from gpu_setup.model import Progress
from gpu_setup.net import links
from gpu_setup.net.links import Link
from gpu_setup.tasks import parallel
from gpu_setup.workflows import plans
from gpu_setup.workflows.choose import Chooser
from gpu_setup.workflows.options import Options, PathLike
from gpu_setup.workflows.outcome import conclude
from gpu_setup.workflows.plans import Plan
from gpu_setup.workflows.session import Session, running


@dataclass(frozen=True)
class Bundle:
    directory: str
    plan: Plan
    files: tuple[BundleFile, ...]
    install_command: str


def _wheel(session: Session, link: Link) -> Path:
    path = session.store.get(link)
    if not session.demand.admits(links.from_path(path)):
        raise InputError(
            "hash-mismatch", f"{link.filename} does not match its hash in the requirements.", "Check the hashes."
        )
    if link.is_wheel:
        return path
    folder = Path(tempfile.mkdtemp(dir=session.work))
    session.engine().build_wheel(path, folder)
    built = next(folder.glob("*.whl"))
    if not tags.installable([links.from_path(built)], session.python):
        message = f"{link.filename} has no wheel, and building it here gives none for {session.python.platform}."
        raise ResolutionError("no-wheel", message, "Build its wheel on such a machine, and pass --find-links.")
    return built


def download(
    directory: PathLike, options: Options | None = None, progress: Progress | None = None, *, host: Host | None = None
) -> Bundle:
    """Fills `directory` with wheels and a manifest, for `install --offline --find-links`."""
    folder = Path(directory).absolute()
    if folder.exists() and not folder.is_dir():
        raise InputError("bundle-invalid", f"{folder} is a file.", "Name a folder for the bundle.")
    with running(options, progress, host, changes=False) as session:
        session.fresh = True
        chooser = Chooser(session)
        plans.announce_target(session, chooser.wish())
        choice = chooser.from_sources()
        plan = plans.plan_of(session, choice)
        plans.announce(session, plan)
        if unfiled := [name for name, pick in choice.picks.items() if not pick.link]:
            message = f"{text.series(unfiled)} comes from a folder or repository, or has no file for this platform."
            raise ResolutionError(
                "no-wheel", message, "Build it with `pip wheel`, and ask for it by name with --find-links."
            )
        wanted = [p.link for p in choice.stack.values()] + [pick.link for pick in choice.picks.values() if pick.link]
        folder.mkdir(parents=True, exist_ok=True)
        if size := room.check(session.store, wanted, folder, unpack=False):
            session.step("Fetch", text.size(size))
        wheels = parallel(lambda link: _wheel(session, link), wanted, 4)
        asked = [*sorted(choice.companions), *(line.name or "" for line in session.demand.others)]
        gpus = tuple(dict.fromkeys(gpu.label for gpu in plan.gpus))
        manifest = Manifest(
            plan.build.torch,
            session.python.platform,
            session.python.abi,
            bundle.describe(wheels),
            gpus,
            tuple(filter(None, asked)),
        )
        bundle.write(folder, manifest, wheels)
        flags = ["--cpu"] * session.options.wants_cpu
        command = text.command(
            ["gpu-setup", "install", *flags, "--offline", "--find-links", folder.name, *manifest.requirements]
        )
        session.step(
            "Bundle", f"{len(wheels)} wheels, {text.size(sum(file.size for file in manifest.files))}, in {folder}"
        )
        session.step("Install", command)
        findings = [f for f in conclude(session.options, choice)[0] if f.code != "target-declared"]
        return Bundle(str(folder), replace(plan, findings=(*findings, *plan.findings)), manifest.files, command)
