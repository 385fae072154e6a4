"""The build as a pip command or a requirements file."""

from collections.abc import Sequence
from urllib.parse import quote

from gpu_setup import text
from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.export.recipe import Part, Recipe


def comment(words: str) -> str:
    return "# " + " ".join(text.clean(words).split()).rstrip("\\")


def _url(place: str) -> str:
    return quote(text.without_secrets(place), safe="%/:=&?~+!,@[]\\${}")


def _pages(parts: Sequence[Part]) -> list[str]:
    return list(dict.fromkeys(part.page for part in parts if part.page and not part.page.endswith(".whl")))


def _find_links(parts: Sequence[Part]) -> list[str]:
    return [word for page in _pages(parts) for word in ("-f", page)]


def _pip_install(*words: str) -> str:
    return text.command(["pip", "install", *words])


def command(recipe: Recipe, arguments: Sequence[str]) -> str:
    """`arguments` are the user's others, as given. Those never meet the vendor's index, whose copies are stale."""
    arguments = [argument for argument in arguments if argument not in (part.name for part in recipe.beside)]
    arguments = [*arguments, *(part.requirement for part in recipe.beside), *_find_links(recipe.beside)]
    pins = [*(part.requirement for part in recipe.parts if part.name in TORCH_AND_COMPANIONS), *recipe.constraints]
    needs_two_steps = recipe.build.backend in ("rocm", "xpu") or recipe.builds_on_torch
    if arguments and not needs_two_steps:
        return _pip_install(*pins, *arguments, *_find_links(recipe.parts))
    has_general_packages = recipe.from_vendor and not recipe.build.index.startswith("nvidia")
    if recipe.index_url and has_general_packages and not recipe.flat:
        first = _pip_install(*pins, "--index-url", recipe.index_url)
    elif recipe.builds_on_torch:
        first = _pip_install(*pins, *_find_links(recipe.parts))
    else:
        return _pip_install(*pins, *arguments, *_find_links(recipe.parts))
    if recipe.builds_on_torch:
        arguments.append("--no-build-isolation")
    return text.in_turn([first, _pip_install(pins[0], *arguments)]) if arguments else first


def requirements(recipe: Recipe) -> str:
    lines = [
        comment(
            f"torch for {recipe.serves}, Python {recipe.python.abi} on {recipe.python.platform}. Written by gpu-setup."
        )
    ]
    lines += [comment(f"Run it with {name}={value}") for name, value in recipe.variables.items()]
    if recipe.needs_whole_index and recipe.index_url:
        lines.append(f"--extra-index-url {_url(recipe.index_url)}")
    else:
        lines += [f"--find-links {_url(page)}" for page in _pages(recipe.parts)]
    lines += [f"--find-links {_url(page)}" for page in _pages(recipe.beside) if page not in _pages(recipe.parts)]
    unhashed = (*(part.requirement for part in (*recipe.parts, *recipe.beside)), *recipe.constraints, *recipe.others)
    lines += map(text.without_secrets, (*recipe.options, *(recipe.hashed or unhashed)))
    return text.declared_utf8("\n".join(lines) + "\n")
