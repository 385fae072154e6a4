"""Which of the user's uv settings our own runs of uv follow.

Left to find them itself, uv would obey a project's `required-version`, the targets and modes of its [pip] table, and
its indexes and limits for torch.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpu_setup.catalog.packages import goes_with_torch
from gpu_setup.index.vendors import is_vendor_index
from gpu_setup.text import toml

_KEPT = {
    *("index", "index-url", "extra-index-url", "no-index", "find-links", "index-strategy", "keyring-provider"),
    *("allow-insecure-host", "native-tls", "system-certs", "http-proxy", "https-proxy", "no-proxy", "offline"),
    *("cache-dir", "no-cache", "link-mode", "compile-bytecode"),
    *("concurrent-downloads", "concurrent-builds", "concurrent-installs"),
    *("resolution", "prerelease", "exclude-newer", "exclude-newer-package", "dependency-metadata"),
    *("constraint-dependencies", "override-dependencies", "exclude-dependencies", "build-constraint-dependencies"),
    *("config-settings", "config-settings-package", "extra-build-dependencies", "extra-build-variables"),
    *("no-build-isolation", "no-build-isolation-package"),
    *("no-build", "no-build-package", "no-binary", "no-binary-package", "only-binary"),
}
_OF_PIP_TABLE = ("no-build", "only-binary")
"""`uv pip` looks for these in [pip] alone, as it does for a `no-binary` that is a list."""


def name_in(entry: object) -> str:
    """Of a requirement, or of a table that is about one package."""
    named = entry.get("name", "") if isinstance(entry, dict) else entry
    return canonicalize_name(re.split(r"[^\w.-]", str(named).strip(), maxsplit=1)[0])


def usable(section: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """One table's, with its paths made absolute."""

    def absolute(location: str) -> str:
        return location if "://" in location else str(folder.absolute() / Path(location).expanduser())

    kept = {key: value for key, value in section.items() if key in _KEPT}
    for key, value in kept.items():
        if key == "index":
            kept[key] = [
                index | {"url": absolute(index["url"])} for index in value if not is_vendor_index(index["url"])
            ]
        elif key in ("extra-index-url", "find-links"):
            kept[key] = [absolute(location) for location in value if not is_vendor_index(location)]
        elif key in ("index-url", "cache-dir"):
            kept[key] = None if is_vendor_index(value) else absolute(value)
        elif key.endswith("-dependencies") and isinstance(value, list):
            kept[key] = [requirement for requirement in value if not goes_with_torch(name_in(requirement))]
    return kept


def as_file(sections: Sequence[Mapping[str, Any]]) -> str:
    """The strongest comes first. As in uv, its value wins, and lists are joined."""
    general: dict[str, Any] = {}
    of_pip: dict[str, Any] = {}
    for key, value in (item for section in sections for item in section.items() if item[1] is not None):
        table = of_pip if key in _OF_PIP_TABLE or (key == "no-binary" and isinstance(value, list)) else general
        if isinstance(value, list) and isinstance(table.get(key), list):
            table[key] = [*table[key], *value]
        table.setdefault(key, value)
    return toml.lines(general | {"pip": of_pip})
