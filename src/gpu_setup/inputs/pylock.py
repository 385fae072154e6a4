"""Reads a PEP 751 lock file, for one Python."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpu_setup.binaries.metadata import holds
from gpu_setup.catalog import known
from gpu_setup.catalog.packages import has_trait
from gpu_setup.environment.interpreter import markers
from gpu_setup.index import tags
from gpu_setup.inputs.requirements_file import expanded
from gpu_setup.model import Python
from gpu_setup.model.errors import InputError, UsageError
from gpu_setup.net import hashes
from gpu_setup.net.links import Link
from gpu_setup.system import files
from gpu_setup.text import series, some
from gpu_setup.text.variables import VARIABLE

AGAIN = "Write a lock for this machine with `gpu-setup export pylock`, from the same requirements."
_MEMBERSHIP = re.compile(r"""["']([\w.-]+)["']\s+(not\s+)?in\s+(extras|dependency_groups)""")


@dataclass(frozen=True)
class Lock:
    path: Path
    torch: str
    """The build's name, as far as the version tells."""
    lines: tuple[str, ...]
    """An exact requirement for each package."""
    links: tuple[Link, ...]
    needs_builds: bool


def is_lock(file: str) -> bool:
    return bool(re.fullmatch(r"pylock(\.[^.]+)?\.toml", Path(file).name.lower()))


def _holds(marker: str, python: Python, wanted: Mapping[str, Collection[str]]) -> bool:
    """Only recent releases of packaging know the two variables that are sets."""

    def decided(found: re.Match[str]) -> str:
        is_in = canonicalize_name(found[1]) in map(canonicalize_name, wanted[found[3]])
        return "os_name != ''" if is_in != bool(found[2]) else "os_name == ''"

    return holds(Marker(_MEMBERSHIP.sub(decided, marker)), markers(python))


def _allows(table: Mapping[str, Any], python: Python) -> bool:
    return SpecifierSet(table.get("requires-python", "")).contains(python.version, prereleases=True)


def _check_platform(content: Mapping[str, Any], path: Path, python: Python) -> None:
    here = f"Python {python.abi} on {python.platform}"
    if not _allows(content, python):
        raise InputError(
            "lock-mismatch", f"{path} is for Python {content['requires-python']}, and this is {here}.", AGAIN
        )
    environments = content.get("environments")
    if environments is not None and not any(holds(Marker(marker), markers(python)) for marker in environments):
        raise InputError(
            "lock-mismatch", f"{path} is for another platform than {here}.", AGAIN, "\n".join(environments)
        )


def link_of(file: Mapping[str, Any], path: Path) -> Link:
    url = file.get("url") or (path.parent / file["path"]).resolve().as_uri()
    filename = file.get("name") or unquote(urlsplit(url).path).rpartition("/")[2]
    if re.search(r"[/\\]", filename):
        raise ValueError(f"{filename} is no file's name")
    return Link(filename, (url,), file.get("hashes", {}).get("sha256"), page=url)


def _check_entry(package: Mapping[str, Any], path: Path) -> None:
    """What is installed must be what a reader of the lock takes the entry for."""
    name, files_of_index = package["name"], [*package.get("wheels", ()), *filter(None, [package.get("sdist")])]
    if bool(files_of_index) + sum(kind in package for kind in ("vcs", "directory", "archive")) != 1:
        raise ValueError(f"{name} must have either wheels and an sdist, or one of vcs, directory and archive")
    links = [link_of(file, path) for file in files_of_index]
    if "archive" in package and (archive := link_of(package["archive"], path)).is_wheel:
        links.append(archive)
    for link in (link for link in links if link.filename.endswith((".whl", ".tar.gz", ".zip"))):
        if link.project != canonicalize_name(name):
            raise ValueError(f"{link.filename} is not a file of {name}")
        # uv lists the files of one index together, although only some of them may carry the flavour.
        if "version" in package and Version(link.version.public) != Version(Version(package["version"]).public):
            raise ValueError(f"{link.filename} is not of version {package['version']}")


def selected(
    content: Mapping[str, Any], path: Path, python: Python, wanted: Mapping[str, Collection[str]]
) -> list[Mapping[str, Any]]:
    """The entries that are for this machine, these extras and these groups."""
    by_name: dict[str, Mapping[str, Any]] = {}
    for package in content["packages"]:
        _check_entry(package, path)
        if "marker" in package and not _holds(package["marker"], python, wanted):
            continue
        name = canonicalize_name(package["name"])
        if not _allows(package, python):
            message = f"{path} holds {name} for Python {package['requires-python']}, and this is {python.version}."
            raise InputError("lock-mismatch", message, AGAIN)
        if by_name.setdefault(name, package) is not package:
            raise ValueError(f"it has two entries for {name} that both apply here")
    return list(by_name.values())


def chosen(
    content: Mapping[str, Any], path: Path, extras: Collection[str], groups: Collection[str]
) -> dict[str, Collection[str]]:
    default_groups = content.get("default-groups", ())
    offers = (
        ("extra", extras, content.get("extras", ())),
        ("group", groups, [*content.get("dependency-groups", ()), *default_groups]),
    )
    for kind, asked, offered in offers:
        for name in asked:
            if canonicalize_name(name) not in map(canonicalize_name, offered):
                raise UsageError("usage", f"{path} has no {kind} {name!r}.", f"It has {series(offered) or 'none'}.")
    return {"extras": extras, "dependency_groups": groups or default_groups}


def with_variables(value: Any, variables: Mapping[str, str], key: str = "") -> Any:
    """`export pylock` keeps a ${VARIABLE} that stood in an address."""
    if isinstance(value, dict):
        return {name: with_variables(item, variables, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_variables(item, variables) for item in value]
    if key not in ("url", "path"):
        return value
    if unset := VARIABLE.search(value := expanded(value, variables)):
        message = f"An address in the lock has {unset[0]}, and that variable is not set."
        raise InputError("requirements-invalid", message, f"Set {unset[1]}, and run the command again.")
    return value


def _hash_options(file: Mapping[str, Any]) -> str:
    usable = [f" --hash={name}:{digest}" for name, digest in file["hashes"].items() if name in hashes.ALGORITHMS]
    if not usable:
        raise ValueError("a file has no SHA-2 hash")
    return "".join(usable)


def source_line(package: Mapping[str, Any], path: Path) -> str | None:
    """For a package that is to be built."""
    source = package.get("directory") or package.get("vcs") or package.get("archive") or package.get("sdist")
    if source is None:
        return None
    subfolder = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    if "directory" in package:
        folder = (path.parent / source["path"] / source.get("subdirectory", "")).resolve()
        return f"-e {shlex.quote(str(folder))}" if source.get("editable") else f"{package['name']} @ {folder.as_uri()}"
    url = source.get("url") or (path.parent / source["path"]).resolve().as_uri()
    if "vcs" in package:
        return f"{package['name']} @ {source['type']}+{url}@{source['commit-id']}{subfolder}"
    return f"{package['name']} @ {url}{subfolder}{_hash_options(source)}"


def _best_file(package: Mapping[str, Any], path: Path, python: Python) -> tuple[Link, str] | None:
    """With its hashes. An sdist counts only among torch's own packages, which gpu-setup builds by itself."""
    listed = [*package.get("wheels", ()), *filter(None, [package.get("archive")])]
    wheels = {link: file for file in listed if (link := link_of(file, path)).is_wheel}
    if "sdist" in package and has_trait(canonicalize_name(package["name"]), "vendor"):
        wheels[link_of(package["sdist"], path)] = package["sdist"]
    return next(((link, _hash_options(wheels[link])) for link in tags.installable(wheels, python)), None)


def build_name(version: Version, python: Python) -> str:
    if version.local or python.platform.startswith("macos"):
        return str(version)
    flavour = known.default_flavour(str(version), python.platform)
    return f"{version}+{flavour}" if flavour else str(version)


def _read(content: Mapping[str, Any], path: Path, python: Python, wanted: Mapping[str, Collection[str]]) -> Lock:
    links, lines, lacking = [], [], []
    for package in selected(content, path, python, wanted):
        if found := _best_file(package, path, python):
            links.append(found[0])
            lines.append(f"{found[0].project}=={found[0].version}{found[1]}")
        elif line := source_line(package, path):
            lines.append(line)
        else:
            lacking.append(package["name"])
    if lacking:
        message = f"{path} has no file of {some(lacking)} for Python {python.abi} on {python.platform}."
        raise InputError("lock-mismatch", message, AGAIN)
    torch = next((link for link in links if link.project == "torch"), None)
    if torch is None:
        raise InputError("lock-mismatch", f"{path} holds no wheel of torch.", f"Install it with uv or pip. Or: {AGAIN}")
    name = build_name(torch.version, python)
    needs_builds = len(lines) > len(links) or not all(link.is_wheel for link in links)
    return Lock(path, name, (*lines, f"torch=={name}"), tuple(links), needs_builds)


def check_format(content: Mapping[str, Any], path: Path) -> None:
    if content["lock-version"].partition(".")[0] != "1":
        raise InputError("requirements-invalid", f"{path} is a lock of a newer format.", "Upgrade gpu-setup.")


def invalid(path: Path, error: Exception) -> InputError:
    problem = f"it lacks {error}" if isinstance(error, KeyError) else error
    return InputError("requirements-invalid", f"{path} is not a valid lock: {problem}.", "Write it again.")


def read(
    path: Path, python: Python, extras: Collection[str], groups: Collection[str], variables: Mapping[str, str]
) -> Lock:
    try:
        content = files.parse_toml(files.read_text(path, "requirements"))
        check_format(content, path)
        _check_platform(content, path, python)
        return _read(with_variables(content, variables), path, python, chosen(content, path, extras, groups))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise invalid(path, error) from None
