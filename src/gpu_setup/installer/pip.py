"""pip as the engine, whether or not the environment has one."""

import importlib.util
import json
import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from gpu_setup import process
from gpu_setup.errors import InstallError
from gpu_setup.installer.engine import Engine, Pick
from gpu_setup.net.links import Link
from gpu_setup.text import numbers

_OLDEST = (22, 2)  # the first with --dry-run and --report
_BUNDLED = "import ensurepip, glob; print(glob.glob(ensurepip.__path__[0] + '/_bundled/pip-*.whl')[0])"


def default_index() -> str | None:
    """The default, from pip's help with the user's configuration switched off."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    argv = [sys.executable, "-m", "pip", "install", "--help"]
    said = process.run(argv, 60, variables | {"PIP_CONFIG_FILE": os.devnull, "COLUMNS": "400"}).out
    found = re.search(r"--index-url\s.*?default\s+(https://[^\s)]+)", said, re.S)
    return found[1] if found else None


def _as_url(place: str) -> str:
    return place if "://" in place else Path(place).as_uri()  # pip splits its variables at spaces


class Pip(Engine):
    name = "pip"

    def _candidates(self) -> list[str]:
        """Folders that Python can run as pip: the environment's, ours, then the one bundled with its Python."""
        python, variables = str(self.setup.executable), self.setup.variables
        own = process.run([python, "-c", "import pip; print(pip.__path__[0])"], 60, variables).out.strip()
        bundled = process.run([python, "-c", _BUNDLED], 60, variables).out.strip()
        ours = importlib.util.find_spec("pip")
        found = [own, os.path.dirname(ours.origin or "") if ours else "", bundled and f"{bundled}/pip"]
        return [folder for folder in found if folder]

    @cached_property
    def _pip(self) -> list[str]:
        for folder in self._candidates():
            runner = os.path.join(folder, "__pip-runner__.py")
            argv = [str(self.setup.executable), runner if os.path.exists(runner) else folder]
            version = process.run([*argv, "--version"], 60, self.setup.variables).out.removeprefix("pip ")
            if numbers(version) >= _OLDEST:
                return [*argv, "--disable-pip-version-check", "--no-input"]
        fix = "Leave out --installer pip, or install pip 22.2 or later in the environment."
        raise InstallError("engine-missing", f"No recent pip runs on {self.setup.executable}.", fix)

    def _sources(self, offered: Path | None = None) -> tuple[list[str], dict[str, str]]:
        """Flags and variables. A variable replaces the files' setting, but an empty one does not: hence `nothing`."""
        settings, access = self.setup.settings, self.setup.settings.access
        nothing = self.setup.work / "nothing"
        nothing.mkdir(exist_ok=True)
        lists = {
            "PIP_EXTRA_INDEX_URL": [*settings.uv_indexes, *settings.extra_index_urls] or [str(nothing)],
            "PIP_FIND_LINKS": [*settings.find_links, str(offered or nothing)],
            "PIP_CONSTRAINT": [self._file([])],  # the user's are merged into ours, and our own pin must not bind us
        }
        variables = self._variables() | {name: " ".join(map(_as_url, places)) for name, places in lists.items()}
        optional = {"PIP_INDEX_URL": settings.index_url, "PIP_CERT": access.cert, "PIP_CLIENT_CERT": access.client_cert}
        variables |= {name: value for name, value in optional.items() if value}
        flags = ["--no-index"] * settings.no_index + ["--no-cache-dir"] * settings.no_cache
        flags += [f"--trusted-host={host}" for host in access.trusted_hosts]
        flags += [f"--{name}={value}" if value else f"--{name}" for name, value in settings.options]
        return flags, variables | {"PIP_REQUIRE_HASHES": "0", "PIP_USER": "0"}

    def solve(self, wanted: Sequence[str], limits: Sequence[str], offered: Path | None = None) -> dict[str, Pick]:
        flags, variables = self._sources(offered)
        report = self._file([])
        flags += ["--dry-run", "--report", report, "-r", self._file(wanted), "-c", self._file(limits)]
        flags += ["--ignore-installed"] * self.setup.fresh
        self._run([*self._pip, "install", *flags], variables | {"PIP_BREAK_SYSTEM_PACKAGES": "1"}, "solving")
        picks: dict[str, Pick] = {}
        for entry in json.loads(Path(report).read_text("utf-8"))["install"]:
            info, name = entry["download_info"], canonicalize_name(entry["metadata"]["name"])
            archive, link = info.get("archive_info"), None
            if archive is not None:
                digest = re.fullmatch(r"sha256=(\w+)", archive.get("hash", ""))
                link = Link(unquote(info["url"].rpartition("/")[2]), (info["url"],), digest[1] if digest else None)
            picks[name] = Pick(None if entry["is_direct"] else entry["metadata"]["version"], link)
        return picks

    def _install(self, prefix: Path) -> list[str]:
        # Without --ignore-installed, pip would uninstall the environment's copy although it installs elsewhere.
        words = ["--ignore-installed", "--no-deps", "--no-compile", "--no-warn-script-location"]
        return [*self._pip, "install", *words, "--prefix", str(prefix)]

    def stage(self, lines: Sequence[str], prefix: Path) -> None:
        flags, variables = self._sources()
        # One hash makes pip demand them of every line.
        for batch in filter(
            None, ([line for line in lines if ("--hash=" in line) is hashed] for hashed in (True, False))
        ):
            self._run([*self._install(prefix), "-r", self._file(batch), *flags], variables, "installing")

    def unpack(self, wheels: Sequence[Link], prefix: Path, cache: Path) -> None:
        variables = self._variables(False) | {"PIP_CONFIG_FILE": os.devnull}
        self._run(
            [*self._install(prefix), "--no-index", *(str(wheel.path) for wheel in wheels)], variables, "unpacking"
        )

    def build_wheel(self, sdist: Path, into: Path) -> None:
        flags, variables = self._sources()
        argv = [*self._pip, "wheel", "--no-deps", "-w", str(into), str(sdist), *flags]
        self._run(argv, variables, f"building {sdist.name}")
