"""A resolution as a folder of wheels."""

from pathlib import Path

from gpu_setup import text
from gpu_setup.binaries.metadata import with_extras
from gpu_setup.changes.completeness import check_complete
from gpu_setup.engines.base import Engine
from gpu_setup.index import bundle, tags
from gpu_setup.index.bundle import Manifest
from gpu_setup.index.index import Index
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model.errors import ResolutionError
from gpu_setup.model.progress import Reporter
from gpu_setup.net import hashes, links
from gpu_setup.net.links import Link
from gpu_setup.resolve.others.solver import fallback_index
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.staging import disk_space
from gpu_setup.system import files
from gpu_setup.system.tasks import parallel


def _files(resolution: Resolution) -> list[Link]:
    others = resolution.other_packages
    if on_torch := [name for name, source in resolution.source_packages.items() if source.tree.uses_torch]:
        message = (
            f"{text.series(on_torch)} has no wheel for torch {resolution.build.name}, and must be built against it."
        )
        fix = "Beside that torch, run `pip wheel --no-build-isolation --no-deps` on it; then pass --find-links."
        raise ResolutionError("no-wheel", message, fix)
    if without_file := [name for name, package in others.items() if not package.link]:
        message = f"{text.series(without_file)} comes from a folder or repository, or has no file for this platform."
        raise ResolutionError(
            "no-wheel", message, "Build it with `pip wheel`, and ask for it by name with --find-links."
        )
    build_files = [package.link for package in resolution.own_packages.values()]
    return [*build_files, *(package.link for package in others.values() if package.link)]


def _wheel(link: Link, resolution: Resolution, requirements: Requirements, index: Index, engine: Engine) -> Path:
    """The file, or the wheel built from it."""
    python = resolution.target.python
    path, folder = index.store.get(link), files.new_folder(engine.work)
    if link.is_wheel and not link.path and files.link(path, folder / path.name):
        path = folder / path.name  # an install that runs meanwhile may unpack the cache's, and remove it
    hashes.check(path, requirements.hashes_for(link.project, str(link.version)))
    if link.is_wheel:
        return path
    engine.build_wheel(path, folder, index.engine_settings(fallback_index(resolution.source)))
    built = next(folder.glob("*.whl"))
    if not tags.installable([links.from_path(built)], python):
        message = f"{link.filename} has no wheel, and building it here gives none for {python.platform}."
        raise ResolutionError("no-wheel", message, "Build its wheel on such a machine, and pass --find-links.")
    return built


def _torch_and_companions(resolution: Resolution, requirements: Requirements) -> list[str]:
    """torch is implied, but its extras are not."""
    extras = {name: requirements.extras.get(name, ()) for name in ("torch", *sorted(resolution.companions))}
    return [with_extras(name, extras[name]) for name in extras if name != "torch" or extras[name]]


def write_bundle(
    folder: Path, resolution: Resolution, requirements: Requirements, index: Index, engine: Engine, reporter: Reporter
) -> Manifest:
    check_complete(resolution, requirements)
    python, files = resolution.target.python, _files(resolution)
    folder.mkdir(parents=True, exist_ok=True)
    if to_fetch := disk_space.check_for_download(index.store, files, folder):
        reporter.step("Fetch", text.size(to_fetch))
        reporter.status("Fetching", to_fetch)
    wheels = parallel(lambda link: _wheel(link, resolution, requirements, index, engine), files, 4)
    manifest = Manifest(
        torch=resolution.build.name,
        platform=python.platform,
        python=python.abi,
        files=bundle.describe(wheels),
        gpus=tuple(dict.fromkeys(gpu.label for gpu in resolution.constraints.selection.gpus)),
        requirements=(
            *_torch_and_companions(resolution, requirements),
            *(with_extras(line.name, line.extras) for line in requirements.others if line.name),
        ),
    )
    bundle.write(folder, manifest, wheels)
    return manifest
