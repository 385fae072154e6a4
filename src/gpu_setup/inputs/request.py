"""The first stage: options, files and settings become one checked value."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, cast

from packaging.requirements import Requirement

from gpu_setup import text
from gpu_setup.catalog import known, publishers
from gpu_setup.catalog.packages import RESERVED_NAMES
from gpu_setup.catalog.publishers import Publisher
from gpu_setup.environment import state
from gpu_setup.environment.interpreter import Environment
from gpu_setup.index import bundle
from gpu_setup.index.sources import Locked, SourceSettings
from gpu_setup.index.vendors import is_vendor_index, is_vendors, mirrored, ruled_out_by_mirror
from gpu_setup.inputs import requirements, settings, wanted
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.project import layout
from gpu_setup.inputs.project.layout import Project
from gpu_setup.inputs.pylock import Lock
from gpu_setup.inputs.requirement_line import RequirementLine
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.inputs.requirements_file import ParsedRequirements, local_source
from gpu_setup.model import Channel, EngineName, Finding, Python
from gpu_setup.model.errors import InputError, UsageError
from gpu_setup.model.limit import Limit
from gpu_setup.net.links import local_path
from gpu_setup.selection.target import Target

HashMode = Literal["listed", "but-torch", "all"]
"""Which packages need a hash: none but those that have one; all but torch's build and what only it needs; or all."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to install and from where. Which machine it is for is the Target."""

    requirements: Requirements
    is_bare: bool
    """Whether nothing is named, not even torch."""
    unpin: bool
    project: Project | None
    """That of --project, or of a lock that serves every machine."""
    findings: tuple[Finding, ...]
    """About what was left out of the input."""
    hash_mode: HashMode
    locked_torch: str | None
    """The build in the lock file that is being installed."""
    kept_limits: tuple[Limit, ...]
    """Those that earlier installs into this environment found to be needed."""
    other_flags: tuple[str, ...]
    """Those that pip would need in order to install the same."""
    notes: tuple[str, ...]
    """What was passed over in the input."""
    requirement_files: tuple[str, ...]
    constraint_files: tuple[str, ...]
    file_options: tuple[tuple[str, str], ...]
    """The source options of those files and of the command line, which an export repeats."""
    ignored_indexes: tuple[str, ...]
    """Vendor indexes that those files name. The build decides the index."""

    sources: SourceSettings
    mirror: str | None
    find_links: tuple[str, ...]
    """Those given as an option, which come before every index. `sources` has the configured ones too."""
    publishers: tuple[Publisher, ...]
    """Those whose ready wheels the user allows."""
    bundles: Mapping[Path, bundle.Manifest]
    channel: Channel
    installer: EngineName | None
    portable: bool = False
    """Whether torch must come from a source that another machine can reach, which rules out pip's local folders."""

    upgrades_torch: bool
    """Whether -U is about torch: it is named, or nothing is."""
    reinstall: bool
    verify: bool
    require_gpu: bool
    pin: bool
    strict: bool
    toolkit: bool
    imports: tuple[str, ...]
    """What must import besides the packages, as "module" or "module:name"."""

    @property
    def has_no_source(self) -> bool:
        """Whether only the catalog can say what would be installed."""
        return self.sources.offline and not (self.find_links or self.sources.lock)

    @property
    def may_link(self) -> bool:
        """Whether installed files may be hard links into the cache."""
        return self.installer != "pip" and self.sources.link_mode not in ("copy", "clone")


def _checked_mirror(mirror: str) -> str:
    url = settings.check_url(mirror, "--mirror")
    folder = local_path(url)
    if folder is None:
        return url.rstrip("/")
    if not folder.is_dir():
        raise InputError("url-invalid", f"--mirror {url} is neither a URL nor a folder.", "Begin it with https://.")
    return folder.as_uri()


def _checked_find_links(location: str | os.PathLike[str]) -> str:
    url = settings.check_url(os.fspath(location), "--find-links")
    path = local_path(url)
    if path and not path.exists():
        raise InputError("url-invalid", f"--find-links {path} does not exist.", "Check the path.")
    return url


def _publisher(given: str) -> Publisher:
    if found := publishers.named(given):
        return found
    if "://" not in given and not os.path.exists(os.path.expanduser(given)):
        names = ", ".join(publisher.name for publisher in publishers.known())
        fix = f"Give one of {names}; or the address of an index, a page of links or a folder."
        raise UsageError("usage", f"--wheels-from {given[:200]} is neither a known publisher nor a folder.", fix)
    url = settings.check_url(given, "--wheels-from")
    return Publisher(text.without_secrets(url), url)


def _read_bundles(find_links: tuple[str, ...], options: Options, python: Python) -> dict[Path, bundle.Manifest]:
    """A bundle for another Python is only a folder of wheels, unless nothing else is there to install from."""
    bundles = {}
    for folder in filter(None, map(local_path, find_links)):
        if manifest := bundle.read(folder):
            if options.offline or manifest.suits(python):
                bundle.check(folder, manifest, python)
            bundles[folder] = manifest
    return bundles


def _local_only(sources: SourceSettings) -> SourceSettings:
    sources = replace(sources, offline=True).keeping(lambda url: local_path(url) is not None)
    if sources.index_url and local_path(sources.index_url):
        return sources
    return sources.without_default_index()


def _source_options(options: Options) -> list[tuple[str, str]]:
    """Those of the command line, in the form that a requirements file's have."""
    lists = {
        "index-url": [options.index_url] if options.index_url else [],
        "extra-index-url": options.extra_index_url,
        "trusted-host": options.trusted_host,
        "no-binary": options.no_binary,
        "only-binary": options.only_binary,
    }
    switches = {
        "pre": options.pre,
        "no-index": options.no_index,
        "require-hashes": options.require_hashes,
        "no-require-hashes": options.no_require_hashes,
    }
    found = [(name, value) for name, values in lists.items() for value in values]
    return found + [(name, "") for name, is_on in switches.items() if is_on]


def _sources(
    sources: SourceSettings, options: Options, given: Sequence[tuple[str, str]], parsed: ParsedRequirements
) -> SourceSettings:
    for name, value in given:
        sources = settings.with_option(sources, name, value, parsed.origins.get(value))
    # An engine would run a stranger's setup.py on such a name just to learn its requirements.
    for name in sorted(set(RESERVED_NAMES) - {line.project for line in parsed.requirements if line.is_direct}):
        sources = settings.with_option(sources, "only-binary", name)
    if options.is_bare and not sources.forbids_wheel("numpy"):
        sources = settings.with_option(sources, "only-binary", "numpy")  # it comes unasked, so it must not compile
    return replace(
        sources,
        no_cache=sources.no_cache or options.no_cache,
        config_settings=tuple(options.config_settings),
        no_build_isolation=options.no_build_isolation,
    )


def _hash_mode(sources: SourceSettings, parsed: ParsedRequirements) -> HashMode:
    if sources.requires_hashes:
        return "all"
    return "but-torch" if parsed.has_hashes and sources.hash_requires_hashes and not sources.lock else "listed"


def _through_mirror(line: RequirementLine, mirror: str | None, lock: Lock | None) -> RequirementLine:
    """For a requirement that is an address. Another vendor's stays if the user has written it, and not a lock."""
    if not (mirror and is_vendors(line.location)):
        return line
    address = mirrored(line.location, mirror)
    if address == line.location and lock:
        raise ruled_out_by_mirror(str(lock.path), address)
    moved = line.text.replace(line.location, address)
    return replace(line, text=moved, requirement=Requirement(moved) if line.requirement else None)


def find_project(options: Options, target: Target) -> Project | None:
    if options.project is None and not options.requirements:
        return None
    return layout.find(options, target.constraints(known.builds(target.python.platform)))


def read_request(options: Options, environment: Environment, target: Target) -> Request:
    """Markers are evaluated for the target. Bad input is refused here, before any change."""
    python, project = target.python, find_project(options, target)
    configuration = settings.read(environment.prefix, environment.variables, project.root if project else None)
    mirror = _checked_mirror(options.mirror) if options.mirror else None
    lock = wanted.read_lock(options, python, environment.variables)
    found = wanted.read(options, configuration, environment, python, lock, project)
    parsed = found.parsed
    parsed = replace(parsed, requirements=tuple(_through_mirror(line, mirror, lock) for line in parsed.requirements))
    given = (*_source_options(options), *parsed.options)
    file_options = tuple((name, value) for name, value in given if not is_vendor_index(value))
    named_links = [os.fspath(link) for link in options.find_links]
    find_links = tuple(_checked_find_links(link) for link in named_links if not settings.is_vendor_listing(link))
    bundles = _read_bundles(find_links, options, python)

    sources = _sources(
        configuration.sources, options, (*file_options, *(("find-links", url) for url in find_links)), parsed
    )
    sources = settings.through_mirror(sources, mirror)
    if options.offline and bundles:
        sources = replace(sources, find_links=find_links, no_index=True)
    if options.offline:
        sources = _local_only(sources)
    asked = replace(
        requirements.sort(parsed, is_frozen=lock is None), flavour=found.flavour, file_hashes=found.file_hashes
    )
    if any(line.is_editable and local_source(line) is None for line in asked.others):
        sources = replace(sources, pip_only=(*sources.pip_only, "-e with a repository"))
    if lock:
        sources = replace(sources, lock=Locked(str(lock.path), lock.links, lock.needs_builds, python))
    recorded = state.read(environment)
    return Request(
        requirements=replace(asked, upgrade=options.upgrade and not lock, no_deps=options.no_deps or bool(lock)),
        is_bare=options.is_bare,
        unpin=options.unpin or project is not None,
        project=project,
        findings=found.findings,
        hash_mode=_hash_mode(sources, parsed),
        kept_limits=recorded.needs if recorded and not lock else (),
        other_flags=options.pip_flags,
        notes=parsed.notes,
        locked_torch=lock.torch if lock else None,
        requirement_files=tuple(os.fspath(path) for path in options.requirements),
        constraint_files=tuple(os.fspath(path) for path in options.constraints),
        file_options=file_options,
        ignored_indexes=(
            *(value for _, value in given if is_vendor_index(value)),
            *filter(settings.is_vendor_listing, named_links),
        ),
        sources=sources,
        mirror=mirror,
        find_links=find_links,
        publishers=tuple(map(_publisher, dict.fromkeys(options.wheels_from))),
        bundles=bundles,
        channel=cast(Channel, options.channel),  # Options has checked both
        installer=cast(EngineName | None, options.installer),
        upgrades_torch=options.upgrade and (options.is_bare or asked.names_torch),
        reinstall=options.reinstall,
        verify=not options.no_verify,
        require_gpu=options.require_gpu,
        pin=not options.no_pin,
        strict=options.strict,
        toolkit=options.toolkit,
        imports=tuple(options.imports),
    )
