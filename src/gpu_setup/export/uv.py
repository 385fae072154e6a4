"""Several builds as tables for a uv project: an extra for each, so that `uv sync` and `uv run` keep it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gpu_setup import text
from gpu_setup.catalog import known
from gpu_setup.export.pip import comment
from gpu_setup.export.recipe import Part, Recipe
from gpu_setup.model import Build
from gpu_setup.text import toml

_SYSTEMS = {"linux": "linux", "win": "win32", "macos": "darwin"}


def _is_for_gpu_on_windows_arm(build: Build) -> bool:
    return build.platform == "win_arm64" and build.flavour != "cpu"


def _extra_name(recipe: Recipe, recipes: Sequence[Recipe]) -> str:
    """The flavour, and the release too where machines need different releases of one flavour."""
    build = recipe.build
    rivals = {other.build.version for other in recipes if other.build.flavour == build.flavour}
    name = f"{build.flavour}-torch{build.version}" if len(rivals) > 1 else build.flavour
    if _is_for_gpu_on_windows_arm(build):  # the same flavour for x64 comes from another index
        name += "-arm64"
    return name.replace(".", "-")


def _requirement(part: Part, recipe: Recipe) -> str:
    """uv locks for every platform and Python at once, so each line says where its wheel exists."""
    where = [f"python_version >= '{_oldest_python(recipe.build)}'"]
    if recipe.build.flavour == "cpu":  # the same index has the macOS wheel, which carries no +cpu
        part = Part(part.name, part.version.removesuffix("+cpu"), part.extras, part.page)
    else:
        where.append(f"sys_platform == '{_SYSTEMS[recipe.python.platform.partition('_')[0]]}'")
    if _is_for_gpu_on_windows_arm(recipe.build):
        where.append("platform_machine == 'ARM64'")
    separator = " ; " if " @ " in part.requirement else "; "  # a semicolon may be part of a URL
    return text.without_secrets(part.requirement) + separator + " and ".join(where)


def _index_table(name: str, url: str, recipe: Recipe) -> list[str]:
    lines = [f"name = {toml.value(name)}", f"url = {toml.value(text.without_secrets(url))}"]
    if recipe.flat:
        lines.append('format = "flat"')
    # Without the list of vendor packages, the index has to serve whatever they turn out to be.
    if not recipe.needs_whole_index:
        lines.append("explicit = true")
    return lines


def _indexes_of(recipe: Recipe, extra: str) -> dict[str, tuple[str, list[str]]]:
    """For each project that is not on the default index, the name and the table of its own."""
    found = {}
    for part in (*recipe.parts, *recipe.beside):
        if not part.page or part.page.endswith(".whl"):
            continue
        if recipe.index_url and (part in recipe.parts or part.page.startswith(recipe.index_url)):
            found[part.name] = f"torch-{extra}", _index_table(f"torch-{extra}", recipe.index_url, recipe)
        elif part in recipe.beside:
            name = f"{part.name}-{extra}"
            found[part.name] = name, _index_table(name, part.page, replace(recipe, flat=True, complete=True))
    return found


def _oldest_python(build: Build) -> str:
    return min(known.release(build.version, build.platform)["pythons"].split(), key=text.numbers)


def tables(recipes: Sequence[Recipe]) -> str:
    extras: dict[str, list[str]] = defaultdict(list)
    notes: dict[str, list[str]] = defaultdict(list)
    sources: dict[str, dict[str, str]] = defaultdict(dict)
    indexes: dict[str, list[str]] = {}
    for recipe in recipes:
        extra = _extra_name(recipe, recipes)
        notes[extra] += [f"for {recipe.serves}", *(f"run it with {n}={v}" for n, v in recipe.variables.items())]
        extras[extra] += [
            *(_requirement(part, recipe) for part in (*recipe.parts, *recipe.beside)),
            *recipe.constraints,
        ]
        for project, (name, table) in _indexes_of(recipe, extra).items():
            indexes[name] = table
            sources[project][extra] = f'{{ index = "{name}", extra = "{extra}" }}'
    lines = [
        comment("Written by gpu-setup. Merge it into pyproject.toml; then: uv sync --extra NAME, uv run --extra NAME.")
    ]
    lines += ["[project.optional-dependencies]"]
    for extra, wanted in extras.items():
        lines += [comment("; ".join(dict.fromkeys(notes[extra]))), f"{extra} = ["]
        lines += [*(f"    {toml.value(line)}," for line in dict.fromkeys(wanted)), "]"]
    if len(extras) > 1:
        lines += ["", "[tool.uv]", "conflicts = [[" + ", ".join(f'{{ extra = "{extra}" }}' for extra in extras) + "]]"]
    lines += ["", "[tool.uv.sources]"]
    for name, entries in sources.items():
        lines += [f"{name} = [", *(f"    {entry}," for entry in entries.values()), "]"]
    for index in indexes.values():
        lines += ["", "[[tool.uv.index]]", *index]
    return "\n".join(lines) + "\n"
