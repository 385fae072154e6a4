"""A resolution reduced to what another installer needs in order to get the same build."""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from gpu_setup import text
from gpu_setup.binaries.metadata import with_extras
from gpu_setup.cache import cache
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS, has_trait, name_of
from gpu_setup.engines.base import ResolvedPackage
from gpu_setup.export.recipe import Part, Recipe
from gpu_setup.hardware import amd
from gpu_setup.inputs.request import Request
from gpu_setup.model.errors import UsageError
from gpu_setup.resolve.resolution import BuildPackage, Resolution


def _companion_version(name: str, resolution: Resolution) -> str:
    build, pins = resolution.build, [pin for pin in resolution.constraints.pins if pin.project == name]
    made_for_build = known.companion_versions(name, build)
    allowed = [version for version in made_for_build if all(pin.specifier.contains(version) for pin in pins)]
    versions = allowed or made_for_build
    # Only the indexes that were still being filled when a companion's last patch came out have it.
    return versions[-1] if text.numbers(build.version) >= (2, 15) else versions[0]


def _from_catalog(resolution: Resolution, request: Request) -> Recipe:
    build = resolution.build
    index_url = known.index_url(build.index, build.flavour, resolution.mirror)

    def page(project: str) -> str | None:
        return f"{index_url}/{project}/" if index_url else None

    def extras(project: str) -> tuple[str, ...]:
        devices = resolution.fit.device_extras if project == "torch" or has_trait(project, "device-extras") else ()
        return tuple(sorted({*devices, *request.requirements.extras.get(project, ())}))

    parts = [Part("torch", build.name, extras("torch"), page("torch"))]
    for name in sorted(resolution.companions):
        version = _companion_version(name, resolution) + build.suffix
        parts.append(Part(name, version, extras(name), page(name)))
    return Recipe(build, resolution.target.python, tuple(parts), index_url, complete=False)


def _from_sources(resolution: Resolution, torch: BuildPackage) -> Recipe:
    build, source = resolution.build, torch.source
    parts = []
    for package in resolution.build_packages.values():
        # NVIDIA's packages are the same on the default index; the other vendors' are not.
        needs_own_index = not source.is_default and (package.source.publisher or build.backend != "cuda")
        if package.name in TORCH_AND_COMPANIONS or needs_own_index:
            page = None if source.is_default else package.origin.page
            parts.append(Part(package.name, package.version, tuple(sorted(package.extras)), page))
    is_flat = not torch.origin.page.endswith("/torch/")
    index_url = None if source.is_default else source.url
    if index_url and is_flat and source.publisher:
        index_url += "/"
    return Recipe(build, resolution.target.python, tuple(parts), index_url, is_flat, bool(source.publisher))


def _other_lines(resolution: Resolution, request: Request) -> tuple[str, ...]:
    extras = request.requirements.extras_of_ignored
    of_build = (with_extras(name, extras[name]) for name in extras if name in resolution.build_packages)
    return (*(line.text for line in request.requirements.others), *of_build)


def _options(request: Request) -> tuple[str, ...]:
    if not request.requirements.others:
        return ()
    return tuple(f"--{name} {value}" for name, value in request.file_options if value)


def hashed_lines(packages: Mapping[str, ResolvedPackage], recipe: Recipe, request: Request) -> tuple[str, ...]:
    """`packages` are those of a lock. Each line has the user's own hashes, if there are any, and else its file's."""
    asked, lines = request.requirements, []
    direct_files = {unquote(urlsplit(line.location).path).rpartition("/")[2] for line in asked.others if line.is_direct}
    parts = {part.name: part for part in (*recipe.parts, *recipe.beside)}
    for name, package in sorted(packages.items(), key=lambda item: item[0] != "torch"):
        if package.link is None:
            message = f"pip takes hashes for every package or for none, and {name} is a folder or repository."
            raise UsageError("usage", message, "Export a pylock instead, which can hold both kinds.")
        if request.sources.lock or package.version is None or package.link.filename in direct_files:
            requirement = f"{name} @ {package.link.urls[-1]}"
        else:
            requirement = parts[name].requirement if name in parts else f"{name}=={package.version}"
        digests = asked.hashes_for(name, package.version or "0") or (f"sha256:{package.link.sha256}",)
        lines.append(" ".join([requirement, *(f"--hash={digest}" for digest in digests)]))
    return tuple(lines)


def _beside(resolution: Resolution) -> tuple[Part, ...]:
    parts = {}
    held = [made.name for made in resolution.compromises if made.version]
    held += [limit.name for limit in resolution.limits if limit.name not in TORCH_AND_COMPANIONS]
    held += [name for broken in resolution.spared for name in (broken.package.name, name_of(broken.requirement))]
    for name in (*held, *(line.partition("=")[0] for line in resolution.additions)):
        if version := resolution.versions.get(name):
            parts[name] = Part(name, version)
    for name, wheel in resolution.chosen_wheels.items():
        parts[name] = Part(name, wheel.version, page=None if wheel.source.is_default else wheel.origin.page)
    return tuple(parts.values())


def _serves(resolution: Resolution) -> str:
    if gpus := resolution.constraints.selection.gpus:
        return text.series(gpu.label for gpu in gpus)
    return "the CPU" if resolution.build.flavour == "cpu" else resolution.build.backend


def recipe_of(resolution: Resolution, request: Request) -> Recipe:
    torch, override = resolution.build_packages.get("torch"), resolution.fit.override
    return replace(
        _from_sources(resolution, torch) if torch else _from_catalog(resolution, request),
        others=_other_lines(resolution, request),
        options=_options(request),
        builds_on_torch=any(source.tree.uses_torch for source in resolution.source_packages.values()),
        beside=_beside(resolution),
        variables={amd.OVERRIDE: override} if override else {},
        serves=_serves(resolution),
    )


def cache_key(resolution: Resolution, recipe: Recipe) -> str:
    """Changes only when the wheels would."""
    wheels = sorted((package.origin.filename, package.origin.sha256) for package in resolution.own_packages.values())
    others = sorted((name, package.version) for name, package in resolution.other_packages.items())
    digest = cache.key(wheels or [part.requirement for part in recipe.parts], others)
    python = resolution.target.python
    return f"gpu-setup-{python.platform}-py{python.abi}-torch{resolution.build.name.replace('+', '-')}-{digest[:16]}"
