"""uv as the engine. It ignores pip's settings, so they are translated for it."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from gpu_setup import files, process
from gpu_setup.catalog import tags
from gpu_setup.installer.engine import Engine, Pick
from gpu_setup.net.links import Link, from_path
from gpu_setup.text import numbers

_TRIPLES = {
    "win_amd64": "x86_64-pc-windows-msvc",
    "macos_arm64": "aarch64-apple-darwin",
    "macos_x86_64": "x86_64-apple-darwin",
}
# These would undo the choice of build, send packages elsewhere, or are merged into our own files already.
_DROPPED = ("UV_TORCH_BACKEND", "UV_CONSTRAINT", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_REQUIRE_HASHES")


@cache
def find() -> str | None:
    try:
        import uv

        return uv.find_uv_bin()
    except (ImportError, FileNotFoundError):
        return shutil.which("uv")


def default_index() -> str | None:
    binary = find()
    said = process.run([binary, "pip", "install", "--help"], 15).out if binary else ""
    found = re.search(r"--index-url\s.*?by\s+default:\s+<?(https://[^\s>)]+)", said, re.S)
    return found[1] if found else None


class Uv(Engine):
    name = "uv"

    def _command(self, *words: str) -> list[str]:
        # Left alone, uv would download a Python when asked to solve for another version.
        return [
            find() or "uv",
            *words,
            "--python",
            str(self.setup.executable),
            "--no-python-downloads",
            "--color=never",
        ]

    def _sources(self, offered: Path | None = None) -> tuple[list[str], dict[str, str]]:
        """Flags and variables. URLs go in variables, where `ps` does not show their passwords."""
        settings, access = self.setup.settings, self.setup.settings.access
        variables = {name: value for name, value in self._variables().items() if name not in _DROPPED}
        flags = (
            ["--offline"] * self.setup.offline + ["--no-index"] * settings.no_index + ["--no-cache"] * settings.no_cache
        )
        if settings.index_url and not settings.index_is_uvs:
            variables.pop("UV_INDEX_URL", None)
            variables["UV_DEFAULT_INDEX"] = settings.index_url
        if settings.extra_index_urls:
            extra = [*variables.get("UV_EXTRA_INDEX_URL", "").split(), *settings.extra_index_urls]
            variables["UV_EXTRA_INDEX_URL"] = " ".join(extra)
            if not settings.uv_indexes:  # pip's rule for pip's indexes; uv's own keep uv's safer one
                variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
        places = [*settings.find_links, *([str(offered)] if offered else [])]
        variables.pop("UV_FIND_LINKS", None)
        if places:  # uv splits this at commas
            urls = (place if "://" in place else Path(place).as_uri() for place in places)
            variables["UV_FIND_LINKS"] = ",".join(url.replace(",", "%2C") for url in urls)
        flags += [f"--allow-insecure-host={host}" for host in access.trusted_hosts]
        optional = {"SSL_CERT_FILE": access.cert, "SSL_CLIENT_CERT": access.client_cert}
        optional |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), access.proxy)
        variables |= {name: value for name, value in optional.items() if value}
        if access.timeout:
            variables.setdefault("UV_HTTP_TIMEOUT", str(max(1, round(access.timeout))))
        if self.setup.system_trust:
            variables |= {"UV_NATIVE_TLS": "1", "UV_SYSTEM_CERTS": "1"}
        return flags, variables

    def _policies(self) -> list[str]:
        options = self.setup.settings.options
        return [
            f"--{name}={part}" if part else "--prerelease=allow" for name, value in options for part in value.split(",")
        ]

    def solve(self, wanted: Sequence[str], limits: Sequence[str], offered: Path | None = None) -> dict[str, Pick]:
        flags, variables = self._sources(offered)
        flags += self._policies()
        wanted = [f"-c {Path(self._file(limits)).name}", *wanted]  # as a flag, older uv splits the path at spaces
        if self.setup.fresh:
            return self._compile(wanted, flags, variables)
        done = self._run(
            self._command("pip", "install", "--dry-run", "-r", self._file(wanted), *flags), variables, "solving"
        )
        added = re.findall(r"^ [+~] ([\w.-]+)(?:==(\S+)$| @ |==\S+ \(from)", done.err, re.M)
        return {canonicalize_name(name): Pick(version or None) for name, version in added}

    def _compile(self, wanted: Sequence[str], flags: list[str], variables: dict[str, str]) -> dict[str, Pick]:
        python = self.setup.python
        triple = _TRIPLES.get(python.platform)
        if not triple:
            minor = (*numbers(python.os_version or "2.28"), 0)[1]
            minor = max(known for known in (0, 17, 28, *range(31, 41)) if known <= minor) or 17
            triple = f"{python.platform.removeprefix('linux_')}-manylinux_2_{minor}"
        elif python.platform.startswith("macos"):
            variables["MACOSX_DEPLOYMENT_TARGET"] = "{}.{}".format(*numbers(python.os_version or "15"), 0)
        lock = Path(tempfile.mkdtemp(dir=self.setup.work), "pylock.toml")
        flags += ["--python-platform", triple, "--python-version", python.version, "-o", str(lock), "--no-header"]
        self._run(self._command("pip", "compile", self._file(wanted), *flags), variables, "solving")
        return {entry["name"]: self._pick(entry, lock.parent) for entry in files.read_toml(lock).get("packages", [])}

    def _pick(self, entry: dict[str, Any], base: Path) -> Pick:
        def link(file: dict[str, Any]) -> Link:
            digest = file.get("hashes", {}).get("sha256")
            if "url" not in file:
                return from_path((base / file["path"]).resolve(), digest)
            return Link(
                file.get("name") or unquote(file["url"].split("?")[0].rpartition("/")[2]), (file["url"],), digest
            )

        listed = [link(file) for file in (*entry.get("wheels", ()), entry.get("sdist"), entry.get("archive")) if file]
        usable = tags.installable(
            [found for found in listed if found.filename.endswith((".whl", ".tar.gz"))], self.setup.python
        )
        return Pick(entry.get("version"), next(iter(usable), None))

    def stage(self, lines: Sequence[str], prefix: Path) -> None:
        flags, variables = self._sources()
        words = ["--no-deps", "--prefix", str(prefix), "-r", self._file(lines), *flags, *self._policies()]
        self._run(self._command("pip", "install", *words), variables, "installing")

    def unpack(self, wheels: Sequence[Link], prefix: Path, cache: Path) -> None:
        words = ["--no-config", "--no-index", "--no-deps", "--prefix", str(prefix), "--cache-dir", str(cache)]
        # Given a hash, uv unpacks a file as a stream, with half the processor time of its parallel way.
        lines = [f"{wheel.project} @ {wheel.urls[0]} --hash=sha256:{wheel.sha256}" for wheel in wheels]
        words += ["--require-hashes", "-r", self._file(lines)]
        words += ["--compile-bytecode"] * (self.setup.variables.get("UV_COMPILE_BYTECODE") in ("1", "true"))
        self._run(self._command("pip", "install", *words), self._variables(False), "unpacking")

    def build_wheel(self, sdist: Path, into: Path) -> None:
        flags, variables = self._sources()
        self._run(
            self._command("build", "--wheel", str(sdist), "-o", str(into), *flags), variables, f"building {sdist.name}"
        )
