"""Several builds as tables for a uv project: an extra for each, so that `uv sync` and `uv run` keep it."""

import json
from collections import defaultdict
from collections.abc import Sequence

from gpu_setup import text
from gpu_setup.export.pip import comment
from gpu_setup.export.recipe import Part, Recipe

_SYSTEMS = {"linux": "linux", "win": "win32", "macos": "darwin"}


def _string(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)  # a JSON string is a TOML basic string


def _extra_name(recipe: Recipe, recipes: Sequence[Recipe]) -> str:
    """The flavour, and the release too where machines need different releases of one flavour."""
    build = recipe.build
    rivals = {other.build.version for other in recipes if other.build.flavour == build.flavour}
    return (f"{build.flavour}-torch{build.version}" if len(rivals) > 1 else build.flavour).replace(".", "-")


def _requirement(part: Part, recipe: Recipe, oldest_python: str) -> str:
    """uv locks for every platform and Python at once, so each line says where its wheel exists."""
    where = [f"python_version >= '{oldest_python}'"]
    if recipe.build.flavour == "cpu":  # the same index has the macOS wheel, which carries no +cpu
        part = Part(part.name, part.version.removesuffix("+cpu"), part.extras)
    else:
        where.append(f"sys_platform == '{_SYSTEMS[recipe.python.platform.partition('_')[0]]}'")
    return f"{part.requirement}; {' and '.join(where)}"


def tables(recipes: Sequence[Recipe], oldest_pythons: Sequence[str]) -> str:
    extras: dict[str, list[str]] = defaultdict(list)
    notes: dict[str, list[str]] = defaultdict(list)
    sources: dict[str, dict[str, str]] = defaultdict(dict)
    indexes: dict[str, list[str]] = {}
    for recipe, oldest in zip(recipes, oldest_pythons, strict=True):
        extra = _extra_name(recipe, recipes)
        notes[extra] += [f"for {recipe.serves}", *(f"run it with {n}={v}" for n, v in recipe.variables.items())]
        extras[extra] += [*(_requirement(part, recipe, oldest) for part in recipe.parts), *recipe.limits]
        if recipe.index_url:
            url = text.without_userinfo(recipe.index_url)
            indexes[extra] = [f'name = "torch-{extra}"', f"url = {_string(url)}", *['format = "flat"'] * recipe.flat]
            # Without the list of vendor packages, the index has to serve whatever they turn out to be.
            indexes[extra] += ["explicit = true"] * (not recipe.needs_whole_index)
            for part in (part for part in recipe.parts if part.page):
                sources[part.name][extra] = f'{{ index = "torch-{extra}", extra = "{extra}" }}'
    lines = [
        comment("Written by gpu-setup. Merge it into pyproject.toml; then: uv sync --extra NAME, uv run --extra NAME.")
    ]
    lines += ["[project.optional-dependencies]"]
    for extra, wanted in extras.items():
        lines += [comment("; ".join(dict.fromkeys(notes[extra]))), f"{extra} = ["]
        lines += [*(f"    {_string(line)}," for line in dict.fromkeys(wanted)), "]"]
    if len(extras) > 1:
        lines += ["", "[tool.uv]", "conflicts = [[" + ", ".join(f'{{ extra = "{extra}" }}' for extra in extras) + "]]"]
    lines += ["", "[tool.uv.sources]"]
    for name, entries in sources.items():
        lines += [f"{name} = [", *(f"    {entry}," for entry in entries.values()), "]"]
    for index in indexes.values():
        lines += ["", "[[tool.uv.index]]", *index]
    return "\n".join(lines) + "\n"
