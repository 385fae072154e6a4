import contextlib
import time
from collections.abc import Iterator, Sequence
from datetime import date

import click

from gpu_setup import text
from gpu_setup.cache import upkeep
from gpu_setup.cache.cache import default_folder
from gpu_setup.cache.upkeep import Entry, Kind
from gpu_setup.cli import flags
from gpu_setup.cli.output import Output
from gpu_setup.cli.suggestions import SuggestingGroup
from gpu_setup.model.progress import Reporter

_UNNAMED: dict[Kind, str] = {
    "partial": "unfinished downloads",
    "build": "source builds",
    "bytecode": "torch's bytecode",
    "notes": "packages' metadata",
    "obsolete": "leftovers of earlier runs",
}


@click.group("cache", cls=SuggestingGroup)
def command() -> None:
    """Show, prune or clear the folder where downloads are kept."""


@command.command("dir")
@flags.reporting
def show(output: Output) -> None:
    """Print the folder. GPU_SETUP_CACHE_DIR moves it."""
    if not output.as_json:
        click.echo(default_folder())
    output.result(directory=str(default_folder()))


def _size(entries: Sequence[Entry]) -> int:
    return sum(entry.size for entry in entries)


def _unshared(entries: Sequence[Entry]) -> int:
    return sum(entry.size - entry.shared for entry in entries)


def _grouped(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A wheel by itself, and the nameless entries by their kind."""
    named = [[entry] for entry in entries if entry.name]
    unnamed = [[entry for entry in entries if entry.kind == kind and not entry.name] for kind in _UNNAMED]
    return [group for group in (*named, *unnamed) if _size(group)]


def _as_json(group: Sequence[Entry]) -> dict[str, object]:
    return {
        "kind": group[0].kind,
        "name": group[0].name or None,
        "bytes": _size(group),
        "in_use": any(entry.is_in_use for entry in group),
        "last_used": date.fromtimestamp(max(entry.last_used for entry in group)).isoformat(),
    }


def _line(group: Sequence[Entry]) -> str:
    first = group[0]
    subject = " ".join(first.name.split("-")[:2]) if first.name.endswith(".whl") else first.name
    if first.kind == "wheel":
        subject += ", packed"
    elif first.kind == "toolkit":
        subject += " toolkit"
    days = int(time.time() - max(entry.last_used for entry in group)) // 86400
    use = f"last used {days} day{'s' if days > 1 else ''} ago" if days > 0 else "used today"
    if any(entry.is_in_use for entry in group):
        use = "in an environment"
    return f"{text.size(_size(group)):>9}  {text.clean(subject) or _UNNAMED[first.kind]} ({use})"


@command.command("list")
@flags.reporting
def list_entries(output: Output) -> None:
    """Show what is kept, and its size."""
    entries = upkeep.entries(default_folder())
    if not output.as_json:
        for group in _grouped(entries):
            click.echo(_line(group))
        click.echo(f"{text.size(_size(entries)):>9}  in all, in {default_folder()}")
        if _unshared(entries) < _size(entries):
            click.echo(
                f"{text.size(_unshared(entries)):>9}  of that takes space of its own; environments share the rest"
            )
    output.result(
        directory=str(default_folder()),
        entries=[_as_json(group) for group in _grouped(entries)],
        total_bytes=_size(entries),
        unshared_bytes=_unshared(entries),
    )


@contextlib.contextmanager
def _alone(output: Output) -> Iterator[None]:
    reporter = Reporter(output.progress)
    with upkeep.alone_in(default_folder(), lambda: reporter.notice("Waiting for a gpu-setup that is using the cache.")):
        output.if_interrupted = "Some downloads may be gone from the cache. No environment was changed."
        yield


def _say_removed(output: Output, size: int, freed: int) -> None:
    if not output.quiet:
        output.line("Removed", f"{text.size(size)} from {default_folder()}")
        if freed < size:
            output.line("", f"That frees {text.size(freed)}: environments still have the rest.")


@command.command("prune")
@flags.option("--unused", help="Also what was used more recently.")
@flags.reporting
def prune(output: Output, *, unused: bool) -> None:
    """Remove what no environment has and nothing has used for 30 days."""
    with _alone(output):
        removed, stuck = upkeep.prune(default_folder(), however_recent=unused)
    _say_removed(output, _size(removed), _unshared(removed))
    if not (removed or stuck or output.quiet):
        recent = f", or was used within {upkeep.UNUSED_DAYS} days. See `gpu-setup cache prune --unused`"
        output.line("", f"All is in an environment{'' if unused else recent}.")
    if stuck and not output.quiet:
        output.line("Left", f"{text.size(_size(stuck))} that another user owns, or a running program holds")
    removed_json = [_as_json(group) for group in _grouped(removed)]
    output.result(directory=str(default_folder()), freed_bytes=_unshared(removed), removed=removed_json)


@command.command("clear")
@flags.reporting
def clear(output: Output) -> None:
    """Remove the downloads. Installed environments keep working."""
    with _alone(output):
        found, left = upkeep.clear(default_folder())
    freed = _unshared(found) - _unshared(left)
    _say_removed(output, _size(found) - _size(left), freed)
    if left and not output.quiet:
        holder = "a running Python has loaded, in whichever environment. Clear again once that has ended."
        output.line("Left", f"{text.size(_size(left))} that {holder}")
    output.result(directory=str(default_folder()), freed_bytes=freed, left_bytes=_size(left))
