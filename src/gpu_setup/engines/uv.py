"""uv as the engine. It ignores pip's settings, so they are translated for it."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from gpu_setup import text
from gpu_setup.engines.base import (
    PLAINLY,
    ExactRequirement,
    ResolvedPackage,
    Resolving,
    SourceBuildSetting,
    UnreadableEnvironment,
    UnreadableReport,
    build_flags,
    in_batches,
    is_unexplained,
)
from gpu_setup.engines.runner import NO_TORCH, NO_VERSION, Runner
from gpu_setup.engines.uv_answers import locked_package, parse_report
from gpu_setup.environment.distributions import Distribution, scan
from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.pythons import find_uv
from gpu_setup.index.sources import Source, SourceSettings
from gpu_setup.model import EngineName, Python
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.net.client import Access
from gpu_setup.net.links import as_url
from gpu_setup.recovery import disk
from gpu_setup.system import files, process
from gpu_setup.text import numbers, toml

OLDEST = "0.12.18"
"""The first whose dry run has a JSON report."""
_TRIPLES = {
    "win_amd64": "x86_64-pc-windows-msvc",
    "win_arm64": "aarch64-pc-windows-msvc",
    "macos_arm64": "aarch64-apple-darwin",
    "macos_x86_64": "x86_64-apple-darwin",
}
_UNWRITABLE = r"(?i)failed to initialize cache|os error (1|5|13|30)\)"
_NOTES = ("uv_cache.json", "uv_build.json", "direct_url.json")
_MANYLINUX_MINORS = (17, 28, *range(31, 41))
# These would undo the choice of build, send packages elsewhere, or are merged into our own settings already.
_DROPPED = ("UV_TORCH_BACKEND", "UV_CONSTRAINT", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_FIND_LINKS", "UV_NO_SOURCES")


def _ask(*words: str) -> process.Completed | None:
    binary = find_uv()
    return process.run([binary, *words], 15) if binary else None


@dataclass(frozen=True)
class Unusable:
    failure: str = ""
    """How it fails to start; empty for one that is missing or too old."""


def unusable() -> Unusable | None:
    """Ours shares the user's venv, where another requirement may have pinned an older one."""
    done = _ask("--version")
    if done and done.code != 0:
        return Unusable(": ".join(filter(None, (done.ending, text.excerpt(done.text, 1)))))
    return None if done and numbers(done.out.removeprefix("uv ")) >= numbers(OLDEST) else Unusable()


def default_index() -> str | None:
    done = _ask("pip", "install", "--help")
    help_text = done.out if done else ""
    found = re.search(r"--index-url\s.*?by\s+default:\s+<?(https://[^\s>)]+)", help_text, re.S)
    return found[1] if found else None


@contextlib.contextmanager
def leaving_no_lock_file(environment: Environment) -> Iterator[None]:
    """uv leaves a .lock in the venv even after a dry run."""
    lock_file = environment.prefix / ".lock"
    is_ours = environment.is_venv and not lock_file.exists() and files.can_write(environment.prefix)
    try:
        yield
    finally:
        if is_ours:
            disk.remove_what_can_be(lock_file)


def _platform_triple(python: Python) -> str:
    if python.platform in _TRIPLES:
        return _TRIPLES[python.platform]
    glibc_minor = (*numbers(python.os_version or "2.28"), 0)[1]
    minor = max((known for known in _MANYLINUX_MINORS if known <= glibc_minor), default=17)
    return f"{python.platform.removeprefix('linux_')}-manylinux_2_{minor}"


def _source_flags(sources: SourceSettings) -> list[str]:
    flags = ["--no-sources"]  # inputs/uv_sources.py has turned those that count into requirements
    flags += [f"--allow-insecure-host={host}" for host in sources.access.trusted_hosts]
    if sources.offline:
        flags.append("--offline")
    if sources.no_index:
        flags.append("--no-index")
    if sources.no_cache:
        flags.append("--no-cache")
    return flags


def _policy_flags(sources: SourceSettings) -> list[str]:
    flags = []
    for policy, value in sources.policies:
        if policy == "pre":
            flags.append("--prerelease=allow")
        else:
            flags += [f"--{policy}={name}" for name in value.split(",") if name]
    return flags


def _as_arguments(lines: Iterable[str]) -> list[str]:
    """uv builds a folder again only if it is named on its command line. Markers have been evaluated by now."""
    bare = (re.split(r";\s|\s;", line)[0].strip() for line in lines)
    return [f"--editable={line[3:]}" if line.startswith("-e ") else line for line in bare]


def _access_variables(access: Access) -> dict[str, str]:
    variables = {}
    if access.cert:
        variables["SSL_CERT_DIR" if Path(access.cert).is_dir() else "SSL_CERT_FILE"] = access.cert
    if access.client_cert:
        variables["SSL_CLIENT_CERT"] = access.client_cert
    if access.proxy:
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), access.proxy)
    if access.system_trust:
        variables |= {"UV_NATIVE_TLS": "1", "UV_SYSTEM_CERTS": "1"}
    return variables


def _is_among(urls: Sequence[str], entry: str) -> bool:
    """`entry` is an address, or NAME=ADDRESS. Logins do not count, since some come from other variables."""
    return text.without_userinfo(re.sub(r"^[\w.-]+=", "", entry)) in map(text.without_userinfo, urls)


def _config_without(urls: Sequence[str], config: str) -> str:
    if not urls:
        return config
    table = files.parse_toml(config)
    table["index"] = [index for index in table.get("index", ()) if not _is_among(urls, index["url"])]
    for key in ("extra-index-url", "find-links"):
        table[key] = [entry for entry in table.get(key, ()) if not _is_among(urls, entry)]
    return toml.lines(table)


class Uv:
    name: EngineName = "uv"

    def __init__(self, runner: Runner, empty_for: Python | None) -> None:
        """It resolves against the runner's environment, or for an empty one of the Python `empty_for`."""
        self._runner, self._empty_for = runner, empty_for
        self.work = runner.work
        self._spare_cache: dict[str, str] = {}
        self._config_file = cache(lambda content: runner.write([content]))

    def _run(self, argv: Sequence[str], variables: Mapping[str, str], doing: str) -> process.Completed:
        """uv stops when it cannot write its cache, or finds an empty file there. It then gets one for this run."""
        had_spare = bool(self._spare_cache)
        try:
            return self._runner.run(argv, {**variables, **self._spare_cache}, doing)
        except GpuSetupError as failure:
            may_be_cache = doing == "resolving" and is_unexplained(failure)
            if had_spare or not (may_be_cache or re.search(_UNWRITABLE, failure.evidence)):
                raise
        self._spare_cache = {"UV_CACHE_DIR": str(self.work / "uv-cache"), "UV_LINK_MODE": "copy"}
        return self._run(argv, variables, doing)

    @cached_property
    def _installed(self) -> list[Distribution]:
        return list(scan(self._runner.environment.own_sites))

    @cached_property
    def _without_metadata(self) -> list[str]:
        """uv fails at an installed package whose METADATA is empty, unless it is to replace that."""
        return [package.name for package in self._installed if package.lacks_metadata]

    @cached_property
    def _emptied_note(self) -> Path | None:
        """It reads these of every installed package, whatever it is to replace."""
        notes = (package.folder / name for package in self._installed for name in _NOTES)
        return next(filter(disk.is_empty_file, notes), None)

    def _command(self, *words: str) -> list[str]:
        # Left alone, uv would download a Python when asked to resolve for another version.
        python = str(self._runner.environment.executable)
        return [find_uv() or "uv", *words, "--python", python, "--no-python-downloads", "--color=never"]

    def _variables(self, sources: SourceSettings) -> dict[str, str]:
        """URLs go in variables, where `ps` does not show their passwords."""
        variables = {name: value for name, value in self._runner.variables().items() if name not in _DROPPED}
        variables["UV_REQUIRE_HASHES"] = "0"  # our stand-ins have none; resolve/hash_mode.py enforces it
        if sources.uv_config is not None:
            variables["UV_CONFIG_FILE"] = self._config_file(_config_without(sources.passed_over, sources.uv_config))
        for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL"):
            entries = variables.pop(name, "").split()
            if kept := [entry for entry in entries if not _is_among(sources.passed_over, entry)]:
                variables[name] = " ".join(kept)
        if sources.index_url and not sources.index_is_uvs:
            variables.pop("UV_INDEX_URL", None)
            variables["UV_DEFAULT_INDEX"] = sources.index_url
        if sources.extra_index_urls:
            extra = [*variables.get("UV_EXTRA_INDEX_URL", "").split(), *sources.extra_index_urls]
            variables["UV_EXTRA_INDEX_URL"] = " ".join(extra)
            if not sources.keeps_order:
                variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
        if sources.find_links:  # uv splits this at commas
            variables["UV_FIND_LINKS"] = ",".join(as_url(link).replace(",", "%2C") for link in sources.find_links)
        if sources.access.cert:  # uv would prefer an inherited SSL_CERT_FILE to our SSL_CERT_DIR
            variables.pop("SSL_CERT_FILE", None)
        if sources.access.timeout:
            variables.setdefault("UV_HTTP_TIMEOUT", str(max(1, round(sources.access.timeout))))
        return variables | _access_variables(sources.access) | self._build_constraints(sources)

    def _build_constraints(self, sources: SourceSettings) -> dict[str, str]:
        if not sources.build_constraints:
            return {}
        users = self._runner.environment.variables.get("UV_BUILD_CONSTRAINT", "").split()
        ours = Path(self._runner.write(sources.build_constraints)).as_uri()
        return {"UV_BUILD_CONSTRAINT": " ".join([*users, ours])}

    def _for_resolving(self, sources: SourceSettings) -> dict[str, str]:
        return self._variables(replace(sources, build_constraints=(*sources.build_constraints, NO_TORCH)))

    def resolve(
        self, requirements: Sequence[str], constraints: Sequence[str], sources: SourceSettings, how: Resolving = PLAINLY
    ) -> dict[str, ResolvedPackage]:
        # As a flag, the constraints' path would be split at spaces.
        file = self._runner.write([f"-c {Path(self._runner.write(constraints)).name}", *requirements])
        flags = ["--no-deps"] if how.no_deps else []
        if how.overrides:
            flags.append(f"--overrides={Path(self._runner.write(how.overrides)).as_uri()}")
        if self._empty_for:
            return self._compile(file, self._empty_for, sources, *flags)
        if emptied := self._emptied_note:
            raise self._runner.failed("resolving", f"It cannot read {emptied}, which is empty.", UnreadableEnvironment)
        # A dry run changes nothing, but uv would refuse one for a Python that the system manages.
        words = ["--dry-run", "--break-system-packages", "--output-format=json", "-r", file, *flags]
        words += _as_arguments(line for line in how.afresh if line in requirements)
        words += [f"--upgrade-package={name}" for name in how.upgrade]
        words += [f"--reinstall-package={name}" for name in self._without_metadata]
        words += [*_source_flags(sources), *_policy_flags(sources), *build_flags(sources)]
        done = self._run(self._command("pip", "install", *words), self._for_resolving(sources), "resolving")
        try:
            return parse_report(done.out, done.err)
        except ValueError as error:
            evidence = f"Its report is not understood: {error}\n{text.excerpt(done.out)}"
            raise self._runner.failed("resolving", evidence.strip(), UnreadableReport) from None

    def can_read(self, source: Source, project: str, sources: SourceSettings) -> bool:
        alone = replace(sources.with_only(source), no_cache=True)
        words = ["--dry-run", "--break-system-packages", project + NO_VERSION, *_source_flags(alone)]
        variables = self._variables(alone) | {"UV_HTTP_RETRIES": "0"}
        output = self._runner.output_of(self._command("pip", "install", *words), variables)
        return "No solution found" in output and not re.search(r"\b40[13]\s+(Unauthorized|Forbidden)", output)

    def locate(self, versions: Mapping[str, str], sources: SourceSettings) -> dict[str, ResolvedPackage]:
        file = self._runner.write(f"{name}=={version}" for name, version in versions.items())
        return self._compile(file, self._empty_for or self._runner.environment.python, sources, "--no-deps")

    def _compile(self, file: str, python: Python, sources: SourceSettings, *flags: str) -> dict[str, ResolvedPackage]:
        variables = self._for_resolving(sources)
        if python.platform.startswith("macos"):
            variables["MACOSX_DEPLOYMENT_TARGET"] = "{}.{}".format(*numbers(python.os_version or "15"), 0)
        lock = files.private_folder(self.work) / "pylock.toml"
        words = [file, "-o", str(lock), "--no-header", *flags, *_source_flags(sources), *_policy_flags(sources)]
        words += build_flags(sources)
        words += ["--python-platform", _platform_triple(python), "--python-version", python.version]
        self._run(self._command("pip", "compile", *words), variables, "resolving")
        entries = files.read_toml(lock).get("packages", [])
        return {entry["name"]: locked_package(entry, lock.parent, python) for entry in entries}

    def install(self, requirements: Sequence[ExactRequirement], prefix: Path, sources: SourceSettings) -> None:
        for batch in in_batches(requirements):
            words = ["--no-deps", "--prefix", str(prefix), "-r", self._runner.write(batch)]
            words += _as_arguments(requirement.text for requirement in batch if requirement.is_afresh)
            words += [*_source_flags(sources), *_policy_flags(sources), *build_flags(sources, batch[0].config_settings)]
            self._run(self._command("pip", "install", *words), self._variables(sources), "installing")

    def build(
        self, source: ExactRequirement, prefix: Path, sources: SourceSettings, setting: SourceBuildSetting
    ) -> None:
        words = ["--no-deps", "--no-build-isolation", "--prefix", str(prefix), "-r", self._runner.write([source])]
        words += _source_flags(replace(sources, no_cache=setting.cache is None))
        words += build_flags(replace(sources, no_build_isolation=False), source.config_settings)
        if setting.cache:
            words += ["--cache-dir", str(setting.cache)]
        # uv shows a build's output only among its debugging lines, and this picks them out.
        variables = self._variables(sources) | {"RUST_LOG": "uv_build_frontend=debug", **setting.variables}
        self._runner.run(self._command("pip", "install", "-v", *words), variables, "building", setting.on_output)

    def build_wheel(self, sdist: Path, into: Path, sources: SourceSettings) -> None:
        argv = self._command("build", "--wheel", str(sdist), "-o", str(into), *_source_flags(sources))
        self._run(argv, self._variables(sources), f"building {sdist.name}")
