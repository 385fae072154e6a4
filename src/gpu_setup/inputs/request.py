"""The first stage: options, files and settings become one checked value."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from gpu_setup import files
from gpu_setup.environment.interpreter import Environment, markers
from gpu_setup.errors import InputError
from gpu_setup.index import bundle
from gpu_setup.index.client import Client
from gpu_setup.index.failures import http_error
from gpu_setup.index.links import local_path
from gpu_setup.index.sources import SourceSettings
from gpu_setup.inputs import requirements, settings
from gpu_setup.inputs.options import Options
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.inputs.requirements_file import ParsedRequirements, Reader
from gpu_setup.inputs.settings import Configuration
from gpu_setup.model import Channel, EngineName, Python


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to install and from where. Which machine it is for is the Target."""

    requirements: Requirements
    requirement_files: tuple[str, ...]
    constraint_files: tuple[str, ...]
    file_options: tuple[tuple[str, str], ...]
    """The source options of those files, which an export repeats."""
    ignored_indexes: tuple[str, ...]
    """Vendor indexes that those files name. The build decides the index."""

    sources: SourceSettings
    mirror: str | None
    find_links: tuple[str, ...]
    """Those given as an option, which come before every index. `sources` has the configured ones too."""
    bundles: Mapping[Path, bundle.Manifest]
    channel: Channel
    installer: EngineName | None
    portable: bool = False
    """Whether torch must come from a source that another machine can reach, which rules out pip's local folders."""

    upgrade: bool
    reinstall: bool
    verify: bool
    require_gpu: bool
    pin: bool
    strict: bool

    @property
    def has_no_source(self) -> bool:
        """Whether only the catalog can say what would be installed."""
        return self.sources.offline and not self.find_links


def _read_requirements(options: Options, configuration: Configuration, environment: Environment) -> ParsedRequirements:
    def fetch(url: str) -> bytes:
        if options.offline:
            raise InputError("requirements-unreadable", f"{url} cannot be read offline.", "Give a local copy.")
        client = Client(configuration.sources.access)
        response = client.open(url)
        if response.status_code != 200:
            raise http_error(url, response.status_code)
        return client.read(response, files.MAX_TEXT)

    reader = Reader(environment.variables, fetch)
    reader.add_arguments(options.packages)
    for path in options.requirements:
        reader.add_file(os.fspath(path))
    for path in (*options.constraints, *configuration.constraint_files):
        reader.add_file(os.fspath(path), "constraint")
    return reader.parsed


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


def read_request(options: Options, environment: Environment, python: Python) -> Request:
    """`python` is the target's, for which markers are evaluated. Bad input is refused here, before any change."""
    configuration = settings.read(environment.prefix, environment.variables)
    parsed = _read_requirements(options, configuration, environment)
    file_options = tuple((name, value) for name, value in parsed.options if not settings.is_vendor_index(value))
    find_links = tuple(map(_checked_find_links, options.find_links))
    bundles = _read_bundles(find_links, options, python)

    sources = configuration.sources
    for name, value in file_options:
        sources = settings.with_option(sources, name, value)
    for url in find_links:
        sources = settings.with_option(sources, "find-links", url)
    if options.no_cache:
        sources = replace(sources, no_cache=True)
    if options.offline and bundles:
        sources = replace(sources, find_links=find_links, no_index=True)
    if options.offline:
        sources = _local_only(sources)

    return Request(
        requirements=requirements.sort(parsed, markers(python)),
        requirement_files=tuple(os.fspath(path) for path in options.requirements),
        constraint_files=tuple(os.fspath(path) for path in options.constraints),
        file_options=file_options,
        ignored_indexes=tuple(value for _, value in parsed.options if settings.is_vendor_index(value)),
        sources=sources,
        mirror=_checked_mirror(options.mirror) if options.mirror else None,
        find_links=find_links,
        bundles=bundles,
        channel=cast(Channel, options.channel),  # Options has checked both
        installer=cast(EngineName | None, options.installer),
        upgrade=options.upgrade,
        reinstall=options.reinstall,
        verify=not options.no_verify,
        require_gpu=options.require_gpu,
        pin=not options.no_pin,
        strict=options.strict,
    )
