"""A resolution as a PEP 751 lock, for one platform and Python."""

import os
from collections.abc import Mapping
from pathlib import Path

from gpu_setup import text
from gpu_setup.engines.base import Checkout, ResolvedPackage
from gpu_setup.environment.interpreter import markers
from gpu_setup.export.pip import comment
from gpu_setup.export.recipe import Recipe
from gpu_setup.net.links import Link
from gpu_setup.text import toml


def _path(path: Path) -> str:
    """The lock is taken to be saved in the working folder."""
    path = path.resolve()
    if path.is_relative_to(Path.cwd().resolve()):
        path = Path(os.path.relpath(path))
    return text.without_secrets(path.as_posix())


def _file(link: Link) -> dict[str, object]:
    place = {"path": _path(link.path)} if link.path else {"url": text.without_secrets(link.urls[-1])}
    return {**place, "hashes": {"sha256": link.sha256}}


def _checkout(checkout: Checkout) -> dict[str, object]:
    if checkout.commit is None:
        return {"directory": {"path": _path(Path(checkout.location)), "editable": checkout.is_editable}}
    url = text.without_secrets(checkout.location)
    subfolder = {"subdirectory": checkout.subfolder} if checkout.subfolder else {}
    return {"vcs": {"type": "git", "url": url, "commit-id": checkout.commit, **subfolder}}


def _entry(name: str, package: ResolvedPackage) -> dict[str, object]:
    link = package.link
    if link is None:
        return {"name": name, **(_checkout(package.checkout) if package.checkout else {})}
    entry = {"name": name, "version": package.version}
    if link.is_wheel:
        return {**entry, "wheels": [{"name": link.filename, **_file(link)}]}
    if link.filename.endswith(f"-{package.version}.tar.gz"):
        return {**entry, "sdist": {"name": link.filename, **_file(link)}}
    return {**entry, "archive": _file(link)}


def lock(recipe: Recipe, packages: Mapping[str, ResolvedPackage]) -> str:
    python, values = recipe.python, markers(recipe.python)
    environment = " and ".join(f"{name} == '{values[name]}'" for name in ("sys_platform", "platform_machine"))
    notes = [f"torch {recipe.build.name} for {recipe.serves}. Install it with: gpu-setup install -r pylock.toml"]
    notes += [f"Under another installer, run it with {name}={value}" for name, value in recipe.variables.items()]
    head = {
        "lock-version": "1.0",
        "created-by": "gpu-setup",
        "requires-python": f"=={python.minor}.*",
        "environments": [environment],
    }
    entries = (f"\n[[packages]]\n{toml.lines(_entry(name, packages[name]))}" for name in sorted(packages))
    return "".join([*(f"{comment(note)}\n" for note in notes), toml.lines(head), *entries])
